"""The batch renderer's pictures, against MuJoCo's OpenGL ones."""

import pytest
import torch
from torch.testing import assert_close

from algos.evaluation import held_out
from sims.mujoco.env import MujocoConfig
from sims.warp.env import WarpConfig

pytestmark = [pytest.mark.slow, pytest.mark.long]


def difference(ours, theirs):
    """The worst frame's mean, in levels of 255."""
    assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
    return (ours.cpu().float() - theirs.cpu().float()).abs().flatten(1).mean(1).max()


def test_frames_look_like_mujocos(plain):
    starts = held_out(plain.tasks, 6, 0)
    with MujocoConfig(num_envs=6).build() as twin:
        ours, theirs = plain.scenes(starts), twin.scenes(starts)
    for name, frames in theirs.images.items():
        assert difference(ours.images[name], frames) < 3


def test_each_world_is_drawn_and_labelled_with_its_own_variation(varied, randomization):
    starts, mask = held_out(varied.tasks, 6, 0), torch.arange(6) % 3 == 1
    with MujocoConfig(num_envs=6, randomization=randomization).build() as twin:
        ours, theirs = varied.scenes(starts), twin.scenes(starts)
        assert difference(varied.view(mask.to(varied.device), 128), twin.view(mask, 128)) < 6
    # OpenGL blurs the table's pattern in the distance, where only the front camera sees it.
    assert difference(ours.images["wrist"], theirs.images["wrist"]) < 3
    assert difference(ours.images["front"], theirs.images["front"]) < 8
    assert_close(ours.pixels["front"].cpu(), theirs.pixels["front"], atol=1e-3, rtol=0)


@pytest.mark.parametrize("rows", [[], [4], [0, 2, 5]])
def test_some_worlds_are_drawn_as_they_are_among_all(varied, rows):
    varied.reset(held_out(varied.tasks, 6, 0))
    mask = torch.tensor([row in rows for row in range(6)], device=varied.device)
    whole = {name: frames[mask] for name, frames in varied.observe().images.items()}
    assert_close(varied.observe(mask).images, whole, atol=0, rtol=0)


def test_frames_do_not_depend_on_how_many_are_traced_at_once(varied, randomization, monkeypatch):
    monkeypatch.setattr("sims.warp.render.RAYS", {varied.device.type: 4 * 2 * 64**2})
    config = WarpConfig(num_envs=6, device=varied.device.type, randomization=randomization)
    starts = held_out(varied.tasks, 6, 0)
    with config.build() as in_fours:
        assert_close(in_fours.scenes(starts).images, varied.scenes(starts).images, atol=0, rtol=0)
