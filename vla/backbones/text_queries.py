"""Turns an instruction into one query for each object that it names."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.transfer import send

WordEncoder = Callable[[Sequence[str]], tuple[Tensor, Tensor]]
"""From sentences to each token's embedding [Q, L, width], and which are not padding [Q, L]."""
_CACHE_SIZE = 8192


class TextQueries(nn.Module):
    """Sentences to queries [Q, K, size]. Each query attends to the words that name its object."""

    def __init__(
        self, words: WordEncoder, width: int, objects: int, cameras: int, channels: int, skills: int
    ) -> None:
        super().__init__()
        self._words, self.objects = words, objects
        self.attention = nn.Linear(width, objects)
        self.query = nn.Linear(width, cameras * (channels + 1))
        self.verb = nn.Linear(width, skills) if skills else None
        self._cache: dict[str, tuple[Tensor, Tensor]] = {}

    def forward(self, sentences: Sequence[str]) -> Tensor:
        tokens, mask = self._tokens(sentences)
        weights = self.attention(tokens).masked_fill(~mask[..., None], -torch.inf).softmax(1)
        return self.query(weights.mT @ tokens) / 4

    def skill(self, sentences: Sequence[str]) -> Tensor:
        """[Q, skills]: the logits of the kind of task that each sentence asks for."""
        assert self.verb is not None
        tokens, mask = self._tokens(sentences)
        return self.verb((tokens * mask[..., None]).sum(1) / mask.sum(1, keepdim=True))

    @torch.no_grad()
    def cached(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The queries and skill probabilities. While frozen, each sentence is computed once."""
        weight = self.query.weight
        if self.training or weight.requires_grad or len(self._cache) > _CACHE_SIZE:
            self._cache.clear()
        for text in dict.fromkeys(sentences):
            if text not in self._cache:
                self._cache[text] = self._read_once(text)
        queries, skills = zip(*map(self._cache.__getitem__, sentences), strict=True)
        return send(torch.cat(queries), weight.device), send(torch.cat(skills), weight.device)

    def _read_once(self, text: str) -> tuple[Tensor, Tensor]:
        """Alone, so that its last bits never depend on the others."""
        skill = self.skill([text]).softmax(-1) if self.verb else torch.zeros(1, 0)
        return self([text]).cpu(), skill.cpu()

    def train(self, mode: bool = True) -> Self:
        self._cache.clear()
        return super().train(mode)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._cache.clear()
        super()._load_from_state_dict(*arguments, **options)

    def _tokens(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        device = self.query.weight.device
        tokens, mask = (send(x, device) for x in self._words(sentences))
        # Heavy dropout makes up for the paraphrases that training lacks.
        return functional.dropout(tokens, 0.5, self.training), mask
