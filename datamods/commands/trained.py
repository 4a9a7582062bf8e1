"""A finished run, opened without its data."""

import functools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import keras
import numpy as np
from PIL import Image

from datamods.commands import runs
from datamods.commands.building import build_model, build_task
from datamods.commands.config import SAVED, Config, build, compose, from_saved, settings_class, unset
from datamods.commands.names import check_names
from datamods.commands.overrides import key_of, places_in
from datamods.errors import ConfigError, TrainingError
from datamods.formats.files import PathLike, absolute
from datamods.pipeline.inputs import INPUTS, Inputs, on_inputs
from datamods.pipeline.module import DataModule
from datamods.pipeline.splits import Split
from datamods.prediction.base import Predictor
from datamods.prediction.choice import predictor_of
from datamods.prediction.classes import NearestClasses, Vectors
from datamods.tasks import Spec
from datamods.training.checkpoints import Checkpoints
from datamods.training.devices import policy

log = logging.getLogger(__name__)

Which = Literal["last", "best"] | None

_OF_TRAINING = re.compile(
    r"seed|resume|optimizer|schedule|trainer|data\.(seed|classes|augment|extra|(val_|test_)?(low_)?path)"
)
_KEEPS_SPEC = re.compile(r"(?!data\.).*|data\.(skip_bad|batch_size|cache\..*|tile_.*|.*_(path|dir)|path|columns.*)")


def restore(folder: Path, which: Which, model: keras.Model) -> dict[str, Any]:
    """Gives a model a run's weights, by default those of its final scores, and returns the checkpoint's state."""
    result = folder / runs.RESULT
    name = which or (runs.read_record(result).get("weights") if result.exists() else None) or "last"
    if name not in ("last", "best"):
        raise ConfigError(f"checkpoint={name} should be last or best.")
    if not (state := Checkpoints(folder).restore(name == "best", model=model.variables)):
        raise TrainingError(f"{folder} has no {name} checkpoint yet. Let the run go on.")
    if not result.exists():
        log.warning("%s has not finished, so these are its weights at step %d.", folder, state["step"])
    return state


