"""π0 and π0.5 (arXiv 2410.24164 and 2504.16054), from openpi, LeRobot or transformers."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor
from torch.nn import functional as F

from vla.config import NonNegative, Positive
from vla.errors import HoneError
from vla.families.flow import FlowFamily, FlowFamilyConfig
from vla.families.pi import images, keys, prompt
from vla.families.pi.hf import PiTransformersLayout
from vla.families.pi.layout import PiLayout, PromptState
from vla.families.pi.lerobot import PiLeRobotLayout
from vla.families.pi.openpi import OpenpiLayout
from vla.files import user_path
from vla.observation import Observation
from vla.policy import Tensors, moved, nest, unnest
from vla.pretrained.source import absolute_source, locate, read_mapping
from vla.pretrained.weights import merged, read_weights, write_weights
from vla.spec import Spec

Prefix = tuple[Tensor, Tensor, Tensor]
"""The VLM's keys and values, their mask, and the normalised state."""


@dataclass(kw_only=True)
class Pi0Config(FlowFamilyConfig):
    pi05: ClassVar[bool] = False
    of_robot = (*FlowFamilyConfig.of_robot, "delta_actions")

    unnorm_key: str | None = None
    """Which normalisation statistics, if there are several: openpi's asset id, such as droid."""
    horizon: Annotated[int | None, Positive] = None
    """Action horizon: how many actions the model predicts. By default, the checkpoint's."""
    delta_actions: Annotated[int | None, NonNegative] = None
    """How many of an action's first dimensions had the state's subtracted in openpi's training."""
    tokenizer: str | None = None
    """A tokenizer's file, folder or Hub name. By default, the checkpoint's or PaliGemma's."""
    max_tokens: Annotated[int | None, Positive] = None
    """The most tokens in a prompt. Those that a batch does not use cost nothing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tokenizer:
            file = user_path(name := self.tokenizer)
            self.tokenizer = str(file.absolute()) if file.is_file() else absolute_source(name)
        if ".." in Path(key := self.unnorm_key or "").parts or Path(key).is_absolute():
            raise HoneError(f"unnorm_key must be an asset's id, such as droid, not {key!r}.")
        if self.delta_actions and (self.statistics == "fresh" or self.relative_to):
            raise HoneError(
                "delta_actions describes published statistics. Unset it, and for a new robot, "
                "name a state field in relative_to."
            )

    def build(self, spec: Spec) -> "Pi":
        return Pi(self, spec)

    def fetch(self) -> list[str]:
        folder = locate(self.source, self.revision)
        layout = _layout(folder, {}, self.unnorm_key)
        return [str(folder), str(prompt.find_tokenizer(self.tokenizer, folder, layout))]


@dataclass(kw_only=True)
class Pi05Config(Pi0Config):
    pi05: ClassVar[bool] = True
    of_model = (*Pi0Config.of_model, "prompt_state")

    prompt_state: PromptState | None = None
    """How the prompt encodes the state: binned; padded to 32 first, as LeRobot 0.4 did; or none."""


class Pi(FlowFamily):
    """`encode` gives the prefix's keys and values if the VLM is frozen, and else its inputs."""

    config: Pi0Config

    def __init__(self, config: Pi0Config, spec: Spec) -> None:
        super().__init__(config, spec)
        folder, config = self.folder, self.config
        weights = read_weights(folder)
        self._layout = _layout(folder, weights, config.unnorm_key)
        settings = self._layout.settings
        self._architecture = architecture = keys.measure(weights, settings, config.source)
        if architecture.pi05 != config.pi05:
            name, option = ("π0.5", "pi05") if architecture.pi05 else ("π0", "pi0")
            raise HoneError(f"{config.source} holds {name}. Use policy={option}.")
        if not (horizon := config.horizon or settings.horizon):
            raise HoneError(
                f"{config.source} does not say how many actions it predicts. Set policy.horizon "
                "to the action_horizon of the openpi config that trained it."
            )
        self.set_chunk(horizon, settings.executed)
        self._prompt_state = self._choose_prompt_state()
        self._attach_robot()
        self._max_tokens = config.max_tokens or settings.max_tokens or (200 if config.pi05 else 48)
        tokenizer = prompt.find_tokenizer(config.tokenizer, folder, self._layout)
        self._vocabulary = prompt.Vocabulary(tokenizer, architecture.vocabulary)

        network = keys.load(weights, architecture, config.source)
        self.vlm, self.expert, tuning = network.vlm, network.expert, config.tuning
        tuning.tune(self.vlm)
        tuning.train(self.expert)
        tuning.wrap(self.vlm.vision_tower.encoder.layers)
        tuning.wrap([*self.vlm.language_model.layers, *self.expert.model.layers])
        self.width, hidden = architecture.language.width, architecture.expert.width
        self.set_flow(padded=architecture.action_width, steps=settings.steps, hidden=hidden)

    def encode(self, observation: Observation) -> Tensors:
        observation = self.default_instruction(observation)
        frames = {name: observation.images[name] for name in self.cameras.values()}
        tokens, present = self._vocabulary.tokens(self._prompts(observation), self._max_tokens)
        inputs = nest("frames", frames) | moved({"tokens": tokens, "present": present}, self.device)
        if self.config.tuning.mode == "frozen":
            with torch.no_grad(), self.config.tuning.autocast(self.device):
                inputs = self._read(inputs)
        return inputs | {"state": observation.state}

    def prefix(self, encoded: Tensors) -> tuple[Prefix, Tensor]:
        read, state = encoded if "cache" in encoded else self._read(encoded), encoded["state"]
        if not self.config.pi05:
            state = self.embodiment.model_state(state)
        return (read["cache"], read["mask"], state), read["features"]

    def velocity(self, prefix: Prefix, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        return self.expert(*prefix, x, time)

    def write(self, folder: Path) -> None:
        """In the source's layout. Weights that were not trained keep their values and dtype."""
        config, changed = self.config, self.expert.state_dict(prefix="expert.")
        if config.tuning.mode != "frozen":
            vlm = merged(self.vlm)
            changed |= {f"vlm.{name}": t for name, t in vlm.items() if t.dtype == torch.float32}
        self._layout.write(folder, self, config.steps or self._layout.settings.steps)
        self._vocabulary.copy_to(folder)
        write_weights(folder, keys.updated(read_weights(self.folder), changed))

    def recorded(self) -> dict[str, Any]:
        return super().recorded() | {"prompt_state": self._prompt_state}

    def _choose_prompt_state(self) -> PromptState:
        config = self.config
        if not isinstance(config, Pi05Config):
            return "none"
        chosen = config.prompt_state or self._layout.settings.prompt_state
        if chosen is None and config.statistics == "published":
            raise HoneError(
                f"{config.source} does not say whether its prompts had the state. Set "
                "policy.prompt_state=binned, or none if the openpi config that trained it has "
                "discrete_state_input=False, as pi05_libero does, or padded if LeRobot 0.4 did."
            )
        return chosen or "binned"

    def _attach_robot(self) -> None:
        config, columns = self.config, self.state_columns
        if not config.pi05 and len(columns) > (room := self._architecture.state_width):
            raise HoneError(
                f"{config.source} has room for {room} state dimensions, and this robot has "
                f"{len(columns)}. Choose among its fields with policy.state."
            )
        reads_state = not config.pi05 or self._prompt_state != "none"
        self._layout.attach(self, pi05=config.pi05, reads_state=reads_state)
        deltas = config.delta_actions
        if deltas and config.statistics == "published" and not config.relative_to:
            if deltas > (most := min(len(columns), self.spec.action_size)):
                raise HoneError(f"policy.delta_actions is {deltas}. Lower it to {most} or less.")
            # Even where the robot's actions are relative already: pi0_libero was trained so.
            self.embodiment.anchors = list(columns[:deltas])

    def _prompts(self, observation: Observation) -> list[str]:
        states: list[list[int]] | list[None] = [None] * len(observation)
        if self._prompt_state != "none":
            state = self.embodiment.model_state(observation.state)
            if self._prompt_state == "padded":
                state = F.pad(state, (0, max(self._architecture.state_width - state.shape[1], 0)))
            states = prompt.bins(state)
        upstream, pi05 = self._layout.settings.upstream, self.config.pi05
        pairs = zip(observation.instructions, states, strict=True)
        return [prompt.format_prompt(task, bins, upstream, pi05=pi05) for task, bins in pairs]

    def _read(self, inputs: Tensors) -> Tensors:
        frames, size = unnest("frames", inputs), self._architecture.vision.image
        resize = self._layout.settings.resize
        pixels = [images.prepare(frames[name], size, resize) for name in self.cameras.values()]
        read = self.vlm(torch.stack(pixels, 1), inputs["tokens"], inputs["present"])
        return dict(zip(("cache", "mask", "features"), read, strict=True))


def _layout(folder: Path, weights: MutableMapping[str, Tensor], key: str | None) -> PiLayout:
    file = folder / "config.json"
    config = read_mapping(file) if file.exists() else {}
    if "vlm_config" in config:  # First, because it may keep the keys of the LeRobot it came from.
        if key is not None:
            raise HoneError(f"{folder} has no unnorm_key {key!r}, nor any other. Unset it.")
        return PiTransformersLayout(folder, config)
    if "type" in config:
        return PiLeRobotLayout(folder, config, weights, key)
    return OpenpiLayout(folder, config, key)
