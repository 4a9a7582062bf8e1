"""Images of any sizes for super-resolution, alone or paired with their reduced versions."""

import numpy as np

from datamods.errors import DataError
from datamods.formats.images import covering, read_image, resize, stored_size
from datamods.modules.sr.pairs import SCALES, list_pairs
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


class ImagePairSource(ListedSource):
    """Gives `high`, `grey` (whether it is stored with one channel) and, if `lows` has its file, `low`."""

    ragged = frozenset({"high", "low"})
    block = 1

    def __init__(self, path: str, low_path: str | None, scale: int, hints: Hints) -> None:
        listing, self.lows = list_pairs(path, low_path, scale, hints)
        self.highs, self.scale = listing.files, scale
        files = [*self.highs, *filter(None, self.lows)]
        super().__init__(
            path, listing, files, low_path=low_path, scale=scale if self.lows else None, **hints.cache_key()
        )

    def also_reads(self, index: int) -> list[str]:
        return list(filter(None, self.lows[index : index + 1]))

    def decode(self, index: int) -> Example:
        high = read_image(self.highs[index], keep_grey=True)
        example = {"high": _rgb(high), "grey": np.array(high.shape[-1] == 1)}
        if self.lows:
            example["low"] = low = read_image(self.lows[index] or "")
            expected = (high.shape[0] // self.scale, high.shape[1] // self.scale)
            if low.shape[:2] != expected:
                fits = [s for s in SCALES if low.shape[:2] == (high.shape[0] // s, high.shape[1] // s)]
                fix = f"Set data.scale={fits[0]}." if fits else "Check data.scale, or replace the file."
                raise DataError(
                    f"{self.lows[index]} is {low.shape[0]}x{low.shape[1]}, but {self.highs[index]} at scale "
                    f"{self.scale} needs {expected[0]}x{expected[1]}. {fix}"
                )
        return example

    def unscorable(self, index: np.ndarray) -> dict[int, str]:
        """SSIM's window must fit in what is left after the cut to a multiple of the scale, and the trim."""
        files = {at: self.file_of(at) for at in index.tolist()}
        least = -(-(2 * self.scale + SSIM_WINDOW) // self.scale) * self.scale
        return {
            at: f"{file} is under {least} pixels, too small to score. Remove it."
            for at, file in files.items()
            if 0 < min(stored_size(file)) < least
        }
