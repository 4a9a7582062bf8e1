"""Writes `conf/data`, `conf/ops` and `conf/trainer` from the classes, so each default and comment is stated once.

Run `python -m datamods.commands.write_configs` after changing a setting. A test checks that the two agree.
"""

import ast
import inspect
import itertools
import json
import textwrap
from collections.abc import Iterator
from typing import Any

import datamods
from datamods import augment
from datamods.conf_dir import CONF
from datamods.pipeline.module import DataModule
from datamods.settings import Settings
from datamods.training.options import Options

_EXAMPLES = {
    "objects_room": ("ObjectsRoom", "data.path=objects_room_train.tfrecords"),
    "tetrominoes": ("Tetrominoes", "data.path=tetrominoes_train.tfrecords"),
    "multi_dsprites": ("MultiDSprites", "data.path=multi_dsprites_colored_on_colored.tfrecords"),
    "clevr": ("Clevr", "data.path=clevr_with_masks_train.tfrecords"),
    "cater": ("Cater", "'data.path=cater_with_masks_train.tfrecords-*'"),
    "sr": ("SuperResolution", "data.path=DIV2K_train_HR data.val_path=Set5/HR"),
    "clips": ("Clips", "data.path=ucfTrainTestlist/trainlist01.txt data.val_path=ucfTrainTestlist/testlist01.txt"),
    "pose": ("Pose", "data.path=people/train.json"),
    "images": ("Images", "data.path=flowers"),
    "few_shot": ("FewShot", "data.path=omniglot/images_background data.episode.shots=1"),
    "embeddings": ("Embeddings", "data.path=features.npz"),
}
_COLUMN = 28


def _comments(kind: type) -> dict[str, str]:
    comments = {}
    for base in (base for base in reversed(kind.__mro__) if issubclass(base, Settings)):
        body = ast.parse(inspect.getsource(base)).body[0].body  # type: ignore[attr-defined]
        for field, after in itertools.pairwise(body):
            if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                comments[ast.unparse(field.target)] = ast.literal_eval(after.value)
    return comments


def _line(indent: str, entry: str, comment: str) -> Iterator[str]:
    start = f"{indent}{entry}".ljust(_COLUMN - 2) + "  "
    lines = textwrap.wrap(comment, 118 - len(start)) or [""]
    yield f"{start}# {lines[0]}" if comment else start.rstrip()
    yield from (f"{' ' * len(start)}# {line}" for line in lines[1:])


def _text(value: Any) -> str:
    return json.dumps(value).replace('"', "")


def _op(op: augment.Op, episodic: bool) -> dict[str, Any]:
    values = {"_target_": f"datamods.augment.{type(op).__name__}", **dict(op)}
    return {
        key: value for key, value in values.items() if (key != "part" or episodic) and (key, value) != ("unless", None)
    }


def _entry(key: str, value: Any, comment: str, indent: str, episodic: bool, shared: Any = None) -> Iterator[str]:
    """Of an op that the `shared` ops have too, it gives only what differs."""
    if isinstance(value, augment.Op) and key in (shared or {}):
        usual = _op(shared[key], False).items()
        if changes := {name: own for name, own in _op(value, episodic).items() if (name, own) not in usual}:
            yield f"{indent}{key}: {_text(changes)}"
    elif isinstance(value, augment.Op):
        yield from _line(indent, f"{key}:", (type(value).__doc__ or "").splitlines()[0])
        for name, own in _op(value, episodic).items():
            yield from _line(indent + "  ", f"{name}: {_text(own)}", _comments(type(value)).get(name, ""))
    elif isinstance(value, Settings):
        yield from _line(indent, f"{key}:", comment)
        yield from _settings(value, indent + "  ", episodic)
    elif isinstance(value, dict) and value:
        lines = [
            line for name, item in value.items() for line in _entry(name, item, "", indent + "  ", episodic, shared)
        ]
        yield from [*_line(indent, f"{key}:" if lines else f"{key}: {{}}", comment), *lines]
    else:
        yield from _line(indent, f"{key}: {'${oc.select:seed,0}' if key == 'seed' else _text(value)}", comment)


def _settings(settings: Settings, indent: str, episodic: bool, shared: Any = None) -> Iterator[str]:
    comments = _comments(type(settings))
    for key, name in sorted(settings.attributes().items(), key=lambda item: item[0] in ("cache", "augment")):
        yield from _entry(key, getattr(settings, name), comments.get(name, ""), indent, episodic, shared)


def rendered() -> dict[str, str]:
    """Returns the text of each generated file, by its path under `conf`."""

    ops = augment.picture_ops()

    def file(command: str, target: str, settings: Settings) -> str:
        shared = ops if ops.keys() <= getattr(settings, "augment", {}).keys() else None
        head = [f"# python train.py {command}", f"# Generated from the defaults of {target}."]
        head += ["defaults: [/ops/pictures@augment, _self_]  # every op, with its parameters"] if shared else []
        lines = _settings(settings, "", isinstance(settings, DataModule) and settings.episodic, shared)
        return "\n".join([*head, f"_target_: {target}", *lines, ""])

    head = "# python train.py data.augment.rotate.degrees=30\n# Generated: the ops for any picture, all off.\n"
    files = {
        "ops/pictures.yaml": head
        + "".join(f"{line}\n" for key, op in ops.items() for line in _entry(key, op, "", "", False)),
        "trainer/default.yaml": file(
            "trainer.steps=5000 trainer.patience=3", "datamods.training.options.Options", Options()
        ),
    }
    for name, (kind, example) in _EXAMPLES.items():
        files[f"data/{name}.yaml"] = file(f"data={name} {example}", f"datamods.{kind}", getattr(datamods, kind)())
    return files


if __name__ == "__main__":
    for name, text in rendered().items():
        (CONF / name).parent.mkdir(exist_ok=True)
        (CONF / name).write_text(text)
