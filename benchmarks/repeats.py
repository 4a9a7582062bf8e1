"""Whether training repeats bit for bit: `python -m benchmarks.repeats [DATA] [COUNT]`.

The runs share one process, as the jobs of a sweep do, so that state which one leaves behind would show in the next.
"""

import collections
import contextlib
import hashlib
import io
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workloads import SCRATCH
from datamods.commands.main import main

STEPS = 40


def weights_hash(data):
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        settings = [f"data={data}", f"data.cache.dir={SCRATCH / 'cache'}", f"trainer.steps={STEPS}"]
        main(["train", *settings, "trainer.pictures=0", f"hydra.run.dir={folder}"])
        with np.load(max(Path(folder, "checkpoints").glob("step-*.npz"))) as saved:
            weights = b"".join(saved[name].tobytes() for name in saved if name.startswith("model"))
    return hashlib.sha256(weights).hexdigest()[:16]


if __name__ == "__main__":
    data, count = sys.argv[1] if sys.argv[1:] else "pose", int(sys.argv[2]) if sys.argv[2:] else 50
    for digest, runs in collections.Counter(weights_hash(data) for _ in range(count)).items():
        print(f"{digest}: {runs} of {count} runs of {STEPS} steps")
