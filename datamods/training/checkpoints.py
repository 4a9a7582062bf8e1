"""Checkpoints: one `.npz` each, with the model's and the optimizer's variables in order and a JSON `state`.

With a moving average, `model` holds the average and `unaveraged` the weights that training goes on from.
"""

import json
import logging
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datamods.errors import TrainingError
from datamods.formats.files import atomic_write

log = logging.getLogger(__name__)

FORMAT = 2
BEST = "best.npz"

Arrays = dict[str, np.ndarray]


def snapshot(**groups: Sequence[Any]) -> Arrays:
    arrays = {
        f"{group}/{at}": variable.numpy()
        for group, variables in groups.items()
        for at, variable in enumerate(variables)
    }
    # NumPy cannot store bfloat16 without pickling it, and float32 holds it exactly.
    return {name: array.astype(np.float32) if array.dtype.kind == "V" else array for name, array in arrays.items()}


def _name(step: int) -> str:
    return f"step-{step:010}.npz"


class Checkpoints:
    def __init__(self, run: Path) -> None:
        self.folder = run / "checkpoints"

    def newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.npz"), reverse=True)

    def write(self, name: str, arrays: Arrays, state: dict[str, Any]) -> None:
        members: dict[str, Any] = {"state": np.array(json.dumps({"format": FORMAT, **state})), **arrays}
        with atomic_write(self.folder / name) as partial:
            np.savez(partial, **members)

    def save(self, arrays: Arrays, state: dict[str, Any], keep: int) -> None:
        self.write(name := _name(state["step"]), arrays, state)
        for old in [path for path in self.newest_first() if path.name <= name][keep:]:
            old.unlink()

    def discard(self, step: int) -> None:
        """Removes the checkpoint of one step, if there is one and it is not the only one."""
        if len(self.newest_first()) > 1:
            (self.folder / _name(step)).unlink(missing_ok=True)

    def restore(self, best: bool = False, **groups: Sequence[Any]) -> dict[str, Any] | None:
        """Loads the newest whole checkpoint, or the best, and returns its state; None if there never was one."""
        paths = list(self.folder.glob(BEST)) if best else self.newest_first()
        for path in paths:
            try:
                with np.load(path, allow_pickle=False) as file:
                    state, arrays = dict(json.loads(file["state"].item())), dict(file)
            except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
                log.warning("%s is damaged (%s), so it is passed over.", path, error)
                continue
            if state.pop("format") > FORMAT:
                raise TrainingError(f"{path} was written by a newer datamods. Upgrade to read it.")
            for group, variables in groups.items():
                values = [arrays[name] for name in arrays if name.startswith(f"{group}/")]
                if group == "unaveraged" and not values:
                    continue
                if [value.shape for value in values] != [tuple(variable.shape) for variable in variables]:
                    raise TrainingError(f"{path} does not fit this {group}. Use the code and settings that wrote it.")
                for variable, value in zip(variables, values):
                    variable.assign(value)
            return state
        if paths:
            raise TrainingError(f"No checkpoint in {self.folder} can be read. Restore them from a copy, or start anew.")
        return None
