"""The settings of `score`, and the folder that it writes."""

import math
from dataclasses import dataclass, field
from typing import Annotated, Literal

from algos.offline.config import AdvantageConfig
from algos.tracking.destination import Destination, real_path
from vla.config import Bound, Fraction, NonNegative, Positive, TwoOrMore
from vla.critics.critic import Critic, CriticConfig
from vla.critics.dense import CriticReward
from vla.critics.trained import Trained
from vla.data.reading import Reading
from vla.data.selection import Filter
from vla.data.video import Encoding
from vla.errors import HoneError

FILES = SUMMARY, PAGE, CURVES, EPISODES, VIDEO = (
    "summary.json",
    "report.html",
    "progress.csv",
    "episodes.csv",
    "progress.mp4",
)


@dataclass
class ScoreConfig:
    src: str
    """A video, a folder of frames, a folder with either for each camera, or a dataset."""
    critic: CriticConfig = field(default_factory=Trained)
    instruction: str | None = None
    """The task instruction. For a dataset, it replaces each episode's own."""
    out: str | None = None
    """A new or empty folder for the report. Without it, the metrics are only printed."""
    overwrite: bool = False
    """Replace what `score` wrote at `out`, once the new output is complete."""
    seconds: Annotated[float | None, Positive] = None
    """Seconds between scored frames. By default 0.2 in a video, and 4 steps in a dataset."""
    every: Annotated[int | None, Positive] = None
    """Frames or steps between scored frames, in place of `seconds`. The last is always scored."""
    max_frames: Annotated[int, TwoOrMore] = 300
    """The most frames scored per video or episode. A longer one is sampled more sparsely."""
    fps: Annotated[float, Bound(lambda x: 0.01 <= x <= 10_000, "from 0.01 to 10000")] = 10.0
    """Frame rate of a folder of frames, in Hz."""
    side: Annotated[int, Positive] = 512
    """A video's or a folder's frames are shrunk to at most this many pixels a side."""
    backwards: bool | None = None
    """Also score the frames in reverse, for VROC. By default on for a video, off for a dataset."""
    threshold: Annotated[float | None, Bound(lambda x: 0 < x < 1, "between 0 and 1")] = None
    """The probability from which a task counts as done. By default, the critic's own."""
    patience: Annotated[int, Positive] = CriticReward.patience
    """Consecutive scored frames that must reach `threshold` for the task to count as done."""
    show: Annotated[int, NonNegative] = 6
    """How many of a dataset's episodes the page plays."""
    write: bool = False
    """Make `out` a copy of the dataset whose rewards are the critic's."""
    outcome: Literal["env", "critic"] | None = None
    """Source of the success reward and of episode ends. By default the critic, if it can be."""
    shaping: Literal["potential", "level", "none"] = CriticReward.shaping
    """Reward shaping: the change in progress (potential), or the progress at each step (level)."""
    weight: Annotated[float, NonNegative] = CriticReward.weight
    """Weight of the shaping reward."""
    gamma: Annotated[float, Fraction] = AdvantageConfig.gamma
    """Discount factor of potential shaping. Give that of the algorithm that will train on it."""
    format: Literal["hone", "lerobot", "minari", "hdf5"] = "hone"
    """Format of the dataset that write=true makes."""
    video: Encoding | None = None
    """Any of video.codec, video.crf and video.keyframes stores the copy's frames as video."""
    png: bool = False
    """Store the copy's frames as PNG. By default, those over 256 x 256 pixels become video."""
    only: Filter = field(default_factory=Filter)
    read: Reading = field(default_factory=Reading)

    def __post_init__(self) -> None:
        if self.seconds and self.every:
            raise HoneError("seconds= and every= say the same thing. Leave one of them out.")
        if self.write and not self.out:
            raise HoneError("write=true needs a place for the new dataset. Add out=FOLDER.")
        if not self.write and (self.format != "hone" or self.outcome or self.video or self.png):
            raise HoneError("format=, outcome=, video. and png= are for a copy. Add write=true.")

    def destination(self) -> Destination | None:
        return (
            _ScoreFolder(real_path(self.out), self.overwrite, copy=self.write) if self.out else None
        )

    def spacing(self, fps: float, default: int) -> int:
        """The stride between scored frames, before `max_frames` is applied."""
        return self.every or (max(round(self.seconds * fps), 1) if self.seconds else default)

    def least_spacing(self, last: int) -> int:
        """The smallest stride that `max_frames` allows, for the frames from 0 to `last`."""
        return math.ceil(last / (self.max_frames - 1))

    def reward(self, critic: Critic) -> CriticReward:
        if critic.threshold is None and (self.threshold or self.outcome == "critic"):
            key = "threshold=" if self.threshold else "outcome=critic"
            raise HoneError(f"That critic does not say when a task is done. Leave out {key}.")
        return CriticReward(
            self.critic,
            outcome=self.outcome or ("env" if critic.threshold is None else "critic"),
            shaping=self.shaping,
            weight=self.weight,
            gamma=self.gamma,
            threshold=self.threshold or critic.threshold,
            patience=self.patience,
        )


@dataclass
class _ScoreFolder(Destination):
    besides: tuple[str, ...] = FILES
    copy: bool = False
    """Whether a dataset is to be written. Only then may an old dataset be replaced."""
    editable = (*Destination.editable, CURVES, EPISODES)

    def why_not_replaceable(self) -> str:
        there = self.names()
        if CURVES not in there:
            return "is not what score wrote"
        if not (others := there - {*FILES}):
            return ""
        if self.copy:
            return super().why_not_replaceable()
        return f"holds {min(others)}, which is no score"
