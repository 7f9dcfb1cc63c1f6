"""Success and reward on held-out starts, by the simulator's success label."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from pathlib import Path
from statistics import NormalDist, fmean
from typing import NotRequired, TypedDict

import torch
from torch import Tensor

from algos.rollout.actors import actor_for
from algos.rollout.episodes import Collect, retry_faults, roll_out
from algos.rollout.starts import Purpose, RoundRobin
from sims.env import CanRunOn, Env, HasOfficialStarts, TaskInfo, group_of
from vla.data.start import Start
from vla.errors import HoneError, suggest
from vla.files import read_yaml, user_path
from vla.policy import Policy, Tensors

Instructions = Mapping[str, Sequence[str]]
"""A task's name -> the words that the policy is given in place of its instruction, in turn."""
TRIES = 3
_Z = NormalDist().inv_cdf(0.975)
_Rewards = TypedDict("_Rewards", {"return": float, "max_reward": float}, total=False)


class Evaluation(_Rewards):
    """A success rate from 0 to 1, with its episode count and its 95% Wilson interval.

    `return` is the mean sum of an episode's rewards, and `max_reward` the mean of its highest one.
    """

    success: float
    episodes: int
    low: float
    high: float
    tasks: NotRequired[dict[str, "Evaluation"]]
    group: NotRequired[str]
    """In an entry of `tasks`: that task's group, if it has one."""
    groups: NotRequired[dict[str, float]]
    """For each group, the mean of its tasks' success."""
    group_mean: NotRequired[float]
    """The mean of `groups`."""
    at_end: NotRequired["Evaluation"]
    """Success at the time limit, where the simulator can run on. The rest is at any time."""
    faults: NotRequired[int]
    """Tries that ended in a fault, if any did."""
    shifts: NotRequired[dict[str, "Evaluation"]]
    splits: NotRequired[dict[str, "Evaluation"]]
    """Of a simulator's test splits. The success of each is also beside this key, by its name."""


def evaluate(
    env: Env,
    policy: Policy,
    episodes: int = 600,
    seed: int = 0,
    instructions: Instructions | None = None,
) -> Evaluation:
    """Roll out the policy's deterministic action once from each start.

    An episode that is lost to a fault is retried. One that faults on every try is a failure.
    """
    collect = partial(roll_out, env, actor_for(policy, env, explore=False))
    return evaluate_starts(collect, evaluation_starts(env, episodes, seed, instructions), env.tasks)


def evaluation_starts(
    env: Env, episodes: int, seed: int, instructions: Instructions | None = None
) -> list[Start]:
    """The held-out starts, which run on to the time limit where `env` can."""
    runs_on = isinstance(env, CanRunOn) and env.can_run_on
    return [replace(s, run_on=runs_on) for s in held_out(env.tasks, episodes, seed, instructions)]


def evaluate_starts(
    collect: Collect, starts: Sequence[Start], tasks: Sequence[TaskInfo] = ()
) -> Evaluation:
    """`tasks` say which groups there are."""
    places, completed, faults = retry_faults(collect, [starts] * TRIES)

    def rate(key: str) -> Evaluation:
        won = set(compress(places, completed.outcome[key].tolist()))
        return tally([start.task for start in starts], [n in won for n in range(len(starts))])

    result = rate("success")
    if places:
        outcome = completed.outcome
        highest = outcome["max_reward"] if "max_reward" in outcome else max_rewards(outcome)
        _add_rewards(result, [starts[place].task for place in places], completed.returns, highest)
    _add_groups(result, tasks)
    if starts[0].run_on:
        result["at_end"] = rate("at_end")
    if faults:
        result["faults"] = faults
    return result


def max_rewards(outcome: Tensors) -> Tensor:
    """[N]: each episode's highest reward, which may be below the zeros that pad it."""
    rewards = outcome["rewards"]
    padding = torch.arange(rewards.shape[1], device=rewards.device) >= outcome["length"][:, None]
    return rewards.masked_fill(padding, -math.inf).amax(1)


