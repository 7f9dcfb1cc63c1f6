"""ACT's conditional VAE (arXiv 2304.13705), with the weights' names that LeRobot gives it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.config import Fraction, NonNegative, Positive
from vla.errors import HoneError
from vla.families.visuomotor.resnet import FixedBatchNorm, ResNet, Variant

Count = Annotated[int, Positive]


@dataclass
class ACTSettings:
    """Under LeRobot's names, and with its defaults."""

    chunk_size: Count = 100
    """Actions that it predicts."""
    n_action_steps: Count = 100
    """Those that are executed, unless `policy.chunk` says otherwise."""
    vision_backbone: Variant = "resnet18"
    """The ResNet, which the cameras share."""
    replace_final_stride_with_dilation: bool | int = False
    """Keep the last feature map twice as fine. It needs a resnet50 or deeper."""
    pre_norm: bool = False
    """Normalise before each part of a transformer layer, and not after it."""
    dim_model: Count = 512
    """Width of the transformers."""
    n_heads: Count = 8
    """Attention heads."""
    dim_feedforward: Count = 3200
    """Width of the feed-forward layers."""
    feedforward_activation: Literal["relu", "gelu"] = "relu"
    """Their activation."""
    n_encoder_layers: Count = 4
    """Layers that read the observation."""
    n_decoder_layers: Count = 1
    """Layers that give the actions."""
    use_vae: bool = True
    """In imitation, encode each demonstrated chunk as a latent style. It acts with a zero one."""
    latent_dim: Count = 32
    """Size of that latent."""
    n_vae_encoder_layers: Count = 4
    """Layers that encode it."""
    temporal_ensemble_coeff: float | None = None
    """LeRobot's averaging of overlapping chunks, in place of which Hone needs `policy.chunk`."""
    dropout: Annotated[float, Fraction] = 0.1
    """In imitation. RL has none."""
    kl_weight: Annotated[float, NonNegative] = 10.0
    """Coefficient of the latent's KL divergence in imitation."""

    def __post_init__(self) -> None:
        if self.dim_model % math.lcm(self.n_heads, 4):
            raise HoneError("dim_model must be a multiple of n_heads, and of 4.")
        shallow = self.vision_backbone in ("resnet18", "resnet34")
        if shallow and self.replace_final_stride_with_dilation:
            raise HoneError("replace_final_stride_with_dilation needs a resnet50 or deeper.")


def _waves(positions: Tensor, width: int) -> Tensor:
    """[..., width]: a sine and a cosine in turn, at ever lower frequencies."""
    steps = torch.arange(0, width, 2, dtype=positions.dtype, device=positions.device)
    angles = positions[..., None] / 10_000 ** (steps / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)


def _cell_positions(maps: Tensor, width: int) -> Tensor:
    """[cells, width]."""
    rows, columns = (
        _waves(torch.arange(1, side + 1, device=maps.device) / (side + 1e-6) * math.tau, width // 2)
        for side in maps.shape[2:]
    )
    return torch.cat(torch.broadcast_tensors(rows[:, None], columns[None]), -1).flatten(0, 1)


class _Layer(nn.Module):
    """Self-attention; for the decoder, attention to the encoder's tokens; and an MLP."""

    def __init__(self, settings: ACTSettings, *, decodes: bool) -> None:
        super().__init__()
        self._settings, width = settings, settings.dim_model
        attention = partial(nn.MultiheadAttention, width, settings.n_heads, settings.dropout)
        self.self_attn = attention(batch_first=True)
        self.multihead_attn = attention(batch_first=True) if decodes else None
        self.linear1 = nn.Linear(width, settings.dim_feedforward)
        self.linear2 = nn.Linear(settings.dim_feedforward, width)
        for number in range(2 + decodes):
            self.add_module(f"norm{number + 1}", nn.LayerNorm(width))
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor, positions: Tensor, *memory: Tensor) -> Tensor:
        """`memory` is the encoder's keys and values."""
        settings, other = self._settings, self.multihead_attn
        activation = getattr(functional, settings.feedforward_activation)
        parts: list[Callable[[Tensor], Tensor]] = [
            lambda y: self.self_attn(y + positions, y + positions, y, need_weights=False)[0],
            lambda y: self.linear2(self.dropout(activation(self.linear1(y)))),
        ]
        if other:
            parts.insert(1, lambda y: other(y + positions, *memory, need_weights=False)[0])
        for number, part in enumerate(parts, 1):
            norm = self.get_submodule(f"norm{number}")
            if settings.pre_norm:
                x = x + self.dropout(part(norm(x)))
            else:
                x = norm(x + self.dropout(part(x)))
        return x


