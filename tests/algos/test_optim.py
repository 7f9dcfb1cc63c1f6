import pytest
import torch

from algos.optim import MAX_SKIPS, Optimizer, loss_term, seeded
from vla.errors import HoneError

RATES = {"all": 0.1}


def step(optimizer, loss):
    return optimizer.apply(optimizer.accumulate([lambda: {"loss": loss_term(loss)}], {}), RATES)


@pytest.mark.parametrize(
    "broken",
    [
        pytest.param(lambda w: w * torch.nan, id="NaN loss"),
        pytest.param(lambda w: w + torch.inf, id="infinite loss"),
        pytest.param(lambda w: (w - w.detach()).sqrt(), id="finite loss, infinite gradient"),
    ],
)
def test_a_step_that_is_not_finite_leaves_no_trace(broken):
    clean, hit = (torch.ones(3, requires_grad=True) for _ in range(2))
    one, other = Optimizer({"all": [clean]}, 1.0), Optimizer({"all": [hit]}, 1.0)
    for _ in range(3):
        assert step(one, clean.square())
        assert not step(other, broken(hit))
        assert step(other, hit.square())
    assert torch.equal(clean, hit)
    assert clean.max() < 1


def test_training_stops_if_no_step_is_finite():
    weight = torch.ones(1, requires_grad=True)
    optimizer = Optimizer({"all": [weight]}, 1.0)
    for _ in range(MAX_SKIPS - 1):
        step(optimizer, weight * torch.nan)
    with pytest.raises(HoneError, match="not finite"):
        step(optimizer, weight * torch.nan)
    assert weight.item() == 1


def test_a_seeded_block_depends_on_its_key_alone_and_disturbs_nothing():
    def draw(*key):
        with seeded(*key):
            return torch.rand(()).item()

    outside = torch.get_rng_state()
    assert draw(1, 2) == draw(1, 2) != draw(2, 1)
    assert torch.equal(torch.get_rng_state(), outside)


def test_the_state_of_more_weights_than_it_has_is_refused():
    optimizer = Optimizer({"all": [torch.zeros(1, requires_grad=True)]}, 1.0)
    with pytest.raises(HoneError, match="began with more trainable weights"):
        optimizer.load_state_dict({"1.exp_avg": torch.zeros(1), "skips": torch.tensor(0)})
