"""A frozen, pretrained sentence encoder that reads each sentence once."""

import functools
import os
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vla.errors import HoneError

MAX_TOKENS = 128
_BATCH = 32


class SentenceEncoder:
    """It runs on the CPU and is not a Module: checkpoints name it, and do not hold its weights."""

    def __init__(self, name: str) -> None:
        self.source = os.environ.get("HONE_TEXT_MODEL") or name
        self._tokenizer, self._model = _load(self.source)
        self.width: int = self._model.config.hidden_size
        self._embed = functools.lru_cache(maxsize=8192)(self._run)
        self._read: dict[str, Tensor] = {}

    def __call__(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each token's embedding [Q, L, width], and which are real and not padding [Q, L]."""
        return padded(list(map(self.tokens, sentences)))

    def tokens(self, sentence: str) -> Tensor:
        """[L, width]."""
        return self._read[sentence] if sentence in self._read else self._embed(sentence)

    def read_ahead(self, sentences: Sequence[str]) -> None:
        """Read them in batches of equal length, several times as fast as one by one.

        The last bits of a result depend on its batch. So a run gives the same list each time,
        before it asks for any of them.
        """
        by_length = defaultdict(list)
        for sentence in dict.fromkeys(sentences):
            if sentence not in self._read:
                by_length[len(self._tokenizer.tokenize(sentence))].append(sentence)
        for alike in by_length.values():
            for batch in (alike[i : i + _BATCH] for i in range(0, len(alike), _BATCH)):
                self._read.update(zip(batch, self._hidden(batch), strict=True))

    def _run(self, sentence: str) -> Tensor:
        return self._hidden([sentence])[0]

    @torch.no_grad()
    def _hidden(self, sentences: list[str]) -> Tensor:
        inputs = self._tokenizer(
            sentences, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )
        hidden: Tensor = self._model(**inputs).last_hidden_state
        return torch.nn.functional.layer_norm(hidden, hidden.shape[-1:])


def padded(sentences: list[Tensor]) -> tuple[Tensor, Tensor]:
    """Each sentence's tokens in one tensor, and which of those are not padding."""
    lengths = torch.tensor([len(sentence) for sentence in sentences])
    tokens = pad_sequence(sentences, batch_first=True)
    return tokens, torch.arange(tokens.shape[1]) < lengths[:, None]


@functools.cache
def sentence_encoder(name: str) -> SentenceEncoder:
    """The process's one encoder of that name."""
    return SentenceEncoder(name)


def _load(name: str) -> tuple[Any, Any]:
    from transformers import AutoModel, AutoTokenizer
    from transformers.utils import logging

    def load(**options: Any) -> tuple[Any, Any]:
        source, options["trust_remote_code"] = os.path.expanduser(name), False
        model = AutoModel.from_pretrained(source, use_safetensors=True, **options)
        return AutoTokenizer.from_pretrained(source, **options), model.eval()

    logging.disable_progress_bar()
    with torch.random.fork_rng([]):  # Callers' random numbers must not depend on who loads first.
        try:
            try:
                return load(local_files_only=True)  # No waiting on a network that is not needed.
            except (OSError, ValueError):
                return load()
        except (OSError, ValueError, SafetensorError) as error:
            raise HoneError(
                f"Cannot load the sentence encoder {name!r}: {str(error).splitlines()[0]}\n"
                "Its first use needs access to the Hugging Face Hub. Without that, set the "
                "environment variable HONE_TEXT_MODEL to a folder that holds the same model."
            ) from error
