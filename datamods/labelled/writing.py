"""Writes classes in Meta-Dataset's layout."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image
from tqdm import tqdm

from datamods import pictures
from datamods.errors import ConfigError
from datamods.formats.images import orientation, read_image
from datamods.labelled import meta_dataset
from datamods.pipeline.listing.table import SPLITS
from datamods.pipeline.module import DataModule
from datamods.pipeline.splits import Split


def write_classes(module: DataModule, folder: Path, records: Callable[[Split, int], Iterable[bytes]]) -> int:
    """Writes every class in Meta-Dataset's layout, keeping the split that the data defines or that episodes made."""
    tables = list(dict.fromkeys(part.table for parts in module.prepare().data.members.values() for part in parts))
    if isinstance(module.path, list) and len(module.path) > 1:
        raise ConfigError("One data set is written at a time. Give data.path a single one.")
    held = {
        (p.table, label): name for name, parts in module.data.members.items() for p in parts for label in p.by_label()
    }
    classes: list[tuple[str, str, Split]] = []
    families: list[list[int]] = []
    for table in tables if module.episodic else tables[:1]:
        spec, places = table.source.class_set, {}
        for label, rows in Split(table, table.index).by_label().items():
            defined = SPLITS[spec.splits[label]] if spec.splits else "train"
            if split := held.get((table, label)) if module.episodic else defined:
                places[label] = len(classes)
                classes.append((spec.names[label], split, Split(table, rows)))
        families += [[places[label] for label in family if label in places] for family in spec.families]
    first = tables[0].source.class_set
    if not first.graph and sum(map(len, families)) < len(classes):
        families = []
    names, splits, members = zip(*classes)
    with tqdm(desc="Writing classes", total=len(classes), leave=False, disable=None) as bar:

        def counted(at: int, label: int) -> Iterable[bytes]:
            bar.update()
            return records(members[at], label)

        return meta_dataset.write_dataset(folder, first.name, names, splits, counted, families, first.graph)


def write_embeddings(module: DataModule, folder: Path, embed: Callable[[Split], Iterable[np.ndarray]]) -> int:
    """Writes the embedding of every example as records, and returns their number."""
    record = meta_dataset.embedding_record
    return write_classes(module, folder, lambda split, label: (record(row, label) for row in embed(split)))


def encoded(file: str) -> bytes:
    """A file's own bytes if TensorFlow decodes them as we do, and otherwise a PNG."""
    with Image.open(file) as image:
        plain = image.mode in ("1", "L", "RGB") and not image.has_transparency_data
        safe = image.format in ("JPEG", "PNG") and plain and orientation(image) in (None, 1)
    return Path(file).read_bytes() if safe else pictures.encode(read_image(file))
