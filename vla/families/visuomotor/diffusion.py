"""Diffusion Policy, from and to LeRobot's layout. RL tunes its last denoising steps (DPPO)."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any, ClassVar, Literal

import torch
from torch import Tensor

from vla.config import Positive
from vla.errors import HoneError
from vla.families.visuomotor.base import Visuomotor, VisuomotorConfig
from vla.families.visuomotor.diffusion_network import DiffusionNetwork, DiffusionSettings
from vla.heads.denoising import DiffusionSampler
from vla.observation import Observation
from vla.policy import EARLIER, Sample, Score, Tensors
from vla.spec import Spec


@dataclass(kw_only=True)
class DiffusionPolicyConfig(VisuomotorConfig):
    model: DiffusionSettings = field(default_factory=DiffusionSettings)
    scheduler: Literal["DDPM", "DDIM"] | None = None
    """The sampler. By default, the model's. DDIM needs fewer steps."""
    steps: Annotated[int | None, Positive] = None
    """Denoising steps from noise to an action. By default, the model's."""
    tuned_steps: Annotated[int, Positive] = 10
    """The last denoising steps, in which RL explores and which it tunes (DPPO)."""
    min_std: Annotated[float | None, Positive] = None
    """The least standard deviation of each of those when exploring, on a range of [-1, 1]: 0.1 for
    relative actions, and 0.02 for absolute targets."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.model.use_group_norm and self.image_model and not self.source:
            raise HoneError("A ResNet with GroupNorm cannot be pretrained. Set image_model=null.")

    def build(self, spec: Spec) -> "DiffusionPolicy":
        return DiffusionPolicy(self, spec)


class DiffusionPolicy(Visuomotor):
    """`encode` gives the ResNets' maps of each observation, or the frames if those learn."""

    kind = prefix = "diffusion"
    modes: ClassVar = {"VISUAL": "MEAN_STD", "STATE": "MIN_MAX", "ACTION": "MIN_MAX"}
    is_flow = True
    config: DiffusionPolicyConfig
    settings: DiffusionSettings
    network: DiffusionNetwork

    def __init__(self, config: DiffusionPolicyConfig, spec: Spec) -> None:
        super().__init__(config, spec, config.model)
        config, settings = self.config, self.settings
        self.spec = replace(self.spec, history=settings.n_obs_steps)
        self.lead = settings.n_obs_steps - 1
        self.set_chunk(settings.horizon - self.lead, settings.n_action_steps)
        sizes = {camera.name: (camera.height, camera.width) for camera in self.spec.cameras}
        seen = [sizes[name] for name in self.cameras.values()]
        network = DiffusionNetwork(settings, seen, len(self.state_columns), spec.action_size)
        self.set_network(network, [own.backbone for own in dict.fromkeys(network.encoders)])
        config.tuning.wrap(network.unet.blocks())
        self._sampler = DiffusionSampler(
            settings.schedule,
            config.scheduler or settings.noise_scheduler_type,
            config.steps or settings.num_inference_steps or settings.num_train_timesteps,
            config.tuned_steps,
            config.min_std or (0.1 if spec.action.relative else 0.02),
            config.temperature,
            predicted=(settings.horizon, spec.action_size),
            executed=slice(self.lead, self.lead + self.chunk),
        )
        self.width, self.noise_shape = network.width, self._sampler.noise_shape

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        window = observation.window(self.spec.history)
        encoded = {"states": window["state"]}
        for number, name in enumerate(self.cameras.values()):
            frames, frozen = window[f"images/{name}"], self.config.tuning.mode == "frozen"
            encoded[f"camera{number}"] = self._maps(number, frames) if frozen else frames
        return encoded

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        features = self.value_features(encoded)
        sample = self._sampler.sample(partial(self._denoise, features), noise, explore=explore)
        return self.for_robot(sample, encoded["states"][:, -1], features)

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        features = self.value_features(encoded)
        return Score(*self._sampler.score(partial(self._denoise, features), trace), features)

    def value_features(self, encoded: Tensors, *, augment: bool = False) -> Tensor:
        """What the U-Net is conditioned on."""
        parts = [self.embodiment.model_state(encoded["states"])]
        for number, encoder in enumerate(self.network.encoders):
            seen = encoded[f"camera{number}"]
            maps = seen if seen.is_floating_point() else self._maps(number, seen, augment=augment)
            with self.autocast():
                parts.append(encoder(maps.flatten(0, 1)).unflatten(0, maps.shape[:2]).float())
        return torch.cat(parts, -1).flatten(1)

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        """That of the `lead` is shared among the rest."""
        earlier = encoded.get(EARLIER, actions[:, :1].expand(-1, self.lead, -1))
        whole = self.embodiment.from_robot(
            torch.cat([earlier, actions], 1), encoded["states"][:, -1]
        )
        features = self.value_features(encoded, augment=torch.is_grad_enabled())
        loss = self._sampler.schedule.loss(partial(self._denoise, features), whole)
        lead, rest = loss.tensor_split([self.lead], 1)
        return rest + lead.sum(1, keepdim=True) / rest.shape[1]

    def exported_settings(self) -> dict[str, Any]:
        sampler = self._sampler
        return {"noise_scheduler_type": sampler.scheduler, "num_inference_steps": sampler.steps}

    def _maps(self, camera: int, frames: Tensor, *, augment: bool = False) -> Tensor:
        """[B, history, channels, h, w]."""
        pixels = self.pixels(camera, frames.flatten(0, 1))
        with self.autocast():
            maps = self.network.encoders[camera].maps(pixels, augment=augment)
        return maps.unflatten(0, frames.shape[:2])

    def _denoise(self, features: Tensor, x: Tensor, times: Tensor) -> Tensor:
        seen = features.repeat_interleave(x.shape[1], 0)
        with self.autocast():
            return (
                self.network.unet(x.flatten(0, 1), times.flatten(), seen).float().reshape(x.shape)
            )
