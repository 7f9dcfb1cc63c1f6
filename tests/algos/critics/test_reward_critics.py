"""Labels, losses, calibration, and the watch that is kept on a critic."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos.reward_critics import calibration, labels
from algos.reward_critics.config import CriticTraining
from algos.reward_critics.monitoring import agreement, hacking_warning
from algos.reward_critics.objective import order_loss, order_target
from tests.episodes import SPEC, made_up, paint_of
from vla.critics.critic import Clip
from vla.critics.network import progress


def test_time_stands_still_while_the_images_do():
    frames = np.uint8([0, 50, 52, 50, 100, 150])[:, None, None, None] + np.zeros(
        (4, 4, 3), np.uint8
    )
    progress = labels.by_time(Clip("go", {"front": frames}), np.array([0, 2, 4, 6, 8, 9]), 0.01)
    assert progress == pytest.approx([0, 0.4, 0.4, 0.4, 0.8, 1])


def test_milestones_are_where_the_gripper_switches_and_the_arm_stops():
    episode = made_up(0, 10)
    episode.actions[:, -1] = [1] * 7 + [-1] * 3
    episode.states[:, :3] = np.array([0, 1, 2, 2, 2, 3, 4, 5, 6, 7, 8])[:, None]
    assert labels.milestones(episode, SPEC).tolist() == [3, 8]
    progress = labels.by_milestones(episode, SPEC, np.array([0, 3, 8, 9, 10]))
    assert progress == pytest.approx([0, 1 / 3, 2 / 3, 5 / 6, 1])


def test_a_failure_has_no_progress_label_and_a_demonstration_is_done_at_its_end():
    config = CriticTraining(seconds=0.01)
    failure = labels.label_episode(made_up(1, 10), SPEC, config)
    assert (failure.progress, failure.done.any()) == (None, False)
    shown = labels.label_episode(replace(made_up(0, 10), success=None), SPEC, config)
    np.testing.assert_array_equal(shown.done, [0] * 8 + [np.nan] * 2 + [1])


def test_a_success_that_ran_on_ends_there_and_lends_the_moments_in_which_it_still_held():
    episode = made_up(0, 30)
    rewards = np.isin(np.arange(30), (9, 10, 12, 29)).astype(np.float32)
    episode = replace(episode, rewards=rewards, start=replace(episode.start, run_on=True))
    item = labels.label_episode(episode, SPEC, CriticTraining())
    assert [*map(paint_of, item.clip.frames["front"])] == [0, 6, 10, 11, 13]
    assert (item.done.tolist(), item.progress[item.attempt][-1]) == ([0, 0, 1, 1, 1], 1)
    assert item.extra_frames == 2


@given(st.floats(0, 1), st.floats(0, 1))
def test_the_loss_is_least_where_progress_is_the_share_of_what_remained(before, after):
    clocks = torch.tensor([before, after], dtype=torch.double)
    remains = (1.02 - clocks).log()
    assert order_loss(remains[0] - remains[1], order_target(*clocks)) == pytest.approx(0, abs=1e-9)
    assert order_loss(remains[0] - remains[1] + 0.3, order_target(*clocks)) > 0
    forwards, backwards = progress(*remains), progress(*remains.flip(0))
    assert forwards == pytest.approx((after - before) / (1.02 - before), abs=1e-9)
    assert (1 - forwards) * (1 - backwards) == pytest.approx(1)


def test_calibration_finds_the_true_line_and_the_threshold_allows_its_share():
    logits = 4 * torch.randn(20_000)
    truth = torch.rand(20_000) < (0.5 * logits - 1).sigmoid()
    assert calibration.platt(logits, truth).tolist() == pytest.approx([0.5, -1], abs=0.05)
    undone = np.linspace(0.01, 0.9, 100)
    assert (undone >= calibration.threshold(undone, 0.05)).sum() in (4, 5)
    assert calibration.threshold([0.1], 0) == 0.5


def test_agreement_with_the_success_labels():
    found = agreement([0.9, 0.4, 0.6, 0.1, np.nan], [1, 0, 1, 0, np.nan], [1, 1, 0, 0, 0])
    names = ("score", "auc", "agreement", "false_alarms", "misses")
    assert found == dict(
        zip([f"critic_{n}" for n in names], (0.5, 0.75, 0.5, 0.5, 0.5), strict=True)
    )


@pytest.mark.parametrize(
    ("scores", "successes", "warns"),
    [
        ((0.3, 0.4, 0.5), (0.3, 0.3, 0.28), True),
        ((0.3, 0.4, 0.5), (0.3, 0.4, 0.5), False),
        ((0.3, 0.32, 0.35), (0.3, 0.2, 0.1), False),
        ((0.3, 0.7, 0.8, 0.9), (0.1, 0.6, 0.6, 0.6), True),
    ],
)
def test_a_score_that_rises_without_success_is_warned_of(scores, successes, warns):
    pairs = zip(scores, successes, strict=True)
    assert (
        bool(hacking_warning([{"episodes": 60, "critic_score": a, "success": b} for a, b in pairs]))
        == warns
    )
