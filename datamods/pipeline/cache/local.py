"""Gives any data a place on this machine: an address is fetched, and an archive unpacked, once, into the cache."""

import hashlib
import logging
import os
import re
import shutil
import urllib.parse
from collections.abc import Callable
from pathlib import Path

from datamods.errors import CacheError, ConfigError, DataError, located
from datamods.formats import archives
from datamods.formats.files import absolute, atomic_write, is_hidden, is_url, is_web
from datamods.pipeline import fingerprint
from datamods.pipeline.cache import leases
from datamods.pipeline.cache.download import download, fixed_part
from datamods.pipeline.cache.folder import DOWNLOAD, Cache, Room, describe, readable_size

log = logging.getLogger(__name__)


def _plain(name: str) -> str:
    return re.sub(r"[^\w.-]", "_", name).lstrip(".") or "data"


def _within(folder: Path, inner: str | None) -> str:
    """Without an `inner` path, an archive that wraps everything in one folder stands for that folder."""
    if inner is None:
        shown = [path for path in folder.iterdir() if not is_hidden(path.name)]
        return str(shown[0] if len(shown) == 1 and shown[0].is_dir() else folder)
    return absolute(folder / inner)


class LocalCopies:
    """What it makes stays in the cache for as long as it lives. With `unpacks` false, an archive is any other file."""

    def __init__(self, cache: Cache, unpacks: bool = True) -> None:
        self._cache, self._unpacks, self._leases = cache, unpacks, list[leases.Lease]()
        self._found: dict[str, str] = {}

    def __call__(self, path: str) -> str:
        """Returns an absolute path. That into an archive goes on after its name: `coco.zip/annotations/val.json`."""
        if path not in self._found:
            self._found[path] = self._fetched(path) if is_url(path) else self._unpacked(absolute(path))
        return self._found[path]

    def made_once(self, kind: str, key: object, name: str, make: Callable[[Path], object]) -> Path:
        """Returns a file or folder of ours, such as demo data. If it is absent, `make` writes it first."""
        path = self._cache.root / f"{kind}-{fingerprint.digest(key)}" / name
        try:
            self._leases.append(leases.Lease(path.parent))
            if not path.exists():
                with leases.turn(path.parent):
                    leases.discard(path.parent, list(path.parent.glob(".partial-*")))
                    if not path.exists():
                        with atomic_write(path) as partial:
                            make(partial)
        except OSError as error:
            if not path.exists():  # Or else the cache is read-only, or another process was first.
                raise CacheError(
                    f"Cannot write {path} ({error.strerror}). Set data.cache.dir to a disk with room."
                ) from None
        return path

    def _unpack(self, archive: str, name: str, out: Path) -> None:
        room = Room(self._cache, out.parent.parent)

        def reserve(size: int) -> None:
            if not room.take(size):
                raise CacheError(
                    f"Unpacked, {name} needs at least {readable_size(room.used + size)} in {self._cache.root}, but "
                    f"there is room for {readable_size(room.most)}. Set data.cache.dir to a larger disk, raise "
                    "data.cache.budget, or unpack it by hand."
                )

        log.info("Unpacking %s in %s", name, out.parent.parent)
        with located(name):
            archives.unpack(archive, out, reserve)

    def _unpacked(self, path: str) -> str:
        places = (str(place) for place in (Path(path), *Path(path).parents) if archives.SUFFIX.search(place.name))
        if not self._unpacks or not (archive := next(filter(os.path.isfile, places), None)):
            return path
        stamp = fingerprint.stamp([archive])

        def unpack(out: Path) -> None:
            describe(out.parent.parent, archive, [archive], stamp)
            self._unpack(archive, archive, out)

        folder = self.made_once("archive", stamp, _plain(archives.SUFFIX.sub("", Path(archive).name)), unpack)
        return _within(folder, None if archive == path else os.path.relpath(path, archive))

    def _fetched(self, url: str) -> str:
        """After a `#`, `sha256=...` is verified, and `path=...` names a place in an archive."""
        address, _, fragment = url.partition("#")
        options = {key: value for key, _, value in (part.partition("=") for part in fragment.split("&") if part)}
        base, pattern = (urllib.parse.urlsplit(address).path, "") if is_web(address) else fixed_part(address)
        name = _plain(base.rpartition("/")[2])
        packed = self._unpacks and bool(archives.SUFFIX.search(name)) and not pattern
        if "path" in options and not packed:
            raise ConfigError(f"{url}: #path= is for a place in a zip or tar file. Drop it.")

        def fetch(out: Path) -> None:
            scratch = out.parent.parent / ".arriving"
            log.info("Downloading %s to %s", address, scratch.parent)
            if not (arrived := scratch / "whole" / name).exists():
                arrived.parent.mkdir(parents=True, exist_ok=True)
                download(address, scratch, arrived)
            try:
                _verify(address, arrived, options.get("sha256"))
                if packed:
                    self._unpack(str(arrived), address, out)
                else:
                    arrived.rename(out)
            except DataError:
                shutil.rmtree(scratch, ignore_errors=True)
                raise
            shutil.rmtree(scratch, ignore_errors=True)

        rest = "&".join(part for part in fragment.split("&") if not part.startswith("path="))
        key = f"{address}#{rest}" if rest else address
        copy = self.made_once(DOWNLOAD, key, _plain(archives.SUFFIX.sub("", name)) if packed else name, fetch)
        return _within(copy, options.get("path")) if packed else str(copy / pattern)


def _verify(address: str, file: Path, checksum: str | None) -> None:
    if checksum and file.is_dir():
        raise ConfigError(f"{address} is not one file, so it has no #sha256=. Drop that.")
    if checksum:
        with open(file, "rb") as stream:
            found = hashlib.file_digest(stream, "sha256").hexdigest()
        if found != checksum.lower():
            raise DataError(
                f"{address}: the download failed (its SHA-256, {found}, does not match). Check the address and the sum."
            )
