"""A run's row in TensorBoard's HParams, and a sweep's columns. Nothing here imports TensorFlow.

TensorBoard believes the first of these that it reads in a folder. So each is a file of its own, named to come first,
and is replaced when it changes.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from datamods.training.events import write_summary

FILE = "events.out.tfevents.0000000000.hparams"
OVERVIEW = "0_overview"  # TensorBoard orders its groups of cards by name.
VALIDATION = "val"  # The run, inside a run's own, that puts validation curves on the same charts.


def group_of(split: str) -> str:
    """Returns the prefix of the tags of a split's scores. `train` is taken by the curves of the steps."""
    return "train_split" if split == "train" else split


def _write(folder: Path, kind: str, content: Mapping[str, Any]) -> None:
    from google.protobuf.json_format import ParseDict
    from tensorboard.plugins.hparams.plugin_data_pb2 import HParamsPluginData

    data = ParseDict({kind: dict(content)}, HParamsPluginData()).SerializeToString()
    about = {"plugin_data": {"plugin_name": "hparams", "content": data}}
    write_summary(folder / FILE, tag=f"_hparams_/{kind}", metadata=about, tensor={"dtype": "DT_FLOAT"})


def _plain(value: Any) -> Any:
    """HParams takes neither None nor lists."""
    return value if isinstance(value, int | float | str) else str(value)


def write_row(folder: Path, settings: Mapping[str, Any], status: str) -> None:
    values = {key: _plain(value) for key, value in settings.items()} | {"status": status}
    _write(folder, "session_start_info", {"hparams": values, "group_name": "/".join(folder.parts[-3:])})


def write_columns(
    folder: Path, rows: Sequence[Mapping[str, Any]], swept: Sequence[str], metrics: Sequence[str]
) -> None:
    """Lists the `swept` settings and the status. HParams shows five at the start, so others would hide the metrics."""

    def described(key: str) -> dict[str, Any]:
        values = [_plain(row[key]) for row in rows if key in row]
        kinds = {"BOOL" if isinstance(v, bool) else "STRING" if isinstance(v, str) else "FLOAT64" for v in values}
        kind = kinds.pop() if len(kinds) == 1 else "STRING"
        return {"name": key, "type": f"DATA_TYPE_{kind}", "differs": True}

    keys = [*swept, "status"]
    columns = {"hparam_infos": list(map(described, keys)), "metric_infos": [{"name": {"tag": tag}} for tag in metrics]}
    _write(folder, "experiment", columns)
