"""Building a twin's folder from images whose camera poses are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import degrees
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from sims.twin import carving, meshes, scans, table
from sims.twin.board import Board
from sims.twin.camera_poses import CameraPoses, ObjectEntry, SceneFile
from sims.twin.description import Tabletop, Twin, TwinObject
from sims.twin.meshes import Mesh, ObjectMesh
from sims.twin.model import write
from sims.twin.optics import Floats, transformed
from sims.twin.outlines import Outlines
from sims.twin.scene_edits import TexturedMesh, sheet
from sims.twin.table import Grid, PosedImage, TableView
from vla.errors import HoneError
from vla.files import user_path, write_bytes, write_text

ASSETS = "assets"
VIEWS, GAP, LOW = 8, 150.0, 42.0
"""For shapes: the least images, and the most degrees between two, and above the table."""
NEAR, FAR = (0.5, 1000), (0.9, 1024)
"""Metres from the board, and cells across: for finding objects, and for the table's texture."""
_MATCH, _PAPER = 0.08, 0.025
"""Metres: the most from an object's `at` to what was found, and of paper around the board."""
_DENSITY = 500.0
"""kg/m³, of an object whose mass is not given."""


@dataclass(frozen=True)
class BuiltTwin:
    twin: Twin
    flat: TableView
    errors: dict[str, list[float]]
    """For each object that is in the images, and each image: metres between the outlines."""
    notes: list[str]


def build(
    images: Sequence[PosedImage],
    where: CameraPoses,
    scene_file: SceneFile,
    board: Board,
    source: Path,
    out: Path,
) -> BuiltTwin:
    """Write the twin into `out`. Paths in the scene file are relative to `source`."""
    corners = [(x, y, 0, 1) for x in (0, board.size[0]) for y in (0, board.size[1])]
    paper = (np.array(corners) @ where.board.T)[:, :2]
    middle = paper.mean(0)
    _require_all_sides(images, middle)
    flat = table.flatten(images, Grid.around(middle, *NEAR))
    masks = carving.silhouettes(flat, flat.grid.covering(paper, 0.003))
    outlines = Outlines(flat, masks, images)
    found = [outlines.boxed(meshes.surface(own)) for own in carving.carve(flat, masks, images)]
    paint = meshes.colours_from_images(images, flat.gains)
    shapes, notes = _shapes(found, scene_file, paint, source)

    wide = table.flatten(images, Grid.around(middle, *FAR))
    hidden = wide.grid.covering(paper, _PAPER)
    for own in found:  # With its shadow.
        hidden |= wide.grid.covering(own.convex_hull.vertices, 0.01 + own.extents[2])
    texture, known = table.texture(wide, hidden)
    (x0, y0), (x1, y1) = middle - FAR[0], middle + FAR[0]
    top = sheet(texture, [(x0, y0, 0), (x1, y0, 0), (x1, y1, 0), (x0, y1, 0)])
    rim = np.concatenate([texture[[0, -1]], texture[:, [0, -1]].swapaxes(0, 1)]).reshape(-1, 3)
    arm = scene_file.arm
    if arm.file and not arm.path.is_absolute():
        arm = replace(arm, file=str((source / arm.path).absolute()))
    twin = Twin(
        tasks=scene_file.tasks,
        region=scene_file.region,
        axes=scene_file.axes,
        arm=arm,
        objects={
            name: _twin_object(shape, scene_file.objects.get(name), out, number)
            for number, (name, shape) in enumerate(shapes.items(), 1)
        },
        cameras={
            name: replace(camera, gain=_gain(where.images[name], wide.grid, texture, known))
            for name, camera in where.cameras.items()
        },
        table=Tabletop(
            where.height, *_save(top, out, f"{ASSETS}/table"), tuple(np.median(rim, 0) / 255)
        ),
    )
    write(twin, out)
    errors = {
        name: outlines.errors(transformed(own.skin.vertices, own.pose), own.skin.faces)
        for name, own in shapes.items()
        if any(np.linalg.norm(one.bounds.mean(0) - own.pose[:3, 3]) < _MATCH for one in found)
    }
    return BuiltTwin(twin, flat, errors, notes)


