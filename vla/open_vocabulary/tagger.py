"""Reads an instruction: a tagger over a frozen language model says what each word does."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import rnn

from vla.backbones.text import sentence_encoder
from vla.buffers import OptionalBuffers
from vla.open_vocabulary.word_encoder import WORD, word_encoder
from vla.referring import Kind, Relation, Role, Sentence, text_of
from vla.transforms import Standardize

ROLES: tuple[Role, ...] = get_args(Role)
KINDS: tuple[Kind, ...] = get_args(Kind)
RELATIONS: tuple[Relation, ...] = get_args(Relation)
_HIDDEN, _IGNORED = 96, -100


@dataclass
class Description:
    """All that an instruction says of one object."""

    words: list[str] = field(default_factory=list)
    noun: str | None = None
    colours: list[str] = field(default_factory=list)
    not_colours: list[str] = field(default_factory=list)
    relation: Relation | None = None
    before: str = field(default="", compare=False)
    """The instruction up to its first word."""

    def __str__(self) -> str:
        return " ".join(self.words)


Parse = dict[Role, list[Description]]
"""Each role's descriptions, in the order in which they are said."""


class Tagger(OptionalBuffers):
    phrases: Tensor | None
    """[N, D]: the sentence embedding of each way in which its training said a relation."""
    relations: Tensor | None
    """long [N]: which one each means. A new phrase means what the nearest of these does."""

    def __init__(self, word_model: str, text_model: str) -> None:
        super().__init__()
        self._word_model, self._text_model = word_model, text_model
        width, tags = word_encoder(word_model).width, 1 + len(ROLES) + len(KINDS)
        self.norm, self.project = Standardize(width), nn.Linear(width, _HIDDEN)
        self.context = nn.GRU(_HIDDEN, _HIDDEN // 2, batch_first=True, bidirectional=True)
        self.from_word, self.from_context = nn.Linear(width, tags), nn.Linear(2 * _HIDDEN, tags)
        nn.init.zeros_(self.from_word.weight)
        self.register_optional("phrases", torch.float32, None, None)
        self.register_optional("relations", torch.long, None)

    def embed(self, texts: Sequence[str]) -> list[Tensor]:
        return word_encoder(self._word_model)([" ".join(text.lower().split()) for text in texts])

    def fit_statistics(self, sentences: Sequence[Sentence], embedded: Sequence[Tensor]) -> None:
        self.norm.fit(torch.cat(list(embedded)))
        said = {p.text.strip(): p.meaning for own in sentences for p in own if p.kind == "relation"}
        self.store("phrases", torch.stack(list(map(self._phrase, said))))
        self.store("relations", list(map(RELATIONS.index, said.values())))

    def forward(self, text: str) -> Parse:
        text = " ".join(text.lower().split())
        if self.phrases is None or self.relations is None or not (words := [*WORD.finditer(text)]):
            return {}
        roles, kinds = (own[0].argmax(-1).tolist() for own in self._logits(self.embed([text])))
        parse: Parse = {}
        relations: dict[int, str] = {}
        for (role, kind), group in groupby(zip(roles, kinds, words, strict=True), lambda t: t[:2]):
            if not role:
                continue
            span = [word for *_, word in group]
            said = text[span[0].start() : span[-1].end()]
            described = parse.setdefault(ROLES[role - 1], [Description()])
            if KINDS[kind] == "noun" and described[-1].noun:
                described.append(Description())
            own = described[-1]
            own.before = own.before if own.words else text[: span[0].start()]
            own.words.append("not " * (KINDS[kind] == "not_colour") + said)
            match KINDS[kind]:
                case "noun":
                    own.noun = said
                case "colour":
                    own.colours.append(said)
                case "not_colour":
                    own.not_colours.append(said)
                case "relation":
                    relations[role] = whole = f"{relations.get(role, '')} {said}"
                    nearest = (self.phrases.cpu() @ self._phrase(whole)).argmax()
                    own.relation = RELATIONS[int(self.relations[nearest])]
        return parse

    def losses(self, embedded: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        """[B]."""
        logits = self._logits(embedded)
        truth = rnn.pad_sequence(list(labels), True, _IGNORED).to(logits[0].device)
        roles, kinds = (
            functional.cross_entropy(x.mT, y, reduction="none", label_smoothing=0.05).sum(1)
            for x, y in zip(logits, truth.unbind(-1), strict=True)
        )
        return roles + 3 * kinds

    def _logits(self, embedded: Sequence[Tensor]) -> Sequence[Tensor]:
        """Of each word's role, where 0 is none, and of its kind."""
        words = self.norm(rnn.pad_sequence(list(embedded), True).to(self.project.weight))
        # Heavy dropout makes up for the words and patterns that training lacks.
        words = functional.dropout(words, 0.4, self.training) / 4
        own = self.project(words).tanh()
        packed = rnn.pack_padded_sequence(own, list(map(len, embedded)), True, enforce_sorted=False)
        context = rnn.pad_packed_sequence(self.context(packed)[0], True)[0]
        logits: Tensor = self.from_word(words) + self.from_context(torch.cat([own, context], -1))
        return logits.tensor_split([1 + len(ROLES)], -1)

    def _phrase(self, text: str) -> Tensor:
        tokens = sentence_encoder(self._text_model).tokens(text.strip())
        return functional.normalize(tokens.mean(0), dim=0)


def labels_of(sentence: Sentence) -> Tensor:
    """long [words, 2]: each word's role, where 0 is none, and its kind."""
    owners = [phrase for phrase in sentence for _ in phrase.text]
    phrases = [owners[word.start()] for word in WORD.finditer(text_of(sentence))]
    return torch.tensor(
        [
            [1 + ROLES.index(own.role), KINDS.index(own.kind)]
            if own.role and own.kind
            else [0, _IGNORED]
            for own in phrases
        ]
    )
