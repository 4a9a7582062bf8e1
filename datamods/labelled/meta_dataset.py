"""Meta-Dataset folders: `dataset_spec.json`, and one record file for each class, of images or embeddings."""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from datamods.errors import DataError
from datamods.formats.example import MAX_CLASSES, Features, serialize
from datamods.formats.messages import FLOAT32, Tensor
from datamods.formats.text import read_json
from datamods.formats.tfrecord import write_records
from datamods.pipeline.labels import ClassSet

SPEC = "dataset_spec.json"
EMBEDDING, EMBEDDING_LABEL = "image/embedding", "image/class/label"

_SPLIT_KEYS = {"train": "TRAIN", "val": "VALID", "test": "TEST"}


@dataclasses.dataclass(frozen=True)
class DatasetSpec(ClassSet):
    pattern: str = "{}.tfrecords"  # A class's file name, with {} for its id.


def _count(value: Any) -> int:
    value = int(value) if isinstance(value, str) and value.isdecimal() else value
    if isinstance(value, bool) or not isinstance(value, int | float) or value != int(value) or value < 0:
        raise ValueError(f"{value!r} is not a count")
    return int(value)


def _blocks(counts: Iterable[Any]) -> list[int]:
    """Returns 0 as many times as the first count says, then 1, and so on."""
    sizes = [_count(count) for count in counts]
    if sum(sizes) > MAX_CLASSES:
        raise ValueError(f"more than {MAX_CLASSES:,} classes")
    return [number for number, size in enumerate(sizes) for _ in range(size)]


def _leaves(nodes: Sequence[Mapping[str, Any]]) -> dict[str, set[str]]:
    """Returns the childless nodes under each node."""
    children = {node["wn_id"]: node["children_ids"] for node in nodes}
    found: dict[str, set[str]] = {}

    def under(node: str) -> set[str]:
        if node not in found:
            found[node] = set().union(*map(under, children[node])) if children[node] else {node}
        return found[node]

    return {node: under(node) for node in children}


def _parse(raw: Mapping[str, Any]) -> DatasetSpec:
    kind, keys, stated = raw["__class__"], list(_SPLIT_KEYS.values()), raw["images_per_class"]
    families: list[list[int]] = []
    if kind == "DatasetSpecification":
        splits = _blocks(raw["classes_per_split"][key] for key in keys)
    elif kind == "BiLevelDatasetSpecification":
        split_of = _blocks(raw["superclasses_per_split"][key] for key in keys)
        owners = _blocks(raw["classes_per_superclass"][str(number)] for number in range(len(split_of)))
        splits, families = [split_of[owner] for owner in owners], [[] for _ in split_of]
        for label, owner in enumerate(owners):
            families[owner].append(label)
    elif kind == "HierarchicalDatasetSpecification":
        ids = {name: int(label) for label, name in raw["class_names"].items()}
        places = []
        for split, key in enumerate(keys):
            for node, leaves in sorted(_leaves(raw["split_subgraphs"][key]).items()):
                if leaves == {node}:
                    places.append((ids[node], split, stated[key][node]))
                else:
                    families.append(sorted(ids[leaf] for leaf in leaves))
        if sorted(label for label, _, _ in places) != list(range(len(ids))):
            raise ValueError("each class should be a leaf of exactly one split")
        splits, stated = [split for _, split, _ in sorted(places)], {str(label): n for label, _, n in places}
    else:
        raise ValueError(f"unknown __class__ {kind!r}")
    labels = [str(label) for label in range(len(splits))]
    if len(raw["class_names"]) != len(labels):
        raise ValueError(f"the splits hold {len(labels)} classes, but {len(raw['class_names'])} are named")
    pattern = raw.get("file_pattern", "{}.tfrecords")
    if pattern.count("{}") != 1 or os.path.basename(pattern.replace("\\", "/")) != pattern or "\0" in pattern:
        raise ValueError(f"file_pattern {pattern!r} should be a plain file name with one {{}}")
    names, counts = [str(raw["class_names"][label]) for label in labels], [_count(stated[label]) for label in labels]
    return DatasetSpec(str(raw["name"]), names, splits, counts, families, kind.startswith("Hierarchical"), pattern)


