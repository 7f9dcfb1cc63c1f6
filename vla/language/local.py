"""A chat model from transformers, in this process, whose decoding llguidance constrains."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from operator import eq
from pathlib import Path
from typing import Any

import torch
from jinja2 import TemplateError
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from torch import Tensor
from transformers.cache_utils import DynamicLayer

from vla.errors import HoneError
from vla.heads.decoders import cache_keyword
from vla.language.model import InvalidAnswerError, LanguageModel, Message, Schema
from vla.pretrained.models import causal_lm, special_token_escaper

_KEPT_PROMPTS = 3
"""How many unlike prompts keep their keys and values, for callers that ask in several steps."""


@dataclass(eq=False)
class _Context:
    """Tokens that the model has read, and their keys and values."""

    tokens: list[int] = field(default_factory=list)
    cache: Any = None


class LocalModel(LanguageModel):
    """Tokens that the schema forces are read in one pass, with the token that was chosen."""

    def __init__(self, folder: Path, device: torch.device, max_tokens: int, section: str) -> None:
        model, self._tokenizer = causal_lm(folder, f"{section}.model")
        self._model, self._max_tokens, self._section = model.to(device), max_tokens, section
        self._escape = special_token_escaper(self._tokenizer)
        self._vocabulary = from_tokenizer(self._tokenizer)
        self._contexts: list[_Context] = []

    @torch.inference_mode()
    def complete(self, messages: Sequence[Message], schema: Schema) -> str:
        grammar = LLMatcher.grammar_from_json_schema(
            schema,  # Spaced as by json.dumps, so that no token is spent on choosing a layout.
            {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "},
        )
        matcher = LLMatcher(self._vocabulary, grammar, log_level=0)
        prompt, answer = self._prompt(messages), list[int]()
        context = self._context_for(prompt)
        while not matcher.is_stopped():
            if len(answer) >= self._max_tokens:
                raise InvalidAnswerError(
                    f"The language model's answer is over {self._max_tokens} tokens. "
                    f"Raise {self._section}.max_tokens."
                )
            if not (tokens := matcher.compute_ff_tokens()):
                bias = torch.frombuffer(bytearray(matcher.compute_logit_bias()), dtype=torch.uint8)
                logits = self._logits(context, prompt + answer)
                allowed = bias[: len(logits)].nonzero()[:, 0]
                tokens = [int(allowed[logits[allowed].argmax()])]
            matcher.consume_tokens(tokens)
            answer += tokens
        if matcher.is_error():
            raise ValueError(f"Cannot decode under this schema: {matcher.get_error()}")
        self._contexts = [context, *self._contexts][:_KEPT_PROMPTS]
        return self._vocabulary.decode_str(answer)

    def _prompt(self, messages: Sequence[Message]) -> list[int]:
        chat = [{"role": m.role, "content": self._escape(m.content)} for m in messages]
        try:
            text = self._tokenizer.apply_chat_template(
                chat, add_generation_prompt=True, tokenize=False, enable_thinking=False
            )
        except TemplateError as error:
            raise HoneError(
                f"The model's chat template refuses the prompt ({error}). Set "
                f"{self._section}.model to one that takes a system message."
            ) from error
        if text.rstrip().endswith("<think>"):  # The schema leaves no room to reason.
            text += "\n</think>\n\n"
        tokens = self._tokenizer.encode(text, add_special_tokens=False)
        limit = getattr(self._model.config, "max_position_embeddings", None)
        if limit and len(tokens) + self._max_tokens > limit:
            raise HoneError(
                f"The prompt has {len(tokens)} tokens, and with an answer the model takes {limit}. "
                f"Shorten it, or set {self._section}.model to one with a longer context."
            )
        return tokens

    def _context_for(self, prompt: list[int]) -> _Context:
        """A kept context, cut back to what it shares with `prompt`, if that is a third of it."""

        def shared(context: _Context) -> int:
            return sum(takewhile(bool, map(eq, context.tokens, prompt[:-1])))

        best = max(self._contexts, key=shared, default=_Context())
        layers = best.cache.layers if best.cache else [None]
        # Sliding windows and recurrent states cannot be cut back.
        if 3 * shared(best) < len(best.tokens) or set(map(type, layers)) != {DynamicLayer}:
            return _Context()
        self._contexts.remove(best)  # It is kept again only if the answer is finished.
        if surplus := len(best.tokens) - shared(best):
            best.cache.crop(-surplus)
            del best.tokens[-surplus:]
        return best

    def _logits(self, context: _Context, tokens: list[int]) -> Tensor:
        """Of the token after `tokens`, which begin with the context's."""
        unread = torch.tensor([tokens[len(context.tokens) :]], device=self._model.device)
        name = cache_keyword(self._model)
        output = self._model(unread, use_cache=True, logits_to_keep=1, **{name: context.cache})
        context.tokens, context.cache = tokens, output[name]
        return output.logits[0, -1].float().cpu()
