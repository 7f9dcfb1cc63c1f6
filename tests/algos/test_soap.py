import torch
from safetensors.torch import load, save
from torch.testing import assert_close

from algos.optim import Optimizer, loss_term
from algos.runners.config import TrainSimConfig, with_grounding
from algos.soap import Soap
from algos.supervised.grounding import GroundingConfig
from tests.toys import StateConfig
from vla.modular import ModularConfig


def regression(steps, *, precondition, stop_at=None):
    """A layer's error on inputs whose scales differ a hundredfold, along mixed axes."""
    torch.manual_seed(0)
    mix = torch.logspace(-2, 0, 16)[:, None] * torch.linalg.qr(torch.randn(16, 16)).Q
    inputs, layer = torch.randn(256, 16) @ mix, torch.nn.Linear(16, 4)
    truth = inputs @ torch.randn(16, 4)
    optimizer = Optimizer({"all": layer.parameters()}, 1.0, precondition=precondition)
    for step in range(steps):
        if step == stop_at:
            saved = load(save(optimizer.state_dict()))
            optimizer = Optimizer({"all": layer.parameters()}, 1.0, precondition=True)
            optimizer.load_state_dict(saved)
        parts = [lambda: {"loss": loss_term((layer(inputs) - truth).square())}]
        terms = optimizer.accumulate(parts, {})
        assert optimizer.apply(terms, {"all": 0.1 * (1 - step / steps)})
    return terms["loss"].mean.item()


def test_it_learns_far_faster_than_adam_where_inputs_are_correlated():
    assert regression(100, precondition=True) < 0.1 * regression(100, precondition=False)


def test_it_resumes_to_the_bit():
    assert regression(60, precondition=True, stop_at=30) == regression(60, precondition=True)


def test_it_goes_on_from_adams_state():
    assert regression(100, precondition=False, stop_at=10) < regression(100, precondition=False)


def test_a_bias_moves_as_under_adam():
    ours, theirs = (torch.ones(5, requires_grad=True) for _ in range(2))
    optimizers = Soap([{"params": [ours]}]), torch.optim.Adam([theirs], betas=(0.9, 0.99))
    for gradient in torch.randn(10, 5):
        ours.grad = theirs.grad = gradient
        for optimizer in optimizers:
            optimizer.step()
    assert_close(ours, theirs)


def test_a_weight_with_no_gradient_stays():
    weight = torch.ones(3, 600, requires_grad=True)
    weight.grad = torch.zeros_like(weight)
    Soap([{"params": [weight]}]).step()
    assert (weight == 1).all()


def test_the_compact_vision_alone_is_grounded_with_it_by_default(tmp_path):
    def settled(**settings):
        return with_grounding(TrainSimConfig(str(tmp_path), **settings)).grounding

    adam = GroundingConfig(2000, 48, 5e-3, optimizer="adam")
    assert settled() == GroundingConfig(1000, 24, 8e-3, optimizer="soap")
    assert settled(policy=ModularConfig(StateConfig())) == adam
    assert settled(grounding=GroundingConfig(optimizer="adam")) == adam


def test_with_a_warm_up_the_first_step_is_that_share_of_the_learning_rate():
    steps = []
    for warmup in (1, 10):
        bias = torch.zeros(3, requires_grad=True)
        bias.grad = torch.tensor([2.0, -3.0, 0.5])
        Soap([{"params": [bias]}], lr=0.1, warmup=warmup).step()
        steps.append(bias.detach())
    torch.testing.assert_close(
        torch.stack(steps), torch.tensor([[0.1], [0.01]]) * -bias.grad.sign()
    )
