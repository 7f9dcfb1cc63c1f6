"""One MuJoCo model for all household scenes: a few bodies, whose shapes each env chooses."""

import functools
from collections.abc import Sequence
from itertools import product

import mujoco
import numpy as np
import torch
from torch import Tensor

from sims import rotations
from sims.household import catalog
from sims.household.generator import LOOSE_COUNT, PLACE_COUNT, Item
from sims.mjcf import HIDDEN, add_mesh
from sims.robots.arm import Arm
from sims.scene import Scene
from sims.tabletop import TabletopConfig
from sims.tasks.props import Part, Prop
from vla.spec import Camera

PHOTO = "overview"
"""The camera that takes one photo of each scene, before the arm moves."""
_EYE, _AIM, _FOVY = np.array([1.45, 0.0, 0.9]), np.array([0.52, 0.0, 0.012]), 14.4
_SHAPES = 4
"""The most shapes that an object is drawn by."""
_BLANK = "blank"
"""A speck under the table, for a body's spare shapes."""
_GREY, _WALL = (0.5, 0.5, 0.5), 0.057
_WALLS = (
    *(Part("box", (0.003, 0.06, 0.03), (x, 0.0, 0.0)) for x in (-_WALL, _WALL)),
    *(Part("box", (0.06, 0.003, 0.03), (0.0, y, 0.0)) for y in (-_WALL, _WALL)),
)
_LOOSE_HALF = tuple((catalog.LARGEST / 2).tolist())
PROPS = (
    *(Prop(f"object{n}", "box", _LOOSE_HALF, _GREY, 0.05, 0) for n in range(LOOSE_COUNT)),
    *(
        Prop(f"place{n}", "box", (0.06, 0.06, 0.03), _GREY, None, 0, _WALLS)
        for n in range(PLACE_COUNT)
    ),
)
"""As large as they ever are, since MuJoCo's bounds for collisions are not updated."""
_VARIANTS = [*product(catalog.LOOSE, (False, True)), *product(catalog.FLOORS, (False,))]


class HouseholdScene(Scene):
    """An object collides as a box, and a place as a slab with four walls. Meshes are drawn."""

    def __init__(self, config: TabletopConfig) -> None:
        super().__init__(config, torch.device("cpu"), _add_meshes)
        model = self.model
        self._geoms = [np.flatnonzero(model.geom_bodyid == model.body(p.name).id) for p in PROPS]
        for geoms in self._geoms:
            model.geom_sameframe[geoms[-_SHAPES:]] = mujoco.mjtSameFrame.mjSAMEFRAME_NONE
        self._meshes = {
            (kind, small): [
                model.mesh(f"{kind}/{small}/{n}" if n < count else _BLANK).id
                for n in range(_SHAPES)
            ]
            for kind, small in _VARIANTS
            for count in [len(catalog.geometry(kind, small=small).surfaces)]
        }

    @property
    def varied_fields(self) -> list[str]:
        return ["geom_size", "geom_dataid", "geom_pos", "geom_quat", "geom_rgba"]

    def fields_for(self, scenes: Sequence[Sequence[Item]]) -> dict[str, Tensor]:
        """The `varied_fields` that give each scene its items."""
        model = self.model
        own = {n: np.repeat(getattr(model, n)[None], len(scenes), 0) for n in self.varied_fields}
        for row, items in enumerate(scenes):
            for geoms, item in zip(self._geoms, items, strict=True):
                geometry, drawn = catalog.geometry(item.kind, small=item.small), geoms[-_SHAPES:]
                own["geom_dataid"][row, drawn] = self._meshes[item.kind, item.small]
                for geom, rgb in zip(drawn, geometry.surfaces, strict=False):
                    own["geom_rgba"][row, geom, :3] = rgb or catalog.COLOURS[item.colour or ""]
                if floor := catalog.FLOORS.get(item.kind):  # Half of each shape is under the table.
                    own["geom_size"][row, geoms[0], 2] = floor
                    own["geom_size"][row, geoms[1:-_SHAPES], 2] = catalog.WALLS.get(
                        item.kind, floor
                    )
                else:
                    own["geom_size"][row, geoms[0]] = geometry.half
        meshes = model.geom_dataid >= 0  # MuJoCo moves each mesh to its own centre and axes.
        own["geom_pos"][:, meshes] = model.mesh_pos[own["geom_dataid"][:, meshes]]
        own["geom_quat"][:, meshes] = model.mesh_quat[own["geom_dataid"][:, meshes]]
        return {name: torch.from_numpy(values) for name, values in own.items()}

    def boxes(self, scenes: Sequence[Sequence[Item]], poses: Tensor, photo: Camera) -> Tensor:
        """[B, O, 4]: left, top, right and bottom in the photo, of items at `poses` [B, O, 7]."""
        points = torch.stack([torch.stack(list(map(_outline, items))) for items in scenes])
        camera = self.model.cam(PHOTO)
        eye, turn = (torch.from_numpy(x).float() for x in (camera.pos, camera.quat))
        points = rotations.rotate(poses[..., None, 3:], points) + poses[..., None, :3] - eye
        right, up, back = rotations.rotate(rotations.inverse(turn), points).unbind(-1)
        focal = photo.height / 2 / float(np.tan(np.radians(_FOVY) / 2))
        across, down = photo.width / 2 - focal * right / back, photo.height / 2 + focal * up / back
        return torch.cat(torch.stack([across, down], -1).aminmax(dim=2), -1)


@functools.cache
def _outline(item: Item) -> Tensor:
    """[N, 3]: its furthest point in each of N directions all around it."""
    surfaces = catalog.geometry(item.kind, small=item.small).surfaces.values()
    points = np.concatenate(list(surfaces)).reshape(-1, 3)
    directions = np.array(list(product(range(-2, 3), repeat=3)))
    return torch.from_numpy(points[(points @ directions.T).argmax(0)]).float()


def _add_meshes(spec: mujoco.MjSpec, _: Arm) -> None:
    for kind, small in _VARIANTS:
        for n, triangles in enumerate(catalog.geometry(kind, small=small).surfaces.values()):
            add_mesh(spec, f"{kind}/{small}/{n}", triangles)
    add_mesh(spec, _BLANK, next(iter(catalog.geometry("cube").surfaces.values())) / 10 - (0, 0, 9))
    for prop in PROPS:
        body = spec.body(prop.name)
        for geom in body.geoms:
            geom.group = HIDDEN
        for _shape in range(_SHAPES):
            body.add_geom(
                type=mujoco.mjtGeom.mjGEOM_MESH, meshname=_BLANK, contype=0, conaffinity=0, mass=0
            )
    back = _EYE - _AIM
    spec.worldbody.add_camera(
        name=PHOTO, pos=_EYE, xyaxes=(0, 1, 0, -back[2], 0, back[0]), fovy=_FOVY
    )
