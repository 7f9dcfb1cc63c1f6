"""The reference policy of the KL penalty."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

import torch

from algos.strategy import local_tensor, sharded_like
from vla.policy import Policy, Score, Tensors


class ScoresActions(Protocol):
    def score(self, encoded: Tensors, trace: Tensors) -> Score: ...


class ReferencePolicy:
    """`policy` itself, with its trainable weights set to `weights`. Nothing frozen is copied.

    For a published model with new LoRA adapters, that is the model with its adapters off. If
    imitation has trained them first, it is the BC policy, which is what RL should stay near.
    """

    def __init__(self, policy: Policy, weights: Tensors) -> None:
        self._policy = policy
        self._other = {name: weights[name].detach().clone() for name in policy.trainable()}

    @torch.no_grad()
    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        with self.swapped_in() as policy:
            return policy.score(encoded, trace)

    @contextmanager
    def swapped_in(self) -> Iterator[Policy]:
        self._swap()
        try:
            yield self._policy
        finally:
            self._swap()

    def _swap(self) -> None:
        """In place, since DDP and FSDP hold on to a parameter's memory."""
        for name, parameter in self._policy.trainable().items():
            other = sharded_like(parameter, self._other[name])
            self._other[name] = parameter.detach().clone()
            local_tensor(parameter).copy_(local_tensor(other))
