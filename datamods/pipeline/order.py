"""The order of training: the whole split, shuffled anew each epoch, addressed by position."""

import functools

import numpy as np

from datamods.draws import mix, root_key


class Order:
    """Epoch after epoch of the numbers below `size`, as one endless sequence. Batches may straddle epochs."""

    def __init__(self, size: int, seed: int) -> None:
        self.size, self._key = size, root_key(seed, "order")
        self._epochs = max(2**16 // size, 1)  # Small splits are shuffled many epochs at a time.
        self._block = functools.lru_cache(2)(self._shuffle)

    def _shuffle(self, block: int) -> np.ndarray:
        # Sorting hashes that carry their number in the low bits is several times faster than an argsort.
        low = np.uint64((1 << self.size.bit_length()) - 1)
        numbers = np.arange(self.size, dtype=np.uint64)
        keys = mix(mix(self._key, block * self._epochs + np.arange(self._epochs))[:, None], numbers)
        keys &= ~low
        keys |= numbers
        keys.sort(axis=1)
        keys &= low
        return keys.view(np.int64).ravel()

    def at(self, positions: np.ndarray) -> np.ndarray:
        """Returns the numbers at ascending `positions`."""
        blocks, places = np.divmod(positions, self._epochs * self.size)
        if blocks[0] == blocks[-1]:
            return self._block(int(blocks[0]))[places]
        return np.concatenate([self._block(block)[places[blocks == block]] for block in np.unique(blocks).tolist()])
