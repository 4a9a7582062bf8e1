"""Where a command's files go."""

import datetime
from pathlib import Path

from datamods.errors import ConfigError
from datamods.formats.files import absolute


def new_path(given: str | None, default: Path = Path("outputs", "datamods")) -> Path:
    """Returns the path that the user gave, or `default` with the time added. Nothing that exists is ever replaced."""
    stamped = default.with_stem(f"{default.stem}-{datetime.datetime.now():%Y-%m-%d-%H-%M-%S-%f}")
    path = Path(absolute(given or stamped))
    if path.is_symlink() or (path.exists() and not (path.is_dir() and not any(path.iterdir()))):
        raise ConfigError(f"{path} already exists, and is left as it is. Give another --out, or remove it yourself.")
    return path
