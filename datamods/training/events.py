"""Event files of a single summary, written without TensorFlow, whose import takes seconds."""

import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from datamods import pictures
from datamods.formats.tfrecord import write_records


def write_summary(file: Path, **value: Any) -> None:
    """Takes the fields of a `Summary.Value`."""
    from tensorboard.compat.proto.event_pb2 import Event

    events = [Event(file_version="brain.Event:2"), Event(summary={"value": [value]})]
    for event in events:
        event.wall_time = time.time()
    write_records(file, (event.SerializeToString() for event in events))


def picture_summary(shown: Sequence[np.ndarray], about: str) -> tuple[list[bytes], dict[str, Any]]:
    """Returns the strings and the metadata of a card for each picture: stills as PNG, and animations as GIF."""
    sides = [str(side).encode() for side in shown[0].shape[-2:-4:-1]]
    metadata = {"plugin_data": {"plugin_name": "images"}, "summary_description": about}
    return [*sides, *(pictures.encode(picture, "GIF") for picture in shown)], metadata


def write_picture(folder: Path, tag: str, picture: np.ndarray, about: str) -> None:
    strings, metadata = picture_summary([picture], about)
    tensor = {"dtype": "DT_STRING", "tensor_shape": {"dim": [{"size": len(strings)}]}, "string_val": strings}
    write_summary(folder / f"events.out.tfevents.{int(time.time())}.{tag}", tag=tag, metadata=metadata, tensor=tensor)
