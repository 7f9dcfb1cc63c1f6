"""The planner: from an instruction's sub-tasks and the frame, the words of the one to do now.

Axes: B observations, N places in a plan, L tokens of a sub-task, H features.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from vla.config import Positive, UpTo4096
from vla.layers import mlp
from vla.planning.tagger import SubtaskTagger

PADDING = -1
"""In a plan, the places after its last sub-task."""
_NEVER = -1e4
"""The logarithm of 0. An infinite one would make gradients NaN."""
_EMBEDDING = 8


@dataclass
class PlannerConfig:
    width: Annotated[int, Positive] = 96
    """Width of the planner's hidden layers."""
    max_subtasks: Annotated[int, UpTo4096] = 8
    """The most sub-tasks that one instruction may name."""
    temperature: Annotated[float, Positive] = 1.5
    """While RL explores, it divides the logit that a sub-task is unfinished."""


@dataclass(frozen=True)
class Choice:
    """A distribution over the sub-tasks of each of B plans, which is also one over their words."""

    places: Tensor
    """[B, N]: the log-probability of each place. Several may have one sub-task."""
    prefixes: Tensor
    """[B, N, L]: the log-probability of all the sub-tasks that begin with this one's tokens."""
    agree: Tensor
    """bool [B, N, N, L]: whether two sub-tasks are the same up to and including a token."""
    features: Tensor
    """[B, H], for a value function."""

    @staticmethod
    def of(places: Tensor, tokens: Tensor, features: Tensor) -> "Choice":
        """`tokens` [B, N, L] spell each place's sub-task."""
        agree = (tokens[:, :, None] == tokens[:, None]).cummin(-1).values
        prefixes = torch.where(agree, places[:, None, :, None], _NEVER).logsumexp(2)
        return Choice(places, prefixes, agree, features)

    def likeliest(self) -> Tensor:
        """[B]: a place of the likeliest sub-task."""
        return self.prefixes[..., -1].argmax(1)

    def at_quantile(self, quantile: Tensor) -> Tensor:
        """[B]: a place. For a uniform `quantile`, this is sampling one token after another."""
        below = (self.places.exp().cumsum(1) < quantile[:, None]).sum(1)
        return below.minimum((self.places > _NEVER).sum(1) - 1)

    def score(self, place: Tensor) -> tuple[Tensor, Tensor]:
        """[B, L] each: each token's log-probability given those before it, and its entropy."""
        rows = torch.arange(len(place), device=place.device)
        before = functional.pad(self.prefixes[..., :-1], (1, 0))
        log_probs = self.prefixes - before
        rivals = functional.pad(self.agree[rows, place, :, :-1], (1, 0), value=True)
        given = (self.places[..., None] - before).exp() * rivals
        return log_probs[rows, place], -(given * log_probs).sum(1)


class Planner(nn.Module):
    """It judges from the frame whether each sub-task is unfinished, and picks the first that is.

    The order enters by that rule alone, and is not learned. A sub-task that has failed, or has
    been undone, is unfinished again, and so is tried again.
    """

    def __init__(
        self,
        config: PlannerConfig,
        subtasks: Sequence[str],
        words: Sequence[str],
        features: int,
        objects: Mapping[str, Sequence[str]] | None = None,
    ) -> None:
        """`objects` are those of each sub-task. Without them, any two may share one."""
        super().__init__()
        width, self._temperature = config.width, config.temperature
        self.width = width + 1
        self.tagger = SubtaskTagger(words, subtasks, width)
        self.embedding = nn.Embedding(len(subtasks), _EMBEDDING)
        self.embedding.weight.data *= 0.1
        self.state = mlp(features + _EMBEDDING, (width,), width)
        self.logits = nn.Linear(width, 2)
        self.tokens = nn.Buffer(_spelled(subtasks), persistent=False)
        own = [set(objects[text]) if objects else {""} for text in subtasks]
        shared = torch.tensor([[bool(one & other) for other in own] for one in own])
        self.related = nn.Buffer(shared, persistent=False)

    def forward(self, plan: Tensor, features: Tensor, *, explore: bool = False) -> Choice:
        """`features` [B, N, H] are what the policy sees when it is given each of `plan` [B, N]."""
        named, subtasks = plan != PADDING, plan.clamp(min=0)
        own = functional.silu(self.state(torch.cat([features, self.embedding(subtasks)], -1)))
        unfinished, begun = (4 * self.logits(own)).unbind(-1)
        # A later sub-task may hide that this one was done, as closing a drawer does for opening it.
        # Only one with an object in common can: to lean on others would tie it to trained orders.
        hides = self.related[subtasks[:, :, None], subtasks[:, None]].triu(1)
        logits = unfinished - (hides * (functional.softplus(begun) * named)[:, None]).sum(-1)
        places = first_unfinished(logits / self._temperature if explore else logits, named)
        remaining = named.flip(1).cumsum(1).flip(1)[..., None] / 4
        summary = (places.exp()[..., None] * torch.cat([own, remaining], -1)).sum(1)
        return Choice.of(places, self.tokens[subtasks], summary)


def first_unfinished(logits: Tensor, named: Tensor) -> Tensor:
    """[B, N]: the log-probability that a place is the first unfinished one, or else the last."""
    is_last = ~functional.pad(named[:, 1:], (0, 1))
    passed = functional.pad(functional.logsigmoid(-logits[:, :-1]), (1, 0)).cumsum(1)
    own = torch.where(is_last, 0, functional.logsigmoid(logits))
    return torch.where(named, (passed + own).clamp(min=_NEVER / 2), _NEVER)


def _spelled(subtasks: Sequence[str]) -> Tensor:
    """[subtasks, L]: a token for each word, and 0 after the last."""
    numbers: dict[str, int] = {}
    rows = [[numbers.setdefault(w, len(numbers) + 1) for w in text.split(" ")] for text in subtasks]
    return pad_sequence([torch.tensor(row) for row in rows], batch_first=True)
