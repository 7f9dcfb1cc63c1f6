"""Embeds a whole clip as one vector, so that episodes can be compared."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from vla import checkpoint
from vla.backbones.compact import CompactBackbone
from vla.backbones.keypoint_detector import KeypointDetector
from vla.backbones.vision import VisionConfig
from vla.config import Positive
from vla.critics.critic import Clip, without_depth
from vla.critics.trained import batches, spaced
from vla.errors import HoneError
from vla.memory import device_named
from vla.observation import Observation
from vla.policy import Policy, Tensors
from vla.pretrained.models import PixelNormalizer, load_model
from vla.pretrained.source import absolute_source, locate, read_mapping
from vla.spec import Spec

States = NDArray[np.float32] | None
"""[frames of all the clips, S], or None for images alone."""


class ClipEncoder(ABC):
    @abstractmethod
    def __call__(self, clips: Sequence[Clip]) -> NDArray[np.float32]:
        """[N, D]."""

    def frames(self, clips: Sequence[Clip], states: States = None) -> list[NDArray[np.float32]]:
        """[F, D] for each clip: each of its frames alone. It may read the robot's `states` too."""
        return [self([clip[n : n + 1] for n in range(len(clip))]) for clip in clips]

    def share(self, policy: Policy) -> None:  # noqa: B027
        """As `Critic.share`."""


@dataclass
class EncoderConfig(ABC):
    @abstractmethod
    def build(self, spec: Spec) -> ClipEncoder: ...

    def fetch(self) -> list[str]:
        return []


@dataclass
class PolicyFeatures(EncoderConfig):
    """The output of a policy's frozen encoder for the images and instruction.

    For SRPO the robot's state is zero. The stage critic gets the features of the robot's own.
    """

    checkpoint: str | None = None
    """The checkpoint of the policy whose encoder is used. By default, the run's own policy."""
    moments: Annotated[int, Positive] = 1
    """Time segments per clip. The embedding concatenates the mean features of each."""

    def build(self, spec: Spec) -> ClipEncoder:
        return _PolicyEncoder(self)

    def fetch(self) -> list[str]:
        if not self.checkpoint:
            return []
        return checkpoint.read(self.checkpoint, tensors=False).config.fetch()


@dataclass
class ImageFeatures(EncoderConfig):
    source: str = "facebook/dinov2-small"
    """One of transformers' ViTs or ResNets: its name on the Hugging Face Hub, or a folder."""
    image_size: Annotated[int, Positive] = 112
    """Side length that frames are resized to, in pixels."""
    moments: Annotated[int, Positive] = 1
    """Time segments per clip. The embedding concatenates the mean features of each."""
    device: str = "auto"
    """Device for the encoder: auto, cpu, cuda or cuda:N."""

    def __post_init__(self) -> None:
        self.source = absolute_source(self.source)

    def build(self, spec: Spec) -> ClipEncoder:
        return _ImageEncoder(self, spec)

    def fetch(self) -> list[str]:
        return [str(locate(self.source))]


@dataclass
class VideoFeatures(EncoderConfig):
    source: str = "facebook/vjepa2-vitl-fpc64-256"
    """A V-JEPA 2: its name on the Hugging Face Hub, or a folder."""
    frames: Annotated[int, Positive] = 16
    """Evenly spaced frames that are encoded from each camera."""
    device: str = "auto"
    """Device for the encoder: auto, cpu, cuda or cuda:N."""

    def __post_init__(self) -> None:
        self.source = absolute_source(self.source)

    def build(self, spec: Spec) -> ClipEncoder:
        return _VideoEncoder(self)

    def fetch(self) -> list[str]:
        return [str(locate(self.source))]


class _FrameWise(ClipEncoder):
    """It encodes each frame alone, and pools a clip's."""

    _moments: int

    @abstractmethod
    def _encode(self, clips: Sequence[Clip], states: States) -> Tensor:
        """[frames of all the clips, D]."""

    def __call__(self, clips: Sequence[Clip]) -> NDArray[np.float32]:
        each = (torch.from_numpy(x).T for x in self.frames(clips))
        pooled = [functional.adaptive_avg_pool1d(x, self._moments).flatten() for x in each]
        return torch.stack(pooled).numpy()

    @torch.no_grad()
    def frames(self, clips: Sequence[Clip], states: States = None) -> list[NDArray[np.float32]]:
        each = self._encode(clips, states).float().cpu().split([len(clip) for clip in clips])
        return [x.numpy() for x in each]


