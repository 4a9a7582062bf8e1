"""Clips of videos: which are held out, which are scored, and where they are cropped."""

import dataclasses

import numpy as np

from datamods.augment.framing import five_places
from datamods.errors import ConfigError
from datamods.modules.clips.sources import ClipRecordSource
from datamods.pipeline.data import Data
from datamods.pipeline.sampling import Picks, Shuffled
from datamods.pipeline.splits import Split
from datamods.pipeline.splitting import ByExample, Splits


def knows_videos(split: Split) -> bool:
    """Records do not say which video they are from."""
    return not isinstance(split.table.source, ClipRecordSource)


@dataclasses.dataclass(frozen=True)
class ByVideo(ByExample):
    """Holds nothing out of records, and refuses a fraction that the user has `stated` for them."""

    stated: bool

    def hold_out(self, splits: Splits, notes: list[str]) -> Splits:
        if knows_videos(splits["train"]):
            return super().hold_out(splits, notes)
        if self.stated and self.fraction:
            raise ConfigError(
                f"data.val_fraction={self.fraction} cannot apply to {splits['train'].table.source.path}: records name "
                "no video, so clips of one video would land in both splits. Unset it, and give data.val_path."
            )
        notes.append("nothing is held out, since records name no video: data.val_path gives validation data")
        return {}


class ClipsOfVideos(Shuffled):
    """Each position has a phase in its video: at random in training, and at `clips` even steps in evaluation.

    There, each clip comes once for each of its `crops`.
    """

    def __init__(self, data: Data, batch_size: int, seed: int, clips: int, crops: int) -> None:
        super().__init__(data, batch_size, seed)
        self.clips, self._crops = lambda split: clips if knows_videos(split) else 1, crops

    def count(self, split: str) -> int:
        return super().count(split) * self.clips(self.data.split(split)) * self._crops

    def evaluation(self, split: str, positions: np.ndarray) -> Picks:
        clips, crops = np.divmod(positions, self._crops)
        rows, numbers = np.divmod(clips, self.clips(self.data.split(split)))
        fields = {"clip_number": numbers} | ({"crop_number": crops} if self._crops > 1 else {})
        return Picks(self.data.split(split).index[rows], fields=fields)

    def phases(self, split: Split, picks: Picks) -> np.ndarray:
        if picks.draws:
            return picks.draws.named("time").uniform()
        count = self.clips(split)
        return picks.fields["clip_number"] / (count - 1) if count > 1 else np.full(len(picks.index), 0.5)


def crop_boxes(sides: np.ndarray, size: tuple[int, int], crops: int, numbers: np.ndarray) -> np.ndarray:
    """Returns (x0, y0, x1, y1) of evaluation crops: three along the long side, or five and then their mirror images."""
    slack = sides - size[::-1]
    if crops == 3:
        along = np.column_stack([sides[:, 0] >= sides[:, 1], sides[:, 0] < sides[:, 1]])
        corner = (slack * np.where(along, numbers[:, None], 1) + 1) // 2
    else:
        corner = five_places(slack, numbers % 5)
    boxes = np.hstack([corner, corner + size[::-1]])
    return np.where(numbers[:, None] < 5, boxes, boxes[:, [2, 1, 0, 3]])
