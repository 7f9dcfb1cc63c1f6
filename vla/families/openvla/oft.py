"""OpenVLA-OFT: parallel decoding of a whole action chunk, with bidirectional attention."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from vla.config import Bound, Positive
from vla.errors import HoneError
from vla.families.openvla.base import PrismaticConfig, PrismaticPolicy
from vla.families.openvla.heads import GaussianRegressionHead, Regressor, first_features
from vla.families.openvla.layout import find_part, read_part, write_part
from vla.families.openvla.vision import GeluMlp
from vla.heads.head import per_dimension
from vla.observation import Observation
from vla.policy import Sample, Score, Tensors
from vla.pretrained.weights import empty, load_into
from vla.spec import Spec

_HEAD, _PROPRIO = "action_head", "proprio_projector"
_SLOTS = (("image",), ("image", "wrist"), ("image", "left_wrist", "right_wrist"))


@dataclass(kw_only=True)
class OFTConfig(PrismaticConfig):
    of_robot = (*PrismaticConfig.of_robot, "wrists")
    of_model = (*PrismaticConfig.of_model, "horizon", "normalization", "stop_token")

    action_head: Literal["tokens", "l1"] | None = None
    """The action head: tokens or L1 regression. By default, l1 if the checkpoint has one."""
    proprio: bool | None = None
    """Whether the model reads the state. By default, if the checkpoint has a projector for it."""
    wrists: Annotated[int | None, Bound(lambda x: 0 <= x <= 2, "0, 1 or 2")] = None
    """Number of wrist cameras. By default, 1 with an L1 head and 0 with tokens."""
    horizon: Annotated[int, Positive] = 8
    """Actions predicted at once, as in training: 8 for LIBERO, 5 for Bridge, 25 for ALOHA."""
    normalization: Literal["quantile", "min_max"] = "quantile"
    """The range that is mapped to [-1, 1], as in training: min_max for ALOHA and RoboTwin."""
    stop_token: bool = True
    """Append a stop token, as training does. RLinf leaves it out for LIBERO and ManiSkill."""
    std: Annotated[float, Positive] = 0.15
    """Initial standard deviation for RL around an L1 head, in normalised action units."""
    gripper_std: Annotated[float, Positive] = 0.2
    """Initial standard deviation of the gripper. Under end-effector control it switches at 0.5."""

    def build(self, spec: Spec) -> "OFT":
        return OFT(self, spec)


class OFT(PrismaticPolicy):
    config: OFTConfig

    def __init__(self, config: OFTConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        config = self.config
        head, projector = (find_part(self.folder, part) for part in (_HEAD, _PROPRIO))
        l1 = config.action_head == "l1" if config.action_head else head is not None
        self.set_chunk(config.horizon, config.horizon)
        self.noise_shape = (self.chunk, spec.action_size)
        self.attach_cameras(_SLOTS[int(l1) if config.wrists is None else config.wrists])
        # SimpleVLA-RL and RLinf keep the projector among the model's own weights.
        inside = self.read_beside(_PROPRIO)
        self._proprio_inside = bool(inside)
        proprio = bool(projector or inside) if config.proprio is None else config.proprio
        self.normalize(config.normalization, state=proprio)
        self.load(beside=[_PROPRIO])

        self.proprio: nn.Module | None = None
        self._frozen = config.tuning.mode == "frozen"
        if proprio:
            self._load_proprio(read_part(projector) if projector else inside)
        self.head = self._l1_head(head) if l1 else self.token_head()

    def prepare(self, frames: Tensor) -> Tensor:
        """Upstream's JPEG step is part of its resizing, so frames of the right size skip it."""
        images, size = self.config.images, self.architecture.pixels
        jpeg = images.jpeg and frames.shape[1:3] != (size, size)
        return replace(images, jpeg=jpeg).prepare(frames, size)

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        encoded = super().encode(observation)
        if self._frozen:
            return {"state": encoded["state"], "hidden": self._hidden(encoded)}
        return encoded

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        hidden = self._hidden(encoded)[:, : self.chunk]
        sample = self.head.sample(hidden, noise, explore=explore)
        return self.for_robot(sample, encoded["state"], first_features(hidden))

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        hidden = self._hidden(encoded)[:, : self.chunk]
        return Score(*self.head.score(hidden, trace), first_features(hidden))

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        actions = self.embodiment.from_robot(actions, encoded["state"])
        return self.head.imitation_loss(self._hidden(encoded), actions)

    def weights(self) -> Tensors:
        if self.proprio is None or not self._proprio_inside:
            return super().weights()
        return super().weights() | self.proprio.state_dict(prefix=f"{_PROPRIO}.")

    def write(self, folder: Path) -> None:
        super().write(folder)
        if isinstance(self.head, GaussianRegressionHead):
            write_part(folder, _HEAD, self.head.mean.state_dict())
        if self.proprio is not None:
            write_part(folder, _PROPRIO, self.proprio.state_dict())

    def _hidden(self, encoded: Tensors) -> Tensor:
        """[B, horizon, A, D]. Actions go in as zeros, and each is read at the previous position."""
        if "hidden" in encoded:
            return encoded["hidden"]
        shape = (self.horizon, self.spec.action_size)
        count = shape[0] * shape[1]
        with self.autocast():
            patches = self.patches(encoded)
            if self.proprio is not None:
                state = self.proprio(self.embodiment.model_state(encoded["state"]))
                patches = torch.cat([patches, state[:, None]], 1)
            prompt, real = self.model.prompt(patches, encoded)
            sequence = nn.functional.pad(prompt, (0, 0, 0, count))
            if self.config.stop_token:
                stop = torch.full((len(prompt), 1), self.prompter.stop, device=prompt.device)
                sequence = torch.cat([sequence, self.model.llama.embed_tokens(stop)], 1)
            hidden = self.model.read(sequence, real, causal=False)
        # A copy, so that a cache does not keep the whole sequence alive.
        return hidden.narrow(1, prompt.shape[1] - 1, count).unflatten(1, shape).clone()

    def _load_proprio(self, weights: Tensors) -> None:
        width, size = self.width, len(self.state_columns)
        self.proprio, new = self._part(
            _PROPRIO, lambda n: GeluMlp(n, width, width), weights, "fc1.weight", size
        )
        self._frozen &= not new
        (self.config.tuning.freeze if self._frozen else self.config.tuning.train)(self.proprio)

    def _l1_head(self, file: Path | None) -> GaussianRegressionHead:
        def make(size: int) -> nn.Module:
            head = nn.Sequential()
            head.add_module("model", Regressor(self.width, size))
            return head

        config, weights = self.config, read_part(file) if file else {}
        mean, _ = self._part(_HEAD, make, weights, "model.fc2.bias", self.spec.action_size)
        config.tuning.train(mean)
        std = per_dimension(self.spec.action, config.std, config.gripper_std).repeat(self.chunk, 1)
        return GaussianRegressionHead(mean, std, config.temperature)

    def _part(
        self, part: str, make: Callable[[int], nn.Module], weights: Tensors, key: str, size: int
    ) -> tuple[nn.Module, bool]:
        """`make(size)`, and whether it is new, since `weights` are absent or for another robot.

        The last axis of `weights[key]` tells which size they are for.
        """
        source = self.config.source
        found = weights[key].shape[-1] if key in weights and weights[key].ndim else size
        if weights:
            with empty():
                module = make(found)
            load_into(module, weights, f"the {part} of {source}")
            if found == size:
                return module, False
        if self.config.statistics == "published":
            raise HoneError(
                f"{source} has no {part} for {size} dimensions. Restore its {part}--*.pt, or to "
                "train a new one, set policy.statistics=fresh and imitate demonstrations."
            )
        return make(size), True
