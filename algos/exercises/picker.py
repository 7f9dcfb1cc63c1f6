"""The start picker that mixes exercises into training, and has them chosen again now and then."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch

from algos.exercises.advice import Advice, Skill, by_rule, exercises
from algos.exercises.prompt import by_model
from algos.tracking.progress import say
from sims.env import TaskInfo, stages_of
from vla.config import Bound, Positive, build, dump
from vla.data.start import Exercise, Start
from vla.errors import HoneError, require_extra
from vla.files import write_json
from vla.language.config import LanguageModelConfig
from vla.language.model import InvalidAnswerError
from vla.policy import Tensors

LOG = "exercises.json"
SECTION = "starts.exercises.llm"
_STREAM = 11


@dataclass
class ExercisesConfig:
    chooser: Literal["model", "rule"] = "model"
    """Who chooses the exercises: a language model, or fixed bounds on each stage's success."""
    llm: LanguageModelConfig = field(default_factory=LanguageModelConfig)
    share: Annotated[float, Bound(lambda x: 0 < x < 1, "above 0, and below 1")] = 0.75
    """The most episodes that are exercises. The rest, and a learned stage's, are the whole task."""
    every: Annotated[int, Positive] = 1000
    """Episodes from one choice to the next. The first comes after a third as many."""
    rounds: Annotated[int, Positive] = 4
    """How often exercises are chosen, with a call for each task. Then they end."""

    def prepare(self, tasks: Sequence[TaskInfo]) -> None:
        """Raise before any training if there is nothing to practise, or no such model."""
        _stages(tasks)
        if self.chooser == "model":
            require_extra("language", "pydantic")
            self.llm.fetch()


@dataclass
class Choice:
    """An entry of the log."""

    episodes: int
    task: str
    skills: list[Skill]
    advice: list[Advice]
    """For each stage. Empty if the model gave no valid answer, and then there are no exercises."""
    reason: str


@dataclass
class _State:
    skills: dict[str, list[Skill]]
    episodes: int = 0
    due: int = 0
    rounds: int = 0
    log: list[Choice] = field(default_factory=list)


class ExercisePicker:
    """Until the first choice, an exercise starts at each stage, so each one's success is known."""

    def __init__(
        self, config: ExercisesConfig, tasks: Sequence[TaskInfo], folder: Path | None = None
    ) -> None:
        """The log is kept in `folder`."""
        self._config, self._folder = config, folder
        self._stages = _stages(tasks)
        self._state = _State(self._blank(), due=config.every // 3)

    def assign(self, starts: Sequence[Start]) -> list[Start]:
        """`starts`, of which some are now exercises."""
        if self._state.episodes >= self._state.due and self._state.rounds <= self._config.rounds:
            self._choose()
        chosen = {task: self._exercises(task) for task in self._stages}
        return [self._exercised(start, chosen.get(start.task, {})) for start in starts]

    def learn(
        self, starts: Sequence[Start], reached: Sequence[int], successes: Sequence[bool]
    ) -> dict[str, float]:
        self._state.episodes += len(starts)
        for start, count, success in zip(starts, reached, successes, strict=True):
            if start.snapshot is None and (skills := self._state.skills.get(start.task)):
                for k, won in attempts(start, len(skills), count, success):
                    skills[k].tries += 1
                    skills[k].wins += won
        return {"exercise_share": sum(bool(s.exercise) for s in starts) / max(len(starts), 1)}

    def state_dict(self) -> Tensors:
        text = json.dumps(dump(self._state, _State))
        return {"exercises": torch.frombuffer(bytearray(text.encode()), dtype=torch.uint8)}

    def load_state_dict(self, state: Tensors) -> None:
        self._state = build(_State, json.loads(state["exercises"].numpy().tobytes()))
        self._write_log()

    def _exercises(self, task: str) -> dict[Exercise, float]:
        """Each with its weight: the failure rate of its first stage."""
        state, count = self._state, len(self._stages[task])
        if not state.rounds:
            return {Exercise(k, count): 1.0 for k in range(count)}
        if state.rounds > self._config.rounds:
            return {}
        choice = next(own for own in reversed(state.log) if own.task == task)
        return {
            own: max(1 - choice.skills[own.first].success, 0.01) for own in exercises(choice.advice)
        }

    def _exercised(self, start: Start, chosen: dict[Exercise, float]) -> Start:
        if not chosen or start.snapshot or start.layout:
            return start
        rng = np.random.default_rng((start.seed, 0, _STREAM))
        if rng.random() >= self._config.share:
            return start
        weights = np.array([*chosen.values()])
        return replace(
            start, exercise=[*chosen][rng.choice(len(chosen), p=weights / weights.sum())]
        )

    def _choose(self) -> None:
        """The state changes only once all is answered, so a run can resume after a lost server."""
        state, config = self._state, self._config
        choices = self._choices() if state.rounds < config.rounds else []
        for choice in choices:
            say(_described(choice))
        due = state.episodes + config.every
        self._state = _State(
            self._blank(), state.episodes, due, state.rounds + 1, state.log + choices
        )
        self._write_log()

    def _choices(self) -> list[Choice]:
        # A local model is loaded for each round, and takes no memory in between.
        model = self._config.llm.build(SECTION) if self._config.chooser == "model" else None
        choices = []
        for task, skills in self._state.skills.items():
            try:
                advice, reason = by_model(model, skills) if model else (by_rule(skills), "By rule.")
            except InvalidAnswerError as error:
                advice, reason = [], str(error)
            choices.append(Choice(self._state.episodes, task, skills, advice, reason))
        return choices

    def _blank(self) -> dict[str, list[Skill]]:
        return {task: list(map(Skill, own)) for task, own in self._stages.items()}

    def _write_log(self) -> None:
        if self._folder:
            write_json(self._folder / LOG, dump(self._state.log, list[Choice]))


def attempts(start: Start, stages: int, reached: int, success: bool) -> list[tuple[int, bool]]:
    """The stages that an episode came to try, and whether it did each.

    The last counts only with the episode's success, which also needs the objects at rest.
    """
    first, last = (start.exercise.first, start.exercise.last) if start.exercise else (0, stages)
    tried = range(first, min(max(reached, first) + 1, last))
    return [(k, success if k == last - 1 else reached > k) for k in tried]


def _stages(tasks: Sequence[TaskInfo]) -> dict[str, tuple[str, ...]]:
    if found := {task.name: own for task in tasks if len(own := stages_of(task)) > 1}:
        return found
    raise HoneError(
        "starts.exercises needs a task of two or more stages, such as tasks=drawer_chain."
    )


def _described(choice: Choice) -> str:
    pairs = zip(choice.skills, choice.advice, strict=False)
    weak = [f"{s.instruction} ({s.success:.0%})" for s, advice in pairs if not advice.learned]
    chosen = "; ".join(weak) or ("none" if choice.advice else f"none. {choice.reason}")
    return f"Exercises for {choice.task}: {chosen}"
