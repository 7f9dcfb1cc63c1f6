"""The scene file, and from it the pose of the board and of each camera."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np

from sims.robots.shapes import quaternion
from sims.tasks.props import Up
from sims.twin.board import Board
from sims.twin.calibration import Calibration, calibrate_images
from sims.twin.description import Kilograms, SceneSettings, TwinCamera
from sims.twin.hand_eye import hand_eye, levelled, lying, read_poses, seen_from
from sims.twin.optics import Crop, Floats
from sims.twin.photos import Photos
from sims.twin.scans import Units
from sims.twin.table import PosedImage
from vla.config import Bound, build
from vla.errors import HoneError, suggest
from vla.files import read_yaml, user_path


@dataclass
class ObjectEntry:
    at: tuple[float, float]
    """Its approximate position in the images: x and y from the robot's base, in metres."""
    mass: Kilograms | None = None
    """Measured mass, in kg. By default from a density of 500 kg/m³, until it is identified."""
    fixed: bool = False
    scan: str | None = None
    """A mesh to use in place of what the images give. It need not be in them."""
    units: Units | None = None
    up: Up | None = None
    """The scan's up axis. Give it, and `units`, if they are guessed wrongly."""


@dataclass
class CameraEntry:
    pictures: str
    """A folder of this camera's images of the board."""
    mount: Literal["base", "tool"] = "base"
    poses: str | None = None
    """A CSV of the tool's pose in each image. For a fixed camera, the tool held the board."""
    on_table: str | None = None
    """For a fixed camera: the image in which the board lies as it did for the phone."""
    intrinsics: str | None = None
    crop: Crop | None = None

    def __post_init__(self) -> None:
        if self.mount == "tool" and not self.poses:
            raise HoneError("A camera on the tool needs poses, the tool's in each image.")
        if self.mount == "base" and not (self.poses or self.on_table):
            raise HoneError("A fixed camera needs on_table, its image of the board as it lay.")


@dataclass
class SceneFile(SceneSettings):
    objects: dict[str, ObjectEntry] = field(default_factory=dict)
    cameras: dict[str, CameraEntry] = field(default_factory=dict)
    board_at: tuple[float, float, float, float] | None = None
    """With no hand-eye calibration: its middle's x, y and z from the robot's base, and its yaw."""
    board_thickness: Annotated[float, Bound(lambda x: 0 <= x <= 0.03, "from 0 to 0.03 m")] = 0.0

    def __post_init__(self) -> None:
        self.check(self.objects, [name for name, own in self.objects.items() if own.fixed])
        if "viewer" in self.cameras:
            raise HoneError("The camera called viewer is Hone's own. Choose another name.")


@dataclass(frozen=True)
class CameraPoses:
    board: Floats
    """The board's pose in the base's frame."""
    height: float
    """The table's height, in metres."""
    cameras: dict[str, TwinCamera]
    images: dict[str, list[PosedImage]]
    """Each camera's images of the table."""
    errors: dict[str, dict[str, float]]
    notes: list[str]


def read_scene_file(path: Path) -> SceneFile:
    data = read_yaml(path) or {}
    try:
        kept = {k: v for k, v in data.items() if v is not None} if isinstance(data, dict) else data
        return build(SceneFile, kept)
    except HoneError as error:
        raise HoneError(f"{path}: {error}") from error


def posed_images(
    photos: Photos, found: Calibration, board: Floats, height: float, only: str | None = None
) -> list[PosedImage]:
    """The images whose pose is known, or `only` the one of that name, in the table's frame."""
    images = []
    for photo, view in zip(photos, found.views, strict=True):
        if photo.pixels is not None and not view.left_out and only in (None, view.name):
            pose = board @ np.linalg.inv(seen_from(view))
            pose[2, 3] -= height
            lens = found.lens.resized(photo.pixels.shape[1::-1])
            images.append(PosedImage(view.name, photo.pixels, lens, pose))
    return images


