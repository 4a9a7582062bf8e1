"""Runs first in each process that a test starts."""

import os
import sys

sys.modules.update(dict.fromkeys(("pandas", "sklearn")))  # Keras would spend a second on these, which we never use.

if (address := os.environ.get("WARM_START")) and any(
    argument.endswith(("train.py", "serve.py", "commands.job import main; main()")) for argument in sys.orig_argv[1:3]
):
    import warm

    warm.hand_over(address)
