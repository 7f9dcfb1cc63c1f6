"""The sentences from which a planner learns to read an instruction as a list of sub-tasks."""

import random
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

import torch

from algos.optim import Terms, loss_term
from algos.supervised.trainer import SupervisedObjective
from sims.tasks import paraphrases
from sims.tasks.staged import Stage, StagedTask
from vla.planning.tagger import Plan, SubtaskTagger, tokens_of

_LINKS = (", ", ", then ", " then ", " and ", ", and ", " and then ", ", next ", ", after that ")
_RECAST = 0.7
"""The share of a batch that is made up from the tasks' stages, and is not the tasks' own words."""


def subtasks_of_tasks(tasks: Sequence[StagedTask]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(stage.instruction for task in tasks for stage in task.stages))


def vocabulary(tasks: Sequence[StagedTask]) -> tuple[str, ...]:
    """Every token that `TaggingObjective` can draw."""
    texts = [text for task in tasks for text in task.wordings()]
    texts += [text for task in tasks for stage in task.stages for text in stage.wordings()]
    return tuple(sorted({token for text in (*texts, *_LINKS) for token in tokens_of(text)}))


def keywords(tasks: Sequence[StagedTask]) -> dict[str, tuple[str, ...]]:
    """As in `HierarchicalConfig`."""
    found: dict[str, set[str]] = {}
    for task in tasks:
        for stage in task.stages:
            own = found.setdefault(stage.instruction, set(tokens_of(stage.instruction)) - {"the"})
            own.intersection_update(*map(tokens_of, (*task.words, *stage.phrases())))
    return {text: tuple(sorted(own)) for text, own in found.items()}


class TaggingObjective(SupervisedObjective):
    """On the tasks' own words, and on their stages, pairs of stages and orders with other objects.

    So no clause can be guessed from its neighbours. No order is made up.
    """

    def __init__(self, tagger: SubtaskTagger, tasks: Sequence[StagedTask]) -> None:
        super().__init__()
        self.tagger, self._subtasks = tagger, subtasks_of_tasks(tasks)
        self._tasks = [(task.stages, task.wordings()) for task in tasks]
        self._alike: dict[str, list[Stage]] = defaultdict(list)
        for stage in dict.fromkeys(stage for task in tasks for stage in task.stages):
            self._alike[stage.relation].append(stage)

    def draw(self, size: int) -> tuple[list[str], list[Plan]]:
        rng = random.Random(int(torch.randint(2**62, ())))
        drawn = [self._sentence(rng) for _ in range(size)]
        plans = [tuple(self._subtasks.index(s.instruction) for s in own) for _, own in drawn]
        return [text for text, _ in drawn], plans

    def forward(self, batch: tuple[list[str], list[Plan]]) -> Terms:
        return {"loss": loss_term(self.tagger.loss(*batch))}

    def _sentence(self, rng: random.Random) -> tuple[str, Sequence[Stage]]:
        stages, wordings = rng.choice(self._tasks)
        if rng.random() >= _RECAST:
            return rng.choice(wordings), stages
        parts = [stages, stages, (rng.choice(stages),), rng.choice([*pairwise(stages)] or [stages])]
        recast = [rng.choice(self._alike[stage.relation]) for stage in rng.choice(parts)]
        first, *rest = (rng.choice(stage.phrases()) for stage in recast)
        text = first + "".join(rng.choice(_LINKS) + phrase for phrase in rest)
        return rng.choice([text, rng.choice(paraphrases.asked(("{own}",), own=[text]))]), recast
