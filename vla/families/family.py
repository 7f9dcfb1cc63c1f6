"""What the published VLAs share: where they come from, how they meet a robot, and export."""

from abc import abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

from vla.config import Positive
from vla.data.episode import Episode
from vla.errors import HoneError, suggest
from vla.families.embodiment import Embodiment, Gripper
from vla.families.normalizer import Normalizer
from vla.policy import Policy, PolicyConfig
from vla.pretrained.source import anchored
from vla.pretrained.tuning import Tuning
from vla.spec import Spec


@dataclass(kw_only=True)
class FamilyConfig(PolicyConfig):
    source: str
    """The checkpoint: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None
    """A branch, tag or commit on the Hub."""
    statistics: Literal["published", "fresh"] = "published"
    """The checkpoint's own normalisation, or for a new robot or task, the demonstrations'."""
    cameras: dict[str, str] = field(default_factory=dict)
    """The robot's camera for each of the model's. By default, by name, then wrist to wrist."""
    state: tuple[str, ...] | None = None
    """The state fields that the model reads, in its order. By default, all."""
    relative_to: str | None = None
    """A state field, such as joint_positions, that the model's actions are measured from."""
    gripper: tuple[float, float] | None = None
    """What the model outputs for [closed,open], if not the family's or the robot's own values."""
    chunk: Annotated[int | None, Positive] = None
    """How many of the predicted actions to execute. By default, as the family does."""
    temperature: Annotated[float, Positive] = 1.0
    """Divides a token's logits or multiplies a noise's variance, in exploring and in scoring."""
    tuning: Tuning = field(default_factory=Tuning)

    def __post_init__(self) -> None:
        self.source = anchored(self.source)
        if self.gripper and self.gripper[0] == self.gripper[1]:
            raise HoneError("gripper needs two different values, as in [0,1].")

    @property
    def pretrained(self) -> bool:  # type: ignore[override]
        return self.statistics == "published"


class Family(Policy):
    """A subclass loads its model, calls `attach_cameras` and `embody`, and sets the sizes."""

    config: FamilyConfig
    cameras: dict[str, str]
    """The robot's camera for each of the model's that has one, in the model's order."""
    embodiment: Embodiment

    def __init__(self, config: FamilyConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self.spec = config, spec
        self.state_columns = spec.state_columns(config.state, "policy.state")

    @abstractmethod
    def export(self, folder: Path) -> None:
        """Fill the empty `folder` with the layout that the family's own tools load."""

    def fit(self, episodes: Sequence[Episode]) -> None:
        if self.config.statistics == "published":
            return
        if not episodes:
            raise HoneError(
                "policy.statistics=fresh needs demonstrations. Raise imitation.steps above 0."
            )
        self.embodiment.fit(episodes, self.horizon)

    def set_chunk(self, horizon: int, usual: int) -> None:
        """The model predicts `horizon` actions, of which its own tools execute `usual`."""
        self.chunk = self.config.chunk or min(usual, horizon)
        self.unexecuted = horizon - self.chunk
        if self.unexecuted < 0:
            raise HoneError(
                f"policy.chunk is {self.chunk}, but {self.config.source} predicts {horizon} "
                "actions at a time. Lower it."
            )

    def attach_cameras(self, slots: Sequence[str], optional: Collection[str] = ()) -> None:
        """Give each of the model's `slots` a camera, and drop the spare ones from the Spec."""
        config = self.config
        self.cameras, self.spec = match_cameras(
            self.spec, config.cameras, config.source, slots, optional
        )

    def embody(
        self,
        state: Normalizer | None,
        action: Normalizer,
        *,
        gripper: Gripper | None = None,
        anchors: Sequence[int | None] = (),
    ) -> None:
        """The normalisers hold published statistics already, unless those are to be fresh.

        `gripper` and `anchors` are the checkpoint's own. The config overrides them.
        """
        config, spec = self.config, self.spec
        if config.gripper:
            gripper = Gripper(*config.gripper, binary=bool(gripper and gripper.binary))
        if config.relative_to:
            columns = spec.state_columns([config.relative_to], "policy.relative_to")
            anchors = columns[: spec.action_size - (spec.action.gripper != "none")]
        if anchors and spec.action.relative:
            raise HoneError(
                f"The actions of {config.source} are to be measured from the state, but this "
                "robot's are relative already. Use absolute control, or unset policy.relative_to."
            )
        self.embodiment = Embodiment(
            spec,
            state=state,
            action=action,
            state_columns=self.state_columns,
            anchors=anchors,
            gripper=gripper,
        )
        if config.statistics == "published":
            self.embodiment.require_same_units(config.source)


def match_cameras(
    spec: Spec,
    given: Mapping[str, str],
    source: str,
    slots: Sequence[str],
    optional: Collection[str] = (),
) -> tuple[dict[str, str], Spec]:
    """A camera for each of `slots`, as `given` or by name, and the Spec with only those."""
    have = [camera.name for camera in spec.cameras]
    chosen = dict(given)
    for slot, name in chosen.items():
        if slot not in slots:
            raise HoneError(f"policy.cameras: the model has no {slot!r}. {suggest(slot, slots)}")
        if name not in have:
            raise HoneError(f"policy.cameras: the robot has no {name!r}. {suggest(name, have)}")
    if not chosen:
        chosen = _matched(slots, have)
    lacking = [slot for slot in slots if slot not in chosen and slot not in optional]
    if lacking or not chosen:
        slot = (lacking or slots)[0]
        raise HoneError(
            f"{source} needs the camera {slot!r}, and none of the robot's "
            f"({', '.join(have)}) is matched to it. Add one to the simulator, or name one for "
            f"each of {', '.join(slots)}, as in policy.cameras.{slot}=NAME."
        )
    used = tuple(camera for camera in spec.cameras if camera.name in chosen.values())
    return {slot: chosen[slot] for slot in slots if slot in chosen}, replace(spec, cameras=used)


def _matched(slots: Sequence[str], cameras: Sequence[str]) -> dict[str, str]:
    """Cameras for slots: those of the same name, then wrist to wrist and the others in order."""
    chosen = {slot: name for slot in slots if (name := slot.rpartition(".")[2]) in cameras}
    for wrist in (True, False):
        free = [c for c in cameras if c not in chosen.values() and ("wrist" in c) == wrist]
        open_slots = [s for s in slots if s not in chosen and ("wrist" in s) == wrist]
        chosen |= zip(open_slots, free, strict=False)
    if not any("wrist" in slot for slot in slots):  # Such as camera1 and camera2.
        free = [camera for camera in cameras if camera not in chosen.values()]
        chosen |= zip([slot for slot in slots if slot not in chosen], free, strict=False)
    return chosen