def read_spec(path: str) -> DatasetSpec:
    """Reads any of the three kinds of spec. Its `path` entry is ignored: records lie beside it."""
    try:
        return _parse(read_json(path))
    except KeyError as error:
        raise DataError(f"{path}: the entry {error} is missing. Use the spec that came with the records.") from None
    except (TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise DataError(f"{path}: not a valid spec ({error}). Use the spec that came with the records.") from None


def _hierarchy(
    names: list[str], splits: list[str], families: list[list[int]], counts: list[int], graph: bool
) -> dict[str, Any]:
    """Returns the entries of a spec that depend on its kind."""
    if graph:
        nodes: dict[str, list[dict[str, Any]]] = {key: [] for key in _SPLIT_KEYS.values()}
        sizes: dict[str, dict[str, int]] = {key: {} for key in nodes}
        inner = {f"group {number}": family for number, family in enumerate(families)}
        for node, members in ({name: [label] for label, name in enumerate(names)} | inner).items():
            key = _SPLIT_KEYS[splits[members[0]]]
            children = [names[label] for label in members] if node in inner else []
            parents = [] if node in inner else [name for name, family in inner.items() if members[0] in family]
            nodes[key].append({"wn_id": node, "words": node, "children_ids": children, "parents_ids": parents})
            sizes[key][node] = sum(counts[label] for label in members)
        return {"__class__": "HierarchicalDatasetSpecification", "split_subgraphs": nodes, "images_per_class": sizes}
    if not families:
        per_split = {key: splits.count(split) for split, key in _SPLIT_KEYS.items()}
        return {"__class__": "DatasetSpecification", "classes_per_split": per_split}
    owners = [splits[family[0]] for family in families]
    return {
        "__class__": "BiLevelDatasetSpecification",
        "superclasses_per_split": {key: owners.count(split) for split, key in _SPLIT_KEYS.items()},
        "classes_per_superclass": dict(enumerate(map(len, families))),
        "superclass_names": {number: os.path.dirname(names[f[0]]) or str(number) for number, f in enumerate(families)},
    }


def write_dataset(
    folder: Path,
    name: str,
    names: Sequence[str],
    splits: Sequence[str],
    records: Callable[[int, int], Iterable[bytes]],
    families: Sequence[Sequence[int]] = (),
    graph: bool = False,
) -> int:
    """Writes a new folder, with classes renumbered to run through train, val and test. Returns the record count.

    `records(position in names, new id)` gives a class's serialised examples.
    """
    owner = {} if graph else {label: number for number, family in enumerate(families) for label in family}
    order = sorted(range(len(names)), key=lambda old: (list(_SPLIT_KEYS).index(splits[old]), owner.get(old, 0), old))
    new = {old: label for label, old in enumerate(order)}
    folder.mkdir()
    counts = [write_records(folder / f"{label}.tfrecords", records(old, label)) for label, old in enumerate(order)]
    parts = ([new[old] for old in family if splits[old] == split] for family in families for split in _SPLIT_KEYS)
    names, splits = [names[old] for old in order], [splits[old] for old in order]
    spec = {
        "name": name,
        "class_names": dict(enumerate(names)),
        "images_per_class": dict(enumerate(counts)),
        "file_pattern": "{}.tfrecords",
        "path": ".",
    }
    spec |= _hierarchy(names, splits, sorted(sorted(part) for part in parts if part), counts, graph)
    (folder / SPEC).write_text(json.dumps(spec, indent=1))
    return sum(counts)


def image_record(encoded: bytes, label: int) -> bytes:
    return serialize({"image": encoded, "label": label})


def embedding_record(embedding: np.ndarray, label: int) -> bytes:
    """Writes a vector as a float list, and any other shape as a serialised tensor, which keeps the shape."""
    stored = embedding.astype("<f4")
    if stored.ndim != 1:
        shape = {"dim": [{"size": side} for side in stored.shape]}
        stored = Tensor(dtype=FLOAT32, tensor_shape=shape, tensor_content=stored.tobytes()).SerializeToString()
    return serialize({EMBEDDING: stored, EMBEDDING_LABEL: label})


def record_label(features: Features) -> int:
    return features.label(EMBEDDING_LABEL if EMBEDDING in features else "label")


def record_image(features: Features) -> memoryview:
    if EMBEDDING in features and "image" not in features:
        raise DataError("this is an embedding record, not an image. Use data=embeddings.")
    return features.blob("image")


def record_embedding(features: Features) -> np.ndarray:
    """Returns the float32 embedding of a record in either form."""
    if "image" in features and EMBEDDING not in features:
        raise DataError("this is an image record, not an embedding. Use data=few_shot.")
    if features.holds_floats(EMBEDDING):
        return features.floats(EMBEDDING)
    try:
        tensor = Tensor.FromString(features.blob(EMBEDDING))
        values = np.frombuffer(tensor.tensor_content, "<f4") if tensor.tensor_content else np.float32(tensor.float_val)
        shape = [side.size for side in tensor.tensor_shape.dim]
        if tensor.dtype != FLOAT32 or tensor.tensor_shape.unknown_rank or min(shape, default=1) < 1:
            raise ValueError
        return np.reshape(values, shape)
    except (DecodeError, ValueError):
        raise DataError(f"'{EMBEDDING}' is not a serialised float32 tensor. Check how the file was written.") from None
