import pytest
import torch

from algos.rollout.starts import Purpose
from algos.supervised import demonstrations
from algos.supervised.state_frames import collect_frames
from tests import dots


@pytest.fixture
def dots_env():
    return dots.DotsConfig(num_envs=8).build()


@pytest.mark.parametrize("per_task", [0, 3])
def test_each_frame_has_its_own_label_and_the_expert_is_not_asked(dots_env, monkeypatch, per_task):
    shown = demonstrations.from_expert(dots_env, per_task, 0) if per_task else []
    monkeypatch.setattr(dots.DotsEnv, "expert", None)
    frames = collect_frames(dots_env, shown, 101, 0)
    assert len(frames) == len(frames.observation) == 101
    channel = torch.tensor([int("green" in words) for words in frames.observation.instructions])
    glow = frames.observation.images["top"][torch.arange(101), ..., channel].flatten(1)
    side = torch.linspace(-1, 1, dots.SIDE)
    brightest = torch.cartesian_prod(side, side)[glow.argmax(1)]
    assert (brightest - frames.privileged).abs().max() < 2 / dots.SIDE
    assert len(frames.privileged.unique(dim=0)) > 2 * per_task + 8


def test_no_start_is_one_of_evaluations_or_trainings(dots_env, monkeypatch):
    shown, seeds, reset = demonstrations.from_expert(dots_env, 3, 0), [], dots_env.reset
    monkeypatch.setattr(dots_env, "reset", lambda s: (seeds.extend(x.seed for x in s), reset(s)))
    collect_frames(dots_env, shown, 200, 0)
    assert {seed >> 60 for seed in seeds} == {Purpose.DEMONSTRATION, Purpose.GROUNDING}


def test_a_stride_keeps_fewer_frames_of_the_same_demonstrations(dots_env):
    every, some = (demonstrations.from_expert(dots_env, 5, 0, stride) for stride in (1, 3))
    for whole, own in zip(every, some, strict=True):
        assert (whole.actions == own.actions).all()
        assert own.frame_steps.tolist() == [*range(0, len(own), 3), len(own)]
        assert (own.frames["top"] == whole.frames["top"][own.frame_steps]).all()
