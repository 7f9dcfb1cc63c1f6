"""ACT, from and to LeRobot's layout. For RL, its actions are the mean of a Gaussian."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, ClassVar

import torch
from torch import Tensor, nn

from vla.config import Positive
from vla.errors import HoneError
from vla.families.visuomotor.act_network import ACTNetwork, ACTSettings
from vla.families.visuomotor.base import Visuomotor, VisuomotorConfig
from vla.heads.gaussian import GaussianNoise
from vla.heads.head import per_dimension
from vla.observation import Observation
from vla.policy import Sample, Score, Tensors
from vla.spec import Spec


@dataclass(kw_only=True)
class ACTConfig(VisuomotorConfig):
    model: ACTSettings = field(default_factory=ACTSettings)
    std: Annotated[float | None, Positive] = None
    """Initial standard deviation for RL, in those of the data: 0.3 for relative actions and for
    grippers, and 0.03 for absolute targets. It only explores, so it is not exported."""

    def build(self, spec: Spec) -> "ACT":
        return ACT(self, spec)


class ACT(Visuomotor):
    """`encode` gives the ResNet's maps, or the frames if that learns."""

    kind, prefix = "act", "model"
    modes: ClassVar = dict.fromkeys(("VISUAL", "STATE", "ACTION"), "MEAN_STD")
    config: ACTConfig
    settings: ACTSettings
    network: ACTNetwork

    def __init__(self, config: ACTConfig, spec: Spec) -> None:
        super().__init__(config, replace(spec, history=1), config.model)
        config, settings = self.config, self.settings
        if settings.temporal_ensemble_coeff is not None and not config.chunk:
            raise HoneError(
                f"{config.source or 'This model'} averages its chunks over time, which leaves RL "
                "no probability for an action. To execute chunks, set policy.chunk, such as to "
                f"{max(settings.chunk_size // 4, 1)}. To keep the averaging, use policy=lerobot."
            )
        self.set_chunk(settings.chunk_size, settings.n_action_steps)
        network = ACTNetwork(settings, len(self.state_columns), spec.action_size)
        self.set_network(network.eval(), [network.backbone])
        config.tuning.wrap([*network.encoder.layers, *network.decoder.layers])
        usual = 0.3 if spec.action.relative else 0.03
        std = per_dimension(spec.action, config.std or usual, config.std or 0.3)
        self.head = GaussianNoise(nn.Identity(), std.repeat(self.chunk, 1), config.temperature)
        self.width, self.noise_shape = 2 * settings.dim_model, (self.chunk, spec.action_size)

    def train(self, mode: bool = True) -> "ACT":
        """Dropout is for `imitation_loss` alone."""
        super().train(mode)
        self.network.eval()
        return self

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        encoded = {"state": observation.state}
        for number, name in enumerate(self.cameras.values()):
            frames, frozen = observation.images[name], self.config.tuning.mode == "frozen"
            encoded[f"camera{number}"] = self._map(number, frames) if frozen else frames
        return encoded

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        tokens, positions = self._read(encoded)
        mean = self._predict(tokens, positions)[:, : self.chunk]
        sample = self.head.sample(mean, noise, explore=explore)
        return self.for_robot(sample, encoded["state"], _summary(tokens))

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        tokens, positions = self._read(encoded)
        mean = self._predict(tokens, positions)[:, : self.chunk]
        return Score(*self.head.score(mean, trace), _summary(tokens))

    def value_features(self, encoded: Tensors) -> Tensor:
        return _summary(self._read(encoded)[0])

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        """The L1 error, and the latent's KL divergence."""
        actions, latent = self.embodiment.from_robot(actions, encoded["state"]), None
        divergence = actions.new_zeros(len(actions), 1)
        with self._with_dropout():
            if self.settings.use_vae:
                state = self.embodiment.model_state(encoded["state"])
                with self.autocast():
                    mean, log_variance = self.network.posterior(state, actions)
                latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
                terms = mean.square() + log_variance.exp() - log_variance - 1
                divergence = terms.sum(-1, keepdim=True) / 2
            errors = self._predict(*self._read(encoded, latent)) - actions
        return errors.abs().mean(-1) + self.settings.kl_weight * divergence

    def exported_settings(self) -> dict[str, Any]:
        return {"temporal_ensemble_coeff": None}

    @contextmanager
    def _with_dropout(self) -> Iterator[None]:
        self.network.train(
            torch.is_grad_enabled() and not self.config.tuning.gradient_checkpointing
        )
        try:
            yield
        finally:
            self.network.eval()

    def _map(self, camera: int, frames: Tensor) -> Tensor:
        with self.autocast():
            return self.network.backbone(self.pixels(camera, frames))

    def _read(self, encoded: Tensors, latent: Tensor | None = None) -> tuple[Tensor, Tensor]:
        seen = [encoded[f"camera{number}"] for number in range(len(self.cameras))]
        maps = [x if x.is_floating_point() else self._map(n, x) for n, x in enumerate(seen)]
        state = self.embodiment.model_state(encoded["state"])
        latent = state.new_zeros(len(state), self.settings.latent_dim) if latent is None else latent
        with self.autocast():
            return self.network.read(maps, state, latent)

    def _predict(self, tokens: Tensor, positions: Tensor) -> Tensor:
        with self.autocast():
            return self.network.actions(tokens, positions).float()


def _summary(tokens: Tensor) -> Tensor:
    """The state's token, and the mean of the images'."""
    return torch.cat([tokens[:, 1], tokens[:, 2:].mean(1)], -1).float()
