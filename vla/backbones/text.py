"""A frozen, pretrained sentence encoder, with a cache."""

import functools
import os
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from typing import Any, TypeVar

import torch
from safetensors import SafetensorError
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vla.errors import HoneError
from vla.threads import run_tasks
from vla.words import words

T = TypeVar("T")
MAX_TOKENS = 128
_BATCH = 32
_FIX = (
    "Reword it, or train a policy that can: policy=general, policy=plain, or one with a "
    "multilingual policy.backbone.text_model."
)


class SentenceEncoder:
    """It runs on the CPU and is not a Module: checkpoints name it, and do not hold its weights."""

    def __init__(self, name: str) -> None:
        self.source = os.environ.get("HONE_TEXT_MODEL") or name
        self._tokenizer, self._model = _load(self.source)
        self.width: int = self._model.config.hidden_size
        self._embed = functools.lru_cache(maxsize=8192)(lambda text: self._hidden([text])[0])
        self.unreadable = functools.lru_cache(maxsize=8192)(self._unreadable)
        self._read: dict[str, Tensor] = {}

    def __call__(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each token's embedding [Q, L, width], and which are real and not padding [Q, L]."""
        for sentence in sentences:
            self.require_readable(sentence)
        return padded(list(map(self.tokens, sentences)))

    def require_readable(self, sentence: str, fix: str = _FIX) -> None:
        if cause := self.unreadable(sentence):
            raise HoneError(
                f"The sentence encoder {self.source} cannot read the instruction "
                f"{sentence[:200]!r}: {cause}. {fix}"
            )

    def require_distinct(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """Raise unless it reads each sentence whole, and no two of different tasks as the same."""
        known: dict[tuple[str, ...], tuple[int, str]] = {}
        for task, texts in enumerate(paraphrases):
            for text in texts:
                self.require_readable(text)
                tokens = tuple(self._tokenizer.tokenize(text, verbose=False))
                first, other = known.setdefault(tokens, (task, text))
                if first != task and words(other) != words(text):
                    raise HoneError(
                        f"The sentence encoder {self.source} cannot tell the instruction "
                        f"{text[:200]!r} from {other[:200]!r}. {_FIX}"
                    )

    def vocabulary(self) -> list[str]:
        return sorted(word for word in self._tokenizer.get_vocab() if word.isalpha() and word[3:])

    def tokens(self, sentence: str) -> Tensor:
        """[L, width], of as much of it as can be read."""
        return self._read[sentence] if sentence in self._read else self._embed(sentence)

    def read_ahead(self, sentences: Sequence[str]) -> None:
        """Encode and cache them in batches of equal length, which is several times faster.

        The last bits of a result depend on its batch. So a run gives the same list each time,
        before it asks for any of them.
        """
        new = [sentence for sentence in dict.fromkeys(sentences) if sentence not in self._read]
        tokenize = functools.partial(self._tokenizer.tokenize, verbose=False)
        batches = batches_by_length(new, lambda text: len(tokenize(text)))
        hidden = run_tasks([functools.partial(self._encode, self._ids(own)) for own in batches])
        self._read.update(zip(chain(*batches), chain(*hidden), strict=True))

    def _unreadable(self, sentence: str) -> str | None:
        """Why the tokenizer would lose part of it, or None."""
        tokenizer = self._tokenizer
        ids = tokenizer(sentence, verbose=False).input_ids
        if len(ids) > MAX_TOKENS:
            return f"it has {len(ids):,} tokens, and the most is {MAX_TOKENS}"
        if (unknown := tokenizer.unk_token_id) in ids:
            alone = (part for part in (*sentence, *sentence.split()) if part.strip())
            lost = next((part for part in alone if unknown in tokenizer(part).input_ids), sentence)
            return f"it has no token for {lost[:40]!r}"
        # An English model drops marks as accents, which in many scripts are vowels or consonants.
        kept = unicodedata.normalize("NFD", tokenizer.decode(ids))
        for sign in sentence:
            parts = unicodedata.normalize("NFD", sign)
            marks = [part for part in parts if unicodedata.category(part) == "Mn"]
            if any(mark not in kept and not "\u0300" <= mark <= "\u036f" for mark in marks):
                return f"it drops the mark of {sign!r}"
        return None

    def _hidden(self, sentences: list[str]) -> Tensor:
        return self._encode(self._ids(sentences))

    def _ids(self, sentences: list[str]) -> Any:
        return self._tokenizer(
            sentences, truncation=True, max_length=MAX_TOKENS, return_tensors="pt"
        )

    @torch.no_grad()
    def _encode(self, inputs: Any) -> Tensor:
        hidden: Tensor = self._model(**inputs).last_hidden_state
        return torch.nn.functional.layer_norm(hidden, hidden.shape[-1:])


def batches_by_length(items: Iterable[T], length: Callable[[T], int]) -> list[list[T]]:
    """In each, all have the same length, so that none needs padding."""
    by_length = defaultdict(list)
    for item in items:
        by_length[length(item)].append(item)
    return [own[i : i + _BATCH] for own in by_length.values() for i in range(0, len(own), _BATCH)]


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