def held_out(
    tasks: Sequence[TaskInfo], count: int, seed: int, instructions: Instructions | None = None
) -> list[Start]:
    """The first `count` starts that `seed` keeps for evaluation. No run ever trains on them.

    A benchmark's official starts each come once, so there may be fewer than `count`.
    """
    official = [task.official_starts for task in tasks if isinstance(task, HasOfficialStarts)]
    picker = RoundRobin(tasks, Purpose.EVALUATION, seed)
    if len(official) < len(tasks):
        starts = picker.pick(0, count)
    else:
        turns = [(k, i) for k in range(max(official)) for i, n in enumerate(official) if k < n]
        picked = picker.pick(0, min(count, len(turns)), [task for _, task in turns])
        starts = [replace(start, official=k) for start, (k, _) in zip(picked, turns, strict=False)]
    for number, start in enumerate(starts):
        if words := (instructions or {}).get(start.task):
            starts[number] = replace(start, instruction=words[number // len(tasks) % len(words)])
    return starts


def coverage(tasks: Sequence[TaskInfo], count: int) -> str:
    """A warning if `count` starts are only some of a benchmark's official ones, or else nothing."""
    total = sum(task.official_starts for task in tasks if isinstance(task, HasOfficialStarts))
    if count >= total:
        return ""
    return (
        f"That is {count} of the {total} official starts. The benchmark's protocol takes them all."
    )


def tally(tasks: Sequence[str], successes: Sequence[bool]) -> Evaluation:
    """The rate over all episodes and for each task, given each episode's task and success label."""
    by_task = defaultdict(list)
    for task, success in zip(tasks, successes, strict=True):
        by_task[task].append(success)
    total = _rate(successes)
    total["tasks"] = {task: _rate(own) for task, own in by_task.items()}
    return total


def wilson(successes: int, episodes: int) -> tuple[float, float]:
    """The 95% Wilson score interval."""
    centre = successes + _Z**2 / 2
    margin = _Z * math.sqrt(successes * (episodes - successes) / episodes + _Z**2 / 4)
    low, high = ((centre + sign * margin) / (episodes + _Z**2) for sign in (-1, 1))
    return (low if successes else 0.0), (high if successes < episodes else 1.0)


def describe(result: Evaluation) -> str:
    words = (
        f"{result['success']:.1%} of {result['episodes']} episodes "
        f"(95% interval {result['low']:.1%} to {result['high']:.1%})"
    )
    if "at_end" in result:
        words += f" at any time, {result['at_end']['success']:.1%} at the end"
    if "group_mean" in result:
        groups = ", ".join(f"{name} {rate:.1%}" for name, rate in result["groups"].items())
        words += f"; mean of the groups {result['group_mean']:.1%} ({groups})"
    if has_dense_reward(result):
        words += f"; return {result['return']:.4g}, highest reward {result['max_reward']:.3g}"
    if "faults" in result:
        words += f"; {result['faults']} tries ended in a fault"
    return words


def has_dense_reward(result: Evaluation) -> bool:
    """Whether its rewards say more than its success does, as a single 1 for a success does not."""
    if "return" not in result:
        return False
    figures = (result["return"], result["max_reward"])
    return not all(math.isclose(figure, result["success"], abs_tol=1e-6) for figure in figures)


def table(rows: Mapping[str, Evaluation]) -> str:
    width = max(map(len, rows), default=0)
    return "\n".join(f"{name:<{width}}  {describe(row)}" for name, row in rows.items())


def read_instructions(path: str | Path, tasks: Sequence[TaskInfo]) -> Instructions:
    """A YAML map from a task's instruction (or its name) to other words, or to a list of them."""
    path = user_path(path)
    entries = read_yaml(path, all_text=True)
    if not isinstance(entries, dict):
        raise HoneError(
            f"{path} must map instructions to other words, in lines such as:\n"
            f"  {tasks[0].instruction}: the words to say instead"
        )
    names = {plain(key): task.name for task in tasks for key in (task.name, task.instruction)}
    instructions: dict[str, list[str]] = {}
    for key, value in entries.items():
        if (name := names.get(plain(key))) is None:
            known = [task.instruction for task in tasks]
            raise HoneError(f"{path}: no task has the instruction {key!r}. {suggest(key, known)}")
        if name in instructions:
            raise HoneError(f"{path} names the task {name} twice. Give it one list of paraphrases.")
        words = value if isinstance(value, list) else [value]
        if not words or not all(isinstance(text, str) and text.strip() for text in words):
            raise HoneError(f"{path}: {key!r} needs some words, or a list of them, not {value!r}.")
        instructions[name] = [" ".join(text.split()) for text in words]
    return instructions


def plain(text: str) -> str:
    """An instruction as it is compared: without its case, its spacing or a full stop."""
    return " ".join(text.casefold().split()).rstrip(".")


def _add_rewards(
    result: Evaluation, tasks: Sequence[str], returns: Tensor, highest: Tensor
) -> None:
    """Given the task, the return and the highest reward of each episode that had no fault."""
    by_task = defaultdict(list)
    for task, *figures in zip(tasks, returns.tolist(), highest.tolist(), strict=True):
        if all(map(math.isfinite, figures)):
            by_task[task].append(figures)
    parts = [(result["tasks"][task], rows) for task, rows in by_task.items()]
    for part, rows in [*parts, (result, [row for _, own in parts for row in own])]:
        if rows:
            part["return"], part["max_reward"] = map(fmean, zip(*rows, strict=True))


def _add_groups(result: Evaluation, tasks: Sequence[TaskInfo]) -> None:
    """A task counts once in its group, however many episodes it had. With none, it is left out."""
    rates = defaultdict(list)
    for task in tasks:
        if (group := group_of(task)) is not None and (own := result["tasks"].get(task.name)):
            own["group"] = group
            rates[group].append(own["success"])
    if rates:
        result["groups"] = {group: fmean(own) for group, own in rates.items()}
        result["group_mean"] = fmean(result["groups"].values())


def _rate(successes: Sequence[bool]) -> Evaluation:
    count, wins = len(successes), sum(successes)
    low, high = wilson(wins, count)
    return {"success": wins / count, "episodes": count, "low": low, "high": high}
