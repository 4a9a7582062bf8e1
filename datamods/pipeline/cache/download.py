"""Fetches a URL or an fsspec address, carrying on from wherever an earlier try broke.

A partial copy is named after the version of the remote files, and bytes are written at their own places in it. So
processes that share it can only ever write the same bytes.
"""

import errno
import glob
import logging
import os
import posixpath
import secrets
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from tqdm import tqdm

from datamods.errors import DataError
from datamods.formats.files import is_hidden, is_web
from datamods.pipeline.cache.folder import folder_size
from datamods.pipeline.fingerprint import digest
from datamods.pipeline.threads import in_order

log = logging.getLogger(__name__)

_PAUSES = (0.25, 0.5, 1.0, 2.0, 4.0, 8.0)  # Seconds between tries that gain nothing.
_TIMEOUT = 60
_BLOCK = 2**24
_CONNECTIONS = 8
_LOCAL_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0


def _write(file: Path, start: int, pieces: Iterable[bytes], bar: Any) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(file, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as out:
        out.seek(start)
        for piece in pieces:
            bar.update(out.write(piece))


def _from_the_web(address: str, scratch: Path, out: Path, bar: Any) -> None:
    """Only a server that names the file's version, and gives ranges of it, can be asked for the rest."""
    import requests

    noted = scratch / "version"
    version = noted.read_text() if noted.exists() else ""
    start = max(_size(scratch / digest(version)) - 1, 0)  # An empty range would be refused.
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={start}-", "If-Range": version} if start else {})
    with requests.get(address, headers=headers, stream=True, timeout=_TIMEOUT) as response:
        if 400 <= response.status_code < 500 and response.status_code not in (408, 429):
            raise FileNotFoundError(f"{response.status_code} {response.reason}")
        response.raise_for_status()
        said = response.headers
        now = said.get("Last-Modified", "") if (tag := said.get("ETag", "W/")).startswith("W/") else tag
        if response.status_code != 206:
            start = 0
        elif now != version or not said.get("Content-Range", "").startswith(f"bytes {start}-"):
            noted.unlink()
            raise ConnectionError("the file has changed")
        if now != version:
            (scratch / digest(version)).unlink(missing_ok=True)
        noted.write_text(now := "" if "Content-Encoding" in said else now)
        partial = scratch / (digest(now) if now else secrets.token_hex(8))
        bar.reset(start + int(said.get("Content-Length", 0)) or None)
        bar.update(start)
        try:
            _write(partial, start, response.iter_content(2**16), bar)
            partial.rename(out)
        finally:
            if not now:
                partial.unlink(missing_ok=True)


def fixed_part(address: str) -> tuple[str, str]:
    """Divides an address into the folder before its first wildcard, and the rest."""
    parts = address.rstrip("/").split("/")
    at = next((at for at, part in enumerate(parts) if glob.has_magic(part)), len(parts))
    return "/".join(parts[:at]), "/".join(parts[at:])


def _from_a_store(address: str, scratch: Path, out: Path, bar: Any) -> None:
    """Fetches a file, a folder or the matches of a glob."""
    import fsspec

    system, path = fsspec.core.url_to_fs(address)
    root, pattern = fixed_part(path)

    def listed() -> dict[str, Any]:
        system.invalidate_cache()
        places = system.glob(path) if pattern else [path]
        found = {name: info for place in places for name, info in system.find(place, detail=True).items()}
        names = {name: posixpath.relpath(name, root) for name in sorted(found) if not name.endswith("/")}
        # An object's name may hold `..`, which is among the hidden ones and so never leaves our folder.
        kept = {name: own for name, own in names.items() if own == "." or not any(map(is_hidden, own.split("/")))}
        return {own: found[name] | {"name": name} for name, own in kept.items()}

    def fetch(own: str) -> None:
        name, size, file = files[own]["name"], files[own]["size"], partial / own
        bar.update(start := _size(file))
        pieces = (system.cat_file(name, start=at, end=min(at + _BLOCK, size)) for at in range(start, size, _BLOCK))
        _write(file, start, pieces, bar)

    if not (files := listed()):
        raise FileNotFoundError("no file is there")
    partial = scratch / digest(files)
    bar.reset(sum(info["size"] for info in files.values()))
    list(in_order(fetch, files, _CONNECTIONS))
    if listed() != files or any(_size(partial / own) != info["size"] for own, info in files.items()):
        raise ConnectionError("the files changed meanwhile")
    partial.rename(out)


def download(address: str, scratch: Path, out: Path) -> None:
    """Writes the file or folder `out`. What has arrived stays in `scratch` until then, across runs too."""
    fetch: Callable[..., None] = _from_the_web if is_web(address) else _from_a_store
    pauses, most = iter(_PAUSES), folder_size(scratch)
    with tqdm(desc="Downloading", unit="B", unit_scale=True, leave=False, disable=None) as bar:
        while True:
            scratch.mkdir(exist_ok=True)
            try:
                return fetch(address, scratch, out, bar)
            except ImportError as error:
                raise DataError(
                    f"{address} needs another package: {error}. Our extras gs and s3 bring those."
                ) from None
            except Exception as error:  # Each store's client has errors of its own.
                if isinstance(error, OSError) and error.errno in _LOCAL_FAULTS:
                    raise
                if (size := folder_size(scratch)) > most:
                    pauses, most = iter(_PAUSES), size
                lasting = isinstance(error, FileNotFoundError | PermissionError | ValueError)
                if lasting or (pause := next(pauses, None)) is None:
                    kept = " What has arrived is kept, and the next try carries on." * bool(size > 1000 and not lasting)
                    raise DataError(
                        f"{address}: the download failed ({error}). Check the address, or fetch it by hand.{kept}"
                    ) from None
                log.info("The download broke (%s). Trying again.", error)
                time.sleep(pause)