def locate_cameras(scene_file: SceneFile, folder: Path, board: Board, frames: int) -> CameraPoses:
    """Paths in the scene file are relative to `folder`."""
    calibrations = {}
    for name, camera in scene_file.cameras.items():
        with _naming_camera(name):
            calibrations[name] = _CameraCalibration(camera, folder, board, frames)
    notes = [f"{name}: {note}" for name, own in calibrations.items() for note in own.found.notes]
    places = [own.board for own in calibrations.values() if own.board is not None]
    if not (places or scene_file.board_at):
        notes.append(
            "Nothing says where the robot is, so the board is taken to lie in the middle of the "
            "region. Give a camera's poses, or board_at, in a scene= file."
        )
    where = scene_file.board_at or (*np.mean(scene_file.region, 0), scene_file.board_thickness, 0.0)
    place = places[0] if places else lying(board, *where)
    if (gap := max((np.abs(own - place)[:3, 3].max() for own in places), default=0)) > 0.01:
        raise HoneError(
            f"The cameras put the board {1e3 * gap:.0f} mm apart. Leave it where it lies for the "
            "phone, for every camera on the tool, and for each on_table."
        )
    height, cameras, images = float(place[2, 3] - scene_file.board_thickness), {}, {}
    for name, calibration in calibrations.items():
        with _naming_camera(name):
            cameras[name] = calibration.camera_at(place)
        shown = None if calibration.camera.mount == "tool" else calibration.camera.on_table or ""
        posed = posed_images(calibration.photos, calibration.found, place, height, shown)
        images[name] = [replace(image, name=f"{name}/{image.name}") for image in posed]
    errors = {name: own.errors for name, own in calibrations.items()}
    return CameraPoses(place, height, cameras, images, errors, notes)


class _CameraCalibration:
    """What one of the robot's cameras has seen of the board."""

    def __init__(self, camera: CameraEntry, folder: Path, board: Board, frames: int) -> None:
        self.camera = camera
        known = folder / user_path(camera.intrinsics) if camera.intrinsics else None
        src = folder / user_path(camera.pictures)
        self.photos, self.found = calibrate_images(src, board, known, frames)
        self.errors = {"reprojection_px": self.found.error}
        self._flat = _on_table(camera, self.found)
        self._pose: Floats | None = None
        self.board: Floats | None = None
        """Where that lay, if this camera can tell."""
        if camera.poses:
            tools = read_poses(folder / user_path(camera.poses))
            solved = hand_eye(self.found, tools, on_tool=camera.mount == "tool")
            self._pose, self.errors["hand_eye_mm"] = solved.camera, 1e3 * solved.error
            if camera.mount == "tool":
                self.board = levelled(solved.board, board)
            elif self._flat is not None:
                self.board = levelled(solved.camera @ self._flat, board)

    def camera_at(self, board: Floats) -> TwinCamera:
        if (pose := self._pose) is None:
            assert self._flat is not None
            pose = board @ np.linalg.inv(self._flat)
        place, turn = tuple(pose[:3, 3]), tuple(quaternion(pose))
        return TwinCamera(self.camera.mount, place, turn, self.found.lens, self.camera.crop)


@contextmanager
def _naming_camera(camera: str) -> Iterator[None]:
    try:
        yield
    except HoneError as error:
        raise HoneError(f"The camera {camera}: {error}") from error


def _on_table(camera: CameraEntry, found: Calibration) -> Floats | None:
    if not camera.on_table or camera.mount == "tool":
        return None
    views = {view.name: view for view in found.views}
    if not (view := views.get(camera.on_table)):
        raise HoneError(f"It has no image {camera.on_table!r}. {suggest(camera.on_table, views)}")
    if view.left_out:
        raise HoneError(f"{view.name} is of no use, since {view.left_out}. Take it again.")
    return seen_from(view)
