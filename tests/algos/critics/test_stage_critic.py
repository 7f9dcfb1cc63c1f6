"""The stage critic: its labels, what it learns, and the rewards that each RL learner gets."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.replay import Correction, EpisodeEntry, ReplayBuffer
from algos.off_policy.sampler import ReplaySampler, transitions
from algos.off_policy.stage_shaping import ReplayShaping
from algos.on_policy.stage_shaping import RolloutShaping
from algos.reward_critics.stage_critic import StageCritic
from algos.reward_critics.stage_examples import kind_of, label_frames, latest
from algos.rollout.batch import Rollout, Steps
from algos.strategy import Strategy
from tests.episodes import made_up
from vla.critics.stages import UNLABELLED, StageReward, stage_labels
from vla.data.episode import Source
from vla.data.start import Start
from vla.errors import HoneError
from vla.policy import join

CPU = torch.device("cpu")
SMALL = StageReward(width=16, first_updates=20, updates=1, batch_size=32, lr=1e-2)


def examples(stages, success, features=None):
    """Of frames that are two steps apart. Unless given, a frame's feature is its number."""
    count = np.arange(len(stages))
    features = count if features is None else features
    return label_frames(np.float32(features)[:, None], np.array(stages), 2 * count, success)


def test_stages_come_from_the_extra_or_from_sub_tasks_or_there_is_one():
    episode = made_up(0, 5)
    assert stage_labels(episode).tolist() == [UNLABELLED] * 6
    for column in ([0, 0, 1, 1, 2], [0, 0, 1, 1, 2, 2], [[0.0], [0], [1], [1], [2]]):
        labelled = replace(episode, extras={"stage": np.array(column)})
        assert stage_labels(labelled).tolist() == [0, 0, 1, 1, 2, 2]
    retried = ((0, "open"), (1, "put"), (3, "open"), (4, "close"))
    changed = replace(episode, instruction="open", instruction_changes=retried[1:])
    for told in (changed, replace(episode, subtasks=retried)):
        assert stage_labels(told).tolist() == [0, 1, 1, 0, 2, 2]


@pytest.mark.parametrize("column", [[0.5] * 5, [-1] * 5, [[0, 1]] * 5, ["a"] * 5, [0, 1]])
def test_an_extra_that_counts_no_stages_is_refused(column):
    with pytest.raises(HoneError, match="must count the stages completed"):
        stage_labels(replace(made_up(0, 5), extras={"stage": np.array(column)}))


def test_an_attempt_is_completed_only_if_a_later_stage_or_success_follows():
    found = examples([0, 0, 1, 1, 0, 1, 1, 1], False)
    assert found["completed"].tolist() == [True, True, False, False, True, False, False]
    assert found["elapsed"].tolist() == [0, 0.5, 0, 0.5, 0, 0, 0.5]
    assert examples([UNLABELLED] * 3, True)["completed"].all()
    assert examples([0, 0, 1], False)["completed"].all()
    assert examples([0, 1, 1, 1], None)["stage"].tolist() == [0]


@given(st.lists(st.lists(st.integers(0, 3), min_size=2, max_size=9), min_size=1, max_size=6))
def test_the_window_keeps_the_latest_of_each_stage_and_outcome(episodes):
    whole = join([examples(stages, False) for stages in episodes])
    whole["features"] = torch.arange(len(whole["stage"]))
    kept = latest(join([whole, examples([UNLABELLED] * 2, True) | {"features": torch.ones(1)}]), 2)
    assert (kept["stage"] >= 0).all()
    for kind in kind_of(whole).unique():
        wanted = whole["features"][kind_of(whole) == kind][-2:]
        assert kept["features"][kind_of(kept) == kind].tolist() == wanted.tolist()


def trained(examples, **settings):
    """Each frame's feature is a number, which becomes one-hot, so that noise confuses none."""
    examples = examples | {"features": torch.eye(16)[examples["features"][:, 0].long()]}
    critic = StageCritic(replace(SMALL, first_updates=200, **settings), 16, 0, CPU)
    assert not critic.progress(examples["features"], examples["stage"]).any()
    critic.train(examples, 0)
    return critic, examples


def within(critic, frames, stage=0):
    return critic.network(torch.eye(16)[frames])[1][:, stage].sigmoid().tolist()


def test_within_a_stage_it_learns_the_share_of_the_time_however_long_the_stage_takes():
    critic, shown = trained(examples([0] * 4 + [1] * 12 + [2], True))
    assert within(critic, range(4)) == pytest.approx(np.arange(4) / 4, abs=0.06)
    assert within(critic, range(4, 16), 1) == pytest.approx(np.arange(12) / 12, abs=0.06)
    assert critic.accuracy(shown) == {"critic_stage_accuracy": 1}
    halfway = [(stage + 1 + np.log(0.5) / 8) / 2 for stage in (0, 1)]
    for labels in ([0, 1], [UNLABELLED] * 2):
        found = critic.progress(torch.eye(16)[[2, 10]], torch.tensor(labels))
        assert found.tolist() == pytest.approx(halfway, abs=0.02)


@pytest.mark.parametrize(("labelled", "expected"), [(True, 0), (False, 0.5)])
def test_a_frames_stage_is_its_labels_or_else_the_predicted_one(labelled, expected):
    critic, _ = trained(examples([0, 1, 2], True), labelled=labelled, within=0)
    found = critic.progress(torch.eye(16)[[1]], torch.tensor([0]))
    assert found.item() == pytest.approx(expected, abs=0.02)


