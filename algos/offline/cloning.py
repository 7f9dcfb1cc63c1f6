"""Cloning that favours good actions, and how any cloning does on episodes that it has not seen."""

import torch
from torch import Tensor

from algos.optim import Terms, seeded, summed
from algos.supervised.trainer import Batch, BehaviourCloning, Examples
from algos.validation import Scores
from vla.modular import CONDITION
from vla.policy import Policy, Tensors

_STRETCHES = 16


class Weighted(BehaviourCloning):
    """Advantage-weighted regression. An example is drawn as often as it weighs."""

    def __init__(self, policy: Policy, examples: Examples, weights: Tensor) -> None:
        super().__init__(policy, examples)
        self._edges = (weights.double().cumsum(0) / weights.double().sum()).cpu()[:-1]

    def _rows(self, size: int) -> Tensor:
        return torch.searchsorted(self._edges, torch.rand(size, dtype=torch.double))


class Conditioned(BehaviourCloning):
    """RECAP for a head on a backbone: the features of a "negative" example have a mark added.

    The good ones have none, so what is trained is an ordinary policy, and does what they did.
    """

    def __init__(self, policy: Policy, examples: Examples, size: float) -> None:
        """`size` is that of a typical feature."""
        super().__init__(policy, examples)
        with seeded(0):
            self._mark = 3 * size * torch.randn(policy.width).sign().to(policy.device)

    def forward(self, batch: Batch) -> Terms:
        features, labels = batch
        encoded = features.read(self.policy) | {CONDITION: labels["negative"][:, None] * self._mark}
        loss = self.policy.imitation_loss(encoded, labels["actions"])
        return {"loss": summed(loss, labels["valid"].float())}


@torch.no_grad()
def held_out(policy: Policy, examples: Examples, weights: Tensor | None = None) -> dict[str, float]:
    """The loss, and the mean distance of the best guess from the recorded actions.

    That is where an action's range is [-1, 1]. `weights` are for each example.
    """
    totals, begin = torch.zeros(2, 2, device=policy.device), 0
    with seeded(0):
        for encoded, labels in examples.batches(policy):
            actions, counts = labels["actions"], labels["valid"].float()
            if weights is not None:
                counts, begin = counts * weights[begin:][: len(counts), None], begin + len(counts)
            terms = (
                summed(policy.imitation_loss(encoded, actions), counts),
                summed(_errors(policy, encoded, actions), counts[:, : policy.chunk]),
            )
            totals += torch.stack([torch.stack([term.total, term.count]) for term in terms])
    loss, error = (totals[:, 0] / totals[:, 1].clamp(min=1e-12)).tolist()
    return {"held_out_loss": loss, "held_out_error": error}


@torch.no_grad()
def action_scores(policy: Policy, examples: Examples, counted: Tensor) -> Scores:
    """Minus the error of each chunk's first action, in the episodes that are `counted`, bool [N].

    Neighbouring frames are alike, so it is stretches of them that count as independent.
    """
    with seeded(0):
        parts = [
            _errors(policy, one, own["actions"])[:, 0] for one, own in examples.batches(policy)
        ]
    errors = torch.cat(parts).cpu()[counted[examples.labels["episode"].cpu()]]
    stretches = errors.tensor_split(min(_STRETCHES, len(errors)))
    values = [-stretch.mean().item() for stretch in stretches]
    return Scores(values, metrics={"validation_error": errors.mean().item()})


def _errors(policy: Policy, encoded: Tensors, actions: Tensor) -> Tensor:
    """[B, C]."""
    noise = torch.randn(len(actions), *policy.noise_shape, device=policy.device)
    guess = policy.sample(encoded, noise, explore=False).actions
    return policy.action_error(guess, actions[:, : policy.chunk]).mean(-1)
