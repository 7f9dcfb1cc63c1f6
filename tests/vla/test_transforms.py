import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from vla.transforms import Rescale, Standardize


@given(st.floats(-50, 50), st.floats(0.1, 50))
def test_standardizing_gives_unit_variance(mean, std):
    samples, norm = mean + std * torch.linspace(-2, 2, 60).reshape(20, 3), Standardize(3)
    norm.fit(samples)
    assert_close(norm(samples).std(0, correction=0), torch.ones(3), atol=1e-3, rtol=0)
    assert_close(norm(samples).mean(0), torch.zeros(3), atol=1e-3, rtol=0)


def test_what_was_constant_or_nearly_so_does_not_blow_up():
    norm = Standardize(3)
    norm.fit(torch.tensor([[5.0, 1.0, -1.0], [5.0, 1.001, 1.0]]))
    assert_close(norm(torch.tensor([900.0, 1.0205, 1e6])), torch.tensor([0.0, 1.0, 10.0]))


@given(st.floats(-1e6, 1e6))
def test_rescaled_actions_never_leave_their_range(z):
    scale = Rescale([-0.04, 0.0], [0.04, 1.0])
    action = scale.inverse(torch.tensor([z, z]))
    assert ((scale.low <= action) & (action <= scale.high)).all()
    assert_close(scale(action), torch.tensor([z, z]).clamp(-1, 1))


def test_limits_may_be_whole_numbers():
    assert Rescale((0, -2), (4, 2)).inverse(torch.tensor([0.5, -1])).tolist() == [3, -2]
