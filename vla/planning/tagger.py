"""Reads an instruction as a list of sub-tasks, by tagging its tokens (CTC, Graves et al. 2006).

The alignment is monotonic and each tag sees only the tokens near it, so the sub-tasks may come in
an order that training never had. They are listed as the instruction names them.
"""

from collections.abc import Sequence
from itertools import chain
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.backbones.text import sentence_encoder

Plan = tuple[int, ...]
"""The numbers of an instruction's sub-tasks, in order."""
_CACHE_SIZE = 8192


class SubtaskTagger(nn.Module):
    def __init__(self, text_model: str, subtasks: int, width: int) -> None:
        """It starts frozen. Its last class is CTC's blank."""
        super().__init__()
        self._text_model, self._blank = text_model, subtasks
        self.embed = nn.Linear(sentence_encoder(text_model).width, width)
        self.layers = nn.ModuleList(
            nn.Conv1d(width, width, 5, padding="same", dilation=dilation) for dilation in (1, 2)
        )
        self.classify = nn.Linear(width, subtasks + 1)
        self._plans: dict[str, Plan] = {}
        self.requires_grad_(False).eval()

    def forward(self, instructions: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each token's log-probabilities [Q, L, subtasks + 1], and each one's token count [Q]."""
        device = self.embed.weight.device
        tokens, mask = (x.to(device) for x in sentence_encoder(self._text_model)(instructions))
        hidden = self.embed(functional.dropout(tokens, 0.3, self.training)).mT * mask[:, None]
        for layer in self.layers:
            hidden = (hidden + functional.silu(layer(hidden))) * mask[:, None]
        return self.classify(hidden.mT).log_softmax(-1), mask.sum(1)

    def loss(self, instructions: Sequence[str], plans: Sequence[Plan]) -> Tensor:
        """[Q]: minus the log-probability of each one's plan, over all alignments."""
        log_probs, lengths = self(instructions)
        targets = lengths.new_tensor([*chain.from_iterable(plans)])
        counts = lengths.new_tensor([len(plan) for plan in plans])
        return functional.ctc_loss(
            log_probs.transpose(0, 1), targets, lengths, counts, self._blank, reduction="none"
        )

    @torch.no_grad()
    def plan(self, instruction: str) -> Plan:
        """By each token's likeliest tag. While frozen, each instruction is read once."""
        if self.training or len(self._plans) > _CACHE_SIZE:
            self._plans.clear()
        if instruction not in self._plans:
            tags = self([instruction])[0][0].argmax(-1).unique_consecutive()
            self._plans[instruction] = tuple(tags[tags != self._blank].tolist())
        return self._plans[instruction]

    def train(self, mode: bool = True) -> Self:
        self._plans.clear()
        return super().train(mode)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._plans.clear()
        super()._load_from_state_dict(*arguments, **options)
