"""The on-policy loop. It knows a collector and a learner, and not where either runs."""

from collections import deque
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any, Protocol, TypeVar

from torch import Tensor

from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.grpo import informative
from algos.reward_critics.monitoring import agreement
from algos.rollout.batch import Rollout
from algos.rollout.collector import Collector
from algos.rollout.starts import AdaptivePicker, StagePicker, StartPicker
from algos.tracking.clock import Clock
from vla.data.start import Start
from vla.errors import HoneError
from vla.policy import Tensors, join

W = TypeVar("W")
W_co = TypeVar("W_co", covariant=True)
_Collected = tuple[Rollout, dict[str, float]]


class Learner(Protocol[W_co]):
    def update(self, rollout: Rollout, iteration: int) -> dict[str, float]: ...

    def weights(self) -> W_co: ...


class SnapshotLearner:
    """Returns copies of its weights, so that a collector in this process can run ahead."""

    def __init__(self, learner: Learner[Tensors]) -> None:
        self._learner = learner

    def update(self, rollout: Rollout, iteration: int) -> dict[str, float]:
        return self._learner.update(rollout, iteration)

    def weights(self) -> Tensors:
        return {name: tensor.detach().clone() for name, tensor in self._learner.weights().items()}


def train_on_policy(
    collector: Collector[W],
    learner: Learner[W],
    picker: StartPicker,
    config: OnPolicyConfig,
    first: int = 0,
    clock: Clock | None = None,
    staleness: int = 0,
    pauses: Collection[int] = (),
) -> Iterator[tuple[int, dict[str, float]]]:
    """Collect, update, report. After each iteration it yields how many are done, and metrics.

    With `staleness`, collecting runs that many iterations ahead, while the learner updates. Its
    `weights` must then be a copy, and the Env is idle only after the iterations in `pauses`.
    No state is carried over but the learner and the picker.
    """

    def collect(weights: W, version: int, iteration: int) -> _Collected:
        collector.set_weights(weights, version)
        rollout, metrics = collect_iteration(collector, picker, config, iteration)
        return rollout, metrics | ({"staleness": iteration - version} if staleness else {})

    clock, background = clock or Clock(), ThreadPoolExecutor(1, "collector")
    pending: deque[Callable[[], _Collected]] = deque()
    try:
        for iteration in range(first, config.iterations):
            ends = (end for end in (*pauses, config.iterations) if end > iteration)
            weights, horizon = learner.weights(), min(iteration + staleness + 1, *ends)
            for due in range(iteration + len(pending), horizon):
                order = partial(collect, weights, iteration, due)
                pending.append(background.submit(order).result if staleness else order)
            rollout, collected = pending.popleft()()
            with clock("update"):
                learned = learner.update(rollout, iteration)
            del rollout  # Or its features would be held while the next are collected.
            yield iteration + 1, collected | learned
    finally:
        background.shutdown(wait=False, cancel_futures=True)


def collect_iteration(
    collector: Collector[Any], picker: StartPicker, config: OnPolicyConfig, iteration: int
) -> _Collected:
    """An iteration's episodes to train on, and metrics of all that were collected."""
    size = config.group_size
    wanted = config.episodes // size
    kept: list[Rollout] = []
    outcomes: list[Tensors] = []
    starts: list[Start] = []
    missing = wanted
    for refill in range(1 + config.max_refills):
        # First rounds run through the starts without a gap, so every task gets its turn. Refills
        # have numbers of their own, and do not always begin at the same task.
        first = (refill * config.iterations + iteration) * wanted
        picked = picker.pick(first + iteration % (wanted - missing + 1), missing)
        for _ in range(2):  # One crash of a simulator's only worker can take every episode.
            rollout = collector.collect([replace(s, trial=t) for s in picked for t in range(size)])
            fault = rollout.outcome["fault"] | ~rollout.returns.isfinite()
            outcomes.append({**rollout.outcome, "return": rollout.returns, "fault": fault})
            starts += rollout.starts
            if not fault.all():
                break
        rollout = _without(fault, rollout)
        if config.filter_groups:
            rollout = rollout.keep(informative(rollout.returns, rollout.groups))
        kept.append(rollout)
        missing -= len(rollout.groups.unique())
        if missing <= 0:
            break

    outcome, usable = join(outcomes), sum(kept[1:], kept[0])
    return usable, {
        **_successes(picker, starts, outcome),
        **_critic_agreement(outcome),
        "return": outcome["return"].nanmean().item(),
        "length": outcome["length"].float().mean().item(),
        "episodes": len(outcome["length"]),
        "env_steps": int(outcome.get("played", outcome["length"]).sum()),
        "used": len(usable),
        "faults": int(outcome["fault"].sum()),
        "refills": len(kept) - 1,
    }


def _successes(picker: StartPicker, starts: list[Start], outcome: Tensors) -> dict[str, float]:
    """Success, overall and by task. Snapshots and exercises are easier, and counted apart."""
    rates: dict[str, list[bool]] = {}
    from_beginning, won = [], []
    unlabelled = outcome.get("unjudged", outcome["success"].new_zeros(len(starts)))
    solved = outcome["success"]
    if "unjudged" in outcome:  # With no success label, the reward critic decides.
        solved = solved | (unlabelled & outcome["terminated"])
    columns = (outcome["success"], unlabelled, solved, outcome["fault"])
    for start, success, unknown, done, fault in zip(
        starts, *(column.tolist() for column in columns), strict=True
    ):
        whole = start.snapshot is None and start.exercise is None
        if not unknown:
            name = "success" if whole else "success_part_way"
            rates.setdefault(name, []).append(success)
        if whole and not unknown:
            rates.setdefault(f"success/{start.task}", []).append(success)
        if whole and not fault:
            from_beginning.append(start)
            won.append(done)
    metrics = {name: sum(flags) / len(flags) for name, flags in rates.items()}
    if isinstance(picker, AdaptivePicker):
        metrics |= picker.learn(from_beginning, won)
    if isinstance(picker, StagePicker) and "stages" in outcome:
        kept = ~outcome["fault"]
        reached, successes = outcome["stages"].amax(1)[kept], outcome["success"][kept]
        own = list(compress(starts, kept.tolist()))
        metrics |= picker.learn_stages(own, reached.tolist(), successes.tolist())
    return metrics


def _critic_agreement(outcome: Tensors) -> dict[str, float]:
    """How well the reward critic, if there is one, agrees with the success labels."""
    if "critic_score" not in outcome:
        return {}
    labels = outcome["success"].float()
    if "unjudged" in outcome:
        labels = labels.masked_fill(outcome["unjudged"], float("nan"))
    columns = (column.cpu() for column in (outcome["critic_score"], outcome["critic_done"], labels))
    unreadable = int(outcome["unreadable"].sum())
    return agreement(*columns) | ({"unreadable": unreadable} if unreadable else {})


def _without(fault: Tensor, rollout: Rollout) -> Rollout:
    if fault.all() and len(rollout) >= 8:
        raise HoneError(
            f"All {len(rollout)} episodes had an unstable simulation, a worker that failed, or an "
            "action or reward that was not finite. Nothing was learned from them. Raise "
            "sim.substeps, or check the task and the reward."
        )
    return rollout.keep(~fault) if fault.any() else rollout
