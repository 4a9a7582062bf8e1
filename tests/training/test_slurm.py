"""A real Slurm cluster of this one machine, on loopback, with a key of its own."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.support import PROBE, TRAIN, assert_same_weights, result, wait_for

pytestmark = pytest.mark.system

CONFIG = """
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
SlurmUser={user}
SlurmdUser={user}
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket={folder}/munge.socket,cred_expire=5
StateSaveLocation={folder}
SlurmdSpoolDir={folder}
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SchedulerParameters=sched_interval=1,batch_sched_delay=0
SlurmdParameters=config_overrides
MailProg=/bin/true
NodeName={host} NodeAddr=127.0.0.1 CPUs=4 RealMemory=64000
PartitionName=all Nodes={host} Default=YES State=UP
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=200).stdout.strip()


def until(condition, failure):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, failure()
        time.sleep(0.2)


@pytest.fixture
def slurm(monkeypatch):
    programs = [
        shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin") for name in ("munged", "slurmctld", "slurmd")
    ]
    host = socket.gethostname().partition(".")[0]
    if not all(programs) or os.geteuid() or not socket.gethostbyname(host).startswith("127.0.0.1"):
        pytest.skip("it needs Slurm, munge, root, and a host name that stands for loopback")
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [server.getsockname()[1] for server in (one, other)]
    with tempfile.TemporaryDirectory() as folder, open(f"{folder}/log", "w") as log:
        Path(folder, "slurm.conf").write_text(
            CONFIG.format(host=host, ports=ports, user=getpass.getuser(), folder=folder)
        )
        Path(folder, "key").touch(0o600)
        Path(folder, "key").write_bytes(os.urandom(64))
        monkeypatch.setenv("SLURM_CONF", f"{folder}/slurm.conf")
        own = [f"--{name}-file={folder}/{name}" for name in ("key", "pid", "seed")]
        commands = [
            [programs[0], "-F", "--force", f"--socket={folder}/munge.socket", *own],
            *([p, "-D"] for p in programs[1:]),
        ]
        daemons = [subprocess.Popen(command, stdout=log, stderr=log) for command in commands]
        try:
            until(lambda: output("sinfo", "-ho", "%t") == "idle", Path(folder, "log").read_text)
            yield
        finally:
            output("scancel", "--me")
            for daemon in reversed(daemons):
                daemon.terminate()
                daemon.wait()


def test_two_tasks_of_srun_train_as_one_process_does(cli, slurm):
    settings = [*PROBE, "trainer.steps=10", "trainer.pictures=0"]
    done = subprocess.run(["srun", "-n2", *TRAIN, *settings, "strategy=multi_worker", "hydra.run.dir=two"], timeout=200)
    cli("train", *settings, "hydra.run.dir=one")
    assert done.returncode == 0 and result("two")["replicas"] == 2
    assert_same_weights("one", "two", atol=1e-5)


def test_a_sweeps_job_carries_on_when_it_is_requeued(cli, slurm):
    settings = [*PROBE, "trainer.checkpoint_every=100", "trainer.eval_every=99999", "trainer.pictures=0"]
    launch = ["hydra/launcher=submitit_slurm", "hydra.sweep.dir=sweep", "trainer.steps=5,4000"]
    with subprocess.Popen([*TRAIN, "-m", *settings, *launch]) as sweep:
        try:
            wait_for("sweep/1/checkpoints/step-*")
            job = next(line for line in output("squeue", "-rho", "%i").split() if line.endswith("_1"))
            output("scontrol", "requeue", job)
            assert sweep.wait(200) == 0
        finally:
            sweep.kill()
    log = Path("sweep/1/train.log").read_text()
    assert "Stopped at step" in log and "Resuming at step" in log
    cli("train", *settings, "trainer.steps=4000", "hydra.run.dir=straight")
    assert_same_weights("straight", "sweep/1")
    assert Path("sweep/results.csv").read_text().count("done") == 2
