"""What goes to TensorBoard."""

import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins import projector

from datamods.training.events import picture_summary
from datamods.training.hparams import FILE, OVERVIEW, VALIDATION

DEMO_NOTICE = "DEMO DATA: these examples are made up, and their scores mean nothing."
_CURVES = (
    "The run whose name ends in val is validation. The other is training: the loss as the mean since the last point, "
    "and a metric on a fixed sample without augmentation."
)


class Summaries:
    """Writes to `folder`, or nowhere if that is None, as on workers other than the chief."""

    def __init__(self, folder: Path | None, demo: bool = False) -> None:
        self.folder, self.demo, self._writers = folder, demo, dict[str, Any]()
        self._described: set[tuple[bool, str]] = set()

    def _in(self, run: str = "") -> Any:
        """Opens a file only when it is first needed, so that a run can first be rewound."""
        if run not in self._writers:
            opened = tf.summary.create_file_writer(str(self.folder / run)) if self.folder else None
            self._writers[run] = opened or tf.summary.create_noop_writer()
        return self._writers[run]

    def _files(self) -> dict[str, Path]:
        found = (
            (file for run in ("", VALIDATION) for file in (self.folder / run).glob("events.out.tfevents.*"))
            if self.folder
            else ()
        )
        return {f"{file.parent.name}/{file.name}": file for file in found if file.name != FILE}

    def sizes(self) -> dict[str, int]:
        """Returns how much has been written, for `rewind`."""
        for writer in self._writers.values():
            writer.flush()
        return {name: file.stat().st_size for name, file in self._files().items()}

    def rewind(self, sizes: Mapping[str, int]) -> None:
        """Takes back all that was written after a checkpoint, which an unbroken run would not have."""
        for name, file in self._files().items():
            if name not in sizes:
                file.unlink()
            elif file.stat().st_size > sizes[name]:
                os.truncate(file, sizes[name])
        if any(f"tfevents.{int(time.time())}." in name for name in sizes):
            time.sleep(1)  # Files are read in the order of their names, which start with the second.

    def scalars(self, prefix: str, values: Mapping[str, float], step: int) -> None:
        with self._in().as_default(step):
            for name, value in values.items():
                tf.summary.scalar(f"{prefix}/{name}", value)

    def overview(self, values: Mapping[str, float], step: int, validation: bool) -> None:
        """TensorBoard puts runs, and never tags, on one chart. It reads a description from a tag's first point."""
        with self._in(VALIDATION if validation else "").as_default(step):
            for name, value in values.items():
                about = None if (validation, name) in self._described else _CURVES
                tf.summary.scalar(f"{OVERVIEW}/{name}", value, description=about)
                self._described.add((validation, name))

    def note(self, tag: str, words: str) -> None:
        """Writes text as a Markdown code block, so that nothing in it is taken for markup."""
        with self._in().as_default(0):
            tf.summary.text(tag, "\n".join(f"    {line}" for line in words.splitlines()))

    def pictures(self, tag: str, shown: Sequence[np.ndarray], step: int, about: str) -> None:
        """Each gets its own card: a shrunken sheet would be illegible."""
        strings, metadata = picture_summary(shown, about)
        with self._in().as_default(step):
            tf.summary.write(tag, tf.constant(strings), metadata=tf.compat.v1.SummaryMetadata(**metadata))

    def projection(self, vectors: np.ndarray, labels: Sequence[str], split: str = "val") -> None:
        if self.folder:
            name = f"{'DEMO DATA: ' * self.demo}a sample of {len(vectors):,} from {split}"
            np.savetxt(self.folder / "embeddings.tsv", vectors, "%.6g", "\t")
            lines = (re.sub(r"\s", " ", label).strip() or "?" for label in labels)
            (self.folder / "labels.tsv").write_text("\n".join(lines) + "\n", "utf-8", "replace")
            entry = {"tensor_name": name, "tensor_path": "embeddings.tsv", "metadata_path": "labels.tsv"}
            projector.visualize_embeddings(str(self.folder), projector.ProjectorConfig(embeddings=[entry]))

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()