class _PolicyEncoder(_FrameWise):
    def __init__(self, config: PolicyFeatures) -> None:
        self._config, self._moments = config, config.moments

    @cached_property
    def _policy(self) -> Policy:
        if not self._config.checkpoint:
            raise HoneError("Name the policy whose features are wanted, as encoder.checkpoint=.")
        return checkpoint.read(self._config.checkpoint).policy().to(device_named("auto", ""))

    def share(self, policy: Policy) -> None:
        if not self._config.checkpoint:
            self._policy = policy

    def _encode(self, clips: Sequence[Clip], states: States) -> Tensor:
        policy, parts, first = self._policy, [], 0
        for images, (words,) in batches(policy.spec.cameras, clips, policy.device):
            rows, first = slice(first, first + len(words)), first + len(words)
            state = None if states is None else torch.tensor(states[rows], device=policy.device)
            parts.append(self._features(images, words, state))
        return torch.cat(parts)

    def _features(self, images: Tensors, words: list[str], state: Tensor | None) -> Tensor:
        policy, detector = self._policy, self._policy.grounder()
        if state is None:
            if isinstance(detector, KeypointDetector):
                return detector.detect(images, [words])[:, 0]
            state = torch.zeros(len(words), policy.spec.state_size, device=policy.device)
        found = policy.encode(Observation(images, state, words).at_start(policy.spec.history))
        if isinstance(getattr(policy, "backbone", None), CompactBackbone):  # None of it trains.
            return policy.compact_features(found)
        kept = [
            x.float() for x in found.values() if x.is_floating_point() or x.dtype == torch.uint8
        ]
        # Tokens are averaged. Where nothing is frozen, what is left is each image's columns.
        return torch.cat(
            [(x.mean(1) if x.ndim > 2 else x).reshape(len(words), -1) for x in kept], 1
        )


class _ImageEncoder(_FrameWise):
    def __init__(self, config: ImageFeatures, spec: Spec) -> None:
        spec = without_depth(spec)
        self._moments, self._spec = config.moments, spec
        self._device = device_named(config.device, "reward.encoder.device")
        vision = VisionConfig(config.source, image_size=config.image_size, grid=1)
        self._backbone = vision.build(spec).to(self._device)

    def _encode(self, clips: Sequence[Clip], states: States) -> Tensor:
        features = [
            self._backbone.encode(Observation(images, torch.zeros(0), words))["grids"].flatten(1)
            for images, (words,) in batches(self._spec.cameras, clips, self._device)
        ]
        return torch.cat(features)


class _VideoEncoder(ClipEncoder):
    def __init__(self, config: VideoFeatures) -> None:
        self._frames = config.frames
        self._device = device_named(config.device, "reward.encoder.device")
        if read_mapping(locate(config.source) / "config.json").get("model_type") != "vjepa2":
            raise HoneError(
                f"{config.source} is no V-JEPA 2. For an image model, use reward=srpo_dinov2."
            )
        model, settings = load_model(config.source, None, "video_preprocessor_config.json")
        if config.frames % (size := model.config.tubelet_size):
            raise HoneError(f"reward.encoder.frames must be a multiple of {size}.")
        self._model = model.eval().to(self._device)
        self._normalize = PixelNormalizer(settings)

    @torch.no_grad()
    def __call__(self, clips: Sequence[Clip]) -> NDArray[np.float32]:
        return torch.stack([self._embed(clip) for clip in clips]).cpu().numpy()

    def _embed(self, clip: Clip) -> Tensor:
        """Whole frames are resized, since a crop could lose what the task is about."""
        size, videos = (self._model.config.crop_size,) * 2, []
        for frames in clip[spaced(len(clip), self._frames)].rgb.values():
            pixels = torch.from_numpy(frames).permute(0, 3, 1, 2).float()
            pixels = functional.interpolate(pixels, size, mode="bilinear", antialias=True)
            videos.append(self._normalize(pixels))
        features = self._model.get_vision_features(torch.stack(videos).to(self._device))
        return features.mean(1).flatten()
