"""The real simulator with one thing wrong, for each mistake that an adapter is likely to make."""

from dataclasses import dataclass, fields, replace

import torch

from sims.env import Env, EnvConfig, NamedTask, Step
from sims.mujoco.env import MujocoConfig
from sims.tasks.pick_place import PickPlace
from vla.data.start import Start
from vla.errors import HoneError


class Wrapper(Env):
    """Nothing wrong. The base of the others."""

    def __init__(self, env):
        self.env = env
        for name in ("spec", "tasks", "num_envs", "max_steps", "device", "privileged", "close"):
            setattr(self, name, getattr(env, name))

    def expert(self):
        return self.env.expert()

    def reset(self, starts, mask=None):
        self.env.reset([self.start(start) for start in starts], mask)

    def step(self, actions):
        return self.outcome(self.env.step(self.action(actions)))

    def observe(self, mask=None, *, images=True):
        seen = self.env.observe(mask, images=images)
        return replace(seen, images={k: self.frame(v) for k, v in seen.images.items()})

    def start(self, start):
        if start.snapshot and not hasattr(self, "snapshots"):
            raise HoneError("No snapshots.")
        return start

    def action(self, actions):
        return actions

    def outcome(self, step):
        return step

    def frame(self, frames):
        return frames

    def rows(self, mask):
        return torch.ones(self.num_envs, dtype=torch.bool) if mask is None else mask


def changing(base=Wrapper, **functions):
    """A wrapper whose `start`, `action`, `outcome` or `frame` is another function."""
    return type("Changed", (base,), {name: staticmethod(f) for name, f in functions.items()})


def with_action(**changes):
    """A wrapper whose Spec says something else of its actions."""

    def wrap(env):
        wrapped = Wrapper(env)
        wrapped.spec = replace(env.spec, action=replace(env.spec.action, **changes))
        return wrapped

    return wrap


class Unseeded(Wrapper):
    count = 0

    def start(self, start):
        self.count += 1
        return replace(super().start(start), seed=self.count)


class SeededByRow(Wrapper):
    def reset(self, starts, mask=None):
        rows = self.rows(mask).nonzero()[:, 0].tolist() * 2
        moved = [replace(s, seed=s.seed + 7 * row) for s, row in zip(starts, rows, strict=False)]
        super().reset(moved, mask)


class MaskIgnored(Wrapper):
    def reset(self, starts, mask=None):
        super().reset(starts, mask)
        if starts:
            super().reset((list(starts) * self.num_envs)[: self.num_envs])


class SharedFrames(Wrapper):
    def __init__(self, env):
        super().__init__(env)
        self.buffers = {}

    def observe(self, mask=None, *, images=True):
        seen = self.env.observe(mask, images=images)
        own = {k: self.buffers.setdefault((k, len(v)), v).copy_(v) for k, v in seen.images.items()}
        return replace(seen, images=own)


class AutoReset(Wrapper):
    def reset(self, starts, mask=None):
        super().reset(starts, mask)
        self.latest = starts[0] if starts else self.latest

    def outcome(self, step):
        ended = (step.terminated | step.truncated).any(1)
        self.env.reset([self.latest] * int(ended.sum()), ended)
        return step


class LastFrameLost(Wrapper):
    """Frozen in all but its frames, as after a vector env's reset in the same step."""

    def __init__(self, env):
        super().__init__(env)
        env.reset([Start(env.tasks[0].name, seed) for seed in range(env.num_envs)])
        self.first, self.over = env.observe().images, ~self.rows(None)

    def reset(self, starts, mask=None):
        super().reset(starts, mask)
        self.over = self.over & ~self.rows(mask)

    def outcome(self, step):
        self.over = self.over | step.truncated.any(1)
        return step

    def observe(self, mask=None, *, images=True):
        seen, rows = self.env.observe(mask, images=images), self.rows(mask)
        for name, frames in seen.images.items():
            frames[self.over[rows]] = self.first[name][rows & self.over]
        return seen


class OneClock(Wrapper):
    def reset(self, starts, mask=None):
        super().reset(starts, mask)
        self.env._steps[:] = 0


class SlowChunks(Wrapper):
    """It repeats a chunk's first action."""

    def action(self, actions):
        return actions[:, :1].expand_as(actions) if actions.ndim == 3 else actions


class Unclamped(Wrapper):
    def step(self, actions):
        step = self.env.step(actions)
        asked = actions.nan_to_num(0, 0, 0) * step.ran[..., None]
        return replace(step, executed=asked)


class FaultSpreads(Wrapper):
    def action(self, actions):
        return actions + 0 * actions.sum(0)


class LeftHanded(Wrapper):
    """Its dy goes along -y."""

    def expert(self):
        return self.action(self.env.expert())

    def action(self, actions):
        return torch.cat([actions[..., :1], -actions[..., 1:2], actions[..., 2:]], -1)

    def outcome(self, step):
        return replace(step, executed=self.action(step.executed))


class StaleSnapshots(Wrapper):
    def snapshots(self):
        return self.env.snapshots()

    def start(self, start):
        return replace(start, snapshot=None)


