"""OpenVLA: one camera in, and one action out, a token at a time."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vla.errors import HoneError
from vla.families.openvla.base import PrismaticConfig, PrismaticPolicy
from vla.families.openvla.heads import ActionTokens, first_features
from vla.families.openvla.layout import find_part
from vla.policy import Sample, Score, Tensors
from vla.spec import Spec


@dataclass(kw_only=True)
class OpenVLAConfig(PrismaticConfig):
    def build(self, spec: Spec) -> "OpenVLA":
        return OpenVLA(self, spec)


class OpenVLA(PrismaticPolicy):
    head: ActionTokens

    def __init__(self, config: OpenVLAConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        for part in ("action_head", "proprio_projector"):
            if file := find_part(self.folder, part):
                raise HoneError(f"{file} is part of OpenVLA-OFT. Set policy=openvla_oft.")
        self.set_chunk(1, 1)
        self.noise_shape = (1, spec.action_size)
        self.attach_cameras(["image"])
        self.normalize("quantile", state=False)
        self.load()
        self.head = self.token_head()

    @torch.no_grad()
    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        from transformers import DynamicCache

        cache, hidden, tokens = DynamicCache(config=self.architecture.text), [], []
        with self.autocast():
            new, real = self.model.prompt(self.patches(encoded), encoded)
        for normal in noise[:, 0].split(1, 1):
            with self.autocast():
                hidden.append(self.model.read(new, real, causal=True, cache=cache)[:, -1:])
            tokens.append(self.head.choose(hidden[-1], normal, explore=explore))
            new = self._embed(tokens[-1])
        sample = self.head.as_sample(torch.stack(hidden, 2), torch.stack(tokens, 2))
        return self.for_robot(sample, encoded["state"], first_features(hidden[0][:, None]))

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        hidden = self._hidden(encoded, trace["tokens"])
        return Score(*self.head.score(hidden, trace), first_features(hidden))

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        actions = self.embodiment.from_robot(actions, encoded["state"])
        return self.head.imitation_loss(self._hidden(encoded, self.head.tokenize(actions)), actions)

    def _hidden(self, encoded: Tensors, tokens: Tensor) -> Tensor:
        """[B, 1, A, D], in one pass: what predicts each of `tokens` [B, 1, A]."""
        with self.autocast():
            prompt, real = self.model.prompt(self.patches(encoded), encoded)
            sequence = torch.cat([prompt, self._embed(tokens[:, 0, :-1])], 1)
            return self.model.read(sequence, real, causal=True)[:, None, prompt.shape[1] - 1 :]

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.model.llama.embed_tokens(tokens + self.head.ids.start)
