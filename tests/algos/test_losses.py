import math

import pytest
import torch
from pytest import approx  # noqa: PT013
from torch import tensor
from torch.distributions import Normal, kl_divergence

from algos.on_policy.losses import kl_estimate, pool, unit_weights
from algos.on_policy.ppo import clipped_surrogate, value_loss
from algos.optim import loss_term


@pytest.mark.parametrize(
    ("advantage", "ratio", "loss", "learns"),
    [
        pytest.param(1.0, 1.5, -1.28, False, id="clip-higher"),
        pytest.param(1.0, 1.25, -1.25, True, id="inside the higher clip"),
        pytest.param(1.0, 0.5, -0.5, True, id="a good action that became rarer"),
        pytest.param(-1.0, 0.5, 0.8, False, id="low clip"),
        pytest.param(-1.0, 2.0, 2.0, True, id="under the dual clip"),
        pytest.param(-1.0, 5.0, 3.0, False, id="dual clip"),
    ],
)
def test_surrogate_on_paper(advantage, ratio, loss, learns):
    log_ratio = tensor(math.log(ratio), requires_grad=True)
    value = clipped_surrogate(log_ratio, tensor(advantage), 0.2, 0.28, 3.0)
    value.backward()
    assert value.item() == approx(loss)
    assert log_ratio.grad.item() == approx(loss if learns else 0)


def test_a_wild_ratio_keeps_loss_and_gradient_finite():
    log_ratio = tensor([500.0, -500.0], requires_grad=True)
    loss = clipped_surrogate(log_ratio, tensor([-1.0, 1.0]), 0.2, 0.28, None).sum()
    loss.backward()
    assert loss.isfinite()
    assert log_ratio.grad.isfinite().all()


def test_ratios_pool_over_the_actions_that_ran():
    per_token, ran = tensor([[[1.0, 2], [3, 4], [math.nan, 9]]]), tensor([[True, True, False]])
    assert pool(per_token, ran, "token").tolist() == [[[1, 2], [3, 4], [0, 0]]]
    assert pool(per_token, ran, "action").tolist() == [[[3], [7], [0]]]
    assert pool(per_token, ran, "chunk").tolist() == [[[10]]]


@pytest.mark.parametrize(("by_length", "mean"), [(True, 2.0), (False, 7 / 3)])
def test_length_normalisation_on_paper(by_length, mean):
    """Episodes of 2 and 4 actions, with losses of 1 and 3, in chunks of 3."""
    ran = tensor([[True, True, False], [True, True, True], [True, False, False]])
    weights = unit_weights(ran, tensor([0, 1, 1]), "action", by_length=by_length)
    loss = tensor([1.0, 3, 3])[:, None, None].expand(3, 3, 1)
    assert loss_term(loss, weights).mean.item() == approx(mean)


def test_value_loss_on_paper():
    values, old, targets = tensor([1.0, 0, 1]), tensor([0.0, 0, 0]), tensor([1.0, 30, -1])
    assert value_loss(values, old, targets, None).tolist() == [0, 250, 2]
    assert value_loss(values, old, targets, 0.2).tolist() == approx([0.32, 250, 2])


def test_the_kl_estimate_matches_two_gaussians():
    p, q = Normal(0.0, 1.0), Normal(0.3, 0.9)
    x = p.sample(torch.Size([200_000]))
    estimates = kl_estimate(q.log_prob(x) - p.log_prob(x))
    assert estimates.min() >= 0
    assert estimates.mean().item() == approx(kl_divergence(p, q).item(), rel=0.02)