class _Transformer(nn.Module):
    def __init__(self, settings: ACTSettings, depth: int, *, decodes: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(_Layer(settings, decodes=decodes) for _ in range(depth))
        ends_normalised = decodes or settings.pre_norm
        self.norm = nn.LayerNorm(settings.dim_model) if ends_normalised else nn.Identity()
        for weight in self.parameters():
            if weight.ndim > 1:
                nn.init.xavier_uniform_(weight)

    def forward(self, x: Tensor, *context: Tensor) -> Tensor:
        for layer in self.layers:
            x = layer(x, *context)
        return self.norm(x)


class ACTNetwork(nn.Module):
    def __init__(self, settings: ACTSettings, state_size: int, action_size: int) -> None:
        super().__init__()
        width, latent = settings.dim_model, settings.latent_dim
        self.backbone = ResNet(
            settings.vision_backbone,
            partial(FixedBatchNorm, counted=False),
            dilated=bool(settings.replace_final_stride_with_dilation),
        )
        self.encoder = _Transformer(settings, settings.n_encoder_layers)
        self.decoder = _Transformer(settings, settings.n_decoder_layers, decodes=True)
        self.encoder_latent_input_proj = nn.Linear(latent, width)
        self.encoder_robot_state_input_proj = nn.Linear(state_size, width)
        self.encoder_img_feat_input_proj = nn.Conv2d(self.backbone.channels, width, 1)
        self.encoder_1d_feature_pos_embed = nn.Embedding(2, width)
        self.decoder_pos_embed = nn.Embedding(settings.chunk_size, width)
        self.action_head = nn.Linear(width, action_size)
        if settings.use_vae:
            self.vae_encoder = _Transformer(settings, settings.n_vae_encoder_layers)
            self.vae_encoder_cls_embed = nn.Embedding(1, width)
            self.vae_encoder_robot_state_input_proj = nn.Linear(state_size, width)
            self.vae_encoder_action_input_proj = nn.Linear(action_size, width)
            self.vae_encoder_latent_output_proj = nn.Linear(width, 2 * latent)
            places = torch.arange(settings.chunk_size + 2, dtype=torch.float64)
            self.vae_encoder_pos_enc = nn.Buffer(_waves(places, width)[None].float())

    def posterior(self, state: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        """The mean and the log-variance of the latent, given a demonstrated chunk."""
        tokens = (
            self.vae_encoder_cls_embed.weight.expand(len(state), 1, -1),
            self.vae_encoder_robot_state_input_proj(state)[:, None],
            self.vae_encoder_action_input_proj(actions),
        )
        summary = self.vae_encoder(torch.cat(tokens, 1), self.vae_encoder_pos_enc)[:, 0]
        return self.vae_encoder_latent_output_proj(summary).float().chunk(2, -1)

    def read(self, maps: Sequence[Tensor], state: Tensor, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The encoder's tokens [B, N, width] and their positions, from each camera's map."""
        tokens = [
            self.encoder_latent_input_proj(latent),
            self.encoder_robot_state_input_proj(state),
        ]
        cells = [self.encoder_img_feat_input_proj(own).flatten(2).mT for own in maps]
        places = (_cell_positions(own, cells[0].shape[-1]) for own in maps)
        positions = torch.cat([self.encoder_1d_feature_pos_embed.weight, *places])
        return self.encoder(torch.cat([torch.stack(tokens, 1), *cells], 1), positions), positions

    def actions(self, tokens: Tensor, positions: Tensor) -> Tensor:
        """[B, chunk_size, A], normalised."""
        queries = self.decoder_pos_embed.weight
        blank = queries.new_zeros(len(tokens), *queries.shape)
        return self.action_head(self.decoder(blank, queries, tokens + positions, tokens))
