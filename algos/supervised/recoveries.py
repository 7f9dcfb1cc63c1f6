"""Short episodes in which the scripted expert recovers from a disturbance, much as in DART.

Its own demonstrations never miss a grasp or overshoot, so they do not show what to do then.
"""

from dataclasses import replace

import torch
from torch import Tensor

from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import Keep, roll_out
from algos.rollout.starts import Purpose, RoundRobin
from sims.env import Env, HasSnapshots
from vla.data.episode import Episode
from vla.data.start import Start
from vla.errors import HoneError

_BURST = 4
"""Steps for which a disturbance, or a pause between two, lasts."""
_DISTURBED, _WRONG_GRIP = 0.5, 0.25
"""The share of the bursts with noise, and of those in which the gripper does the opposite."""
_STEPS = 8
"""The length of a recovery."""
_FIRST_START = 2**27
"""Beyond the starts of the demonstrations."""


class _DisturbedExpert(ExpertActor):
    def __init__(self, env: Env, generator: torch.Generator) -> None:
        super().__init__(env)
        action, self._generator, self.steps = env.spec.action, generator, 0
        self._low, self._high = torch.tensor([action.low, action.high], device=env.device)
        self._grips = torch.zeros_like(self._low, dtype=torch.bool)
        self._grips[action.gripper_columns] = True

    def take(self, count: int) -> Tensor:
        action, low, high = super().take(count)[:, 0], self._low, self._high
        if not self.steps % _BURST:
            draws = torch.rand(len(action), 3 + len(low), generator=self._generator).to(action)
            on = draws[:, :1] < _DISTURBED
            self._noise = on * draws[:, 1:2] * (draws[:, 3:] - 0.5) * (high - low)
            self._flipped = on & (draws[:, 2:3] < _WRONG_GRIP)
        self.steps += 1
        grip = torch.where(self._flipped, low + high - action, action)
        return torch.where(self._grips, grip, action.clamp(low, high) + self._noise)[:, None]


def recoveries(env: Env, per_task: int, seed: int) -> list[Episode]:
    """About `per_task` for each task. They are cut short, so most are no successes."""
    if not isinstance(env, HasSnapshots):
        raise HoneError(
            f"{type(env).__name__} cannot begin from a snapshot. Set imitation.recoveries=0."
        )
    picker, wanted = RoundRobin(env.tasks, Purpose.DEMONSTRATION, seed), per_task * len(env.tasks)
    generator, starts = torch.Generator().manual_seed(seed), list[Start]()
    actor = _DisturbedExpert(env, generator)
    origins = picker.pick(_FIRST_START, max(wanted // 6, 1))

    def watch(mask: Tensor, episode: Tensor) -> None:
        if not actor.steps % _BURST:
            snapshots, numbers = env.snapshots(), episode.tolist()
            for row in mask.nonzero()[:, 0].tolist():
                starts.append(replace(origins[numbers[row]], snapshot=snapshots[row]))

    roll_out(env, actor, origins, watch=watch)
    chosen = [starts[k] for k in torch.randperm(len(starts), generator=generator)[:wanted].tolist()]
    found, size, keep = list[Episode](), 5 * env.num_envs, Keep(frames="all", steps=_STEPS)
    for first in range(0, len(chosen), size):
        rollout = roll_out(env, ExpertActor(env), chosen[first : first + size], keep)
        faults = rollout.outcome["fault"].tolist()
        found += [own for own, fault in zip(rollout.episodes(), faults, strict=True) if not fault]
    return found
