"""Images of any sizes for super-resolution, alone or paired with their reduced versions."""

from collections.abc import Callable
from typing import Any

import numpy as np

from datamods.errors import DataError, located
from datamods.formats.images import covering, read_image, resize, stored_size
from datamods.modules.sr.pairs import SCALES, list_pairs
from datamods.pipeline.indexable import FromIndexable, ItemSource, as_picture
from datamods.pipeline.listing.hints import Hints
from datamods.pipeline.source import Example, ListedSource

SSIM_WINDOW = 11


def _rgb(image: np.ndarray) -> np.ndarray:
    return image if image.shape[-1] == 3 else image.repeat(3, axis=-1)


def modcrop(image: np.ndarray, scale: int) -> np.ndarray:
    """Cuts the bottom and the right to a multiple of `scale`, as the benchmarks do."""
    return image[: len(image) - len(image) % scale, : image.shape[1] - image.shape[1] % scale]


def covering_pair(example: Example, crop: int, scale: int) -> Example:
    """Enlarges `high` until it covers `crop`, and `low` with it if there is one."""
    if "low" not in example:
        return {"high": resize(example["high"], covering(example["high"].shape, (crop, crop)), "bicubic")}
    height, width = covering(example["low"].shape, (crop // scale, crop // scale))
    high = resize(modcrop(example["high"], scale), (height * scale, width * scale), "bicubic")
    return {"high": high, "low": resize(example["low"], (height, width), "bicubic")}


def _example(high: np.ndarray, low: np.ndarray | None, scale: int, names: tuple[str, str]) -> Example:
    """`names` are what messages call the two."""
    example = {"high": _rgb(high), "grey": np.array(high.shape[-1] == 1)}
    if low is not None and low.shape[:2] != (expected := (high.shape[0] // scale, high.shape[1] // scale)):
        fits = [s for s in SCALES if low.shape[:2] == (high.shape[0] // s, high.shape[1] // s)]
        fix = f"Set data.scale={fits[0]}." if fits else "Check data.scale, or replace the file."
        raise DataError(
            f"{names[1]} is {low.shape[0]}x{low.shape[1]}, but {names[0]} at scale {scale} needs "
            f"{expected[0]}x{expected[1]}. {fix}"
        )
    return example if low is None else example | {"low": low}


def _too_small(sides: dict[int, int], scale: int, where: Callable[[int], str]) -> dict[int, str]:
    """SSIM's window must fit in what is left after the cut to a multiple of the scale, and the trim."""
    least = -(-(2 * scale + SSIM_WINDOW) // scale) * scale
    advice = f"is under {least} pixels, too small to score. Remove it."
    return {at: f"{where(at)} {advice}" for at, side in sides.items() if 0 < side < least}


class PairItemSource(ItemSource):
    ragged, block = frozenset({"high", "low"}), 1
    names, optional = ("high",), ("low",)

    def __init__(self, name: str, items: FromIndexable, scale: int) -> None:
        super().__init__(name, items, scale=scale)
        with located(self.where(0)):
            self.lows = "low" in self.item(0)
        self.scale, self.lossy = scale, frozenset({"low"} if self.lows else ())

    def example(self, item: dict[str, Any]) -> Example:
        low = as_picture("low", item["low"]) if "low" in item else None
        return _example(as_picture("high", item["high"], keep_grey=True), low, self.scale, ("'high'", "'low'"))

    def unscorable(self, index: np.ndarray) -> dict[int, str]:
        return _too_small({at: min(self.decode(at)["high"].shape[:2]) for at in index.tolist()}, self.scale, self.where)


class ImagePairSource(ListedSource):
    """Gives `high`, `grey` (whether it is stored with one channel) and, if `lows` has its file, `low`."""

    ragged = frozenset({"high", "low"})
    block, independent = 1, True

    def __init__(self, path: str, low_path: str | None, scale: int, hints: Hints) -> None:
        listing, self.lows = list_pairs(path, low_path, scale, hints)
        self.highs, self.scale, self.lossy = listing.files, scale, frozenset({"low"} if self.lows else ())
        files = [*self.highs, *filter(None, self.lows)]
        super().__init__(
            path, listing, files, low_path=low_path, scale=scale if self.lows else None, **hints.cache_key()
        )

    def also_reads(self, index: int) -> list[str]:
        return list(filter(None, self.lows[index : index + 1]))

    def decode(self, index: int) -> Example:
        names = self.highs[index], (self.lows[index] or "") if self.lows else ""
        high = read_image(names[0], keep_grey=True)
        return _example(high, read_image(names[1]) if self.lows else None, self.scale, names)

    def unscorable(self, index: np.ndarray) -> dict[int, str]:
        return _too_small({at: min(stored_size(self.file_of(at))) for at in index.tolist()}, self.scale, self.file_of)
