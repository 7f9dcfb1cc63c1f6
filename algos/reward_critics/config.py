"""The settings for training a reward critic."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from algos.supervised.grounding import GroundingConfig
from algos.supervised.trainer import FitConfig
from vla.backbones.backbone import BackboneConfig
from vla.config import Bound, Fraction, NonNegative, Positive
from vla.critics.critic import CriticConfig
from vla.errors import HoneError

Labels = Literal["time", "milestones", "preferences", "verdicts"]


@dataclass
class CriticFit(FitConfig):
    steps: Annotated[int, Positive] = 1500
    """Gradient steps."""
    batch_size: Annotated[int, Bound(lambda x: x >= 4, "4 or more")] = 128
    """Frame pairs per gradient step, and as many single frames for the done classifier."""
    lr: Annotated[float, Positive] = 2e-3
    """Peak learning rate, after a short warm-up and before a cosine decay to zero."""


@dataclass(kw_only=True)
class CriticTraining:
    labels: Labels = "time"
    """Source of progress labels: the frame order of successes, gripper and pause milestones, or
    `teacher`'s preferences. `verdicts` trains a success classifier on success labels alone."""
    episodes: Annotated[int, Positive] = 600
    """Episodes that the policy rolls out as training data, if there is no dataset."""
    backbone: BackboneConfig | None = None
    """The critic's backbone. By default the policy's, or with no policy a frozen DINOv2."""
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    """Vision pretraining, for a `backbone` that has a keypoint detector."""
    width: Annotated[int, Positive] = 128
    """Width of the hidden layers on top of the backbone."""
    reference_frames: Annotated[int, NonNegative] = 8
    """Frames of a reference episode that the critic learns to condition on. 0 disables that."""
    fit: CriticFit = field(default_factory=CriticFit)
    seconds: Annotated[float, Positive] = 0.2
    """Seconds between the frames that are sampled from an episode."""
    still: Annotated[float, Fraction] = 0.01
    """Fraction of the pixels that must change before the time label advances."""
    wrong: Annotated[float, Bound(lambda x: 0 <= x < 1, "from 0, and below 1")] = 0.2
    """Fraction of the examples that get another task's instruction, labelled as no progress."""
    failures: bool = True
    """Use failed episodes as negatives for the done classifier. They give no time labels."""
    unlabelled: Literal["demonstrations", "success", "failure"] = "demonstrations"
    """How to treat episodes with no success label: demonstrations count as successes and the rest,
    such as a policy's, are left out; or all are successes; or all are failures."""
    valid: Annotated[float, Bound(lambda x: 0 < x < 0.5, "between 0 and 0.5")] = 0.15
    """Fraction of the episodes held out for the report. As many again calibrate done."""
    false_alarms: Annotated[float, Fraction] = 0.05
    """Largest fraction of calibration episodes that the threshold may call done too early."""
    teacher: CriticConfig | None = None
    """A reward critic whose preferences between two frames become the labels (RL-VLM-F)."""
    pairs: Annotated[int, Positive] = 1000
    """Number of frame pairs that `teacher` is asked about."""

    def __post_init__(self) -> None:
        if self.teacher and self.labels == "time":
            self.labels = "preferences"
        if (self.labels == "preferences") != bool(self.teacher):
            raise HoneError("labels=preferences and a teacher go together. Give both, or neither.")
