"""What ACT and Diffusion Policy share: LeRobot's layout, ResNets, and starting with no source."""

import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from vla.config import build, dump
from vla.errors import HoneError
from vla.families.family import Family, FamilyConfig
from vla.families.lerobot.layout import ACTION, STATE, LeRobotLayout
from vla.families.visuomotor.resnet import ResNet
from vla.policy import Tensors
from vla.pretrained.source import absolute_source, locate, read_mapping
from vla.pretrained.weights import load_into, read_weights, require_fit, write_weights
from vla.spec import Spec


@dataclass(kw_only=True)
class VisuomotorConfig(FamilyConfig):
    source: str = ""
    """A checkpoint of LeRobot's: its name on the Hugging Face Hub, or its folder
    pretrained_model. Without one, the model is new, and `model` describes it."""
    image_model: str | None = "timm/resnet18.tv_in1k"
    """The pretrained ResNet that a new model starts from: a Hub name of timm's, or a folder."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.image_model = self.image_model and absolute_source(self.image_model)
        if not self.source:
            self.statistics = "fresh"
        if self.tuning.dtype == "auto":  # bfloat16 would round actions by a tenth of RL's noise.
            self.tuning = replace(self.tuning, dtype="float32")
        if self.tuning.mode == "lora":
            raise HoneError(
                "This family is too small for LoRA. Set tuning.mode=frozen to keep its ResNet as "
                "it is, or full to train that too."
            )
        if not (self.source or self.image_model or self.tuning.mode == "full"):
            raise HoneError("A ResNet that starts from random weights needs tuning.mode=full.")

    def fetch(self) -> list[str]:
        if self.source:
            return super().fetch()
        return [str(locate(self.image_model))] if self.image_model else []


class Visuomotor(Family):
    """A subclass builds its network from `settings` and hands it to `set_network`.

    With fresh statistics it takes all the robot's cameras, and keeps the weights that still fit.
    """

    kind: ClassVar[str]
    """LeRobot's type."""
    prefix: ClassVar[str]
    """Of its weights' names."""
    modes: ClassVar[dict[str, str]]
    """How a new model normalises."""
    config: VisuomotorConfig
    settings: Any

    def __init__(self, config: VisuomotorConfig, spec: Spec, model: Any) -> None:
        """`model` is the config's description of a new network."""
        super().__init__(config, spec)
        cls, path = type(model), self.folder / "config.json"
        self._weights: dict[str, Tensor] = {}
        if config.source:
            if model != cls():
                raise HoneError(
                    "policy.model describes a new model, and policy.source has its own. Leave one "
                    "out."
                )
            given = self._checked(read_mapping(path))
            known = {f.name: given[f.name] for f in fields(cls) if f.name in given}
            self.settings = build(cls, known, str(path))
            weights = read_weights(self.folder).items()
            self._weights = {key.replace("._orig_mod.", "."): x for key, x in weights}
        else:
            self.settings, given = model, {"type": self.kind} | dump(model, cls)
            given |= {"normalization_mapping": self.modes, "pretrained_backbone_weights": None}
        fresh = None if config.pretrained else given | self._features()
        self._layout = LeRobotLayout(self.folder, self._weights, config=fresh)
        self._require_known_inputs()
        self._layout.attach(self, scales_images=True)
        self._require_sizes()
        self.pixel_norms = nn.ModuleList(self._layout.image_normalizers.values())

    @abstractmethod
    def exported_settings(self) -> dict[str, Any]:
        """What an export changes in config.json."""

    def set_network(self, network: nn.Module, resnets: Sequence[ResNet]) -> None:
        """`network` has random weights, and `resnets` are its."""
        config = self.config
        holder = nn.ModuleDict({self.prefix: network})
        loaded = set(own := holder.state_dict())
        if not config.pretrained:
            if config.source:  # Only the sizes and the number of cameras may differ.
                require_fit(_names_only(own), _names_only(self._weights), config.source)
            given = self._weights.items()
            fitting = {key: x for key, x in given if key in own and own[key].shape == x.shape}
            self._weights, loaded = own | fitting, set(fitting)
        load_into(holder, self._weights, config.source)
        self.network, self._weights = network, {}
        config.tuning.train(network)
        for resnet in resnets:
            if not config.source and config.image_model:
                resnet.load_pretrained(config.image_model)
                config.tuning.tune(resnet)
            elif _names(holder, resnet) <= loaded or not config.source:
                config.tuning.tune(resnet)
            elif config.tuning.mode != "full":
                raise HoneError(
                    f"{config.source} has ResNets for fewer cameras than this robot's, so one "
                    "would stay random. Set policy.tuning.mode=full, or use fewer cameras."
                )

    def pixels(self, camera: int, frames: Tensor) -> Tensor:
        """That camera's RGB uint8 [B, H, W, 3], as its ResNet reads it."""
        return self.pixel_norms[camera](frames / 255).movedim(-1, 1)

    def autocast(self) -> torch.autocast:
        return self.config.tuning.autocast(self.device)

    def fit_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """It reads no instruction."""

    def check_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """It reads no instruction."""

    @property
    def accepts_blank(self) -> bool:
        return True

    def write(self, folder: Path) -> None:
        self._layout.write(folder, self, **self.exported_settings())
        weights = self.network.state_dict().items()
        write_weights(folder, {f"{self.prefix}.{key}": _widened(x) for key, x in weights})

    def _checked(self, given: dict[str, Any]) -> dict[str, Any]:
        if (kind := given.get("type")) != self.kind:
            raise HoneError(
                f"{self.folder / 'config.json'} has the type {kind!r}, not {self.kind!r}. Choose "
                "its family with policy=, or run it as a black box with policy=lerobot."
            )
        if (self.folder / "adapter_config.json").exists():
            raise HoneError(
                f"{self.folder} holds a PEFT adapter. Merge it, and save the whole policy."
            )
        return given

    def _features(self) -> dict[str, Any]:
        """The robot's own, as config.json lists them."""
        if not (cameras := self.spec.rgb_cameras):
            raise HoneError(f"policy={self.kind} needs a colour camera. Name one in sim.cameras.")
        inputs = {STATE: {"type": "STATE", "shape": [len(self.state_columns)]}}
        for camera in cameras:
            shape = [3, camera.height, camera.width]
            inputs[f"observation.images.{camera.name}"] = {"type": "VISUAL", "shape": shape}
        action = {"type": "ACTION", "shape": [self.spec.action_size]}
        return {"input_features": inputs, "output_features": {ACTION: action}}

    def _require_known_inputs(self) -> None:
        for key, feature in self._layout.inputs.items():
            if key != STATE and (feature.type != "VISUAL" or feature.shape[0] != 3):
                raise HoneError(
                    f"{self.config.source} reads {key}, and Hone gives this family only colour "
                    f"cameras and {STATE}. Choose a policy that does without it."
                )

    def _require_sizes(self) -> None:
        """A ResNet takes any size, and then sees every object at the wrong scale."""
        sizes = {camera.name: (camera.height, camera.width) for camera in self.spec.cameras}
        for slot, feature in self._layout.cameras.items():
            if slot not in self.cameras:
                raise HoneError(f"{self.config.source} reads every one of its cameras: {slot} too.")
            _, *wanted = self._layout.inputs[feature].shape
            if tuple(wanted) != (size := sizes[name := self.cameras[slot]]):
                raise HoneError(
                    f"{self.config.source} was trained on {slot!r} at {wanted[0]}x{wanted[1]}, and "
                    f"{name!r} is {size[0]}x{size[1]}. Give the camera that size, or set "
                    "policy.statistics=fresh and imitate demonstrations."
                )


def _names(holder: nn.Module, part: nn.Module) -> set[str]:
    own = set(part.parameters())
    return {name for name, parameter in holder.named_parameters() if parameter in own}


def _names_only(weights: Tensors) -> Tensors:
    """Without their shapes, and with every camera's encoder under the first's names."""
    return {re.sub(r"rgb_encoder\.\d+", "rgb_encoder.0", name): torch.empty(0) for name in weights}


def _widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.is_floating_point() else tensor
