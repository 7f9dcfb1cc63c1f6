"""What each part of RL costs alone on one core, on work that real iterations gave it.

python benchmarks/_parts.py RUN   # of the checkout in PYTHONPATH, or else the installed one
"""

import copy
import json
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

import vla
from algos.curriculum import StartsConfig, TrainingStarts
from algos.on_policy.config import OnPolicyConfig, ValueFunctionConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.loop import collect_iteration
from algos.rollout.batch import Rollout
from algos.rollout.collector import LocalCollector
from sims.env import Step
from sims.mujoco.env import MujocoConfig
from sims.mujoco.physics import MujocoPhysics
from sims.mujoco.render import SceneRenderer
from sims.scene import Scene
from sims.tabletop import TabletopEnv
from vla.critics.reward import EnvReward
from vla.data.start import Start
from vla.observation import Observation
from vla.policy import Policy

PARTS = ("physics", "rendering", "inference", "update")
STRETCHES = {"imitation": 2, "final": 6}
"""Timed iterations from each of a run's checkpoints. Early episodes are twice as long as late ones,
and in this mix an iteration has about as many steps as the mean one of a whole run."""
WARMUP = 1
"""Iterations before those, in which only the value function learns. They are not timed."""


@dataclass
class Iteration:
    moves: list[Callable[[TabletopEnv], object]] = field(default_factory=list)
    """Each call of `reset` and `step`."""
    views: list[tuple[Tensor, Sequence[Tensor]]] = field(default_factory=list)
    """The arguments of each `Pictures.render`."""
    observations: list[Observation] = field(default_factory=list)
    rollout: Rollout | None = None
    env_steps: int = 0


@dataclass(frozen=True)
class Workload:
    sim: MujocoConfig
    algo: OnPolicyConfig
    policy: Policy
    """As it was before the first iteration."""
    iterations: list[Iteration]


class _Recorded(TabletopEnv):
    def __init__(self, sim: MujocoConfig) -> None:
        self.scene, self.log = Scene(sim, MujocoPhysics.device), Iteration()
        super().__init__(sim, MujocoPhysics(self.scene, sim.num_envs, 1))

    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        self.log.moves.append(partial(TabletopEnv.reset, starts=starts, mask=copy.deepcopy(mask)))
        super().reset(starts, mask)

    def step(self, actions: Tensor) -> Step:
        self.log.moves.append(partial(TabletopEnv.step, actions=actions.clone()))
        return super().step(actions)

    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        observation = super().observe(mask, images=images)
        if images:
            state = self.scene.placed(
                self.reading.joints, self.reading.world.gripper_width, self._poses()
            )
            self.log.views.append((self._all if mask is None else mask.clone(), state))
            self.log.observations.append(observation)
        return observation


def record(
    checkpoint: Path, count: int, sim: MujocoConfig | None = None, episodes: int | None = None
) -> Workload:
    """Run `count` iterations of the default PPO after WARMUP, and keep what each part was given."""
    sim, policy = sim or MujocoConfig(), vla.load(checkpoint)
    algo = OnPolicyConfig(iterations=WARMUP + count, critic=ValueFunctionConfig(warmup=WARMUP))
    algo = replace(algo, episodes=episodes or algo.episodes)
    work = Workload(sim, algo, copy.deepcopy(policy), [])
    torch.set_num_threads(1)
    with _Recorded(sim) as env:
        learner = OnPolicyLearner(policy, algo, privileged_size=env.privileged().shape[1])
        collector = LocalCollector(env, policy, EnvReward().build(env.spec), algo.needs_bootstrap)
        picker = TrainingStarts(StartsConfig(), env.tasks, 0, {})
        for number in range(algo.iterations):
            env.log = log = Iteration()
            collector.set_weights(learner.weights(), number)
            log.rollout, figures = collect_iteration(collector, picker, algo, number)
            log.env_steps = int(figures["env_steps"])
            learner.update(log.rollout, number)
            work.iterations.append(log)
    return work


def main_job(run: Path) -> list[Workload]:
    """A sample of the RL phase of `run`, the folder of a finished default run."""
    files = {run / "checkpoints" / f"{name}.safetensors": n for name, n in STRETCHES.items()}
    return [record(file, count) for file, count in files.items()]


def costs(workloads: Iterable[Workload]) -> dict[str, float]:
    """Each of PARTS -> its CPU seconds for one env step, with nothing else between its calls."""
    torch.set_num_threads(1)
    total: Counter[str] = Counter()
    for work in workloads:
        total.update(_replay(work), env_steps=sum(i.env_steps for i in work.iterations[WARMUP:]))
    return {part: total[part] / total["env_steps"] for part in PARTS}


def _replay(work: Workload) -> dict[str, float]:
    policy, sim = copy.deepcopy(work.policy), work.sim
    pictures = SceneRenderer(Scene(sim, MujocoPhysics.device), sim.num_envs, 1)

    @torch.no_grad()
    def decide(observation: Observation) -> None:
        noise = torch.randn(len(observation), *policy.noise_shape)
        policy.sample(policy.encode(observation), noise, explore=True)

    with sim.build(1) as env:
        learner = OnPolicyLearner(policy, work.algo, privileged_size=env.privileged().shape[1])
        calls: dict[str, Callable[[int, Any], list[Callable[[], object]]]] = {
            "physics": lambda _, log: [partial(move, env) for move in log.moves],
            "rendering": lambda _, log: [partial(pictures.render, *view) for view in log.views],
            "inference": lambda _, log: [partial(decide, seen) for seen in log.observations],
            "update": lambda number, log: [partial(learner.update, log.rollout, number)],
        }
        seconds = {}
        for part, of in calls.items():
            laps = [of(number, log) for number, log in enumerate(work.iterations)]
            _timed(call for lap in laps[:WARMUP] for call in lap[:2])  # Enough to warm it up.
            seconds[part] = _timed(call for lap in laps[WARMUP:] for call in lap)
    pictures.close()
    return seconds


def _timed(calls: Iterable[Callable[[], object]]) -> float:
    began = time.process_time()
    for call in calls:
        call()
    return time.process_time() - began


if __name__ == "__main__":
    figures = costs(main_job(Path(sys.argv[1])))
    print(json.dumps({"code": str(Path(vla.__file__).parents[1]), **figures}))
