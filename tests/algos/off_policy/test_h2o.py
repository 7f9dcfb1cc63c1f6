import math

import pytest
import torch

from algos.off_policy.h2o import Discriminators, h2o_penalty, importance_weights


def test_the_weight_and_the_penalty_are_h2os():
    odds = torch.tensor([0.2 / 0.8, 3.0, 0.0])  # With the next state; without it they are even.
    assert importance_weights(odds.log()).tolist() == pytest.approx([0.25, 1, 1e-5])
    excess = h2o_penalty(torch.tensor([1.0, 2.0]), torch.tensor([1.0, 3.0]), torch.tensor([1.5]))
    assert excess == pytest.approx(math.log(math.e / 4 + 3 * math.e**2 / 4) - 1.5)


def test_a_twin_is_distrusted_where_its_dynamics_are_wrong_and_not_where_it_goes_more():
    judges, simulated = Discriminators(1, 1), torch.arange(512) >= 384
    optimizer = torch.optim.Adam(judges.parameters(), 1e-2)
    for _ in range(250):
        case = torch.randn(512, 1) - 0.7 * simulated[:, None]
        wrong = simulated & (case[:, 0] > 0)
        terms, weights, gaps = judges(
            case, 0.3 * torch.randn(512, 1) + 2 * wrong[:, None], simulated
        )
        optimizer.zero_grad()
        terms["telling"].mean.backward()
        optimizer.step()
    assert weights[wrong].median() < 0.1 < 0.7 < weights[simulated & ~wrong].median()
    assert gaps[wrong].mean() > 2 * gaps[simulated & ~wrong].mean()
    assert (weights[~simulated] == 1).all()
