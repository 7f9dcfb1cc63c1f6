"""Reads an instruction: a tagger over a frozen sentence encoder says what each word does."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import get_args

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.backbones.text import sentence_encoder
from vla.referring import Kind, Relation, Role, Sentence, text_of

ROLES: tuple[Role, ...] = get_args(Role)
KINDS: tuple[Kind, ...] = get_args(Kind)
RELATIONS: tuple[Relation, ...] = get_args(Relation)
_WORD = re.compile(r"\w+(?:['\u2019]\w+)?|[^\w\s]")
_HIDDEN, _IGNORED = 96, -100


@dataclass
class Description:
    """All that an instruction says of one object."""

    words: list[str] = field(default_factory=list)
    noun: str | None = None
    colours: list[str] = field(default_factory=list)
    not_colours: list[str] = field(default_factory=list)
    relation: Relation | None = None

    def __str__(self) -> str:
        return " ".join(self.words)


Parse = dict[Role, list[Description]]
"""Each role's descriptions, in the order in which they are said."""


class Tagger(nn.Module):
    def __init__(self, text_model: str) -> None:
        super().__init__()
        self._text_model, width = text_model, sentence_encoder(text_model).width
        self.project = nn.Linear(2 * width, _HIDDEN)
        self.context = nn.GRU(_HIDDEN, _HIDDEN, 2, batch_first=True, bidirectional=True)
        self.tags = nn.Linear(3 * _HIDDEN, 1 + len(ROLES) + len(KINDS))
        self.relation = nn.Linear(width, len(RELATIONS), bias=False)
        nn.init.zeros_(self.relation.weight)

    def embed(self, texts: Sequence[str]) -> list[Tensor]:
        """[words, 2 width] each: a word's embedding in its sentence, and by itself."""
        encoder = sentence_encoder(self._text_model)
        found = [list(_WORD.finditer(text)) for text in texts]
        within = encoder.spans(texts, [[word.span() for word in own] for own in found])
        distinct = list(dict.fromkeys(word[0].casefold() for own in found for word in own))
        spans = encoder.spans(distinct, [[(0, len(word))] for word in distinct])
        alone = dict(zip(distinct, spans, strict=True))
        return [
            torch.cat([own, torch.cat([alone[word[0].casefold()] for word in words])], -1).half()
            for own, words in zip(within, found, strict=True)
        ]

    def forward(self, text: str) -> Parse:
        if not (words := _WORD.findall(text)):
            return {}
        sentence_encoder(self._text_model).require_readable(text, "Reword it.")
        roles, kinds, relations = (own[0] for own in self._logits(self.embed([text])))
        tags = list(zip(roles.argmax(-1).tolist(), kinds.argmax(-1).tolist(), strict=True))
        parse: Parse = {}
        for (role, kind), group in groupby(range(len(words)), tags.__getitem__):
            if not role:
                continue
            places = list(group)
            said = " ".join(words[place] for place in places)
            described = parse.setdefault(ROLES[role - 1], [Description()])
            if KINDS[kind] == "noun" and described[-1].noun:
                described.append(Description())
            own = described[-1]
            own.words.append("not " * (KINDS[kind] == "not_colour") + said)
            match KINDS[kind]:
                case "noun":
                    own.noun = said
                case "colour":
                    own.colours.append(said)
                case "not_colour":
                    own.not_colours.append(said)
                case "relation":
                    alike = [place for place, tag in enumerate(tags) if tag == (role, kind)]
                    own.relation = RELATIONS[int(relations[alike].sum(0).argmax())]
        return parse

    def losses(self, embedded: Sequence[Tensor], labels: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        """The loss [B], and whether every word of each sentence is tagged right."""
        roles, kinds, relations = self._logits(embedded)
        truth = nn.utils.rnn.pad_sequence(list(labels), True, _IGNORED).to(roles.device)
        role, kind, relation = truth.unbind(-1)
        # The words of one relation vote together, since "on the" alone says nothing.
        together = (role[:, :, None] == role[:, None]) & (relation[:, None] != _IGNORED)
        pairs = (roles, role), (kinds, kind), (together.float() @ relations, relation)
        loss = sum(functional.cross_entropy(x.mT, y, reduction="none").sum(1) for x, y in pairs)
        right = torch.stack([(x.argmax(-1) == y) | (y == _IGNORED) for x, y in pairs])
        return torch.as_tensor(loss), right.all(0).all(1)

    def _logits(self, embedded: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        words = nn.utils.rnn.pad_sequence(list(embedded), True).to(self.project.weight)
        # Heavy dropout makes up for the words and patterns that training lacks.
        words = functional.dropout(words, 0.4, self.training) / 2
        own = self.project(words).tanh()
        lengths = list(map(len, embedded))
        packed = nn.utils.rnn.pack_padded_sequence(own, lengths, True, enforce_sorted=False)
        context = nn.utils.rnn.pad_packed_sequence(self.context(packed)[0], True)[0]
        roles, kinds = self.tags(torch.cat([own, context], -1)).split(
            [1 + len(ROLES), len(KINDS)], -1
        )
        return roles, kinds, self.relation(words[..., words.shape[-1] // 2 :]) / 8


def labels_of(sentence: Sentence) -> Tensor:
    """long [words, 3]: each word's role (0 for none), kind and relation."""
    owners = [phrase for phrase in sentence for _ in phrase.text]
    phrases = [owners[word.start()] for word in _WORD.finditer(text_of(sentence))]
    return torch.tensor(
        [
            [
                1 + ROLES.index(own.role) if own.role else 0,
                KINDS.index(own.kind) if own.kind else _IGNORED,
                RELATIONS.index(own.meaning) if own.kind == "relation" else _IGNORED,
            ]
            for own in phrases
        ]
    )
