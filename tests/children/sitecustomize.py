"""Runs first in each process that a test starts. Keras would spend a second on importing these, which we never use."""

import sys

sys.modules.update(dict.fromkeys(("pandas", "sklearn")))
