"""This process's place among several workers, known without importing TensorFlow."""

import itertools
import json
import os
import re

from datamods.errors import ConfigError


def worker_place(kind: str) -> tuple[bool, bool]:
    """Returns whether a strategy of this kind spans processes, and whether this one is the chief."""
    try:
        config = json.loads(os.environ.get("TF_CONFIG") or "{}")
        cluster = config.get("cluster", {})
        if kind != "multi_worker" and not (kind == "auto" and sum(map(len, cluster.values())) > 1):
            return False, True
        if cluster:
            chief = ("chief" if "chief" in cluster else "worker", 0)
            return True, (config["task"]["type"], config["task"]["index"]) == chief
    except (ValueError, KeyError, AttributeError, TypeError) as error:
        raise ConfigError(f"TF_CONFIG should be JSON with a 'cluster' and a 'task' ({error!r}). Correct it.") from None
    if "SLURM_PROCID" not in os.environ:
        raise ConfigError("strategy=multi_worker needs TF_CONFIG, or to be started by Slurm's srun. Set one up.")
    return True, os.environ["SLURM_PROCID"] == "0"


def _hosts(nodes: str) -> list[str]:
    """Expands a list such as `gpu[9-10],rack[1,3]n[01-02]` in its own order, which is that of the ranks."""

    def choices(piece: str) -> list[str]:
        if not piece.startswith("["):
            return [piece]
        ranges = (part.split("-") for part in piece.strip("[]").split(","))
        return [f"{n:0{len(ends[0])}}" for ends in ranges for n in range(int(ends[0]), int(ends[-1]) + 1)]

    patterns = (re.split(r"(\[.*?\])", name) for name in re.findall(r"(?:\[.*?\]|[^,\[])+", nodes))
    return ["".join(parts) for pieces in patterns for parts in itertools.product(*map(choices, pieces))]


def slurm_cluster() -> str:
    """Returns a TF_CONFIG for the tasks of this Slurm step. TensorFlow's own resolver sorts the hosts as text."""
    if "SLURM_STEP_NODELIST" not in os.environ:
        raise ConfigError("strategy=multi_worker found a Slurm job, but no step. Start the command with srun.")
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_STEP_TASKS_PER_NODE"])
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    places = [(node, task) for node, count in enumerate(counts) for task in range(count)]
    rank, hosts = int(os.environ["SLURM_PROCID"]), _hosts(os.environ["SLURM_STEP_NODELIST"])
    if int(os.environ.get("SLURM_NODEID", places[rank][0])) != places[rank][0]:
        raise ConfigError(
            "Slurm has dealt the tasks out in turn, and not node by node. Give srun --distribution=block."
        )
    port = 20000 + int(os.environ.get("SLURM_JOB_ID", 0)) % 600 * 16  # Jobs that share a node need different ports.
    workers = [f"{hosts[node]}:{port + task}" for node, task in places]
    return json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": rank}})
