"""The policy that a KL penalty pulls towards."""

from typing import Protocol

import torch

from vla.policy import Policy, Score, Tensors


class Scores(Protocol):
    def score(self, encoded: Tensors, trace: Tensors) -> Score: ...


class Reference:
    """`policy` itself, with what learns in it put back to `weights`. Nothing frozen is copied.

    For a published model with new LoRA adapters, that is the model with its adapters off. If
    imitation has trained them first, it is the imitator, which is what RL should stay near.
    """

    def __init__(self, policy: Policy, weights: Tensors) -> None:
        self._policy = policy
        self._other = {
            name: weights[name].to(p, copy=True) for name, p in policy.trainable().items()
        }

    @torch.no_grad()
    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        self._swap()
        try:
            return self._policy.score(encoded, trace)
        finally:
            self._swap()

    def _swap(self) -> None:
        for name, parameter in self._policy.trainable().items():
            parameter.data, self._other[name] = self._other[name], parameter.data
