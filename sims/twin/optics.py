"""Real lenses over MuJoCo's pinhole: a wider image is drawn, and each pixel looked up in it."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import cv2
import mujoco
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from sims.mjcf import VIEWER
from sims.mujoco.render import ThreadedRenderer
from sims.physics import Physics
from sims.robots.shapes import quaternion
from sims.twin.lens import Lens
from vla.spec import Camera

Floats = NDArray[np.float64]
Crop = tuple[int, int, int, int]
"""Top, left, height and width."""
FINER = 1.5
"""Pixels that are drawn along a side, for each one of a frame."""
_FLIP = np.diag([1.0, -1.0, -1.0])
"""Between OpenCV's camera axes (x right, y down, z ahead) and MuJoCo's."""
_GRAINS, _EDGE = 61, cv2.BORDER_REPLICATE


def matrix(position: Any, quaternion: Any) -> Floats:
    """A pose as [4, 4]."""
    turn, pose = np.zeros(9), np.eye(4)
    mujoco.mju_quat2Mat(turn, np.divide(quaternion, np.linalg.norm(quaternion)))
    pose[:3, :3], pose[:3, 3] = turn.reshape(3, 3), position
    return pose


def transformed(points: Floats, pose: Floats) -> Floats:
    """`points` [..., 3], from the frame at `pose` to the one that it is in."""
    return points @ pose[:3, :3].T + pose[:3, 3]


def yawed(position: Any, yaw: float) -> Floats:
    """A pose as [4, 4], which is turned about the vertical alone."""
    return matrix(position, (np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)))


def gaze(pose: Floats) -> Floats:
    """MuJoCo's quaternion for a camera whose optical frame is at `pose`."""
    return quaternion(pose[:3, :3] @ _FLIP)


def project(points: Floats, pose: Floats, lens: Lens) -> Floats:
    """Pixels [..., 2], for a camera at `pose`. They are NaN for points that it cannot see."""
    seen = (points - pose[:3, 3]) @ pose[:3, :3]
    rays = seen[..., :2] / np.where(seen[..., 2:] > 1e-6, seen[..., 2:], np.nan)
    x, y = rays[..., 0], rays[..., 1]
    # Far outside the image the lens's polynomial turns back, and would land within it.
    widest = (_rays(lens, None, 2, 2, edge=True) ** 2).sum(-1).max()
    x, y = _distorted(np.where(x * x + y * y < 1.05 * widest, x, np.nan), y, lens)
    return np.stack([lens.fx * x + lens.cx, lens.fy * y + lens.cy], -1)


def _distorted(x: Any, y: Any, lens: Lens) -> tuple[Any, Any]:
    """OpenCV's model, but for its prism and tilt terms, on arrays or tensors."""
    k1, k2, p1, p2, k3, k4, k5, k6 = (*lens.distortion, 0, 0, 0, 0)[:8]
    r = x * x + y * y
    scale = (1 + r * (k1 + r * (k2 + r * k3))) / (1 + r * (k4 + r * (k5 + r * k6)))
    return (
        x * scale + 2 * p1 * x * y + p2 * (r + 2 * x * x),
        y * scale + p1 * (r + 2 * y * y) + 2 * p2 * x * y,
    )


def _whole(lens: Lens) -> Crop:
    assert lens.height
    assert lens.width
    return 0, 0, lens.height, lens.width


def _rays(lens: Lens, crop: Crop | None, height: int, width: int, *, edge: bool = False) -> Floats:
    """[height, width, 2]: x / z and y / z through each pixel of the crop, once it is resized."""
    top, left, tall, wide = crop or _whole(lens)
    across, down = (
        np.linspace(0, 1, n) if edge else (np.arange(n) + 0.5) / n for n in (width, height)
    )
    pixels = np.stack(np.meshgrid(left + wide * across, top + tall * down), -1) - 0.5
    return np.reshape(cv2.undistortPoints(pixels.reshape(-1, 1, 2), *lens.arrays), pixels.shape)


@dataclass(frozen=True)
class Optics:
    lens: Lens
    crop: Crop | None = None
    gain: tuple[float, float, float] = (1.0, 1.0, 1.0)
    """Factors on red, green and blue."""

    @property
    def reach(self) -> float:
        """The tangent of half the view of a square pinhole image that holds all of this one."""
        return float(np.abs(_rays(self.lens, self.crop, 9, 9, edge=True)).max())

    @property
    def fovy(self) -> float:
        return 2 * math.degrees(math.atan(self.reach))

    def grid(self, height: int, width: int) -> Floats:
        """Where each pixel lies in that image, from -1 to 1."""
        return _rays(self.lens, self.crop, height, width) / self.reach

    def place(self, pinhole: Tensor) -> Tensor:
        """The inverse of `grid`: from [..., 2] in that image to this one."""
        lens, (top, left, tall, wide) = self.lens, self.crop or _whole(self.lens)
        rays = pinhole.clamp(-1, 1) * self.reach
        x, y = _distorted(rays[..., 0], rays[..., 1], lens)
        x, y = lens.fx * x + lens.cx + 0.5 - left, lens.fy * y + lens.cy + 0.5 - top
        found = torch.stack([2 * x / wide - 1, 2 * y / tall - 1], -1)
        return torch.where((pinhole.abs() < 1).all(-1, keepdim=True), found, 1.1 * pinhole)


