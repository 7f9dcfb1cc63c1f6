"""Any LeRobot policy as a black box, which LeRobot's own code runs in another process."""

import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor

from vla.action_range import require_near
from vla.config import Positive, build
from vla.data import joint_units
from vla.errors import HoneError
from vla.families.cameras import match_cameras
from vla.families.embodiment import Embodiment, GripperConvention
from vla.families.lerobot.layout import ACTION, STATE, Feature, camera_names, trained_cameras
from vla.families.lerobot.process import LeRobotProcess
from vla.families.lerobot.steps import POST, PRE
from vla.families.normalizer import Normalizer
from vla.observation import Observation
from vla.policy import BlackBox, PolicyConfig
from vla.pretrained.source import absolute_source, locate, read_mapping
from vla.spec import Spec


@dataclass(kw_only=True)
class LeRobotConfig(PolicyConfig):
    pretrained = starts_programs = True

    source: str
    """The checkpoint: its name on the Hugging Face Hub, or its folder pretrained_model."""
    revision: str | None = None
    """The checkpoint's branch, tag or commit on the Hub."""
    python: str | None = None
    """A Python interpreter that has LeRobot, and need not have Hone. By default, this one."""
    device: str = "auto"
    """Device for LeRobot's process. auto takes a GPU if its torch finds one."""
    settings: dict[str, str] = field(default_factory=dict)
    """Overrides of the checkpoint's config.json, as in settings.n_action_steps=10."""
    cameras: dict[str, str] = field(default_factory=dict)
    """The robot's camera for each of the model's. By default, by name, then wrist to wrist."""
    any_image_size: bool = False
    """Allow images of another size than it was trained on, for a policy that resizes them."""
    state: tuple[str, ...] | None = None
    """The state fields that the model reads, in its order. By default, all."""
    gripper: tuple[float, float] | None = None
    """What the model outputs for [closed,open], if not the robot's own values."""
    timeout: Annotated[float, Positive] = 600.0
    """Seconds to wait for each batch of actions."""

    def __post_init__(self) -> None:
        self.source = absolute_source(self.source)
        if self.gripper:
            GripperConvention(*self.gripper)  # It checks them.

    def build(self, spec: Spec) -> "LeRobotPolicy":
        return LeRobotPolicy(self, spec)


@dataclass
class CheckpointInfo:
    """What the child found in the checkpoint."""

    features: dict[str, Feature]
    renames: dict[str, str]
    sizes: dict[str, int]
    """Sizes of the features with statistics. A fine-tuned config often keeps its base's shapes."""
    unmeasured: list[str]
    """Features that are to be normalised and have none. LeRobot would let them pass as they are."""
    chunk: int | None


@dataclass
class FeatureMap:
    spec: Spec
    """The robot's, without the cameras that the policy has no use for."""
    cameras: dict[str, str]
    """The camera for each key of LeRobot's batch that is an image."""
    state: dict[str, list[int]]
    """The columns for the key of its state, if it reads one."""


