"""Data given by URL, fetched once into the cache folder."""

import logging
import os
import re
import urllib.parse
import zipfile
from pathlib import Path

from datamods.errors import DataError
from datamods.pipeline.cache.folder import Cache

log = logging.getLogger(__name__)


def download(url: str, cache: Cache) -> str:
    """Returns the local copy, unpacked if it is a `.zip`. A `#sha256=...` at the end of the URL is verified."""
    address, fragment = urllib.parse.urldefrag(url)
    name = re.sub(r"[^\w.-]", "_", os.path.basename(urllib.parse.urlsplit(address).path)).lstrip(".") or "data"
    packed = name.lower().endswith(".zip")

    def fetch(path: Path) -> None:
        import pooch
        import requests

        log.info("Downloading %s to %s", address, path.parent.parent)
        pooch.get_logger().setLevel(logging.WARNING)
        checksum = fragment.replace("=", ":") if fragment.startswith("sha256=") else None
        try:
            file = pooch.retrieve(address, checksum, name, path.parent, progressbar=True)
            if packed:
                with zipfile.ZipFile(file) as archive:
                    if sum(member.file_size for member in archive.infolist()) > cache.room(path):
                        raise ValueError("unpacked, it would not fit in data.cache.budget")
                    archive.extractall(path)
        except (requests.RequestException, ValueError, zipfile.BadZipFile) as error:
            raise DataError(
                f"{address}: the download failed ({error}). Check the address, or fetch it by hand."
            ) from None

    return str(cache.made_once("download", url, name[:-4] if packed else name, fetch))
