"""What a user would photograph, were `sim=stand_in` their robot: 40 images, and a scene file."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import cv2
import mujoco
import numpy as np
import torch

from sims.mjcf import ARM, build_spec
from sims.robots.load import load
from sims.robots.shapes import quaternion
from sims.stand_in import world
from sims.stand_in.env import StandInConfig
from sims.twin.board import Board
from sims.twin.optics import Floats, Optics, PhotoRenderer, matrix, yawed
from sims.twin.scene_edits import add_visual_mesh, sheet
from vla.config import Seed
from vla.errors import HoneError
from vla.files import atomic_folder, user_path, write_bytes, write_text

BOARD = Board()
PLACES = {"block": (0.41, 0.175, 0.5), "jar": (0.6, 0.185, 0.0), "coaster": (0.5, -0.215, 0.0)}
"""Each object's x, y and yaw in the images."""
_MIDDLE = np.array([0.5, 0.0, 0.0])
_PARKED = (0.0, -1.3, 0.0, -1.5, 0.0, 1.4, 0.785)
_MARGIN, _DOTS = 0.012, 4000
_TOOL_ERROR = 3e-4, 5e-4
"""Standard deviations of the pose that the robot reports: metres and radians."""
_SCENE = """\
objects:  # Each is the one that was found nearest to `at`, in metres from the robot's base.
  block: {at: [0.4, 0.2]}
  jar: {at: [0.6, 0.2]}
  coaster: {at: [0.5, -0.2], fixed: true}
tasks:
  - goal: block on coaster
  - goal: jar on coaster
region: [[0.36, -0.22], [0.64, 0.22]]
cameras:
  wrist: {mount: tool, pictures: wrist, poses: wrist/poses.csv, crop: [0, 160, 960, 960]}
  front: {pictures: front, on_table: table.jpg, crop: [0, 160, 960, 960]}
"""


@dataclass
class CaptureConfig:
    out: str
    """A new folder, for the images of the phone and of each camera, and for scene.yaml."""
    seed: Annotated[int, Seed] = 0
    """Seed of the viewpoints and of the image noise."""


def photograph(config: CaptureConfig) -> dict[str, Any]:
    if (out := user_path(config.out)).exists() and not (out.is_dir() and not any(out.iterdir())):
        raise HoneError(f"{out} exists. Choose another out=.")
    with atomic_folder(out) as new:
        Capture(config.seed).write(new)
    return {"out": str(out), "pictures": len(list(out.glob("*/*.jpg")))}


