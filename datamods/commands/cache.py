"""`datamods cache`."""

import argparse
import datetime
import logging
from pathlib import Path
from typing import Any

from datamods.commands.console import print_table
from datamods.errors import ConfigError, suggest
from datamods.pipeline.cache import leases
from datamods.pipeline.cache.folder import DOWNLOAD, Cache, about, folder_size, is_current, last_use, readable_size

log = logging.getLogger(__name__)


def _describe(folder: Path) -> dict[str, Any]:
    if folder.name.rpartition("-")[0] in ("demo", DOWNLOAD):
        names = [path.name for path in folder.glob("[!.]*")]
        source, condition = ", ".join(names), "ready" if names else "unfinished"
    else:
        source, condition = about(folder).get("source", ""), "ready" if is_current(folder) else "stale"
    used = datetime.datetime.fromtimestamp(last_use(folder))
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
            if leases.remove(cache.root / name):
                log.info("Removed %s (%s)", name, rows.pop(name)["size"])
            else:
                log.warning("Left %s, which another process is using.", name)
    log.info("%d caches in %s", len(rows), cache.root)
    if rows:
        print_table(list(rows.values()), list(next(iter(rows.values()))))
