"""One run of either side from a checkpoint to 90% success, by the same clock and evaluation."""

import io
import time
from collections.abc import Iterator
from contextlib import (
    AbstractContextManager,
    closing,
    nullcontext,
    redirect_stderr,
    redirect_stdout,
)
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import torch
from _sb3_envs import Kind, sentences, vector_env
from _sb3_ppo import ALGO, DECISIONS, TunedPPO, Tuning, Vision

from algos.evaluation import evaluate
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.loop import train_on_policy
from scripts import train_sim
from sims.env import Env
from sims.tabletop import TabletopConfig
from vla import checkpoint
from vla.modular import ModularPolicy
from vla.policy import Policy
from vla.threads import task_threads

GOAL = 0.9
_SCREEN = 48
"""Held-out starts that are rolled out first. The rest are spared if these rule the goal out."""
_TRIAL = 3
"""Iterations. At first, time-outs come in waves, and three hold a like share in every setup."""


@dataclass(frozen=True)
class Shared:
    """What every run has in common."""

    weights: Path
    sim: TabletopConfig
    eval_env: Env
    cores: int
    episodes: int
    """Held-out starts."""
    cap: float
    """Seconds of training after which a run gives up."""

    def policy(self) -> ModularPolicy:
        policy = checkpoint.read(self.weights).policy()
        assert isinstance(policy, ModularPolicy)
        return policy


@dataclass(frozen=True)
class Setup:
    """One way to run SB3."""

    kind: Kind
    envs: int
    threads: int
    """Torch's. The simulators always have every core."""
    cached: bool = False

    def __str__(self) -> str:
        vision = ", vision in the env" if self.cached else ""
        return f"{self.kind}, {self.envs} envs, {self.threads} torch threads{vision}"


class Race:
    """A stopwatch that stands still while the policy is evaluated."""

    def __init__(self, shared: Shared, seed: int) -> None:
        self._shared, self._seed = shared, seed
        self._seconds, self._success, self._steps, self._iterations = 0.0, 0.0, 0, 0
        self._began = time.perf_counter()

    def over(self, policy: Policy, steps: int) -> bool:
        """An iteration has ended, in which `steps` actions were executed."""
        self._seconds += time.perf_counter() - self._began
        self._steps, self._iterations = self._steps + steps, self._iterations + 1
        shared = self._shared
        last = self._seconds >= shared.cap or self._iterations >= ALGO.iterations
        if last or evaluate(shared.eval_env, policy, _SCREEN, self._seed)["high"] >= GOAL:
            self._success = evaluate(shared.eval_env, policy, shared.episodes, self._seed)[
                "success"
            ]
        self._began = time.perf_counter()
        return last or self._success >= GOAL

    def result(self) -> dict[str, Any]:
        return {
            "steps_per_second": self._steps / self._seconds,
            "seconds_to_90": self._seconds if self._success >= GOAL else None,
            "seconds": self._seconds,
            "success": self._success,
            "steps": self._steps,
            "iterations": self._iterations,
        }


def run_hone(shared: Shared, seed: int) -> dict[str, Any]:
    """The command train-sim itself, logs and checkpoints included, with its RL loop cut short."""
    results = []

    def raced(
        collector: Any, learner: OnPolicyLearner, *rest: Any
    ) -> Iterator[tuple[int, dict[str, float]]]:
        race, updates = Race(shared, seed), 0
        for step, metrics in train_on_policy(collector, learner, *rest):
            yield step, metrics
            updates += int(metrics["policy_steps"])
            if race.over(learner.objective.policy, int(metrics["env_steps"])):
                break
        results.append(race.result() | {"policy_updates": updates})

    with (
        TemporaryDirectory() as folder,
        patch("algos.runners.on_policy.train_on_policy", raced),
        redirect_stdout(io.StringIO()),
        redirect_stderr(io.StringIO()),
    ):
        settings = {
            "checkpoint": shared.weights,
            "out": Path(folder) / "run",
            "seed": seed,
            "cluster.threads": shared.cores,
            "cluster.device": "cpu",
            "evaluation.episodes": 1,
            "evaluation.videos": 0,
        }
        train_sim.main([f"{key}={value}" for key, value in settings.items()])
    (result,) = results
    return result


def run_sb3(shared: Shared, setup: Setup, seed: int) -> dict[str, Any]:
    policy = shared.policy()
    model = build_sb3(shared, setup, policy, seed)
    with closing(model), _threads(shared, setup):
        race = Race(shared, seed)
        for steps in model.iterations():
            if race.over(policy, steps):
                break
    return race.result() | {"policy_updates": model.policy_updates}


def try_sb3(shared: Shared, setup: Setup) -> float:
    """Steps a second of whole training in a few iterations, after one to warm up."""
    # Single envs would take too long over whole iterations. The work for each step is the same.
    decisions = DECISIONS if setup.kind == "batched" else 8 * max(setup.envs, 16)
    every_epoch = Tuning(target_kl=None)  # Or early stops would give the setups unequal work.
    model = build_sb3(shared, setup, shared.policy(), 0, decisions=decisions, tuning=every_epoch)
    with closing(model), _threads(shared, setup):
        iterations = model.iterations()
        next(iterations)
        began = time.perf_counter()
        return sum(islice(iterations, _TRIAL)) / (time.perf_counter() - began)


def _threads(shared: Shared, setup: Setup) -> AbstractContextManager[None]:
    """With one torch thread, the vision has the other cores for whole tasks, as it has in Hone."""
    return task_threads(shared.cores) if setup.threads == 1 else nullcontext()


def build_sb3(
    shared: Shared, setup: Setup, policy: ModularPolicy, seed: int, **options: Any
) -> TunedPPO:
    torch.set_num_threads(setup.threads)
    venv = vector_env(
        setup.kind, setup.envs, shared.sim, policy.chunk, ALGO.gamma, seed, shared.cores
    )
    vision = Vision(policy, sentences(shared.eval_env), shared.eval_env.privileged().shape[1])
    return TunedPPO(venv, vision, seed, cached=setup.cached, **options)
