"""The migration of format 1 runs, and the only place where that format's rules for splits live on.

Such a run holds a digest of each split, and no list of its members. So its splits are rebuilt by the old rules, and
are accepted only if they give those digests.
"""

import copy
import dataclasses
import hashlib
import json
import os
import urllib.parse
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import yaml

from datamods.commands.config import KEYS
from datamods.conf_dir import CONF
from datamods.formats.files import is_web

if TYPE_CHECKING:
    from datamods.commands.ledger import Members
    from datamods.pipeline.module import DataModule
    from datamods.pipeline.source import Source
    from datamods.pipeline.splits import Split

AUGMENT_ON = "augment_on"  # A setting of the trainer in every run whose pixels XLA made.

_MIRRORS = ("datamods.augment.Flip", "datamods.augment.FlipVertical")


def _from_the_top(path: Any) -> Any:
    """A downloaded zip stood for all of itself, even where it wrapped everything in one folder."""
    if isinstance(path, list):
        return list(map(_from_the_top, path))
    if isinstance(path, dict):
        return {name: _from_the_top(one) for name, one in path.items()}
    zipped = isinstance(path, str) and is_web(path) and urllib.parse.urlsplit(path).path.lower().endswith(".zip")
    return f"{path}{'&' if '#' in path else '#'}path=." if zipped else path


def migrated(record: dict[str, Any]) -> dict[str, Any]:
    """Returns `run.json` with settings that do today what the run's did then."""
    config = copy.deepcopy({key: value for key, value in record["config"].items() if key in KEYS})
    files = (file for group in ("data", "trainer", "model") for file in (CONF / group).glob("*.yaml"))
    shipped = [yaml.safe_load(file.read_text()) for file in files]
    shipped += [one["task"] for one in shipped if "task" in one]
    for node in (config["data"], config["trainer"], config["model"], config["model"]["task"]):
        defaults: dict[str, Any] = next((one for one in shipped if one.get("_target_") == node["_target_"]), {})
        node |= {key: value for key, value in defaults.items() if key not in {*node, "defaults"}}
    data, skeleton = config["data"], record["fitted"].get("skeleton")
    for split in ("val", "test"):
        if data.get("low_path") and data.get(f"{split}_path") and not data.get(f"{split}_low_path"):
            data[f"{split}_low_path"] = "bicubic"
    for key, value in data.items():
        if key.endswith("path") or key == "extra":
            data[key] = _from_the_top(value)
    for name, op in list((data.get("augment") or {}).items()):
        if op and "_target_" not in op:  # A mistyped op, which did nothing.
            del data["augment"][name]
        elif op and skeleton and skeleton["flip_pairs"] is None and op["_target_"] in _MIRRORS:
            op["p"] = 0.0
    kept = {key: record[key] for key in ("precision", "fitted", "labels")}
    return kept | {"config": config, "started": True, "files": None, "format_1_digests": record["data"]}


def changed_pixels(module: "DataModule") -> list[str]:
    """Returns how the training pictures now differ, by more than rounding, from those that XLA made."""
    from datamods.augment import Jpeg, PixelOp
    from datamods.augment.kernels.ways import LEAST_SHRINK
    from datamods.draws import Draws

    changes = []
    for part in module.batcher.sampler.parts:
        augmenter = module.batcher.augmenter(True, True, part)
        ops = {name: op for name, op in augmenter.ops.items() if isinstance(op, PixelOp)}
        changes += [f"{name} is real JPEG" for name, op in ops.items() if isinstance(op, Jpeg)]
        if list(ops) != sorted(ops, key=lambda name: not ops[name].optical):
            changes.append(f"the pixel ops run as they are written ({', '.join(ops)})")
        inverses = augmenter.inverses(Draws(np.arange(4096, dtype=np.uint64)))
        if (np.hypot(inverses[:, :, 0], inverses[:, :, 1]) >= LEAST_SHRINK).any():
            changes.append("all shrinking is antialiased")
    return list(dict.fromkeys(changes))


