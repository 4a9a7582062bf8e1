"""Opens a run's data again, and says whether it is still what the run read."""

import logging
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from datamods.commands import format_1, runs
from datamods.commands.config import Config, build
from datamods.commands.overrides import flatten, is_path
from datamods.errors import SKIP_ADVICE, DatamodsError, TrainingError
from datamods.formats.files import absolute, list_files
from datamods.pipeline.cache.code import code_digest
from datamods.pipeline.fingerprint import digest, stamp
from datamods.pipeline.hashes import hash_file

if TYPE_CHECKING:
    from datamods.pipeline.module import DataModule

log = logging.getLogger(__name__)

# Settings whose files are not hashed here: the ledger covers the examples, and the cache changes no result.
_NOT_SETTINGS_FILES = re.compile(r"resume|.*_target_|data\.(cache\..*|extra\w*\..*|(.*_)?path|(image|video)_dir)")
_UNREBUILT = (
    "its splits cannot be rebuilt from its data. Either the files have changed, or the release that wrote it misread "
    "them, as by dropping some or taking the wrong labels"
)


def named_files(config: Config, known: dict[str, list[str]] | None = None) -> dict[str, list[str]]:
    """Returns [stamp, hash] for each file or folder that a setting names, such as a mean or pretrained weights.

    A hash is taken from `known` while its stamp stands.
    """
    found = {}
    for key, value in flatten(config):
        for name in (value if isinstance(value, list) else [value]) if not _NOT_SETTINGS_FILES.fullmatch(key) else ():
            if (
                not isinstance(name, str)
                or not name.strip("./~")
                or "\0" in name
                or key.startswith(("data.classes", "trainer."))
            ):
                continue
            if os.path.isfile(path := absolute(name)) or (
                os.path.isdir(path) and (os.sep in name or is_path(key, name))
            ):
                files, place = list_files(path)[1], f"{key}[{value.index(name)}]" if isinstance(value, list) else key
                now, before = stamp(files), (known or {}).get(place, [""])
                found[place] = before if before[0] == now else [now, digest(list(map(hash_file, files)))]
    return found


def check_settings(folder: Path, saved: dict[str, Any], config: Config) -> dict[str, list[str]]:
    """Refuses settings, or files that they name, that make another experiment. Returns `named_files`."""
    files, before = named_files(config, saved["files"]), saved["files"]
    same = {"precision": saved["config"]["precision"]} if config["precision"] == saved["precision"] else {}
    changes = runs.changes(saved["config"], config | same, may_move=files.keys() & (before or {}).keys())
    for key in (before or {}) if not changes else ():
        if key not in files or files[key][1] != before[key][1]:
            changes.append(f"the file that {key} names {'has changed' if key in files else 'is not there'}")
    runs.refuse_changes(folder, changes)
    return files


def decoder(module: "DataModule") -> str:
    """Digests a plugin's code for reading its data."""
    return code_digest(type(module.data.table().source), {})


def warn_of_other_decoder(saved: dict[str, Any], module: "DataModule") -> None:
    """It is no error, since a fault in that code may have been mended, or Python upgraded."""
    if saved.get("decoder") not in (None, "", decoder(module)):
        log.warning("The code that decodes this data has changed since the run, so its examples may have too.")


def undivided(module: "DataModule") -> "DataModule":
    """Opens the data with only the splits that it defines itself, for a run that knows its own."""
    module.data.divides = False
    module.data.open_all()
    return module


def reopened(folder: Path, saved: dict[str, Any], config: Config) -> "DataModule":
    """Returns the run's datamodule with the splits that it has always had, less any example that is now skipped."""
    from datamods.commands.ledger import Ledger

    module: DataModule = build(config["data"], "data")
    if "format_1_digests" in saved:
        try:
            rebuilt, misread = format_1.rebuild_splits(undivided(module), saved)
        except DatamodsError as error:
            # Its splits are rebuilt from whole data, so skipping is no remedy.
            rebuilt, misread = True, f"its data is now refused: {str(error).removesuffix(SKIP_ADVICE).rstrip('. ')}"
        if misread or not rebuilt:
            raise TrainingError(
                f"{folder} cannot be trained further: {misread or _UNREBUILT}. `datamods eval` and `export` still "
                "load its weights, for other data."
            )
        return module
    ledger = Ledger.load(folder)
    runs.refuse_changes(folder, list(ledger.differences(undivided(module).data.tables)))
    module.data.assign(ledger.members_in(module.data.tables))
    return module
