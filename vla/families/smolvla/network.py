"""SmolVLA's network (arXiv 2506.01844), under the names that its weights have.

The prefix is images, then text, then one token of state. Images and text attend to each other and
not to the state, so their keys and values can be worked out alone. The expert reads the prefix's
keys and values, layer by layer, and its actions attend causally among themselves.

Axes: B observations, P tokens of images and text, H actions, G key heads, D a head's width.
"""

import math
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import AutoModel, SmolVLMConfig, SmolVLMForConditionalGeneration

from vla.errors import HoneError
from vla.families.flow import apply_rope, time_embedding
from vla.families.smolvla.settings import SmolVLASettings
from vla.pretrained.tuning import Tuning

_ROTARY_BASE = 10_000
"""SmolVLA was trained with this, though its language model's config says 100,000."""


@dataclass(frozen=True)
class PrefixCache:
    """What the expert attends to."""

    layers: list[tuple[Tensor, Tensor]]
    """Keys and values [B, G, P + 1, D], for each of its layers."""
    mask: Tensor
    """[B, P + 1]: false for padding."""


class SmolVLANetwork(nn.Module):
    def __init__(self, settings: SmolVLASettings, vlm: SmolVLMConfig, tuning: Tuning) -> None:
        super().__init__()
        self._settings, self._run = settings, tuning.run
        vlm = deepcopy(vlm)
        text: Any = vlm.text_config
        if settings.num_vlm_layers > 0:
            text.num_hidden_layers = min(text.num_hidden_layers, settings.num_vlm_layers)
        depth = text.num_hidden_layers
        count = settings.num_expert_layers if settings.num_expert_layers > 0 else depth
        self._reads = range(0, depth, max(depth // count, 1))
        """The language model's layer for each of the expert's."""
        crosses = [settings.crosses(layer) for layer in range(count)]
        if depth % count or crosses != [settings.crosses(layer) for layer in self._reads]:
            raise HoneError(
                f"num_expert_layers={count} does not go with {depth} layers of language and "
                "that self_attn_every_n_layers. Restore the checkpoint's config.json."
            )
        self.vlm_width = text.hidden_size
        self.expert_width = width = int(text.hidden_size * settings.expert_width_multiplier)
        small = deepcopy(text)
        small.hidden_size, small.num_hidden_layers = width, count
        small.intermediate_size = 256 * math.ceil(4 * (2 * width // 3) / 256)
        expert = AutoModel.from_config(small)
        expert.embed_tokens = None
        keys = text.num_key_value_heads * text.head_dim
        for layer, cross in zip(expert.layers, crosses, strict=True):
            for name in ("k_proj", "v_proj") if cross else ():
                setattr(layer.self_attn, name, nn.Linear(keys, keys, bias=text.attention_bias))
        parts = {"vlm": SmolVLMForConditionalGeneration(vlm), "lm_expert": expert}
        self.vlm_with_expert: Any = nn.ModuleDict(parts)
        self.state_proj = nn.Linear(settings.max_state_dim, text.hidden_size)
        self.action_in_proj = nn.Linear(settings.max_action_dim, width)
        self.action_time_mlp_in = nn.Linear(2 * width, width)
        self.action_time_mlp_out = nn.Linear(width, width)
        self.action_out_proj = nn.Linear(width, settings.max_action_dim)

    @property
    def vlm(self) -> Any:
        return self.vlm_with_expert.vlm.model

    @property
    def expert(self) -> Any:
        return self.vlm_with_expert.lm_expert

    @property
    def language_layers(self) -> nn.ModuleList:
        """Those that the expert depends on. Of the last, it needs only the keys and values."""
        return self.vlm.text_model.layers[: self._reads[-1] + 1]

    def embed_images(self, pixels: Tensor) -> Tensor:
        """[B, 3, height, width] from -1 to 1, as tokens of the prefix."""
        tower = self.vlm.vision_model  # Its own `forward` has the host make a mask, and read it.
        grid = [side // tower.patch_size for side in pixels.shape[2:]]
        x = tower.embeddings(pixels, pixels.new_ones(len(pixels), *grid, dtype=torch.bool))
        patches = tower.post_layernorm(tower.encoder(inputs_embeds=x).last_hidden_state)
        return self.vlm.connector(patches).float() * math.sqrt(self.vlm_width)

    def embed_tokens(self, tokens: Tensor) -> Tensor:
        return self.vlm.text_model.embed_tokens(tokens).float()

    def read(self, x: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Of images and text [B, P, width]: keys and values [B, layers, G, P, D], and a summary."""
        keys, values, last = self._language(x, mask.cumsum(1) - 1, mask)
        summary = (last * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return torch.stack(keys, 1), torch.stack(values, 1), summary

    def append_state(
        self, keys: Tensor, values: Tensor, mask: Tensor, state: Tensor
    ) -> tuple[PrefixCache, Tensor]:
        """Add the token of the normalised `state` to what `read` gave. It has a summary too."""
        with _float32(state):
            padding = self.state_proj.in_features - state.shape[-1]
            x = self.state_proj(functional.pad(state, (0, padding)))[:, None]
        position, mask = mask.sum(1, keepdim=True), functional.pad(mask, (0, 1), value=True)
        past = list(zip(keys.unbind(1), values.unbind(1), strict=True))
        all_keys, all_values, last = self._language(x, position, mask, past)
        layers = []
        for layer, number in zip(self.expert.layers, self._reads, strict=True):
            key, value = all_keys[number], all_values[number]
            if self._settings.crosses(number):  # Once, since it is the same for every step.
                attention = layer.self_attn
                key = _split(attention.k_proj(_join(key)), attention.head_dim)
                value = _split(attention.v_proj(_join(value)), attention.head_dim)
            layers.append((key, value))
        return PrefixCache(layers, mask), last[:, 0]

    def velocity(self, cache: PrefixCache, actions: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        """At noisy `actions` [B, H, W] and `time` [B]. Also the expert's last layer."""
        with _float32(actions):
            x = self.action_in_proj(actions)
            periods = self._settings.min_period, self._settings.max_period
            when = time_embedding(time, self.expert_width, *periods)
            x = torch.cat([x, when[:, None].expand_as(x)], -1)
            x = self.action_time_mlp_out(functional.silu(self.action_time_mlp_in(x)))
        steps = torch.arange(x.shape[1], device=x.device)
        prefix = cache.mask[:, None].expand(-1, len(steps), -1)
        both = torch.cat([prefix, (steps <= steps[:, None]).expand(len(x), -1, -1)], -1)
        after = cache.mask.sum(1, keepdim=True) + steps
        for layer, number, past in zip(self.expert.layers, self._reads, cache.layers, strict=True):
            if self._settings.crosses(number):
                x = self._run(_attend, layer, x, steps[None], prefix, *past)
            else:
                x = self._run(_self_attend, layer, x, after, both, past)[0]
        with _float32(x):
            x = self.expert.norm(x)
            return self.action_out_proj(x), x

    def _language(
        self,
        x: Tensor,
        positions: Tensor,
        mask: Tensor,
        past: Sequence[tuple[Tensor, Tensor] | None] = (),
    ) -> tuple[list[Tensor], list[Tensor], Tensor]:
        """Each layer's keys and values, `past` included, and the last layer's normalised input."""
        *layers, last = self.language_layers
        *earlier, final = past or [None] * (len(layers) + 1)
        keys, values = [], []
        for layer, before in zip(layers, earlier, strict=True):
            x, key, value = self._run(_self_attend, layer, x, positions, mask[:, None], before)
            keys.append(key)
            values.append(value)
        key, value = _keys_and_values(last, x, positions, final)
        return [*keys, key], [*values, value], functional.rms_norm(x, x.shape[-1:])


def _self_attend(
    layer: Any, x: Tensor, positions: Tensor, mask: Tensor, past: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, Tensor, Tensor]:
    keys, values = _keys_and_values(layer, x, positions, past)
    return _attend(layer, x, positions, mask, keys, values), keys, values


def _keys_and_values(
    layer: Any, x: Tensor, positions: Tensor, past: tuple[Tensor, Tensor] | None
) -> tuple[Tensor, Tensor]:
    attention, x = layer.self_attn, layer.input_layernorm(x)
    keys = _rotate(_split(attention.k_proj(x), attention.head_dim), positions)
    values = _split(attention.v_proj(x), attention.head_dim)
    if past is None:
        return keys, values
    return torch.cat([past[0], keys], 2), torch.cat([past[1], values], 2)


def _attend(
    layer: Any, x: Tensor, positions: Tensor, mask: Tensor, keys: Tensor, values: Tensor
) -> Tensor:
    """One of Llama's layers, given what it attends to. `mask` is [B, queries or 1, keys]."""
    attention = layer.self_attn
    queries = _split(attention.q_proj(layer.input_layernorm(x)), attention.head_dim)
    mixed = functional.scaled_dot_product_attention(
        _rotate(queries, positions), keys, values, mask[:, None], enable_gqa=True
    )
    x = x + attention.o_proj(_join(mixed))
    return x + layer.mlp(layer.post_attention_layernorm(x))


def _rotate(x: Tensor, positions: Tensor) -> Tensor:
    size = x.shape[-1]
    periods = _ROTARY_BASE ** (torch.arange(0, size, 2, device=x.device) / size)
    angles = positions[:, None, :, None] / periods
    return apply_rope(x.float(), angles.cos(), angles.sin()).to(x.dtype)


def _split(x: Tensor, size: int) -> Tensor:
    """[B, T, heads x D] as [B, heads, T, D]."""
    return x.unflatten(-1, (-1, size)).transpose(1, 2)


def _join(x: Tensor) -> Tensor:
    return x.transpose(1, 2).flatten(2)


def _float32(x: Tensor) -> torch.autocast:
    """For the small layers at each end, where bfloat16 would round states and actions."""
    return torch.autocast(x.device.type, enabled=False)
