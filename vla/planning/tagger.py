"""Reads an instruction as a list of sub-tasks, by tagging each token with the one that it is of.

Training needs only the list: the loss sums over every way to cut the sentence. A tag sees only the
tokens near it, so the sub-tasks may come in an order that training never had.
"""

import re
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.backbones.text import padded
from vla.errors import HoneError, suggest
from vla.transfer import send

Plan = tuple[int, ...]
"""The numbers of an instruction's sub-tasks, in order."""
_TOKEN = re.compile(r"\w+|[,.;]")
_CACHE_SIZE = 8192
_NEVER = -1e4
_SLACK = 3.0
"""Tokens by which a cut is expected to differ from where it is preferred."""
_SWITCH = 6.0
"""The cost in nats of beginning another sub-task, so that a stray tag begins none."""


def tokens_of(text: str) -> list[str]:
    """Its words in lower case, with a comma for each mark that ends a clause."""
    return [own if own[0] not in ".;" else "," for own in _TOKEN.findall(text.casefold())]


class SubtaskTagger(nn.Module):
    def __init__(self, vocabulary: Sequence[str], subtasks: Sequence[str], width: int) -> None:
        """It starts frozen."""
        super().__init__()
        self._numbers = {token: number for number, token in enumerate(vocabulary)}
        self.embed = nn.Embedding(len(vocabulary), width)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, 3, padding="same", dilation=gap) for gap in (1, 2, 4, 8)
        )
        self.classify = nn.Linear(width, len(subtasks))
        self.classify.weight.data *= 0.1  # Untrained, it reads any text as one sub-task.
        sizes = [len(tokens_of(text)) + 2 for text in subtasks]
        self.sizes = nn.Buffer(torch.tensor(sizes).float(), persistent=False)
        """Each sub-task's tokens, and about as many as join it to the next."""
        self._plans: dict[str, Plan] = {}
        self.requires_grad_(False).eval()

    def forward(self, instructions: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each token's log-probabilities [Q, L, subtasks], and each one's token count [Q]."""
        tokens, mask = (send(x, self.sizes.device) for x in padded([*map(self._ids, instructions)]))
        hidden = self.embed(tokens).mT * mask[:, None]
        for layer in self.layers:
            hidden = (hidden + functional.silu(layer(hidden))) * mask[:, None]
        return self.classify(hidden.mT).log_softmax(-1), mask.sum(1)

    def loss(self, instructions: Sequence[str], plans: Sequence[Plan]) -> Tensor:
        """[Q]: minus the log-probability of each one's plan, for each of its tokens.

        Cuts are preferred near where the sub-tasks' own lengths would put them. Without that, one
        sub-task takes all but a few of the tokens.
        """
        log_probs, lengths = self(instructions)
        plan, named = (x.to(lengths.device) for x in padded([*map(torch.tensor, plans)]))
        shares = self.sizes[plan] * named
        shares = shares * (lengths / shares.sum(1))[:, None]
        places = torch.arange(log_probs.shape[1], device=plan.device)[:, None] + 0.5
        apart = (places - (shares.cumsum(1) - shares / 2)[:, None]).abs() - shares[:, None] / 2
        scores = log_probs.take_along_dim(plan[:, None], -1) - (apart.relu() / _SLACK).square() / 2
        return -over_all_cuts(scores, lengths, named.sum(1)) / lengths

    @torch.no_grad()
    def plan(self, instruction: str) -> Plan:
        """While frozen, each instruction is read once."""
        if self.training or len(self._plans) > _CACHE_SIZE:
            self._plans.clear()
        if instruction not in self._plans:
            tags = likeliest_tags(self([instruction])[0][0].cpu(), _SWITCH)
            self._plans[instruction] = tuple(tags.unique_consecutive().tolist())
        return self._plans[instruction]

    def train(self, mode: bool = True) -> Self:
        self._plans.clear()
        return super().train(mode)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._plans.clear()
        super()._load_from_state_dict(*arguments, **options)

    def _ids(self, instruction: str) -> Tensor:
        """A new word may name another object or be a negation, so it is not guessed at."""
        if not (tokens := tokens_of(instruction)) or set(tokens) == {","}:
            raise HoneError(
                f"The planner needs an instruction in words, not {instruction[:200]!r}."
            )
        if new := [token for token in tokens if token not in self._numbers]:
            raise HoneError(
                f"The planner was not trained on the word {new[0][:40]!r}, in "
                f"{instruction[:200]!r}. Reword it, or train one on tasks whose words have it. "
                f"{suggest(new[0], self._numbers)}"
            )
        return torch.tensor([self._numbers[token] for token in tokens])


def over_all_cuts(scores: Tensor, lengths: Tensor, counts: Tensor) -> Tensor:
    """[Q]: the log-sum-exp, over the cuts of `lengths` tokens into `counts` runs, of their scores.

    `scores` [Q, L, N] are for each token to be in each run. This is the forward algorithm.
    """
    totals = [functional.pad(scores[:, 0, :1], (0, scores.shape[2] - 1), value=_NEVER)]
    for own in scores.unbind(1)[1:]:
        begun = functional.pad(totals[-1][:, :-1], (1, 0), value=_NEVER)
        totals.append(own + totals[-1].logaddexp(begun))
    return torch.stack(totals, 1)[torch.arange(len(scores)), lengths - 1, counts - 1]


def likeliest_tags(log_probs: Tensor, switch: float) -> Tensor:
    """[L], by Viterbi's algorithm over `log_probs` [L, K]. Each change of tag costs `switch`."""
    scores = [log_probs[0]]
    for own in log_probs[1:]:
        scores.append(own + scores[-1].maximum(scores[-1].max() - switch))
    tags = [int(scores[-1].argmax())]
    for score in reversed(scores[:-1]):
        tags.append(tags[-1] if score[tags[-1]] >= score.max() - switch else int(score.argmax()))
    return torch.tensor(tags[::-1])
