"""Speed and memory. `docs/benchmarks.md` gives the commands, the method and the results."""

import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
