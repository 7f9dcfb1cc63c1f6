"""How a critic is taught."""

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
    """Pairs of frames in a step, and as many single ones for done."""
    lr: Annotated[float, Positive] = 2e-3
    """The peak of a short warm-up and a cosine decay to zero."""


@dataclass(kw_only=True)
class CriticTraining:
    labels: Labels = "time"
    """Progress is the order of a success's frames, its gripper's and its stops' milestones, or what
    `teacher` prefers. With verdicts alone there is none, and the critic is a success classifier."""
    episodes: Annotated[int, Positive] = 600
    """That the policy plays for it, if there is no dataset."""
    backbone: BackboneConfig | None = None
    """By default the policy's own, or with no policy a frozen DINOv2."""
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    """Of a `backbone` that has a locator."""
    width: Annotated[int, Positive] = 128
    """Of the layers on the backbone."""
    reference_frames: Annotated[int, NonNegative] = 8
    """Of a reference episode that it learns to consult, when it is given one."""
    fit: CriticFit = field(default_factory=CriticFit)
    seconds: Annotated[float, Positive] = 0.2
    """From one frame that is used to the next."""
    still: Annotated[float, Fraction] = 0.01
    """No time passes until this share of the pixels has changed."""
    wrong: Annotated[float, Bound(lambda x: 0 <= x < 1, "from 0, and below 1")] = 0.2
    """The share of the examples that is shown with another task's instruction, as no progress."""
    failures: bool = True
    """Whether known failures teach what is not done. They never teach progress by time."""
    unlabelled: Literal["demonstrations", "success", "failure"] = "demonstrations"
    """Of episodes with no verdict: demonstrations count as successes, and the rest, such as a
    policy's, are left out. Or else they are all known to be successes, or all failures."""
    valid: Annotated[float, Bound(lambda x: 0 < x < 0.5, "between 0 and 0.5")] = 0.15
    """The share of the episodes that the report is on. As many again calibrate done."""
    false_alarms: Annotated[float, Fraction] = 0.05
    """The threshold lets at most this share of the episodes seem done before they are."""
    teacher: CriticConfig | None = None
    """A critic to ask which of two frames is further along. The labels are then its preferences."""
    pairs: Annotated[int, Positive] = 1000
    """That it is asked about."""

    def __post_init__(self) -> None:
        if self.teacher and self.labels == "time":
            self.labels = "preferences"
        if (self.labels == "preferences") != bool(self.teacher):
            raise HoneError("labels=preferences and a teacher go together. Give both, or neither.")