class MirroredLabels(Wrapper):
    def scenes(self, starts):
        stills = self.env.scenes(starts)
        return replace(stills, images={k: v.flip(2) for k, v in stills.images.items()})


@dataclass(frozen=True)
class Listed(NamedTask):
    official_starts: int = 5


class Benchmark(Wrapper):
    """Sound. It has official starts, and can run on."""

    can_run_on = True

    def __init__(self, env):
        super().__init__(env)
        self.tasks = [Listed(task.name, task.instruction) for task in env.tasks]
        self.going_on = ~self.rows(None)

    def start(self, start):
        if start.official is None or start.official >= Listed.official_starts:
            return replace(super().start(start), run_on=False)
        return replace(start, seed=start.official, official=None)

    def reset(self, starts, mask=None):
        super().reset(starts, mask)
        self.going_on[self.rows(mask)] = torch.tensor([s.run_on for s in starts], dtype=torch.bool)

    def step(self, actions):
        if not self.going_on.any():
            return self.env.step(actions)
        steps = []
        for action in actions.split(1, 1):
            step = self.env.step(action)
            step = Step(*(getattr(step, f.name).squeeze(1) for f in fields(Step)[:-1]), step.fault)
            won, late = step.success & self.going_on, self.env._steps >= self.max_steps
            self.env._running |= won & ~late
            ends = {"terminated": step.terminated & ~won, "truncated": step.truncated | won & late}
            steps.append(replace(step, **ends))
        return Step.stack(steps)


class StopsAnyway(Benchmark):
    def step(self, actions):
        return self.env.step(actions)


class OfficialIgnored(Benchmark):
    def start(self, start):
        return replace(super().start(start), seed=start.seed)


def _timeouts_terminate(step):
    late = step.truncated & ~step.fault[:, None]
    return replace(step, terminated=step.terminated | late, truncated=step.truncated & ~late)


def _successes_truncate(step):
    return replace(
        step, terminated=step.terminated & False, truncated=step.truncated | step.success
    )


def _starts(**changes):
    """A wrapper that changes each start's fields by functions of the start."""

    class Changed(Wrapper):
        def start(self, start):
            return replace(super().start(start), **{k: f(start) for k, f in changes.items()})

    return Changed


BROKEN = {
    "frames as floats": (changing(frame=lambda frames: frames / 255), "shapes"),
    "frames with channels first": (changing(frame=lambda frames: frames.movedim(-1, 1)), "shapes"),
    "black frames": (changing(frame=torch.zeros_like), "shapes"),
    "layout ignored": (_starts(layout=lambda _: None), "refusals"),
    "shared frames": (SharedFrames, "ownership"),
    "actions changed in place": (changing(action=lambda a: a.mul_(2) / 2), "ownership"),
    "instruction ignored": (_starts(instruction=lambda _: None), "instruction"),
    "seed ignored": (Unseeded, "seeding"),
    "one seed for all": (_starts(seed=lambda _: 1), "seeding"),
    "seed cut to 32 bits": (_starts(seed=lambda start: start.seed % 2**32), "seeding"),
    "seeded by row": (SeededByRow, "seeding"),
    "mask ignored": (MaskIgnored, "partial_reset"),
    "first action repeated": (SlowChunks, "chunks"),
    "asked reported as executed": (Unclamped, "limits"),
    "NaN taken for zero": (changing(action=lambda a: a.nan_to_num(0, 0, 0)), "faults"),
    "a fault spreads": (FaultSpreads, "faults"),
    "timeouts terminate": (changing(outcome=_timeouts_terminate), "time_limit"),
    "one clock for all": (OneClock, "time_limit"),
    "successes truncate": (changing(outcome=_successes_truncate), "success"),
    "auto-reset": (AutoReset, "freezing"),
    "last frame lost": (LastFrameLost, "freezing"),
    "dy negated": (LeftHanded, "axes"),
    "gripper inverted": (with_action(gripper="high_closes"), "gripper"),
    "frames turned half round": (changing(frame=lambda frames: frames.flip(1, 2)), "orientation"),
    "frames on their side": (changing(frame=lambda frames: frames.rot90(1, (1, 2))), "orientation"),
    "frames upside down": (changing(frame=lambda frames: frames.flip(1)), "orientation mirroring"),
    "frames mirrored": (changing(frame=lambda frames: frames.flip(2)), "mirroring"),
    "run_on ignored": (StopsAnyway, "run_on"),
    "snapshot ignored": (StaleSnapshots, "snapshots"),
    "official start ignored": (OfficialIgnored, "official_starts"),
    "stills' frames mirrored": (MirroredLabels, "scenes"),
}
"""Each with the checks that must fail. No other may."""


def small(num_envs=2, cameras=("front",)):
    task = PickPlace(max_steps=26)
    return MujocoConfig([task], num_envs=num_envs, cameras=cameras, substeps=5)


@dataclass
class BrokenConfig(EnvConfig):
    how: str = "frames mirrored"

    def build(self, threads):
        return BROKEN[self.how][0](small().build(threads))
