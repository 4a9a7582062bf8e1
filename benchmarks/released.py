"""Another checkout of datamods as a contender. It runs in a process of its own, and takes its turns with the rest."""

import json
import os
import subprocess
import sys

from benchmarks.workloads import SCRATCH

_SCRIPT = """
import json, sys, time
import datamods
from datamods.commands.bench import batches_a_second
name, settings, evaluation = json.loads(sys.argv[1])
module = datamods.load(name, *settings)
batches = iter(module.eval_dataset("train").repeat() if evaluation else module.train_dataset())
batches_a_second(batches, 2)  # Each size of window costs it a compilation, once.
print(datamods.__file__, flush=True)
for line in sys.stdin:
    rate, before = batches_a_second(batches, float(line)), -1
    while time.process_time() - before > 0.02:  # Until its buffers are full.
        before = time.process_time()
        time.sleep(0.1)
    print(rate, flush=True)
"""


class Released:
    """Call it with a number of seconds to get batches a second."""

    def __init__(self, checkout, work, *overrides, evaluation=False):
        job = json.dumps([work.data, [*work.settings(SCRATCH / "released-cache"), *overrides], evaluation])
        self.process = subprocess.Popen(
            [sys.executable, "-c", _SCRIPT, job],
            cwd=checkout,
            env=os.environ | {"PYTHONPATH": str(checkout)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        if not self.process.stdout.readline().startswith(str(checkout)):
            raise RuntimeError(f"{checkout} did not give the batches of {work.name}.")

    def __call__(self, seconds):
        print(seconds, file=self.process.stdin, flush=True)
        return float(self.process.stdout.readline())

    def __del__(self):
        self.process.kill()
        self.process.communicate()
