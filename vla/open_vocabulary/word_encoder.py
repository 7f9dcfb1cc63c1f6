"""A frozen language model's embedding of each word of a sentence."""

import functools
import re
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from vla.backbones.text import MAX_TOKENS, batches_by_length
from vla.errors import HoneError
from vla.pretrained.models import fastest_dtype, load_text_model

WORD = re.compile(r"\w+(?:['\u2019]\w+)?|[^\w\s]")
_LAYER = -3
"""The last layers have turned to predicting tokens, and say less of a word's part in a sentence."""


class WordEncoder:
    """It runs on the CPU and is not a Module: checkpoints name it, and do not hold its weights."""

    def __init__(self, name: str) -> None:
        self._model, self._tokenizer = load_text_model(name, fastest_dtype(torch.device("cpu")))
        self.width: int = self._model.config.hidden_size

    @torch.no_grad()
    def __call__(self, sentences: Sequence[str]) -> list[Tensor]:
        """float16 [words, width] for each, with a row for every match of `WORD`."""
        tokens = self._tokenizer(
            list(sentences), return_offsets_mapping=True, split_special_tokens=True, verbose=False
        )
        if (longest := max(map(len, tokens.input_ids))) > MAX_TOKENS:
            raise HoneError(
                f"An instruction has {longest:,} tokens, and the most is {MAX_TOKENS}. Shorten it."
            )
        found = {}
        for batch in batches_by_length(range(len(sentences)), lambda n: len(tokens.input_ids[n])):
            ids = torch.tensor([tokens.input_ids[number] for number in batch])
            hidden = self._model(ids, output_hidden_states=True).hidden_states[_LAYER].float()
            for number, own in zip(batch, hidden, strict=True):
                first, last = torch.tensor(tokens.offset_mapping[number]).T
                words = torch.tensor([word.span() for word in WORD.finditer(sentences[number])])
                within = (last > words[:, :1]) & (first < words[:, 1:])
                found[number] = functional.layer_norm(within.float() @ own, [self.width]).half()
        return [found[number] for number in range(len(sentences))]


@functools.cache
def word_encoder(name: str) -> WordEncoder:
    """The process's one encoder of that name."""
    return WordEncoder(name)
