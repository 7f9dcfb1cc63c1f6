"""A small network that estimates a simulator's state from images, text and proprioception."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.backbones.keypoints import DESCRIPTOR, Keypoints
from vla.backbones.state_rotations import state_rotations
from vla.layers import FiLMBlock, mlp
from vla.observation import LabelledFrames, Observation
from vla.policy import StateEstimator, Tensors
from vla.rotations import Rotations
from vla.spec import Camera, Spec
from vla.transforms import Standardize, StandardizeState

_CELLS = 12
"""Cells along the longer side of the feature map."""
_MAX_SIDE = 128
"""A frame with a longer side is shrunk by a whole factor."""
_CONTRAST = 40.0
"""The pixel levels in a unit of the network's input."""
_LIGHTING = 3.0
"""The largest standard deviation of the brightness noise in training, in pixel levels. Another
renderer differs by as much, which would move every keypoint."""
_REGIONS = 6
"""Regions of brightness noise along each side of a frame."""
_CROP_HIDDEN = 64
_SAMPLES = 2000
"""Frames from which the mean image is computed."""
_ALIGNMENTS = 5
"""Iterations that unwrap a rotation's values towards their task's mean."""
_CPU_BATCH = 64
"""Frames per forward pass on a CPU. More would not fit its cache."""


