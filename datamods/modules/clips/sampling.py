"""Clips of videos: which are held out, which are scored, and which frames each has."""

import dataclasses

import numpy as np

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
    """Each position has a phase in its video: at random in training, and at `clips` even steps in evaluation."""

    def __init__(self, data: Data, batch_size: int, seed: int, clips: int) -> None:
        super().__init__(data, batch_size, seed)
        self._clips = lambda split: clips if knows_videos(split) else 1

    def count(self, split: str) -> int:
        return super().count(split) * self._clips(self.data.split(split))

    def evaluation(self, split: str, positions: np.ndarray) -> Picks:
        rows, numbers = np.divmod(positions, self._clips(self.data.split(split)))
        return Picks(self.data.split(split).index[rows], fields={"clip_number": numbers})

    def phases(self, split: Split, picks: Picks) -> np.ndarray:
        if picks.draws:
            return picks.draws.named("time").uniform()
        count = self._clips(split)
        return picks.fields["clip_number"] / (count - 1) if count > 1 else np.full(len(picks.index), 0.5)


def frame_numbers(lengths: np.ndarray, phases: np.ndarray, frames: int, stride: int, spread: bool) -> np.ndarray:
    """Returns [B, frames]: each video's clip at its phase, from 0 for the earliest to 1 for the latest.

    A short video is looped.
    """
    lengths, phases, steps = lengths[:, None], phases[:, None], np.arange(frames)
    slack = (lengths - (frames - 1) * stride - 1).clip(0)
    run = (np.minimum((phases * (slack + 1)).astype(int), slack) + steps * stride) % lengths
    return np.where(spread & (lengths >= frames), ((steps + phases.clip(0, 0.999)) * lengths / frames).astype(int), run)
