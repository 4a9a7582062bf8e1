"""Large images as overlapping tiles, so that scoring one takes no more memory than scoring a small one."""

import functools
import itertools

import numpy as np

from datamods.pipeline.data import Data
from datamods.pipeline.sampling import Picks, Shuffled
from datamods.views import shapes_of

_STEP = 8  # Tiles start at multiples of this many input pixels, so that a network's strides fall as in the whole.


def _spans(length: int, side: int, margin: int, step: int) -> list[tuple[int, int, int, int]]:
    """Divides a length into nearly equal cores. Returns each one's bounds, and those with the margins."""
    count = -(-length // side)
    edges = [length * at // count // step * step for at in range(count)] + [length]
    return [(a, b, max(a - margin, 0), min(b + margin, length)) for a, b in itertools.pairwise(edges)]


def tiles_of(size: np.ndarray, scale: int, most: int | None, margin: int) -> np.ndarray:
    """Returns [N, 2, 4] for an image of `size`: each tile's core and its whole, as [top, left, bottom, right]."""
    step, margin = _STEP * scale, -(-margin // _STEP) * _STEP * scale
    side = max(int(0.75 * most**0.5), 4 * step, 64) if most and size.prod() > most else size.max() + 1
    spans = itertools.product(*(_spans(int(length), side, margin, step) for length in size))
    return np.array([np.ravel(pair, order="F") for pair in spans]).reshape(-1, 2, 4)


class Tiles(Shuffled):
    """Each position of an evaluation is a tile. An image of at most `most` pixels is one tile.

    Batches gain `tile`, its place in the image, and `core`, the part of it that counts: [top, left, bottom, right]
    in the pixels of `high`.
    """

    def __init__(self, data: Data, scale: int, most: int, margin: int) -> None:
        super().__init__(data, 1, 0)
        self._scale, self._most, self._margin = scale, most, margin
        self.of = functools.cache(self._tiles)

    def _tiles(self, split: str) -> dict[str, np.ndarray]:
        """Returns, for each tile, its image's `index` and `size`, its `tile`, and its `core` within the image."""
        part, rows = self.data.split(split), []
        for index in part.index[:, None]:
            size = shapes_of(part.table.read(index, ["high"], ["high"])["high"])[0, :2] // self._scale * self._scale
            rows += [[*index, *size, *tile.ravel()] for tile in tiles_of(size, self._scale, self._most, self._margin)]
        table = np.array(rows)
        return {"index": table[:, 0], "size": table[:, 1:3], "core": table[:, 3:7], "tile": table[:, 7:]}

    def count(self, split: str) -> int:
        return len(self.of(split)["index"])

    def evaluation(self, split: str, positions: np.ndarray) -> Picks:
        index, tile, core = (self.of(split)[name][positions] for name in ("index", "tile", "core"))
        return Picks(index, fields={"tile": tile, "core": core - np.tile(tile[:, :2], 2)})
