from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.episodes import SPEC, awkward, made_up, paint_of
from tests.lamps import Meter
from vla.critics.critic import Assessment, Clip
from vla.critics.dense import CriticReward, shape_rewards, shaping
from vla.errors import HoneError

NAN = np.nan


def shaped(progress, done=None, *, won=False, steps=None, **settings):
    episode = replace(made_up(int(not won), 4), rewards=np.float32([0, 0, 0, won]))
    found = Assessment(np.float32(progress), None if done is None else np.float32(done))
    config = CriticReward(**{"weight": 1, "threshold": 0.5} | settings)
    return episode, shape_rewards(episode, np.array(steps or range(5)), found, config)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=30), st.floats(0.5, 1), st.booleans())
def test_no_way_between_two_ends_earns_more_than_another(potential, gamma, terminal):
    rewards = shaping(np.float32(potential), gamma, terminal=terminal)
    end = 0 if terminal else gamma ** len(rewards) * potential[-1]
    assert rewards @ gamma ** np.arange(len(rewards)) == pytest.approx(end - potential[0], abs=1e-5)


def test_shaping_is_added_to_the_envs_reward():
    assert shaped([0, 0.5, 0.25, 0.5, 0.5])[1].rewards.tolist() == [0.5, -0.25, 0.25, 0]
    assert shaped([0, 0.5, 0.5, 0.5, 1], won=True)[1].rewards.tolist() == [0.5, 0, 0, 0.5]
    assert shaped([0, 0.5, 0.5, 0, 2], shaping="level")[1].rewards.tolist() == [0.5, 0.5, 0, 1]
    assert shaped([0, 1, 0], steps=[0, 2, 4], weight=0.5)[1].rewards.tolist() == [0, 0.5, 0, -0.5]


def test_an_unreadable_reply_is_counted_and_is_no_fall_to_zero():
    _, found = shaped([0, 0.5, NAN, 0.75, 0.75], [0, 0, 1, NAN, 0])
    assert (found.rewards.tolist(), found.unreadable, found.done_at) == ([0.5, 0, 0, 0.25], 2, None)
    assert shaped([NAN] * 5, won=True)[1].rewards.tolist() == [0, 0, 0, 1]
    assert np.isnan(shaped([NAN] * 5, won=True, outcome="critic")[1].rewards).all()


@pytest.mark.parametrize(("patience", "end"), [(1, 1), (2, 4), (3, None)])
def test_a_critics_done_rewards_and_ends_whatever_the_env_said(patience, end):
    settings = {"outcome": "critic", "shaping": "none", "patience": patience}
    episode, found = shaped([0] * 5, [1, 1, 0, 1, 1], won=end is None, **settings)
    cut = found.ended(episode)
    cut.check(SPEC)
    assert (len(cut), cut.ending) == ((end, "terminated") if end else (4, "truncated"))
    assert cut.rewards.tolist() == [0] * (len(cut) - 1) + [bool(end)]
    assert cut.success == episode.success


def test_a_cut_keeps_a_row_of_each_extra_for_each_action():
    episode = replace(awkward()[1], extras={"timestamp": np.arange(5.0)})
    found = Assessment(np.zeros(5, np.float32), np.float32([0, 0, 1, 1, 1]))
    config = CriticReward(outcome="critic", threshold=0.5)
    cut = shape_rewards(episode, np.arange(5), found, config).ended(episode)
    assert cut.extras["timestamp"].tolist() == [0, 1]


def test_a_clip_has_every_so_many_frames_and_the_last():
    clip, steps = Clip.of(made_up(0, 9), 4)
    assert [*map(paint_of, clip.frames["wrist"])] == steps.tolist() == [0, 4, 8, 9]


def test_a_critic_needs_a_camera():
    with pytest.raises(HoneError, match="there is no camera"):
        CriticReward(Meter()).build(replace(SPEC, cameras=()))
