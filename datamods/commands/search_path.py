"""Where configs are looked for: ours, then those of installed plugins."""

import functools
import importlib.metadata
import importlib.util
import logging
from pathlib import Path

from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.plugins import Plugins
from hydra.plugins.search_path_plugin import SearchPathPlugin

from datamods.conf_dir import CONF

log = logging.getLogger(__name__)

ENTRY_POINT = "datamods.plugins"


@functools.cache
def config_folders() -> dict[str, Path]:
    """Returns each provider's `conf` folder. A plugin is only located here; it is imported when a config names it."""
    folders = {"datamods": CONF}
    for entry in sorted(importlib.metadata.entry_points(group=ENTRY_POINT), key=lambda entry: entry.name):
        package, *below = entry.value.partition(":")[0].strip().split(".")
        spec = importlib.util.find_spec(package)
        places = [Path(place, *below, "conf") for place in (spec and spec.submodule_search_locations) or ()]
        if not (folder := next(filter(Path.is_dir, places), None)):
            log.warning("The plugin '%s' is ignored: the package %s has no conf folder.", entry.name, entry.value)
            continue
        for name in sorted(file.relative_to(folder) for file in folder.rglob("*.yaml")):
            if other := next((provider for provider, earlier in folders.items() if (earlier / name).exists()), None):
                log.warning(
                    "The plugin '%s' has a config %s, but that of '%s' is used. Rename it.", entry.name, name, other
                )
        folders[entry.name] = folder
    return folders


class DatamodsSearchPath(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        for provider, folder in config_folders().items():
            search_path.append(provider, f"file://{folder}")


@functools.cache
def register_configs() -> None:
    """Call this before `hydra.main` runs, and your own app can name our groups, such as `data`, in its defaults."""
    Plugins.instance().register(DatamodsSearchPath)
