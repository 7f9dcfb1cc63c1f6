"""The conformance suite: `check(env).require()` on any built Env."""

import traceback
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from torch import Tensor

from sims.conformance import endings, interface, motion, optional, replays
from sims.conformance.probe import Failed, Record, Skipped, frames
from sims.env import Env
from vla.errors import HoneError, suggest

_TABLE: tuple[tuple[Callable[[motion.MotionProbe], str], tuple[str, ...]], ...] = (
    (interface.shapes, ()),
    (interface.refusals, ("shapes",)),
    (interface.ownership, ("shapes",)),
    (interface.instruction, ("shapes",)),
    (replays.seeding, ("shapes",)),
    (replays.partial_reset, ("seeding",)),
    (replays.chunks, ("seeding",)),
    (replays.limits, ("seeding",)),
    (replays.faults, ("seeding",)),
    (endings.time_limit, ("partial_reset",)),
    (endings.success, ("shapes",)),
    (endings.freezing, ("partial_reset",)),
    (motion.axes, ("shapes",)),
    (motion.gripper, ("shapes",)),
    (motion.orientation, ("axes",)),
    (motion.mirroring, ("axes",)),
    (endings.run_on, ("success",)),
    (optional.snapshots, ("time_limit",)),
    (optional.official_starts, ("seeding",)),
    (optional.scenes, ("seeding",)),
)
"""Each check, with those whose failure would leave it meaningless."""
_BY_NAME = {function.__name__: (function, needs) for function, needs in _TABLE}
CHECKS = tuple(_BY_NAME)
"""The checks' names, in the order in which they run."""
_TILE, _STRIP = 192, 20


@dataclass(frozen=True)
class Result:
    name: str
    status: Literal["passed", "failed", "skipped"]
    detail: str
    """What was seen; or what was expected and what happened; or why the check cannot apply."""

    def __str__(self) -> str:
        return f"{self.status:<8} {self.name:<16} {self.detail}"


@dataclass(frozen=True)
class Report:
    results: tuple[Result, ...]

    def named(self, status: str) -> list[str]:
        """The checks that passed, failed or were skipped."""
        return [result.name for result in self.results if result.status == status]

    def require(self, may_skip: Collection[str] = CHECKS) -> None:
        """Raise AssertionError if a check failed, or was skipped and is not among `may_skip`."""
        require_names(may_skip)
        wrong = {*self.named("failed"), *(set(self.named("skipped")) - set(may_skip))}
        if lines := [str(result) for result in self.results if result.name in wrong]:
            raise AssertionError("\n".join(["The Env does not conform.", *lines]))

    def __str__(self) -> str:
        return "\n".join(map(str, self.results))


class Suite:
    """Runs checks by name, each at most once. They share what they can, and reset the Env."""

    def __init__(
        self, env: Env, *, task: str | None = None, tolerance: float | None = None
    ) -> None:
        """`task` is by default the first. `tolerance` is how far replays may differ, as an
        absolute and a relative error: by default 1e-5 on a CPU, and 1e-3 on a GPU.
        """
        self._probe = motion.MotionProbe(env, task, tolerance)
        self._results: dict[str, Result] = {}
        self._blame: dict[str, str] = {}

    def run(self, name: str) -> Result:
        require_names([name])
        if name not in self._results:
            self._results[name] = self._run(name)
        return self._results[name]

    def pictures(self) -> dict[str, Record]:
        """Caption, camera -> a frame that the checks so far have seen."""
        looks = {"start": self._probe.baseline.first[0], **self._probe.images}
        return {caption: frames(look) for caption, look in looks.items()}

    def _run(self, name: str) -> Result:
        function, needs = _BY_NAME[name]
        for need in needs:
            if self.run(need).status == "failed" or need in self._blame:
                self._blame[name] = self._blame.get(need, need)
                return Result(name, "skipped", f"It depends on {self._blame[name]}, which failed.")
        try:
            return Result(name, "passed", function(self._probe))
        except Skipped as reason:
            return Result(name, "skipped", str(reason))
        except Failed as failure:
            return Result(name, "failed", str(failure))
        except Exception as error:  # The Env's own. The other checks are still of use.
            where = traceback.extract_tb(error.__traceback__)[-1]
            place = f"{Path(where.filename).name}, line {where.lineno}"
            return Result(name, "failed", f"Expected no error, but {place} raised {error!r}.")


def check(
    env: Env,
    names: Iterable[str] = CHECKS,
    *,
    task: str | None = None,
    tolerance: float | None = None,
) -> Report:
    """Run the checks `names`. Three envs are enough for all of them."""
    suite = Suite(env, task=task, tolerance=tolerance)
    return Report(tuple(suite.run(name) for name in names))


def require_names(names: Iterable[str]) -> None:
    for name in names:
        if name not in CHECKS:
            raise HoneError(f"There is no check {name!r}. {suggest(name, CHECKS)}")


def sheet(images: Mapping[str, Mapping[str, Tensor]]) -> bytes:
    """A PNG of `Suite.pictures()` to inspect: a row for each camera, a column for each caption."""
    columns = [
        np.vstack([_tile(frame, f"{camera}: {caption}") for camera, frame in own.items()])
        for caption, own in images.items()
    ]
    return cv2.imencode(".png", cv2.cvtColor(np.hstack(columns), cv2.COLOR_RGB2BGR))[1].tobytes()


def _tile(frame: Tensor, caption: str) -> np.ndarray:
    scale = _TILE / max(frame.shape[:2])
    image = cv2.resize(frame.numpy(), None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST)
    tile = np.full((_STRIP + _TILE, _TILE + 4, 3), 255, np.uint8)
    tile[_STRIP : _STRIP + image.shape[0], : image.shape[1]] = image
    cv2.putText(tile, caption, (2, 14), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA)
    return tile