class Capture:
    def __init__(self, seed: int) -> None:
        self._rng, robot = np.random.default_rng(seed), load(StandInConfig().arm)
        spec, self._arm = build_spec(robot, world.PROPS, 0.01), robot.arm
        world.edit_scene(spec, robot.arm)
        board = spec.worldbody.add_body(name="board", mocap=True)
        add_visual_mesh(spec, board, "board", _printed_board())
        self._model = spec.compile()
        self._data = mujoco.MjData(self._model)
        yaw = 0.06 + 0.05 * self._rng.standard_normal()
        self._on_table = yawed(_MIDDLE, yaw)
        self.walk = dict(self._phone_views(18, 4))
        """Where each of the phone's images was truly taken."""

    def write(self, out: Path) -> None:
        for prop in world.PROPS:
            x, y, yaw = PLACES[prop.name]
            self._put(prop.name, yawed((x, y, prop.size[-1]), yaw))
        self._put("board", self._on_table)
        self._set_joints(_PARKED)
        self._write_images(out / "phone", world.PHONE, self.walk.items())
        self._write_images(out / "front", world.OPTICS["front"], self._fixed_camera_views(8))
        rows = ["picture,x,y,z,qw,qx,qy,qz"]
        self._write_images(out / "wrist", world.OPTICS["wrist"], self._wrist_views(9, rows))
        write_text(out / "wrist" / "poses.csv", "\n".join(rows) + "\n")
        write_text(out / "scene.yaml", _SCENE)

    def _phone_views(self, count: int, close: int) -> Iterator[tuple[str, Floats]]:
        """Round the table as far as the robot allows, low and high. Then the board, close up."""
        turns = np.radians([*np.linspace(-140, 140, count), *np.linspace(-100, 100, close)])
        for number, around in enumerate(turns):
            near = number >= count
            up = np.radians((55 if near else (28, 48, 33, 62)[number % 4]) + self._rng.normal(0, 2))
            around += self._rng.normal(0, 0.03)
            way = np.array([np.cos(around) * np.cos(up), np.sin(around) * np.cos(up), np.sin(up)])
            aim = _MIDDLE + self._rng.normal(0, 0.03, 3) * (1, 1, 0)
            aim += near * 0.06 * np.array([np.cos(1.6 * number), np.sin(1.6 * number), 0])
            level = np.array([0, 0, 1]) + self._rng.normal(0, 0.05, 3)
            pose = world.look_at(aim + self._rng.uniform(0.58, 0.68) / (1 + near) * way, aim, level)
            yield f"IMG_{number + 1:04}.jpg", pose

    def _fixed_camera_views(self, count: int) -> Iterator[tuple[str, Floats]]:
        """The board where it lay, and then held up in each part of the fixed camera's view."""
        camera = world.CAMERAS["front"]
        yield "table.jpg", camera
        for number, around in enumerate(np.linspace(0, 2 * np.pi, count, endpoint=False)):
            held, side = np.eye(4), np.array([np.cos(around), np.sin(around), 0])
            lean = 0.55 * (-1) ** number * side[[1, 0, 2]] + self._rng.normal(0, 0.1, 3)
            held[:3, :3] = cv2.Rodrigues(lean)[0] @ matrix(0, (0, 1, 1, 0))[:3, :3]
            held[:3, 3] = side * (0.1, 0.07, 0) + (0, 0, 0.42)
            self._put("board", camera @ held)
            yield f"{number}.jpg", camera
        self._put("board", self._on_table)

    def _wrist_views(self, count: int, rows: list[str]) -> Iterator[tuple[str, Floats]]:
        """The wrist's camera looks at the board from several sides, turned about its axis."""
        around, spin = np.linspace(0, 2 * np.pi, count, endpoint=False), np.arange(count) % 3 - 1
        turns = np.stack([0.42 * np.cos(around), 0.42 * np.sin(around) - 0.3, 0.6 * spin], 1)
        with StandInConfig(num_envs=count, cameras=()).build() as env:
            home = matrix(0, env.reading.world.tool_quaternion[0].numpy()) @ world.CAMERAS["wrist"]
            aims = np.array([cv2.Rodrigues(turn)[0] @ home[:3] for turn in turns])
            places = _MIDDLE - 0.27 * aims[:, :, 2] - aims[:, :, 3]
            places += self._rng.normal(0, 0.025, places.shape)
            joints = env.reaching(*(torch.tensor(own).float() for own in (places, turns)))
        for number, own in enumerate(joints.tolist()):
            self._set_joints(own)
            tool = self._data.body(ARM + self._arm.tool)
            pose = matrix(tool.xpos, tool.xquat)
            move, turn = (self._rng.normal(0, size, 3) for size in _TOOL_ERROR)
            told = [*tool.xpos + move, *quaternion(cv2.Rodrigues(turn)[0] @ pose[:3, :3])]
            rows.append(",".join([f"{number}.jpg", *(f"{value:.6f}" for value in told)]))
            yield f"{number}.jpg", pose @ world.CAMERAS["wrist"]

    def _write_images(
        self, folder: Path, optics: Optics, views: Iterable[tuple[str, Floats]]
    ) -> None:
        """With its own exposure, dark corners, blur, noise and JPEG's losses."""
        lens, rng = optics.lens, self._rng
        assert lens.width
        assert lens.height
        down, across = np.ogrid[: lens.height, : lens.width]
        corners = 1 - 0.35 * ((across - lens.cx) ** 2 + (down - lens.cy) ** 2) / lens.width**2
        with PhotoRenderer(self._model, lens, lens.width) as renderer:
            for name, pose in views:
                seen: Any = renderer.render(self._data, pose).astype(np.float32)
                seen = cv2.GaussianBlur(seen, (0, 0), rng.uniform(0.6, 1.1))
                gain = rng.normal(1, 0.05) * rng.normal(optics.gain, 0.012)
                seen *= (corners[..., None] * gain).astype(np.float32)
                seen += 3 * rng.standard_normal(seen.shape, np.float32)
                pixels = seen.clip(0, 255).astype(np.uint8)[..., ::-1]
                packed = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 90])[1]
                write_bytes(folder / name, packed.tobytes())

    def _put(self, name: str, pose: Floats) -> None:
        if (mocap := self._model.body(name).mocapid[0]) >= 0:
            self._data.mocap_pos[mocap] = pose[:3, 3]
            self._data.mocap_quat[mocap] = quaternion(pose)
        else:
            self._data.joint(name).qpos = [*pose[:3, 3], *quaternion(pose)]

    def _set_joints(self, joints: Any) -> None:
        for name, angle in zip(self._arm.joints, joints, strict=True):
            self._data.joint(ARM + name).qpos = angle
        for name in self._arm.fingers:
            self._data.joint(ARM + name).qpos = 0.04
        mujoco.mj_kinematics(self._model, self._data)


def _printed_board() -> Any:
    size = [round(_DOTS * (side + 2 * _MARGIN)) for side in BOARD.size]
    drawn = BOARD.opencv().generateImage(size, marginSize=round(_DOTS * _MARGIN))
    x, y = np.divide(size, 2 * _DOTS)
    paper = np.repeat((25 + drawn * 0.82).astype(np.uint8)[..., None], 3, 2)
    return sheet(paper, [(-x, y, 0), (x, y, 0), (x, -y, 0), (-x, -y, 0)], layer=2)