@dataclass(frozen=True)
class SensorNoise:
    """The exposure, blur and noise of the images of B scenes."""

    gain: Tensor
    """[B, cameras, 3]."""
    blur: Tensor
    """[B]: the share of each pixel that is the mean of the nine around it."""
    noise: Tensor
    """[B]: a standard deviation, in levels of 255."""
    grain: Tensor
    """long [B]: picks the pattern of the noise."""


class CameraModelPhysics:
    """`physics`, whose frames go through `optics`. A camera that has none is only resized."""

    def __init__(
        self, physics: Physics, cameras: Sequence[Camera], optics: Mapping[str, Optics], count: int
    ) -> None:
        self._physics, self._optics = physics, optics
        self._grids, self._gains = {}, {}
        for camera in cameras:
            own = optics.get(camera.name) or Optics(Lens(1, 1, 0.5, 0.5, width=2, height=2))
            grid = own.grid(camera.height, camera.width)
            self._grids[camera.name] = torch.tensor(grid, device=physics.device).float()
            self._gains[camera.name] = torch.tensor(own.gain, device=physics.device).float()
        shape = (_GRAINS, 3, cameras[0].height, cameras[0].width) if cameras else (0,)
        grains = torch.randn(shape, generator=torch.Generator().manual_seed(0))
        self._grains = grains.to(physics.device)
        with physics.device:
            gain, (blur, noise) = torch.ones(count, len(cameras), 3), torch.zeros(2, count)
            self._sensor = SensorNoise(gain, blur, noise, torch.zeros(count, dtype=torch.long))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._physics, name)

    def set_noise(self, rows: Tensor, sensor: SensorNoise) -> None:
        for name, whole in vars(self._sensor).items():
            whole[rows] = getattr(sensor, name).to(whole)

    def render(self, mask: Tensor) -> dict[str, Tensor]:
        frames, sensor = self._physics.render(mask), self._sensor
        # The noise changes as the arm moves, so that one moment always looks the same.
        grain = (sensor.grain + (10 * self._physics.read().joints.sum(1)).long())[mask]
        blur, noise = (own[mask, None, None, None] for own in (sensor.blur, sensor.noise))
        for number, (name, grid) in enumerate(self._grids.items()):
            drawn = frames[name].permute(0, 3, 1, 2).float()
            grids = grid.expand(len(drawn), *grid.shape)
            seen = functional.grid_sample(drawn, grids, "bilinear", "border", align_corners=False)
            seen.lerp_(_smoothed(seen), blur)
            seen *= (sensor.gain[mask, number] * self._gains[name])[..., None, None]
            seen.addcmul_(self._grains[(grain + 17 * number) % _GRAINS], noise)
            frames[name] = seen.round_().clamp_(0, 255).byte().permute(0, 2, 3, 1).contiguous()
        return frames

    def project(self, points: Tensor) -> dict[str, Tensor]:
        return {
            name: self._optics[name].place(own) if name in self._optics else own
            for name, own in self._physics.project(points).items()
        }


def _smoothed(frames: Tensor) -> Tensor:
    wide = functional.pad(frames, (1, 1, 1, 1), "replicate")
    rows = wide[..., :-2, :] + wide[..., 1:-1, :] + wide[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9


class PhotoRenderer:
    """Single images of a model from anywhere, `width` pixels wide, with smooth edges."""

    def __init__(self, model: mujoco.MjModel, lens: Lens, width: int) -> None:
        *_, tall, wide = _whole(lens)
        self._model, optics = copy.copy(model), Optics(lens)
        self._model.cam(VIEWER).fovy = optics.fovy
        side = round(2 * optics.reach * lens.fx * width / wide)
        self._renderer = ThreadedRenderer(self._model, [Camera(VIEWER, side, side)], 1, fine=True)
        grid = optics.grid(round(width * tall / wide), width)
        self._map = ((grid + 1) * side / 2 - 0.5).astype(np.float32)

    def render(self, data: mujoco.MjData, pose: Floats) -> NDArray[np.uint8]:
        """`pose` is the camera's optical frame in the world."""
        model = self._model
        model.cam(VIEWER).pos, model.cam(VIEWER).quat = pose[:3, 3], gaze(pose)
        fields = {name: getattr(model, name)[None] for name in ("cam_pos", "cam_quat")}
        state = (own[None] for own in (data.qpos, data.mocap_pos, data.mocap_quat))
        (drawn,) = self._renderer.render(*state, fields)[VIEWER]  # type: ignore[call-arg]
        return np.asarray(cv2.remap(drawn, self._map, None, cv2.INTER_LINEAR, None, _EDGE))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._renderer.close()
