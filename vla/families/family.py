"""What the published VLAs (families) share: loading, adaptation to a robot, and export."""

from abc import abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

from torch import Tensor

from vla.config import Positive, build, default, dump
from vla.data import joint_units
from vla.data.episode import Episode
from vla.default_instruction import DefaultInstruction
from vla.errors import HoneError
from vla.families.cameras import NONE, match_cameras
from vla.families.embodiment import Embodiment, GripperConvention
from vla.families.normalizer import Normalizer
from vla.files import check_format, write_json
from vla.policy import Policy, PolicyConfig, Sample
from vla.pretrained.source import FILES, absolute_source, locate, read_mapping
from vla.pretrained.tuning import Tuning
from vla.rotations import Rotation, Rotations
from vla.spec import Spec

EXPORT_FILE, EXPORT_FORMAT, EXPORT_VERSION = "hone.json", "hone-export", 1
"""In that file, an export keeps the settings that its family's layout has no place for."""
_ROTATIONS = ("state_rotations", "action_rotations")
"""Of the embodiment. An export records them with its statistics."""


@dataclass(kw_only=True)
class FamilyConfig(PolicyConfig):
    of_robot: ClassVar[tuple[str, ...]] = ("state", "relative_to", "gripper")
    """Settings that an export records, and that go with its statistics."""
    of_model: ClassVar[tuple[str, ...]] = ("chunk",)
    """Those that it records, and that hold on any robot."""

    source: str
    """The checkpoint: its name on the Hugging Face Hub, or a folder."""
    revision: str | None = None
    """The checkpoint's branch, tag or commit on the Hub."""
    statistics: Literal["published", "fresh"] = "published"
    """Normalisation statistics: the checkpoint's, or fresh ones from the demonstrations."""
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
    """Divides token logits or multiplies the noise variance, in sampling and log-probabilities."""
    tuning: Tuning = field(default_factory=Tuning)

    def __post_init__(self) -> None:
        self.source = absolute_source(self.source)
        if self.gripper:
            GripperConvention(*self.gripper)  # It checks them.

    @property
    def pretrained(self) -> bool:  # type: ignore[override]
        return self.statistics == "published"

    def fetch(self) -> list[str]:
        return [str(locate(self.source, self.revision))]


