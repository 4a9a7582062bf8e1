"""`datamods cache`."""

import argparse
import datetime
import json
import logging
import shutil
from pathlib import Path
from typing import Any

import filelock

from datamods.commands.console import print_table
from datamods.errors import ConfigError, suggest
from datamods.pipeline.cache.folder import FORMAT, Cache, folder_size, readable_size
from datamods.pipeline.cache.store import FILES, STATE, read_state
from datamods.pipeline.fingerprint import stamp

log = logging.getLogger(__name__)


def _describe(folder: Path) -> dict[str, Any]:
    state, kind = read_state(folder), folder.name.rpartition("-")[0]
    if kind in ("demo", "download"):
        names = [path.name for path in folder.glob("[!.]*")]
        source, condition = ", ".join(names), "ready" if names else "unfinished"
    elif not state.get("complete"):
        source, condition = state.get("source", ""), "unfinished"
    else:
        files = folder / FILES
        fresh = state["format"] == FORMAT and files.exists() and stamp(json.loads(files.read_text())) == state["stamp"]
        source, condition = state["source"], "ready" if fresh else "stale"
    used = datetime.datetime.fromtimestamp((folder / STATE if state else folder).stat().st_mtime)
    size = readable_size(folder_size(folder))
    return {
        "name": folder.name,
        "size": size,
        "state": condition,
        "last use": f"{used:%Y-%m-%d %H:%M}",
        "source": source,
    }


def run(flags: argparse.Namespace) -> None:
    cache = Cache(**flags.config["data"].get("cache", {}))
    rows = {folder.name: _describe(folder) for folder in cache.entries()}
    for name in set(flags.remove) - rows.keys():
        raise ConfigError(f"{cache.root} has no cache named {name}. {suggest(name, rows) if rows else ''}")
    for name, row in list(rows.items()):
        if flags.all or name in flags.remove or (flags.stale and row["state"] != "ready"):
            try:
                with cache.locked(cache.root / name, wait=False):
                    shutil.rmtree(cache.root / name)
                log.info("Removed %s (%s)", name, rows.pop(name)["size"])
            except filelock.Timeout:
                log.warning("Left %s, which another process is filling.", name)
    log.info("%d caches in %s", len(rows), cache.root)
    if rows:
        print_table(list(rows.values()), list(next(iter(rows.values()))))
