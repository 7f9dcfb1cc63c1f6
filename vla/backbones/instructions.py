"""A short embedding of an instruction, from a frozen sentence encoder."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vla.backbones.text import sentence_encoder

_SHRINKAGE = 0.1
"""Added to the paraphrases' covariance, as a share of its mean variance."""
_FAINTEST = 1e-3
"""A direction in which tasks differ less than this share of the most is left out."""


class InstructionEmbedding(nn.Module):
    """The encoder's mean token, projected on the directions that tell tasks apart.

    Sentences for two tasks often differ in one word, and two for one task in most. So the
    projection is that of linear discriminant analysis. Until it is fitted, it is random.
    """

    mean: Tensor
    projection: Tensor

    def __init__(self, model: str, size: int) -> None:
        super().__init__()
        self.size, self._model, width = size, model, sentence_encoder(model).width
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("projection", torch.randn(width, size) / width**0.5)

    def forward(self, sentences: Sequence[str]) -> Tensor:
        """[B, size]."""
        places = {text: place for place, text in enumerate(dict.fromkeys(sentences))}
        embedded = (self._pooled(list(places)).to(self.mean) - self.mean) @ self.projection
        return embedded[[places[text] for text in sentences]]

    def fit(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """`paraphrases` has, for each task, the sentences that ask for it."""
        self.read_ahead([text for own in paraphrases for text in own])
        tasks = [self._pooled(own).double() for own in paraphrases]
        means = torch.stack([own.mean(0) for own in tasks])
        self.mean.copy_(means.mean(0))
        between = means - means.mean(0)
        within = torch.cat([own - own.mean(0) for own in tasks])
        if not between.any():  # Of one task, whose paraphrases must then all read alike.
            self.projection *= not within.any()
            return
        covariance = within.T @ within / len(within)
        ridge = _SHRINKAGE * covariance.diagonal().mean() + 1e-4 * between.square().mean()
        variances, axes = torch.linalg.eigh(covariance + ridge * torch.eye(len(covariance)))
        whiten = axes / variances.sqrt()
        _, spreads, directions = torch.linalg.svd(between @ whiten, full_matrices=False)
        count = min(int((spreads > _FAINTEST * spreads[0]).sum()), self.size)
        self.projection.zero_()
        self.projection[:, :count] = whiten @ directions[:count].T / spreads[:count]
        self.projection *= len(tasks) ** 0.5 * min(1.0, (12 / count) ** 0.5)

    def read_ahead(self, sentences: Sequence[str]) -> None:
        sentence_encoder(self._model).read_ahead(sentences)

    def _pooled(self, sentences: Sequence[str]) -> Tensor:
        encoder = sentence_encoder(self._model)
        return torch.stack([encoder.tokens(text).mean(0) for text in sentences])
