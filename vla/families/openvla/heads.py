"""Action heads on Llama's last layer [B, C, A, D], which has a position per action dimension."""

import torch
from torch import Tensor, nn

from vla.heads.gaussian import NormalHead
from vla.heads.head import Head
from vla.heads.tokens import sample_of, sample_tokens, score_tokens
from vla.policy import Sample, Tensors


class ActionTokens(Head):
    """The rows of the language model's output layer that stand for actions.

    No other row can be drawn, in sampling or in scoring. A token here is an index among these.
    """

    def __init__(self, words: nn.Module, ids: range, temperature: float) -> None:
        super().__init__()
        self.words, self.ids, self._temperature = words, ids, temperature
        rows = words.get_parameter("weight")[ids.start : ids.stop]
        self.rows = nn.Parameter(rows.detach().to(torch.float32, copy=True))
        edges = torch.linspace(-1, 1, len(ids), dtype=torch.float64)
        centres = (edges[1:] + edges[:-1]) / 2
        # Tokens run from 1 down to -1. There is one more than there are bins, for 1 itself.
        values = torch.cat([centres, centres[-1:]]).flip(0)
        self.edges = nn.Buffer(edges, persistent=False)
        self.values = nn.Buffer(values.float(), persistent=False)

    def choose(self, hidden: Tensor, noise: Tensor, *, explore: bool) -> Tensor:
        return sample_tokens(self._logits(hidden), noise, self._temperature, explore=explore)

    def tokenize(self, actions: Tensor) -> Tensor:
        passed = torch.bucketize(actions.double().clamp(-1, 1), self.edges, right=True)
        return len(self.ids) - passed

    def sample(self, features: Tensor, noise: Tensor, *, explore: bool) -> Sample:
        return self.as_sample(features, self.choose(features, noise, explore=explore))

    def as_sample(self, features: Tensor, tokens: Tensor) -> Sample:
        return sample_of(self._logits(features), tokens, self.values, self._temperature)

    def score(self, features: Tensor, trace: Tensors) -> tuple[Tensor, Tensor]:
        return score_tokens(self._logits(features), trace["tokens"], self._temperature)

    def imitation_loss(self, features: Tensor, actions: Tensor) -> Tensor:
        """Over the whole vocabulary, since upstream's decoding does not rule out other words."""
        words = self.words(features.to(self.words.get_parameter("weight").dtype)).float()
        logits = torch.cat(
            [self._logits(features), words[..., : self.ids.start], words[..., self.ids.stop :]], -1
        )
        chosen = logits.take_along_dim(self.tokenize(actions)[..., None], -1)[..., 0]
        return (logits.logsumexp(-1) - chosen).mean(-1)

    def output_layer(self) -> Tensor:
        """The whole layer's weight, with the present rows."""
        weight = self.words.get_parameter("weight").detach().to("cpu", torch.float32, copy=True)
        weight[self.ids.start : self.ids.stop] = self.rows.detach()
        return weight

    def _logits(self, hidden: Tensor) -> Tensor:
        return hidden.float() @ self.rows.T


class Regressor(nn.Module):
    """OpenVLA-OFT's L1 head, under its published names."""

    def __init__(self, width: int, size: int) -> None:
        super().__init__()
        self.layer_norm1, self.fc1 = nn.LayerNorm(size * width), nn.Linear(size * width, width)
        self.mlp_resnet_blocks = nn.ModuleList(_Residual(width) for _ in range(2))
        self.layer_norm2, self.fc2 = nn.LayerNorm(width), nn.Linear(width, size)

    def forward(self, hidden: Tensor) -> Tensor:
        x = self.fc1(self.layer_norm1(hidden.flatten(-2).float())).relu()
        for block in self.mlp_resnet_blocks:
            x = block(x)
        return self.fc2(self.layer_norm2(x))


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.ffn = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, width), nn.ReLU())

    def forward(self, x: Tensor) -> Tensor:
        return x + self.ffn(x)


class GaussianRegressionHead(NormalHead):
    """A regressor has no likelihood, so RL gets a Gaussian around it, of learned `std` [C, A]."""

    def imitation_loss(self, features: Tensor, actions: Tensor) -> Tensor:
        return (self.mean(features) - actions).abs().mean(-1)


def first_features(hidden: Tensor) -> Tensor:
    """[B, D] from [B, C, A, D]. It is a copy, since a view would keep every hidden state alive."""
    return hidden[:, 0, 0].to(torch.float32, copy=True)