class LeRobotPolicy(BlackBox):
    """A checkpoint has no Spec, so only cameras and sizes are checked, and units are trusted."""

    config: LeRobotConfig

    def __init__(self, config: LeRobotConfig, spec: Spec) -> None:
        super().__init__()
        self.config = config
        joint_units.require_stated(spec, config.source)
        folder = locate(config.source, config.revision)
        read_mapping(folder / "config.json")
        if (folder / "adapter_config.json").exists():
            raise HoneError(f"{folder} holds a PEFT adapter. Merge it, and save the whole policy.")
        _refuse_own_code(folder)
        settings = {"folder": str(folder), "device": config.device, "settings": config.settings}
        python = os.path.expanduser(config.python or sys.executable)
        self.child = LeRobotProcess(
            python, config.source, settings | {"threads": torch.get_num_threads()}
        )
        about = build(CheckpointInfo, self.child.about, config.source)
        try:
            self._features = map_features(config, spec, about)
        except HoneError:
            self.child.close()
            raise
        self.spec, self.chunk = self._features.spec, about.chunk or 1
        self.remembers = not about.chunk
        self._embodiment = Embodiment(
            spec,
            state=None,
            action=Normalizer(spec.action_size, "identity"),
            state_columns=(),
            gripper=GripperConvention(*config.gripper) if config.gripper else None,
        )

    def begin(self, seed: int) -> None:
        self.child.ask({"seed": seed}, {}, self.config.timeout)

    def actions(self, observation: Observation) -> Tensor:
        tensors = {key: observation.images[name] for key, name in self._features.cameras.items()}
        tensors |= {key: observation.state[:, at] for key, at in self._features.state.items()}
        request = {"tasks": observation.instructions}
        actions = self.child.ask(request, tensors, self.config.timeout)["actions"]
        shape = (len(observation), self.chunk, self.spec.action_size)
        if actions.shape != shape or not actions.isfinite().all():
            raise HoneError(
                f"{self.config.source} gave actions of shape {list(actions.shape)}, and finite "
                f"ones of shape {list(shape)} are needed. Check its weights and its statistics."
            )
        if self.spec.robot:  # Clamping would hide it.
            checked = actions.float().numpy().copy()
            if self.config.gripper and self.spec.action.gripper != "none":
                checked[..., -1] = self.spec.action.low[-1]
            require_near(self.spec.action, checked, self.config.source)
        embodiment = self._embodiment.cpu()  # A job moves every policy to its own device.
        return embodiment.to_robot(actions, observation.state.cpu())


def _refuse_own_code(folder: Path) -> None:
    """LeRobot imports and calls whatever a processor's step names as its class."""
    for file in (path for name in (PRE, POST) if (path := folder / f"{name}.json").exists()):
        for step in build(list[dict[str, Any]], read_mapping(file).get("steps"), f"{file}: steps"):
            if "class" in step and not str(step["class"]).startswith("lerobot."):
                raise HoneError(
                    f"{file} would call {step['class']!r}, which is not LeRobot's. If that is your "
                    "own step, register it in a LeRobot plugin, and save the policy again."
                )


def map_features(config: LeRobotConfig, spec: Spec, about: CheckpointInfo) -> FeatureMap:
    """Match the robot's cameras and state to the features, or say what does not fit."""
    source, features = config.source, about.features
    columns = spec.state_columns(config.state, "policy.state")
    for key, feature in features.items():
        if feature.type != "VISUAL" and key not in (STATE, ACTION):
            raise HoneError(
                f"{source} has the feature {key}, and Hone has only cameras, {STATE} and "
                f"{ACTION} for it. Choose a policy that does without it."
            )
    for key, size in ((ACTION, spec.action_size), (STATE, len(columns))):
        if key in features and (found := about.sizes.get(key, features[key].shape[-1])) != size:
            advice = "Choose fields with policy.state, or use" if key == STATE else "Use"
            raise HoneError(
                f"{key} of {source} has {found} dimensions, and this robot's has {size}. "
                f"{advice} the robot that it was trained for."
            )
    names = camera_names(features, about.renames)
    chosen: dict[str, str] = {}
    if slots := trained_cameras(names, about.renames, about.sizes):
        chosen, spec = match_cameras(spec, config.cameras, source, slots)
    sizes = {camera.name: (camera.height, camera.width) for camera in spec.cameras}
    for slot, name in chosen.items():
        shape = features[names[slot]].shape
        wanted = shape[1:] if shape[0] <= 4 else shape[:2]
        if wanted != sizes[name] and not config.any_image_size:
            raise HoneError(
                f"{source} needs the camera {slot!r} at {wanted}, and {name!r} is "
                f"{sizes[name]}. Change the camera or, if the policy resizes its images, set "
                "policy.any_image_size=true."
            )
    used = {STATE, ACTION, *(names[slot] for slot in chosen)}
    if lacking := sorted(used.intersection(about.unmeasured)):
        raise HoneError(
            f"{source} lacks the statistics of {' and '.join(lacking)}. Restore its "
            "processors' files or, if it is a base model, fine-tune it first."
        )
    given = {new: old for old, new in about.renames.items()}
    cameras = {given.get(names[slot], names[slot]): name for slot, name in chosen.items()}
    state = {given.get(STATE, STATE): columns} if STATE in features else {}
    return FeatureMap(spec, cameras, state)
