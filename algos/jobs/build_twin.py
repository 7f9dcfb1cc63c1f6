"""Build a twin from pictures of a workspace with a board in it."""

import math
import os
import time
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cv2
import mujoco
import numpy as np

from algos.jobs.calibrate import CalibrateConfig, summarise
from algos.reports.twin_page import overlay, twin_page
from algos.tracking.destination import Destination, real_path
from algos.tracking.progress import say
from sims.mjcf import ARM
from sims.twin.description import FILE, FORMER, FORMERS, Twin
from sims.twin.model import MJCF, as_photographed
from sims.twin.optics import PhotoRenderer, quaternion
from sims.twin.table import PosedImage
from vla.errors import HoneError, require_extra
from vla.files import user_path, write_json, write_text

if TYPE_CHECKING:
    from sims.twin.building import Built
    from sims.twin.survey import CameraPoses

MODULES = ("PIL", "scipy", "skimage", "trimesh", "coacd", "xatlas", "fast_simplification")
_WIDTH = 480
_POOR = 0.003
"""Metres by which an object's outline may be off, before the user is warned."""


@dataclass
class BuildTwinConfig(CalibrateConfig):
    out: str | None = None
    """Required: a new folder for the twin."""
    scene: str | None = None
    """A YAML file that names the objects, states the tasks, and has the robot's cameras."""

    def __post_init__(self) -> None:
        if not self.out:
            raise HoneError("out is required: give the twin's folder, as in out=twins/desk.")


class _Out(Destination):
    editable = (FILE, MJCF, "identified.json")

    def why_not_replaceable(self) -> str:
        own = {FILE, MJCF, "assets", "report.html", "summary.json", "identified.json"}
        names = self.names()
        known = FILE in names or self.manifest.exists()
        return "holds more than a twin" * (not known or bool(names - own))

    def holds(self, name: str) -> bool:
        """A mesh or a texture that the twin's model uses."""
        model = self.path / MJCF
        return model.is_file() and os.fsencode(f'{Path(name).name}"') in model.read_bytes()

    def is_kept(self, name: str) -> bool:
        return name == FORMER or fnmatch(name, FORMERS) or super().is_kept(name)


def build_twin(config: BuildTwinConfig) -> dict[str, Any]:
    """Returns the summary. Pictures that cannot be trusted raise, and nothing is written."""
    require_extra("twin", *MODULES)
    from sims.twin import building, survey

    began, src, out = (
        time.monotonic(),
        user_path(config.src),
        _Out(real_path(config.out or ""), config.overwrite),
    )
    scene = user_path(config.scene) if config.scene else None
    out.check(sources := [src, *filter(None, [scene])])
    brief, home = (
        (survey.read_brief(scene), scene.parent) if scene else (survey.SceneFile(), Path())
    )
    known = user_path(config.intrinsics) if config.intrinsics else None
    photos, found = survey.located(src, config.board, known, config.frames)
    say(f"{len(found.used)} of {len(found.views)} pictures agree to {found.error:.2f} pixels.")
    where = survey.survey(brief, home, config.board, config.frames)
    shots = survey.shots_of(photos, found, where.board, where.height)
    with out.staged(sources) as (new, heed):
        built = building.build(shots, where, brief, config.board, home, new.path)
        heed()
        summary = summarise(found) | _summary(built, where)
        summary["notes"] += [*where.notes, *built.notes, *_doubts(summary["objects"])]
        overlays = _overlays(built, shots, where, new.path, summary)
        summary["wall_seconds"] = time.monotonic() - began
        write_text(new.path / "report.html", twin_page(out.path.name, summary, overlays))
        write_json(new.path / "summary.json", summary)
    for note in summary["notes"]:
        say(note)
    for name, own in built.twin.objects.items():
        say("{}: {:.0f} x {:.0f} x {:.0f} mm".format(name, *np.multiply(own.size, 1e3)))
    if not built.twin.tasks:
        say(f"Now name the objects and state a task, in {out.path / FILE}")
    say(f"Report: {out.path / 'report.html'}")
    return summary


def _summary(built: "Built", where: "CameraPoses") -> dict[str, Any]:
    return {
        "board_in_base": {
            "position": where.board[:3, 3].tolist(),
            "quaternion": quaternion(where.board).tolist(),
        },
        "cameras": {
            name: {"mount": eye.mount, "position": eye.position, "quaternion": eye.quaternion}
            | where.errors[name]
            for name, eye in built.twin.cameras.items()
        },
        "objects": {
            name: {"size": own.size, "position": own.position, "hulls": len(own.hulls)}
            | {"outline_mm": 1e3 * _median(built.errors.get(name, []))}
            for name, own in built.twin.objects.items()
        },
    }


def _doubts(objects: dict[str, Any]) -> list[str]:
    return [
        f"The outline of {name} is {own['outline_mm']:.0f} mm off the pictures'. Do not trust its "
        "shape: stand it further from the rest, or give a scan."
        for name, own in objects.items()
        if own["outline_mm"] > 1e3 * _POOR
    ]


def _overlays(
    built: "Built",
    shots: Sequence[PosedImage],
    where: "CameraPoses",
    folder: Path,
    summary: dict[str, Any],
) -> list[str]:
    """It adds each picture's errors to `summary`."""
    model, figures = _without_arm(built.twin, folder), []
    data = mujoco.MjData(model)
    own: list[tuple[Sequence[PosedImage], Any]] = [(shots, 1 / built.flat.gains)]
    own += [(where.shots[name][:3], [eye.gain] * 3) for name, eye in built.twin.cameras.items()]
    for some, gains in own:
        if not some:
            continue
        with PhotoRenderer(model, some[0].lens, _WIDTH) as photographer:
            for number, (shot, gain) in enumerate(zip(some, gains, strict=False)):
                pose = shot.pose.copy()
                pose[2, 3] += where.height
                drawn = (
                    (photographer.shoot(data, pose) * np.array(gain)).clip(0, 255).astype(np.uint8)
                )
                seen = cv2.resize(shot.pixels, drawn.shape[1::-1], interpolation=cv2.INTER_AREA)
                levels = float(np.median(cv2.absdiff(seen, drawn).mean(-1)))
                words = f"colours off by {levels:.0f} of 255"
                if some is shots:
                    outline = 1e3 * _median([errors[number] for errors in built.errors.values()])
                    summary["pictures"][shot.name] |= {"outline_mm": outline, "levels": levels}
                    words += f", outlines by {outline:.1f} mm" * (not math.isnan(outline))
                figures.append(overlay(shot.name, seen, drawn, words))
    return figures


def _without_arm(twin: Twin, folder: Path) -> mujoco.MjModel:
    """Nothing says how it stood for the pictures."""
    model = as_photographed(twin, folder).compile()
    for geom, body in enumerate(model.geom_bodyid):
        if model.body(body).name.startswith(ARM) and model.body_weldid[body]:
            model.geom_group[geom] = 3
    return model


def _median(values: Sequence[float]) -> float:
    with warnings.catch_warnings(action="ignore"):  # Of none, it is NaN.
        return float(np.nanmedian(values))
