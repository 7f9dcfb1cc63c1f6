"""Features [B, H] to the logits [B, L, bins] of L tokens, at once or one after another."""

import inspect
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from vla.layers import mlp

Choose = Callable[[Tensor, slice], Tensor]
"""Picks tokens [B, n] from the logits [B, n, bins] at n of the L positions."""
_SIZE, _HEADS = 48, 2
"""The transformer's embedding size, and its number of attention heads."""


class ParallelDecoder(nn.Module):
    def __init__(self, width: int, hidden: Sequence[int], length: int, bins: int) -> None:
        super().__init__()
        self._shape, self.net = (length, bins), mlp(width, hidden, length * bins, last_gain=0.1)

    def forward(self, features: Tensor, tokens: Tensor | None = None) -> Tensor:
        return self.net(features).unflatten(-1, self._shape)

    def decode(self, features: Tensor, choose: Choose) -> tuple[Tensor, Tensor]:
        """The tokens, and the logits that they were picked from."""
        logits = self(features)
        return choose(logits, slice(None)), logits


class CausalDecoder(nn.Module):
    """A small Llama. Each position gets the previous token, and its own view of the features."""

    def __init__(
        self, width: int, hidden: Sequence[int], length: int, bins: int, layers: int
    ) -> None:
        from transformers import LlamaConfig, LlamaModel

        super().__init__()
        self._first = bins
        self.context = ParallelDecoder(width, hidden, length, _SIZE)
        config = LlamaConfig(
            vocab_size=bins + 1,
            hidden_size=_SIZE,
            intermediate_size=2 * _SIZE,
            num_hidden_layers=layers,
            num_attention_heads=_HEADS,
            bos_token_id=self._first,
            eos_token_id=None,
        )
        self.transformer, self.out = LlamaModel(config), nn.Linear(_SIZE, bins)
        self._cache_name = cache_keyword(self.transformer)

    def forward(self, features: Tensor, tokens: Tensor) -> Tensor:
        """All the logits in one pass, given all the `tokens` [B, L]."""
        before = nn.functional.pad(tokens[:, :-1], (1, 0), value=self._first)
        inputs = self.context(features) + self.transformer.embed_tokens(before)
        # Without a mask, Llama would have the host look for packed sequences.
        sees = tokens.new_ones(1, 1, tokens.shape[1], tokens.shape[1], dtype=torch.bool).tril()
        output = self.transformer(inputs_embeds=inputs, attention_mask=sees, use_cache=False)
        return self.out(output.last_hidden_state)

    def decode(self, features: Tensor, choose: Choose) -> tuple[Tensor, Tensor]:
        """As `ParallelDecoder.decode`, but one position at a time, with a KV cache."""
        from transformers import DynamicCache

        tokens = [torch.full((len(features), 1), self._first, device=features.device)]
        logits, cache = [], {self._cache_name: DynamicCache(config=self.transformer.config)}
        for i, context in enumerate(self.context(features).split(1, 1)):
            inputs = context + self.transformer.embed_tokens(tokens[-1])
            output = self.transformer(inputs_embeds=inputs, use_cache=True, **cache)
            logits.append(self.out(output.last_hidden_state))
            tokens.append(choose(logits[-1], slice(i, i + 1)))
        return torch.cat(tokens[1:], 1), torch.cat(logits, 1)


def cache_keyword(model: nn.Module) -> str:
    """The argument by which `model` takes its KV cache, which depends on transformers' version."""
    return "cache" if "cache" in inspect.signature(model.forward).parameters else "past_key_values"
