"""What goes to TensorBoard."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorboard.plugins import projector
from tensorboard.plugins.hparams import api as hparams

from datamods import pictures

DEMO_NOTICE = "DEMO DATA: these examples are made up, and their scores mean nothing."


class Summaries:
    """Writes to `folder`, or nowhere if that is None, as on workers other than the chief."""

    def __init__(self, folder: Path | None, demo: bool = False) -> None:
        self.folder, self.demo = folder, demo
        self._writer = tf.summary.create_file_writer(str(folder)) if folder else tf.summary.create_noop_writer()
        if demo:
            self.note("demo_data", DEMO_NOTICE)

    def scalars(self, prefix: str, values: Mapping[str, float], step: int) -> None:
        with self._writer.as_default(step):
            for name, value in values.items():
                tf.summary.scalar(f"{prefix}/{name}", value)

    def note(self, tag: str, words: str) -> None:
        """Writes text as a Markdown code block, so that nothing in it is taken for markup."""
        with self._writer.as_default(0):
            tf.summary.text(tag, "\n".join(f"    {line}" for line in words.splitlines()))

    def pictures(self, tag: str, shown: Sequence[np.ndarray], step: int) -> None:
        """Writes stills as PNG and animations as GIF. Each gets its own card: a shrunken sheet would be illegible."""
        shown = [pictures.captioned(picture, "DEMO DATA") if self.demo else picture for picture in shown]
        sides = [str(side).encode() for side in shown[0].shape[-2:-4:-1]]
        value = tf.constant([*sides, *(pictures.encode(picture, "GIF") for picture in shown)])
        with self._writer.as_default(step):
            tf.summary.write(tag, value, metadata=tf.compat.v1.SummaryMetadata(plugin_data={"plugin_name": "images"}))

    def examples(self, tag: str, cells: Sequence[Sequence[np.ndarray]], step: int) -> None:
        """Writes each example's pictures together; animations come as film strips too."""
        wide = cells[0][0].shape[-2] > 1.4 * cells[0][0].shape[-3]
        self.pictures(tag, [pictures.sheet([[p] for p in cell] if wide else [cell], gap=12) for cell in cells], step)
        if cells[0][-1].ndim == 4:
            self.pictures(f"{tag}_frames", [pictures.film_strip(cell[-1]) for cell in cells], step)

    def settings(self, values: Mapping[str, Any], name: str) -> None:
        """Writes the run's row for HParams, which takes neither None nor lists."""
        plain = {key: value if isinstance(value, int | float | str) else str(value) for key, value in values.items()}
        with self._writer.as_default():
            hparams.hparams(plain, trial_id=name)

    def projection(self, vectors: np.ndarray, labels: Sequence[str]) -> None:
        if self.folder:
            np.savetxt(self.folder / "embeddings.tsv", vectors, "%.6g", "\t")
            lines = (re.sub(r"\s", " ", label).strip() or "?" for label in labels)
            (self.folder / "labels.tsv").write_text("\n".join(lines) + "\n", "utf-8", "replace")
            entry = {"tensor_name": "embeddings", "tensor_path": "embeddings.tsv", "metadata_path": "labels.tsv"}
            projector.visualize_embeddings(str(self.folder), projector.ProjectorConfig(embeddings=[entry]))

    def flush(self) -> None:
        self._writer.flush()

    def close(self) -> None:
        self._writer.close()
