"""RECAP: behaviour cloning conditioned on whether an action's advantage was high."""

import torch
from torch import Tensor

from algos.optim import Terms, loss_term, seeded
from algos.supervised.behaviour_cloning import Batch, BehaviourCloning, Examples
from vla.modular import CONDITION
from vla.policy import Policy, Tensors


def recap_positives(advantage: Tensor, labels: Tensors, share: float) -> Tensor:
    """bool [N]: the best `share` of each task's examples, and every intervention."""
    positive = labels["helped"].clone()
    for task in labels["task"].unique():
        in_task = labels["task"] == task
        ordered = advantage[in_task].sort().values
        positive |= in_task & (advantage >= ordered[int((1 - share) * len(ordered))])
    return positive


class ConditionedBC(BehaviourCloning):
    """For a head on a backbone: adds a fixed offset to the features of "negative" examples.

    Positive examples get none, so the result is an ordinary policy that imitates those.
    """

    def __init__(self, policy: Policy, examples: Examples, size: float) -> None:
        """`size` is the root mean square of the features."""
        super().__init__(policy, examples)
        with seeded(0):
            self._offset = 3 * size * torch.randn(policy.width).sign().to(policy.device)

    def forward(self, batch: Batch) -> Terms:
        features, labels = batch
        condition = labels["negative"][:, None] * self._offset
        encoded = features.read(self.policy) | {CONDITION: condition}
        loss = self.policy.imitation_loss(encoded, labels["actions"])
        return {"loss": loss_term(loss, labels["valid"].float())}
