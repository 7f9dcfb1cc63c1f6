"""π0 and π0.5: PaliGemma reads images and words, and a small Gemma that attends to it acts.

π0's expert is given the state as a token, and the time with each action. π0.5's is given the time
through its norms, and learns of the state from the prompt, if at all.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from transformers import SiglipVisionConfig, SiglipVisionModel

from vla.families.flow import time_embedding
from vla.families.pi.gemma import Gemma, GemmaSize


@dataclass(frozen=True)
class VisionSize:
    width: int
    depth: int
    mlp: int
    heads: int
    patch: int
    image: int


@dataclass(frozen=True)
class PiArchitecture:
    pi05: bool
    vision: VisionSize
    language: GemmaSize
    expert: GemmaSize
    vocabulary: int
    state_width: int
    action_width: int
    periods: tuple[float, float]
    """The shortest and the longest period of the sinusoidal time embedding."""


class Vlm(nn.Module):
    def __init__(self, architecture: PiArchitecture) -> None:
        super().__init__()
        vision, width = architecture.vision, architecture.language.width
        settings = {
            "hidden_size": vision.width,
            "num_hidden_layers": vision.depth,
            "intermediate_size": vision.mlp,
            "num_attention_heads": vision.heads,
            "patch_size": vision.patch,
            "image_size": vision.image,
            "vision_use_head": False,
        }
        self.vision_tower = SiglipVisionModel(SiglipVisionConfig.from_dict(settings))
        self.projector = nn.Linear(vision.width, width)
        self.embed_tokens = nn.Embedding(architecture.vocabulary, width)
        self.language_model = Gemma(architecture.language)

    def forward(self, images: Tensor, tokens: Tensor, present: Tensor) -> tuple[Tensor, ...]:
        """Read `images` [B, cameras, 3, S, S] and `tokens` [B, T], of which some are `present`.

        Returns the prefix's keys and values [B, N, 2, K, P, D], its mask [B, P], and the mean of
        its last hidden states. Upstream's masked camera slots are left out: nothing attends to
        them and they take up no positions, so the result is the same.
        """
        patches = self.vision_tower(pixel_values=images.flatten(0, 1)).last_hidden_state
        seen = self.projector(patches).unflatten(0, images.shape[:2]).flatten(1, 2)
        words = self.embed_tokens(tokens) * math.sqrt(self.embed_tokens.embedding_dim)
        mask = F.pad(present, (seen.shape[1], 0), value=True)
        x = torch.cat([seen, words.to(seen)], 1)
        hidden, cache = self.language_model(x, mask.cumsum(1) - 1, mask[:, None])
        mean = (hidden.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return torch.stack(cache, 1), mask, mean


class Expert(nn.Module):
    def __init__(self, architecture: PiArchitecture) -> None:
        super().__init__()
        self._architecture, width = architecture, architecture.expert.width
        self.model = Gemma(architecture.expert, adaptive=architecture.pi05)
        self.action_in_proj = nn.Linear(architecture.action_width, width)
        self.action_out_proj = nn.Linear(width, architecture.action_width)
        if architecture.pi05:
            self.time_mlp_in = nn.Linear(width, width)
            self.time_mlp_out = nn.Linear(width, width)
        else:
            self.state_proj = nn.Linear(architecture.state_width, width)
            self.action_time_mlp_in = nn.Linear(2 * width, width)
            self.action_time_mlp_out = nn.Linear(width, width)

    def forward(
        self, cache: Tensor, mask: Tensor, state: Tensor, x: Tensor, time: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The velocity at `x` [B, horizon, action_width] and `time` [B], and its hidden states."""
        # As upstream, actions and times enter and leave in float32, whatever lies between.
        exact = torch.autocast(x.device.type, enabled=False)
        with exact:
            tokens, condition = self._embed(state, x, time)
        length, horizon = tokens.shape[1], x.shape[1]
        sees = F.pad(mask, (0, length), value=True)[:, None]
        if length > horizon:  # The state's token does not see the actions.
            sees = sees.repeat(1, length, 1)
            sees[:, 0, -horizon:] = False
        positions = mask.sum(1, keepdim=True) + torch.arange(length, device=x.device)
        hidden = self.model(tokens, positions, sees, cache, condition)[0][:, -horizon:].float()
        with exact:
            return self.action_out_proj(hidden), hidden

    def _embed(self, state: Tensor, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor | None]:
        actions = self.action_in_proj(x)
        when = time_embedding(time, actions.shape[-1], *self._architecture.periods)
        if self._architecture.pi05:
            return actions, F.silu(self.time_mlp_out(F.silu(self.time_mlp_in(when))))
        both = torch.cat([actions, when[:, None].expand_as(actions)], 2)
        actions = self.action_time_mlp_out(F.silu(self.action_time_mlp_in(both)))
        state = F.pad(state, (0, self._architecture.state_width - state.shape[1]))
        return torch.cat([self.state_proj(state)[:, None], actions], 1), None


class PiNetwork(nn.Module):
    def __init__(self, architecture: PiArchitecture) -> None:
        super().__init__()
        self.vlm, self.expert = Vlm(architecture), Expert(architecture)