def _content_digest(files: Sequence[str]) -> str:
    sizes = [[os.path.getsize(file)] if os.path.exists(file) else [] for file in files]
    hasher, left = hashlib.sha256(json.dumps(sizes).encode()), 2**28
    chosen = sorted({*range(0, len(files), -(-len(files) // 2048)), *range(len(files))[-4:]})
    for count, number in enumerate(sorted(chosen, key=sizes.__getitem__)):
        if sizes[number] and os.access(files[number], os.R_OK):
            size = sizes[number][0]
            share = min(size, left // (len(chosen) - count))
            left -= share
            with open(files[number], "rb") as file:
                for piece in range(16):
                    file.seek(size * piece // 16)
                    hasher.update(file.read(share // 16 + 1))
    return hasher.hexdigest()[:16]


def _files(source: "Source") -> list[str]:
    """An archive of embeddings counted twice, the second time as its own labels."""
    own_labels = len(source.files) == 1 and source.files[0].lower().endswith(".npz")
    return [*source.files, *source.files[:own_labels]]


def _digests(module: Any, members: "Members", contents: dict[Any, str]) -> dict[str, str]:
    from datamods.pipeline.fingerprint import digest

    module.data.assign(members)
    found = {}
    for name, split in module.splits.items():
        tables = tuple(part.table for part in module.data.members[name])
        if tables not in contents:
            contents[tables] = _content_digest([file for table in tables for file in _files(table.source)])
        columns = [column for column in (split.index, split.column("label")) if column is not None]
        numbers = [hashlib.sha256(column.astype("<i8")).hexdigest() for column in columns]
        found[name] = digest([contents[tables], numbers, module.class_names])
    return found


def _lookalikes(split: "Split") -> np.ndarray:
    """Grouped the clip records of one class whose time-averaged thumbnails nearly matched."""
    from datamods.formats.images import resize

    clips = (split.table.read(np.array([index]), ["clip"])["clip"][0] for index in split.index)
    averages = (clip[:, ::2].sum(axis=0, dtype=np.uint32) // len(clip) for clip in clips)
    thumbnails = np.array([resize(average.astype(np.uint8), (8, 8)).ravel() for average in averages], np.float32)
    labels, groups = split.table.catalog["label"][split.index], split.index.copy()
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        lengths = ((thumbnails[rows] - thumbnails[rows].mean(axis=1, keepdims=True)) ** 2).sum(axis=1)
        for at, row in enumerate(rows):
            distances = ((thumbnails[rows[:at]] - thumbnails[row]) ** 2).sum(axis=1)
            if len(near := groups[rows[:at][distances <= 0.3**2 * lengths[at]]]):
                groups[rows[np.isin(groups[rows], [*near, groups[row]])]] = near.min()
    return groups


def _groups(split: "Split") -> np.ndarray:
    """Files were named from the deepest folder that held them all, and nothing tied copies together."""
    from datamods.draws import name_hash
    from datamods.modules.clips.sources import ClipRecordSource

    source, catalog = split.table.source, split.table.catalog
    if "group" not in catalog:
        return _lookalikes(split) if isinstance(source, ClipRecordSource) else split.index
    files = [source.file_of(index) for index in range(len(catalog["group"]))]
    start = len(os.path.commonpath([os.path.dirname(min(files)), os.path.dirname(max(files))]))
    old = np.array([name_hash(file[start:].replace(os.sep, "/")) for file in files])
    return np.where(catalog["group"] == source.groups(files), old, catalog["group"])[split.index]


def _held_out(module: Any, train: "Split", fraction: float) -> "Split":
    from datamods.pipeline.splits import held_out

    if module.episodic:
        return (
            dataclasses.replace(module.splitter(), fraction=fraction)
            .hold_out({"train": train}, [], tied=False)
            .get("val", train.without(train))
        )
    groups, labels = _groups(train), train.column("label")
    _, firsts, member_of = np.unique(groups, return_index=True, return_inverse=True)
    return train.subset(held_out(groups, None if labels is None else labels[firsts][member_of], fraction))


def _candidates(module: Any, marked: "Members", fraction: float) -> Iterator[dict[str, list["Split"]]]:
    """Yields the splits as they were if the data's own marks were obeyed, and as they were if those went unseen."""
    from datamods.pipeline.splits import Split, without_shared_files

    given = {name: list(marked[name]) for name in module.data.evaluation_paths if name in marked}
    unmarked = {"train": [Split(part.table, part.table.index) for part in marked.get("train", ())]}
    for members in ({name: list(parts) for name, parts in marked.items()}, unmarked | given):
        trained, held = [], list(members.get("val", ()))
        for train in members.get("train", ()):
            for other in (part for parts in given.values() for part in parts):
                train = without_shared_files(train, other) or train
            has = {name for name, parts in members.items() for part in parts if part.table is train.table}
            exact = "train" in getattr(module, "records", {}) and module.records["train"]
            if fraction and "val" not in {*has, *given} and not exact and not (module.episodic and "test" in has):
                held.append(val := _held_out(module, train, fraction))
                train = train.subset(~np.isin(train.index, val.index))
            trained.append(train)
        yield members | {"train": trained, "val": held}


def rebuild_splits(module: Any, record: dict[str, Any]) -> tuple[bool, str | None]:
    """Gives an undivided datamodule the run's splits. Returns whether it could, and why the run was misread if so."""
    from datamods.modules.pose.skeletons import Skeleton

    marked, contents = module.data.members, dict[Any, str]()
    for members in _candidates(module, marked, record["config"]["data"].get("val_fraction") or 0):
        if _digests(module, members, contents) == record["format_1_digests"]:
            break
    else:
        return False, None
    for name, part in ((key, one) for key, parts in marked.items() if key != "train" for one in parts):
        for train in (train for train in members["train"] if train.table is part.table):
            if len(both := np.intersect1d(train.index, part.index)):
                return True, f"it was trained on {part.table.source.name(both[0])}, which the data marks as {name}"
    ops = (record["config"]["data"].get("augment") or {}).values()
    mirrored = any(op and op["_target_"] in _MIRRORS and op.get("p") for op in ops)
    if (then := record["fitted"].get("skeleton")) and mirrored and Skeleton(**then).mirror != module.layout.mirror:
        return True, "its flips left joints on the wrong side, since only some of the pairs were known"
    return True, None
