"""Checks of the optional protocols: snapshots, official starts and labelled scenes."""

from dataclasses import replace

import torch
from torch import Tensor

from sims.conformance.endings import EndingProbe
from sims.conformance.interface import require_tensor
from sims.conformance.probe import HALF, Probe, Skipped, expect, pick
from sims.env import HasOfficialStarts, HasScenes, HasSnapshots

_RESTORED = 1e-3
"""The least tolerance after a snapshot, which need not hold a solver's warm start."""
_SCENES = 12


def snapshots(probe: EndingProbe) -> str:
    """A snapshot goes on in any env as its episode did, with its step count reset."""
    env, starts, tolerance = probe.env, probe.starts(), max(probe.tolerance, _RESTORED)
    if not isinstance(env, HasSnapshots):
        raise Skipped("It offers no snapshots.")
    env.reset(starts)
    probe.step(probe.random_actions[:, :HALF])
    taken = env.snapshots()
    expect(len(taken) == probe.count, f"{probe.count} snapshots", f"got {len(taken)}")
    went = probe.step(probe.random_actions[:, HALF:])
    probe.same(probe.baseline.late, went, "taking snapshots to change nothing")

    probe.step(probe.hold(probe.rest, probe.steps(0.5)))  # A snapshot need not hold speeds.
    taken, then = env.snapshots(), probe.look(0, images=True)
    went = probe.step(probe.random_actions[:, HALF:])
    resumed = [replace(s, snapshot=own) for s, own in zip(starts, taken, strict=True)][::-1]
    env.reset(resumed)
    now = probe.look(probe.count - 1, images=True)
    probe.same(then, now, "a snapshot to look as its moment did", tolerance)
    again = pick(probe.step(probe.random_actions[:, HALF:].flip(0)), list(range(probe.count))[::-1])
    both = went["ran"] & again["ran"]
    states = [{"state": steps["state"][both]} for steps in (went, again)]
    probe.same(states[0], states[1], "a snapshot to go on as its episode did", tolerance)

    lengths = [
        {n for row, n in enumerate(run.lengths) if not run.flag("terminated", row)}
        for run in (probe.idle, probe.roll_out(resumed, expert=False))
    ]
    expect(
        not all(lengths) or max(lengths[0]) == max(lengths[1]),
        f"the whole time limit, {sorted(lengths[0])} steps, after a snapshot",
        f"it was {sorted(lengths[1])}",
    )
    return f"{len(taken[0])} numbers, to within {tolerance:g}"


def official_starts(probe: Probe) -> str:
    """`Start.official` decides the layout, whatever the seed, and no two are the same."""
    if not isinstance(probe.task, HasOfficialStarts) or not probe.task.official_starts:
        raise Skipped("The task has no official starts.")
    last, looks = probe.task.official_starts - 1, []
    for first, official in ((0, 0), (probe.count, 0), (0, last)):
        probe.env.reset([replace(start, official=official) for start in probe.starts(first)])
        looks.append(probe.look(probe.count - 1 if first else 0, images=True))
    probe.same(looks[0], looks[1], "official start 0 to be the same with any seed")
    differ = not last or probe.difference(looks[0], looks[2])
    expect(differ, f"official starts 0 and {last} to differ", "they are the same")
    return f"{last + 1} of them"


def scenes(probe: Probe) -> str:
    """Labelled scenes repeat, end all episodes, and show objects where their labels say."""
    env, spec, count = probe.env, probe.env.spec, probe.count
    if not isinstance(env, HasScenes):
        raise Skipped("It offers no labelled scenes.")
    env.reset(probe.starts())
    stills = [env.scenes(probe.starts(first)) for first in range(0, _SCENES, count)]
    still, labels = stills[0], (count, len(env.tasks), stills[0].offsets.shape[2])
    require_tensor(probe, "the scenes' state", still.state, (count, spec.state_size))
    require_tensor(probe, "the scenes' offsets", still.offsets, (*labels, 3))
    for camera in spec.cameras:
        name, shape = camera.name, (count, camera.height, camera.width, 3)
        require_tensor(probe, f"the scenes' {name}", still.images.get(name), shape, torch.uint8)
        require_tensor(probe, f"the labels in {name}", still.pixels.get(name), (*labels, 2))
    ran = probe.step(probe.random_actions[:, :1])["ran"]
    expect(not ran.any(), "scenes to end every episode", "one went on")
    alone = env.scenes(probe.starts()[-1:])
    one, other = (
        {"state": s.state[-1], "offsets": s.offsets[-1]} | {k: v[-1] for k, v in s.images.items()}
        for s in (still, alone)
    )
    probe.same(one, other, "the same still from the same start, alone or in a batch")

    task = [own.name for own in env.tasks].index(probe.task.name)
    for name in still.images:
        images = torch.cat([own.images[name] for own in stills]).cpu()
        places = torch.cat([own.pixels[name][:, task] for own in stills]).cpu()
        found = _salience(images, places)
        for way, signs in (("mirrored", (-1, 1)), ("upside down", (1, -1)), ("turned", (-1, -1))):
            expect(
                _salience(images, places * torch.tensor(signs)) <= 1.5 * found,
                f"objects to be where they are labelled in camera {name}",
                f"the labels fit far better with the frames {way}",
            )
    return f"{len(stills) * count} stills"


def _salience(images: Tensor, places: Tensor) -> float:
    """How far the colours at `places` [N, K, 2] are from the usual ones there, on average."""
    odd = (images.float() - images.float().median(0).values).norm(dim=-1)
    at = torch.nn.functional.grid_sample(odd[:, None], places[:, None], align_corners=False)
    return float(at.mean())