class Run:
    """A trained model with its evaluation preprocessing. `load_run` makes one.

    Attributes:
        model: The Keras model, which takes finished batches.
        class_names: The name of each probability that `predict` gives, or None.
    """

    def __init__(
        self,
        folder: Path,
        config: Config,
        overrides: Sequence[str],
        checkpoint: Which = None,
        support: PathLike | None = None,
        embeddings: bool = False,
    ) -> None:
        if support and embeddings:
            raise ConfigError("A support set gives classes, not embeddings. Ask for one of the two.")
        self.folder, self.config, self._checkpoint, self._record = folder, config, checkpoint, runs.read_run(folder)
        self._support, self._embeddings = support, embeddings
        self._classes = self._record.get("class_names") or self._record["fitted"].get("classes") or []
        self._module: DataModule = build(config["data"], "data")
        self._spec: Spec | None = None
        if "spec" in self._record and all(_KEEPS_SPEC.fullmatch(key_of(override)) for override in overrides):
            self._spec = Spec.from_json(self._record["spec"])

    def on(self, inputs: Inputs | Split) -> DataModule:
        """Returns the run's datamodule with these as its data. If the model's shapes are not on record, they tell."""
        module = on_inputs(self._module, inputs, self._classes)
        if not self._spec and len(module.split(INPUTS)):
            self._spec = build_task(self.config, module).spec
        return module

    @functools.cached_property
    def model(self) -> keras.Model:
        if not self._spec:
            paths = places_in(self._record["config"]["data"])
            self._spec = build_task(self.config, build(self.config["data"] | paths, "data")).spec
        with policy(self.config["precision"]):
            model = build_model(self.config, self._spec)
        restore(self.folder, self._checkpoint, model)
        return model

    @functools.cached_property
    def predictor(self) -> Predictor:
        support = None
        if self._support:
            table = self.on(Inputs()).data.labelled(os.fspath(self._support))  # type: ignore[attr-defined]
            support = self.on(Split(table, table.index))
        model, task = self.model, build_task(self.config, self.on(Inputs()))
        vars(task)["spec"] = self._spec
        if support:
            return NearestClasses(Vectors(task, model), support)
        return Vectors(task, model) if self._embeddings else predictor_of(task)(task, model)

    @property
    def class_names(self) -> list[str] | None:
        return self.predictor.class_names

    def opened(self, inputs: Any, boxes: Any = None) -> DataModule:
        """As `on`, for what `predict` takes."""

        def local(one: Any) -> Any:
            return self._module.data.local(os.fspath(one)) if isinstance(one, str | os.PathLike) else one

        inputs = [inputs] if isinstance(inputs, str | os.PathLike | Image.Image) else inputs
        inputs = np.asarray(inputs) if hasattr(inputs, "__array__") else inputs
        arrays = isinstance(inputs, np.ndarray) and inputs.dtype.kind not in "OU"
        module = self.on(Inputs(inputs if arrays else list(map(local, inputs)), local(boxes)))
        if module.skip_bad and len(module.split(INPUTS)):
            self.predictor.skip_bad(module)
        return module

    def names(self, inputs: Any, boxes: Any = None) -> list[str]:
        """Returns the file that each of `predict`'s answers is for, with its place there if it holds several."""
        return self.opened(inputs, boxes).example_names(INPUTS)

    def answers(self, inputs: Any, boxes: Any = None) -> Iterator[np.ndarray]:
        """As `predict`, one at a time."""
        module = self.opened(inputs, boxes)
        return self.predictor.answers(module)

    def predict(self, inputs: Any, boxes: Any = None) -> Any:
        """Returns an answer for each input: in one array, or for super-resolution in a list.

        Args:
            inputs: A file, a folder or a glob; a uint8 RGB array or a Pillow image; or a sequence of those.
            boxes: For pose, a COCO file, or for each picture a list of (x, y, width, height).
        """
        answers = list(self.answers(inputs, boxes))
        return np.array(answers) if self.predictor.stacks else answers


def on_this_machine(strategy: Config) -> Config:
    """A run's replicas are no part of its result, so it is opened on whatever is here, unless it kept off the GPU."""
    return strategy | {
        "kind": "cpu" if strategy["kind"] == "cpu" or strategy["cpu_devices"] else "auto",
        "cpu_devices": None,
    }


def started(run: PathLike) -> tuple[Path, dict[str, Any]]:
    folder = Path(absolute(os.fspath(run).removeprefix("resume=").removeprefix("run=")))
    if not (record := runs.read_run(folder))["started"]:
        raise TrainingError(f"{folder} has no checkpoint yet. Let the run go on.")
    return folder, record


def load_run(
    run: PathLike,
    *overrides: str,
    checkpoint: Which = None,
    support: PathLike | None = None,
    embeddings: bool = False,
    config_dir: str | None = None,
) -> Run:
    """Opens a run folder, whose training data need not be there.

    Args:
        overrides: As on the command line, such as `precision=float32` or `data.skip_bad=true`.
        checkpoint: Which weights; None takes those of the run's final scores.
        support: Labelled data. Inputs are then given its classes, by the nearest mean embedding.
        embeddings: Whether to give embeddings, where the model would give something else.
    """
    folder, record = started(run)
    data = record["config"]["data"] | record["fitted"]
    kind = settings_class(data)
    for key in map(key_of, overrides):
        if _OF_TRAINING.match(key) or key.removeprefix("data.").split(".")[0] in kind.marked("divides"):
            raise ConfigError(f"{key} is a setting of training, and would change no prediction. Drop it.")
    data = unset(data, [*places_in(data), *kind.marked("of_the_files"), *kind.marked("hint").keys() - {"own_names"}])
    config = record["config"] | {"precision": record["precision"], "data": data | {"skip_bad": False}}
    config["strategy"] = on_this_machine(config["strategy"])
    check_names(config := compose(from_saved(config, overrides), config_dir, SAVED))
    return Run(folder, config, overrides, checkpoint, support, embeddings)