class Family(Policy):
    """A subclass loads its model, calls `attach_cameras` and `set_embodiment`, and sets the sizes.

    Its `encode` passes the observation through `default_instruction` first.
    """

    config: FamilyConfig
    cameras: dict[str, str]
    """The robot's camera for each of the model's that has one, in the model's order."""
    renames_cameras = False
    """Whether an export calls the cameras as the robot does, so that they need no matching."""
    embodiment: Embodiment

    def __init__(self, config: FamilyConfig, spec: Spec, files: Sequence[str] = FILES) -> None:
        """From here on, use `self.config`: an export of Hone's fills in what is at its default."""
        super().__init__()
        self.folder = locate(config.source, config.revision, files) if config.source else Path()
        self._exported = read_export(self.folder) if config.source else {}
        self.config, self.spec = self._as_exported(config), spec
        if config.pretrained:
            known = "lerobot_units" in self._exported
            units = self._recorded("lerobot_units", joint_units.JointUnits) if known else None
            joint_units.require_stated(spec, config.source, units)
        self.state_columns = spec.state_columns(self.config.state, "policy.state")
        self.default_instruction = DefaultInstruction()
        if config.pretrained and "instruction" in self._exported:
            self.default_instruction.set(self._recorded("instruction", str))

    @property
    def horizon(self) -> int:
        return self.chunk + self.unexecuted

    @abstractmethod
    def write(self, folder: Path) -> None:
        """Fill the empty `folder` with the layout that the family's own tools load."""

    def export(self, folder: Path) -> None:
        self.write(folder)
        header = {"format": EXPORT_FORMAT, "version": EXPORT_VERSION, "policy": self.recorded()}
        write_json(folder / EXPORT_FILE, header)

    def recorded(self) -> dict[str, Any]:
        config, settings = self.config, dump(self.config, type(self.config))
        names = (*config.of_robot, *config.of_model)
        cameras = {} if self.renames_cameras else self.cameras
        found = {name: settings[name] for name in names} | {"cameras": cameras}
        for name in _ROTATIONS:
            if rotations := getattr(self.embodiment, name).found:
                found[name] = dump(rotations, list[Rotation])
        if units := joint_units.units_of(self.spec.action):
            found["lerobot_units"] = units
        text = self.default_instruction.text
        return found if text is None else found | {"instruction": text}

    def _recorded(self, name: str, kind: Any) -> Any:
        return build(kind, self._exported[name], f"{self.folder / EXPORT_FILE}: policy.{name}")

    def _as_exported(self, config: FamilyConfig) -> FamilyConfig:
        cls, names = type(config), config.of_model + config.of_robot * config.pretrained
        unset = [name for name in names if getattr(config, name) == default(cls, name)]
        if not (found := {name: self._exported[name] for name in unset if name in self._exported}):
            return config
        return build(cls, dump(config, cls) | found, f"{self.folder / EXPORT_FILE}: policy")

    def fit_demonstrations(self, episodes: Sequence[Episode]) -> None:
        if episodes:
            self.default_instruction.fit_demonstrations(t for e in episodes for t in e.instructions)
        if self.config.statistics == "published":
            return
        if not episodes:
            raise HoneError(
                "policy.statistics=fresh needs demonstrations. Raise imitation.steps above 0."
            )
        self.embodiment.fit(episodes, self.horizon)

    def fit_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        self.default_instruction.fit(paraphrases)

    def check_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        self.default_instruction.check(paraphrases)

    @property
    def accepts_blank(self) -> bool:
        return self.default_instruction.accepts_blank

    @property
    def action_rotations(self) -> Rotations:
        return self.embodiment.action_rotations

    def action_error(self, actions: Tensor, truth: Tensor) -> Tensor:
        return super().action_error(actions, self.action_rotations.unwrap(truth, actions))

    def for_robot(self, sample: Sample, state: Tensor, features: Tensor) -> Sample:
        """The model's `sample` at the robot's `state`, with the `features` that `score` gives."""
        actions = self.embodiment.to_robot(sample.actions, state)
        return replace(sample, actions=actions, features=features)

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
        config, have = self.config, [camera.name for camera in self.spec.rgb_cameras]
        before = build(dict[str, str], self._exported.get("cameras", {}), EXPORT_FILE)
        fits = config.pretrained and before and all(name in have for name in before.values())
        given = dict.fromkeys(optional, NONE) | before if fits else {}
        self.cameras, self.spec = match_cameras(
            self.spec, config.cameras or given, config.source, slots, optional
        )

    def set_embodiment(
        self,
        state: Normalizer | None,
        action: Normalizer,
        *,
        gripper: GripperConvention | None = None,
        anchors: Sequence[int | None] = (),
    ) -> None:
        """The normalisers hold published statistics already, unless those are to be fresh.

        `gripper` and `anchors` are the checkpoint's own. The config overrides them.
        """
        config, spec = self.config, self.spec
        if config.gripper:
            gripper = GripperConvention(*config.gripper, binary=bool(gripper and gripper.binary))
        if config.relative_to:
            anchors = _anchors(spec, config.relative_to)
        if anchors and spec.action.relative:
            raise HoneError(
                f"The actions of {config.source} are to be measured from the state, but this "
                "robot's are relative already. Use absolute control, or unset policy.relative_to."
            )
        raw = action.clip and not action.mask[spec.action.gripper_columns].all()
        if gripper and raw and max(abs(gripper.closed), abs(gripper.open)) > 1:
            raise HoneError(
                "This family's gripper is not normalised. Keep policy.gripper within 1."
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
            for name in self._exported.keys() & _ROTATIONS:
                getattr(self.embodiment, name).set(self._recorded(name, list[Rotation]))


def _anchors(spec: Spec, field: str) -> list[int | None]:
    """As `Embodiment` takes them. A short field, such as a position, anchors what it reaches."""
    columns, arm = spec.state_columns([field], "policy.relative_to"), spec.action.arm_columns
    found = dict(zip(arm, columns, strict=False))
    if len(columns) > max(arm, default=0):
        found = {at: columns[at] for at in arm}
    return [found.get(at) for at in range(max(found, default=-1) + 1)]


def read_export(folder: Path) -> dict[str, Any]:
    """The recorded settings, of which a model that Hone did not export has none."""
    if not (file := folder / EXPORT_FILE).exists():
        return {}
    header = check_format(read_mapping(file), EXPORT_FORMAT, EXPORT_VERSION, file)
    return build(dict[str, Any], header.get("policy"), f"{file}: policy")
