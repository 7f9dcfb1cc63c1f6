"""SOAP (Vyas et al., 2024): Adam, in the axes in which a layer's gradients are uncorrelated."""

from collections.abc import Iterable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from vla.threads import run_tasks

_BETAS = 0.9, 0.99
_COVARIANCE_DECAY = 0.95
_REFRESH = 25
"""Steps between two eigendecompositions, which are most of its cost."""
_MAX_DIM = 512
"""A longer side of a weight is not preconditioned."""


class Soap(torch.optim.Optimizer):
    """A weight is taken as a matrix [outputs, the rest]. For a bias this is plain Adam.

    Adam's state loads into it. It needs whole weights, and not shards of them.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float = 1e-3, warmup: int = 1) -> None:
        """The first steps know too little of the gradients, and can wreck trained weights.

        So the learning rate may rise over `warmup` of them.
        """
        super().__init__(groups, {"lr": lr})
        self._warmup = warmup

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        tasks = [
            partial(self._move, weight, self.state[weight], group["lr"])
            for group in self.param_groups
            for weight in group["params"]
            if weight.grad is not None
        ]
        run_tasks(tasks)

    def _move(self, weight: Tensor, state: dict[str, Tensor], lr: float) -> None:
        assert weight.grad is not None
        change = _direction(weight.grad, state)
        weight.sub_(
            change.view_as(weight), alpha=min(1.0, float(state["step"]) / self._warmup) * lr
        )


def _direction(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    if not state:
        state["step"] = torch.zeros(())
        state |= {name: gradient.new_zeros(gradient.shape) for name in ("exp_avg", "exp_avg_sq")}
    step, is_matrix = int(state["step"].add_(1)), gradient.ndim > 1
    shape = (len(gradient), -1) if is_matrix else (1, -1)
    gradient = gradient.reshape(shape)
    mean, square = state["exp_avg"].view(shape), state["exp_avg_sq"].view(shape)
    left = _axes(gradient, state, "left", step) if is_matrix else None
    right = _axes(gradient.T, state, "right", step) if is_matrix else None

    def rotated(x: Tensor, *, back: bool = False) -> Tensor:
        x = x if left is None else (left if back else left.T) @ x
        return x if right is None else x @ (right.T if back else right)

    first, second = _BETAS
    mean.lerp_(gradient, 1 - first)
    square.lerp_(rotated(gradient).square(), 1 - second)
    denominator = (square / (1 - second**step)).sqrt_().add_(1e-8).mul_(1 - first**step)
    return rotated(rotated(mean) / denominator, back=True)


def _axes(rows: Tensor, state: dict[str, Tensor], side: str, step: int) -> Tensor | None:
    """The eigenvectors of the running covariance of `rows`, as columns."""
    if len(rows) > _MAX_DIM:
        return None
    covariance, axes = f"{side}_covariance", f"{side}_axes"
    if fresh := covariance not in state:
        state[covariance] = rows.new_zeros(len(rows), len(rows))
    state[covariance].addmm_(rows, rows.T, beta=_COVARIANCE_DECAY)
    if fresh or step < 4 or step % _REFRESH == 1:
        # The ridge keeps the solver converging where a unit has had no gradient at all.
        ridge = 1e-6 * state[covariance].diagonal().mean() + 1e-12
        regularized = state[covariance] + ridge * torch.eye(len(rows), device=rows.device)
        state[axes] = torch.linalg.eigh(regularized).eigenvectors.contiguous()
    return state[axes]