def test_a_rare_completion_weighs_as_much_as_the_failures_until_a_success_replaces_it():
    failures = [examples([0, 0, 0, 0], False, [0, 1, 2, 2])] * 20
    lucky, good = examples([0, 0, 1], False, [0, 1, 9]), examples([0, 0, 1], True, [0, 3, 9])
    critic, _ = trained(join([lucky, *failures]))
    assert within(critic, [1, 2]) == pytest.approx([0.5 * 0.6, 0], abs=0.06)
    critic, _ = trained(join([lucky, good, *failures]))
    assert within(critic, [1, 3]) == pytest.approx([0, 0.5], abs=0.06)


def test_on_policy_rewards_gain_the_change_in_progress_at_each_chunks_last_action():
    """The first episode succeeds, and its last frame is like no other. The second times out."""
    step, features = torch.tensor([0, 2, 4, 5, 0, 2, 4]), torch.tensor([0.0, 1, 2, -9, 0, 1, 0.5])
    seen = {"stage_features": features[:, None], "stage": torch.tensor([0, 0, 1, 2, 0, 0, 0])}
    frames = Steps(torch.tensor([0, 0, 0, 0, 1, 1, 1]), step, {"reward": seen})
    won, rewards = torch.tensor([True, False]), torch.zeros(2, 6)
    rewards[0, 4] = 1
    outcome = {"success": won, "terminated": won, "rewards": rewards}
    rollout = Rollout([Start("a", 0)] * 2, [""] * 2, Source.POLICY, outcome, None, frames)
    shaping = RolloutShaping(replace(SMALL, weight=3), 0, Strategy(), CPU)
    shaped, metrics = shaping(rollout, spare=False)
    at = 3 * progress_of(shaping.state_dict(), "critic/", features, seen["stage"])
    expected = [
        [0, at[1] - at[0], 0, at[2] - at[1], 1, 0],
        [0, at[1] - at[0], 0, at[6] - at[1], 0, 0],
    ]
    torch.testing.assert_close(shaped.outcome["rewards"], torch.tensor(expected))
    assert at[0] != at[6] != at[1] < at[2]
    assert metrics["critic_progress"] == pytest.approx((at[2] + at[6]) / 6)
    assert rollout.outcome["rewards"].sum() == 1


def progress_of(state, prefix, features, stages):
    own = {name.removeprefix(prefix): x for name, x in state.items() if name.startswith(prefix)}
    critic = StageCritic.restored(SMALL, own, 0, CPU)
    return critic.progress(torch.as_tensor(features)[:, None], torch.as_tensor(stages))


def stored(replay, features, success):
    count = len(features) - 1
    columns = {
        "stage_features": np.float32(features)[:, None],
        "stage": np.int64(features).clip(0, 2) // 2,
        "choice": np.ones((count + 1, 1), np.float32),
        "reward": np.float32([0] * (count - 1) + [success, 0]),
        "steps": np.int32([2] * (count - 1) + [1, 0]),
        "guided": np.zeros(count + 1, np.bool_),
    }
    replay.append(EpisodeEntry(None, False, 2 * count - 1, 0, success, success), columns)


def test_old_transitions_are_drawn_with_the_present_critics_rewards(tmp_path):
    replay, config = ReplayBuffer(tmp_path), OffPolicyConfig(n_step=2, gamma=0.9, batch_size=200)
    sampler, shaping = ReplaySampler(replay, config, 1e6), ReplayShaping(SMALL, 0.9, 0, CPU, {})
    histories = []
    for features, success in (([0, 1, 2, 3, 4], True), ([0.1, 1.1, -1, 0.5], False)):
        stored(replay, features, success)
        sampler.advance()
        sampler.shaping, _ = shaping.update(replay, len(replay))
        expected = {}
        for number, entry in enumerate(replay.entries):
            rows = replay.episode(number).copy()
            own = rows["stage_features"][:, 0].copy()
            gains = progress_of(shaping.state_dict(), "", own, rows["stage"].copy()).diff().numpy()
            gains[-1] *= not entry.terminated
            rows["reward"][:-1] += SMALL.weight * gains
            made = transitions(rows, config, ends=entry.terminated)
            expected |= dict(zip(own.tolist(), made[["reward", "returns"]].tolist(), strict=False))
        batch = sampler.draw()
        wanted = [expected[x] for x in batch.now["stage_features"][:, 0].tolist()]
        found = torch.stack([batch.reward, batch.returns], 1)
        torch.testing.assert_close(found, torch.tensor(wanted))
        histories.append(expected[1])
    assert histories[0] != pytest.approx(histories[1], abs=1e-4)


def test_the_critic_forgets_a_success_that_an_operator_takes_back(tmp_path):
    replay, shaping = ReplayBuffer(tmp_path), ReplayShaping(SMALL, 0.9, 0, CPU, {})
    stored(replay, [0, 0.5, 1], True)
    assert shaping.update(replay, 1)[0].any()
    replay.correct(Correction(0, success=False, terminated=True))
    stored(replay, [0, 0.5, 1], False)
    assert not shaping.update(replay, 2)[0].any()
