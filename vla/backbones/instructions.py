"""A short embedding of an instruction, from a frozen sentence encoder."""

import hashlib
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vla.backbones.backbone import InstructionEncoder
from vla.backbones.hashed_words import hashed
from vla.backbones.text import sentence_encoder
from vla.errors import HoneError
from vla.transfer import indices, send
from vla.words import words

_SHRINKAGE = 0.1
"""Added to the paraphrases' covariance, as a fraction of its mean variance."""
_RANK_TOLERANCE = 1e-3
"""A direction with a singular value below this fraction of the largest is left out."""
_TOO_NEAR, _SAME = 0.05, 1e-3
"""Distances between two tasks' embeddings, which are usually 2 or more apart."""
_HASH = 0.5
"""The weight of a hash that is added to the encoder's mean token."""


class InstructionEmbedding(InstructionEncoder):
    """The encoder's mean token, projected on the directions that tell tasks apart.

    Sentences for two tasks often differ in one word, and two for one task in most. So the
    projection is that of linear discriminant analysis. Until it is fitted, it is random.

    Where the encoder cannot read a task's sentence, or reads two tasks' alike, a hash of the
    sentence is added to its mean token.
    """

    hashes_unreadable: Tensor | None
    """It exists if training had sentences that the encoder cannot read. If not, any is refused."""
    alike: Tensor | None
    """[N]: the digests of the sentences that it read alike."""

    def __init__(self, model: str, size: int) -> None:
        super().__init__()
        self.size, self._model, width = size, model, sentence_encoder(model).width
        self.mean = nn.Buffer(torch.zeros(width))
        self.projection = nn.Buffer(torch.randn(width, size) / width**0.5)
        self.register_optional("hashes_unreadable", torch.bool)
        self.register_optional("alike", torch.int64, None)
        self._alike: set[int] = set()

    def changed(self) -> None:
        self._alike = set() if self.alike is None else set(self.alike.tolist())

    def forward(self, sentences: Sequence[str]) -> Tensor:
        """[B, size]."""
        places = {text: place for place, text in enumerate(dict.fromkeys(sentences))}
        pooled = send(self._pooled(list(places)).to(self.mean.dtype), self.mean.device)
        embedded = (pooled - self.mean) @ self.projection
        return embedded[indices([places[text] for text in sentences], embedded)]

    def fit(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """`paraphrases` has, for each task, the sentences that ask for it."""
        if not paraphrases:
            return
        self.read_ahead(sentences := [text for group in paraphrases for text in group])
        unreadable = any(map(sentence_encoder(self._model).unreadable, sentences))
        self.store("hashes_unreadable", unreadable or None)
        self.store("alike", None)
        self._project(paraphrases)
        if pairs := self._near(paraphrases, _TOO_NEAR):
            texts = (text for pair in pairs for task in pair for text in paraphrases[task])
            self.store("alike", sorted(set(map(_digest, texts))))
            self._project(paraphrases)
            self.check(paraphrases)

    def check(self, paraphrases: Sequence[Sequence[str]]) -> None:
        self.read_ahead([text for group in paraphrases for text in group])
        for pair in self._near(paraphrases, _SAME)[:1]:
            one, other = (paraphrases[task][0][:200] for task in pair)
            raise HoneError(
                f"This policy cannot tell the instruction {one!r} from {other!r}. Reword one, or "
                "train a new policy on both, with a larger policy.backbone.text_size if need be."
            )

    def _near(self, paraphrases: Sequence[Sequence[str]], within: float) -> list[tuple[int, int]]:
        """The pairs of tasks that have different words, and mean embeddings as near as that."""
        if not paraphrases:
            return []
        centres = torch.stack([self(group).mean(0) for group in paraphrases]).double()
        tokens = [set(map(words, group)) for group in paraphrases]
        return [
            (first + row, other)
            for first in range(0, len(centres), 256)
            for row, other in (torch.cdist(centres[first:][:256], centres) < within)
            .nonzero()
            .tolist()
            if first + row < other and tokens[first + row].isdisjoint(tokens[other])
        ]

    def _project(self, paraphrases: Sequence[Sequence[str]]) -> None:
        tasks = [self._pooled(x).double() for x in paraphrases]
        means = torch.stack([x.mean(0) for x in tasks])
        self.mean.copy_(means.mean(0))
        between = means - means.mean(0)
        within = torch.cat([x - x.mean(0) for x in tasks])
        if not between.any():  # Of one task, whose paraphrases must then all read alike.
            self.projection.mul_(not within.any())
            return
        covariance = within.T @ within / len(within)
        ridge = _SHRINKAGE * covariance.diagonal().mean() + 1e-4 * between.square().mean()
        variances, axes = torch.linalg.eigh(covariance + ridge * torch.eye(len(covariance)))
        whiten = axes / variances.sqrt()
        _, singular, directions = torch.linalg.svd(between @ whiten, full_matrices=False)
        count = min(int((singular > _RANK_TOLERANCE * singular[0]).sum()), self.size)
        self.projection.zero_()
        self.projection[:, :count] = whiten @ directions[:count].T / singular[:count]
        self.projection.mul_(len(tasks) ** 0.5 * min(1.0, (12 / count) ** 0.5))

    def read_ahead(self, sentences: Sequence[str]) -> None:
        sentence_encoder(self._model).read_ahead(sentences)

    def _pooled(self, sentences: Sequence[str]) -> Tensor:
        return torch.stack(list(map(self._mean_token, sentences)))

    def _mean_token(self, text: str) -> Tensor:
        encoder = sentence_encoder(self._model)
        if self.hashes_unreadable is None:
            encoder.require_readable(text, "Reword it, or train a new policy on such sentences.")
        mean = encoder.tokens(text).mean(0)
        if encoder.unreadable(text) or (self._alike and _digest(text) in self._alike):
            return mean + _HASH * hashed(" ".join(words(text)), len(mean))
        return mean


def _digest(text: str) -> int:
    tokens = " ".join(words(text)).encode(errors="surrogatepass")
    return int.from_bytes(hashlib.shake_128(tokens).digest(7))
