"""System identification: the dynamics under which a twin best repeats a robot's episodes.

It is a robust least-squares fit with a prior, by finite differences of whole replays. What the
episodes do not tell keeps the prior's variance, and so stays widely randomised.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.optimize import least_squares

from algos.twin.recorded import RecordedEpisode
from algos.twin.replay import replay
from sims.twin.description import Twin
from sims.twin.env import TwinConfig
from sims.twin.optics import Floats

_TYPICAL = 0.002
"""Metres. A gap counts ever less beyond this, since a missed contact is not to be fitted."""
_NUDGE = 0.06
"""The finite-difference step, in prior standard deviations. It steps over contact noise."""
_LONGEST = 0.5
_SIGMAS = 2
_LEAST = {"delay": 0.01, "gain": 1.1, "friction": 1.2, "mass": 1.2}
"""The narrowest ranges of randomisation, for all that the model itself has wrong."""


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float
    """With `low`, two standard deviations each way."""


@dataclass(frozen=True)
class _Prior:
    mean: float
    std: float
    """In seconds, or else of the value's logarithm."""
    seconds: bool = False

    def at(self, z: float) -> float:
        if self.seconds:
            return float(np.clip(self.mean + self.std * z, 0, _LONGEST))
        return float(self.mean * np.exp(self.std * z))

    @property
    def bounds(self) -> tuple[float, float]:
        if self.seconds:
            return -self.mean / self.std, (_LONGEST - self.mean) / self.std
        return -3, 3


def best_fit(
    sim: TwinConfig,
    recorded: Sequence[RecordedEpisode],
    threads: int,
    report: Callable[[float], None],
) -> tuple[Twin, dict[str, Estimate]]:
    """The tuned twin, and its estimates, with `dynamics.carries` off or on as fits better.

    Each gets a whole fit, since a wrong lag or gain can pass for either.
    """
    fits = []
    for carries in (False, True):
        twin = replace(sim.described, dynamics=replace(sim.described.dynamics, carries=carries))
        found = identify(sim, recorded, threads, report, twin)
        fits.append((tuned(twin, found), found))
    return min(fits, key=lambda fit: np.square(_gaps(sim, fit[0], recorded, threads)).sum())


def identify(
    sim: TwinConfig,
    recorded: Sequence[RecordedEpisode],
    threads: int,
    report: Callable[[float], None],
    twin: Twin | None = None,
) -> dict[str, Estimate]:
    """By the name of each number of `TwinDynamics`, and `mass/OBJECT`. `report` gets each round's
    error. A `twin` takes the place of what the folder's file says."""
    twin = twin or sim.described
    priors = {"delay": _Prior(0.05, 0.1, True), "lag": _Prior(0.01, 0.03, True)}
    priors |= {name: _Prior(1, 0.5) for name in ("gain", "gripper_speed")}
    priors["friction"] = _Prior(1, 0.3)
    priors |= {
        f"mass/{name}": _Prior(own.mass, 0.8)
        for name, own in twin.objects.items()
        if not (own.fixed or own.weighed)
    }
    low, high = np.array([prior.bounds for prior in priors.values()]).T
    owners = np.concatenate([[n] * (len(own.episode.states) - 1) for n, own in enumerate(recorded)])

    def values(z: Floats) -> dict[str, float]:
        return {name: prior.at(own) for (name, prior), own in zip(priors.items(), z, strict=True)}

    def gaps(z: Floats) -> Floats:
        return _gaps(sim, _with(twin, values(z)), recorded, threads)

    def slopes(z: Floats) -> Floats:
        """[steps, 4, P]. Of its two sides the gentler counts, since a contact makes jumps."""
        here, columns = gaps(z), []
        report(float(np.abs(here).mean()))
        for nudge in _NUDGE * np.eye(len(z)) * [1 if own.seconds else 4 for own in priors.values()]:
            sides = [
                (gaps(z + way * nudge) - here) / (way * nudge.sum())
                for way in (1, -1)
                if ((low <= z + way * nudge) & (z + way * nudge <= high)).all()
            ]
            columns.append(np.median([*sides, 0 * here][: 2 * len(sides) - 1], 0))
        return np.stack(columns, -1)

    # The steps of an episode share their errors, so each episode counts as one measurement an axis.
    weight = np.bincount(owners)[owners, None] ** -0.5

    def residuals(z: Floats) -> Floats:
        return np.concatenate([(weight * gaps(z)).ravel(), z])

    def jacobian(z: Floats) -> Floats:
        return np.vstack([(weight[..., None] * slopes(z)).reshape(-1, len(z)), np.eye(len(z))])

    delays = np.outer(np.linspace(-0.4, 2.5, 12), np.eye(len(priors))[0])
    first = min(delays, key=lambda z: float(np.square(residuals(z)).sum()))
    fit = least_squares(residuals, first, jacobian, (low, high), ftol=3e-3, max_nfev=12)
    std = _SIGMAS * np.sqrt(np.diag(np.linalg.inv(fit.jac.T @ fit.jac)))
    best, least, most = (values(fit.x + way * std) for way in (0, -1, 1))
    return {name: Estimate(best[name], least[name], most[name]) for name in priors}


def tuned(twin: Twin, found: dict[str, Estimate]) -> Twin:
    """With those values, and randomised over their ranges. What was not fitted stays."""

    def factor(kind: str) -> float:
        own = [e.high / e.value for name, e in found.items() if name.partition("/")[0] == kind]
        return round(max(_LEAST[kind], *own), 2) if own else getattr(twin.randomization, kind)

    delay, lag = found["delay"], found["lag"]
    reach = max(np.hypot(delay.high - delay.value, lag.high - lag.value), _LEAST["delay"])
    varied = replace(
        twin.randomization,
        least_latency=round(max(delay.value - reach, 0), 3),
        latency=round(delay.value + reach, 3),
        gain=factor("gain"),
        friction=factor("friction"),
        mass=factor("mass"),
    )
    values = {name: float(f"{own.value:.3g}") for name, own in found.items()}
    return replace(_with(twin, values), randomization=varied)


def _gaps(sim: TwinConfig, twin: Twin, recorded: Sequence[RecordedEpisode], threads: int) -> Floats:
    """[steps, 4], in typical gaps, and squashed."""
    replayed = replay(sim, twin, recorded, threads)
    own = torch.cat([torch.cat([one.tool, one.gripper], 1) for one in replayed]).double().numpy()
    return np.sign(own) * np.sqrt(np.log1p((own / _TYPICAL) ** 2))


def _with(twin: Twin, values: dict[str, float]) -> Twin:
    objects = {n: replace(o, mass=values.get(f"mass/{n}", o.mass)) for n, o in twin.objects.items()}
    numbers: dict[str, Any] = {name: own for name, own in values.items() if "/" not in name}
    return replace(twin, objects=objects, dynamics=replace(twin.dynamics, **numbers))
