"""Evaluation on held-out distribution shifts and test splits, one at a time."""

from typing import Any

from algos.evaluation import Evaluation, Instructions, evaluate
from algos.tracking.progress import say
from sims.env import Env, EnvConfig, HasShifts, HasSplits, HasUnseenParaphrases
from sims.tasks.task import LayoutError
from vla.errors import HoneError
from vla.policy import Policy


def evaluate_splits(sim: EnvConfig, threads: int, policy: Policy, episodes: int, seed: int) -> Any:
    """What the test splits of `sim` add to an `Evaluation`, if it has any."""
    results = {}
    for name, split in (sim.splits() if isinstance(sim, HasSplits) else {}).items():
        with split.build(threads) as env:
            results[name] = evaluate(env, policy, episodes, seed)
    rates = {name: result["success"] for name, result in results.items()}
    return {**rates, "splits": results} if results else {}


class Shifts:
    def __init__(self, sim: EnvConfig, env: Env, threads: int) -> None:
        """`env` is `sim`, built. Each shifted simulator is built in its turn, beside it."""
        self._env, self._threads = env, threads
        self._sims = sim.shifted() if isinstance(sim, HasShifts) else {}
        self._unseen = {
            task.name: task.unseen_wordings() if isinstance(task, HasUnseenParaphrases) else ()
            for task in env.tasks
        }
        if not self._sims and not all(self._unseen.values()):
            raise HoneError(
                f"{type(sim).__name__} has no held-out shifts. Leave them out. To try other "
                "paraphrases, give evaluate instructions=FILE."
            )

    def evaluate(
        self, policy: Policy, episodes: int, seed: int, instructions: Instructions | None = None
    ) -> dict[str, Evaluation]:
        """By axis, on the seeds of `evaluate`. One that these tasks cannot have is left out."""
        results = {}
        for axis, sim in self._sims.items():
            try:
                env = sim.build(self._threads)
            except HoneError as error:
                say(f"The {axis} shift is left out. {error}")
                continue
            try:
                with env:
                    results[axis] = evaluate(env, policy, episodes, seed, instructions)
            except LayoutError as error:  # Any other fault is not the shift's.
                say(f"The {axis} shift is left out. {error}")
        if all(self._unseen.values()):
            results["wording"] = evaluate(self._env, policy, episodes, seed, self._unseen)
        else:
            say("The wording shift is left out, since a task has no unseen_wordings.")
        return results