def _require_all_sides(images: Sequence[PosedImage], middle: Floats) -> None:
    ways = np.array([image.pose[:3, 3] for image in images]) - (*middle, 0)
    around = np.sort(np.arctan2(ways[:, 1], ways[:, 0]))
    gap = degrees(np.diff(around, append=around[0] + 2 * np.pi).max())
    low = np.degrees(np.arcsin(ways[:, 2] / np.linalg.norm(ways, axis=1))) < LOW
    if len(images) < VIEWS:
        raise HoneError(
            f"Too few views: {len(images)} can be used, and shapes need {VIEWS}. Take about 20."
        )
    if gap > GAP:
        raise HoneError(
            f"The images go only {360 - gap:.0f}° round the table, which cannot show the "
            f"objects' shapes. Go at least {360 - GAP:.0f}° round."
        )
    if low.sum() < 3:
        raise HoneError(
            "The images are all from above, which cannot show the objects' heights. Add some "
            "from each side, about 30° above the table."
        )


def _shapes(
    found: list[Mesh], scene_file: SceneFile, paint: meshes.Paint, source: Path
) -> tuple[dict[str, ObjectMesh], list[str]]:
    shapes, notes, left = {}, [], list(found)
    places = ", ".join("[{:.2f}, {:.2f}]".format(*own.bounds.mean(0)) for own in found)
    for name, named in scene_file.objects.items():
        gaps = [np.linalg.norm(own.bounds.mean(0)[:2] - named.at) for own in left]
        seen = left.pop(int(np.argmin(gaps))) if min(gaps, default=1) < _MATCH else None
        if named.scan:
            scan = scans.read_scan(source / user_path(named.scan))
            mesh, own, units = scans.placed(scan, named.scan, named.units, named.up, seen, named.at)
            notes += [f"{named.scan} is taken to be in {units}."] * (units != (named.units or "m"))
            notes += [f"{name} is not in the images, so nothing checks its scan."] * (not seen)
            shapes[name] = meshes.shape(mesh, own, 3 * meshes.FACES)
        elif seen:
            shapes[name] = meshes.shape(seen, paint)
        else:
            raise HoneError(
                f"Nothing was found within {100 * _MATCH:g} cm of {name}, at {list(named.at)}. "
                f"{f'Objects stand at {places}.' if found else 'Nothing stands on the table.'} "
                "Correct its at. If it is clear, shiny or of the table's colour, give a scan."
            )
    for number, own in enumerate(left, 1):
        if scene_file.objects:
            x, y, _ = own.bounds.mean(0)
            notes.append(f"What stands at [{x:.2f}, {y:.2f}] has no name, and is left out.")
        else:
            shapes[f"object_{number}"] = meshes.shape(own, paint)
    notes += ["No object was found. Stand them near the board, and apart."] * (not shapes)
    return shapes, notes


def _twin_object(shape: ObjectMesh, named: ObjectEntry | None, out: Path, index: int) -> TwinObject:
    stem = f"{ASSETS}/object_{index}"
    hulls = [f"{stem}_hull_{number}.obj" for number in range(len(shape.hulls))]
    for file, hull in zip(hulls, shape.hulls, strict=True):
        write_text(out / file, meshes.obj(hull.vertices, hull.faces))
    volume = sum(own.volume for own in shape.hulls)
    mass = (named and named.mass) or max(round(_DENSITY * volume, 3), 0.005)
    return TwinObject(
        tuple(shape.size.round(4)),
        tuple(shape.pose[:2, 3].round(4)),
        round(np.arctan2(shape.pose[1, 0], shape.pose[0, 0]), 3),
        mass,
        *_save(shape.skin, out, stem),
        tuple(hulls),
        "round" if shape.round else "square",
        bool(named and named.fixed),
        weighed=bool(named and named.mass),
    )


def _save(skin: TexturedMesh, out: Path, stem: str) -> tuple[str, str]:
    write_text(out / f"{stem}.obj", meshes.obj(skin.vertices, skin.faces, skin.uv))
    write_bytes(out / f"{stem}.png", cv2.imencode(".png", skin.image[..., ::-1])[1].tobytes())
    return f"{stem}.obj", f"{stem}.png"


def _gain(images: Sequence[PosedImage], grid: Grid, texture: Any, known: Any) -> Any:
    """How much brighter than the phone these see the table."""
    ratios = [np.empty((0, 3))]
    for image in images:
        own, inside = image.sample(grid.points()[::8, ::8])
        ratios.append(((own + 1.0) / (texture[::8, ::8] + 1.0))[inside & known[::8, ::8]])
    every = np.concatenate(ratios)
    return tuple(np.median(every, 0).round(3)) if len(every) > 50 else (1.0, 1.0, 1.0)