class _CameraEncoder(nn.Module):
    """Finds keypoints on a coarse feature map, and refines each from a small crop around it.

    That costs a third of a feature map which is fine enough by itself.
    """

    def __init__(self, camera: Camera, channels: int, keypoints: int, text_size: int) -> None:
        super().__init__()
        self._shrink = math.ceil(max(camera.height, camera.width) / _MAX_SIDE)
        height, width = (math.ceil(side / self._shrink) for side in (camera.height, camera.width))
        self._stride = stride = max(round(max(height, width) / _CELLS), 2)
        self._cells = math.ceil(height / stride), math.ceil(width / stride)
        self._padding = (0, 0, 0, -width % stride, 0, -height % stride)
        size = torch.tensor(self._cells) * stride
        self.mean = nn.Buffer(torch.full((*size.tolist(), 3), 128.0))
        self.stem = nn.Linear(3 * stride**2, channels)
        self.layers = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2))
        for layer in (self.stem, *self.layers):
            nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="relu")
        self.points = Keypoints(self._cells, channels, keypoints, text_size)

        side = torch.arange(3 * stride // 2, dtype=torch.float32)
        crop = 2 * torch.cartesian_prod(side - side.mean(), side - side.mean()) / size
        self.crop = nn.Buffer(crop, persistent=False)
        self.pixels = nn.Linear(3 * len(crop), _CROP_HIDDEN)
        self.context = nn.Linear(channels, _CROP_HIDDEN, bias=False)
        self.which = nn.Parameter(torch.zeros(keypoints, _CROP_HIDDEN))
        self.refine = mlp(_CROP_HIDDEN, (_CROP_HIDDEN,), 2 + DESCRIPTOR, last_gain=0.3)

    def fit(self, frames: Tensor) -> None:
        """Set the mean image. Subtracting it leaves what has moved."""
        some = frames[:: math.ceil(len(frames) / _SAMPLES)]
        sums = [self._sized(part).sum(0) for part in some.split(_CPU_BATCH)]
        self.mean.copy_(torch.stack(sums).sum(0) / len(some))

    def forward(self, frames: Tensor, text: Tensor) -> Tensor:
        """RGB uint8 [B, H, W, 3] to what `Keypoints` gives."""
        pixels, (down, across) = self._sized(frames).sub_(self.mean).div_(_CONTRAST), self._cells
        if self.training:
            pixels += _lighting(pixels)
        # On a CPU, a convolution of three channels takes twice as long as this.
        patches = pixels.view(len(frames), down, self._stride, across, -1).transpose(2, 3)
        maps = self.stem(patches.flatten(3)).relu().permute(0, 3, 1, 2)
        for layer in self.layers:
            maps = layer(maps).relu_()
        positions, features = self.points.find(maps.permute(0, 2, 3, 1), text)

        grid = (positions.detach()[:, :, None] + self.crop).flip(-1)
        crops = functional.grid_sample(pixels.permute(0, 3, 1, 2), grid, align_corners=False)
        seen = self.pixels(crops.transpose(1, 2).flatten(2)) + self.context(features) + self.which
        outputs = self.points.looks(features) + self.refine(seen.relu())
        return self.points.describe(positions, outputs)

    def _sized(self, frames: Tensor) -> Tensor:
        if self._shrink > 1:
            planes = frames.permute(0, 3, 1, 2).float()
            frames = functional.avg_pool2d(planes, self._shrink, ceil_mode=True).permute(0, 2, 3, 1)
        frames = functional.pad(frames, self._padding) if any(self._padding) else frames
        return frames.to(torch.float32, copy=True, memory_format=torch.contiguous_format)


def _lighting(pixels: Tensor) -> Tensor:
    """Smooth noise like `pixels` [B, H, W, 3], which is more in brightness than in colour."""
    count, height, width, _ = pixels.shape
    noise = torch.randn(count, _REGIONS, _REGIONS, 4, device=pixels.device)
    strength = torch.rand(count, 1, 1, 1, device=pixels.device) * _LIGHTING / _CONTRAST
    coarse = (strength * (noise[..., :1] + noise[..., 1:] / 2)).permute(0, 3, 1, 2)
    return functional.interpolate(coarse, (height, width), mode="bilinear").permute(0, 2, 3, 1)


class KeypointEstimator(StateEstimator):
    """The instruction chooses keypoints in each camera, and an MLP turns them into the state.

    Each output is centred, and in units of the within-task standard deviation. A rotation's loss
    uses whichever of its equivalent values is nearest to the estimate, so that none are averaged.
    """

    def __init__(
        self,
        spec: Spec,
        embed: Callable[[Sequence[str]], Tensor],
        text_size: int,
        size: int,
        *,
        channels: int,
        keypoints: int,
        hidden: int,
    ) -> None:
        super().__init__()
        self.size = size
        self._embed, self._cameras = embed, [camera.name for camera in spec.cameras]
        encoders = [_CameraEncoder(c, channels, keypoints, text_size) for c in spec.cameras]
        self.encoders, self.state_norm = nn.ModuleList(encoders), StandardizeState(spec)
        inputs = sum(encoder.points.width for encoder in encoders) + spec.state_size
        self.mlp, self.out = FiLMBlock(inputs, text_size, hidden), nn.Linear(hidden, size)
        self.out.weight.data *= 0.1
        self.rotations = Rotations(size)
        self.mean = nn.Buffer(torch.zeros(size))
        self.scale = nn.Buffer(torch.ones(size))
        self.varies = nn.Buffer(torch.ones(size, dtype=torch.bool))
        self.task_means = nn.Buffer(torch.zeros(text_size, size))

    def inputs(self, observation: Observation) -> Tensors:
        images = {f"image_{name}": observation.images[name] for name in self._cameras}
        return {**images, "state": observation.state, "text": self._embed(observation.instructions)}

    def forward(self, inputs: Tensors) -> Tensor:
        text, found = inputs["text"], [self.state_norm(inputs["state"])]
        size = _CPU_BATCH if text.is_cpu else len(text)
        for name, encoder in zip(self._cameras, self.encoders, strict=True):
            parts = zip(inputs[f"image_{name}"].split(size), text.split(size), strict=True)
            found.append(torch.cat([encoder(frames, t) for frames, t in parts]))
        estimate = self.out(self.mlp(torch.cat(found, -1), text)) + text @ self.task_means
        return estimate * self.varies

    def fit_statistics(self, frames: LabelledFrames) -> None:
        observation, truth = frames.observation, frames.privileged.double()
        self.state_norm.fit(observation.state)
        for name, encoder in zip(self._cameras, self.encoders, strict=True):
            assert isinstance(encoder, _CameraEncoder)
            encoder.fit(observation.images[name])
        text = self._embed(observation.instructions).cpu().double()
        self.rotations.set(state_rotations(truth))
        truth = self.rotations.unwrap(truth)
        mean, means = _task_means(text, truth)
        for _ in range(_ALIGNMENTS if self.rotations.found else 0):
            truth = self.rotations.unwrap(truth, mean + text @ means)
            mean, means = _task_means(text, truth)
        within, overall = (truth - mean - text @ means).std(0), truth.std(0)
        scale = torch.maximum(within, overall / 10).clamp(min=Standardize.CONSTANT_BELOW)
        self.mean.copy_(mean)
        self.scale.copy_(scale)
        self.varies.copy_(overall >= Standardize.CONSTANT_BELOW)
        self.task_means.copy_(means / scale)

    def errors(self, inputs: Tensors, privileged: Tensor) -> Tensor:
        estimate = self(inputs)
        truth = self.rotations.unwrap(privileged, self.mean + self.scale * estimate.detach())
        return estimate - (truth - self.mean) / self.scale * self.varies


def _task_means(text: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    """The mean [P], and the ridge regression [E, P] of what is left on the embeddings."""
    mean, ridge = truth.mean(0), 1e-4 * len(text) * torch.eye(text.shape[1])
    return mean, torch.linalg.solve(text.T @ text + ridge, text.T @ (truth - mean))
