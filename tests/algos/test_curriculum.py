from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algos.curriculum import StartsConfig, TrainingStarts
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from algos.rollout.starts import Purpose, RoundRobin
from algos.supervised import demonstrations
from sims.env import NamedTask
from tests.toys import PointConfig
from vla.data.start import Start
from vla.data.store import EpisodeStore
from vla.errors import HoneError

TASKS = [NamedTask(name, name) for name in "abc"]


def taught(rates, **settings):
    picker = TrainingStarts(StartsConfig(curriculum=True, **settings), TASKS, 0, {})
    teach(picker, rates)
    return picker


def teach(picker, rates):
    for name, rate in zip("abc", rates, strict=True):
        wins = [int((n + 1) * rate) > int(n * rate) for n in range(1000)]
        picker.learn([Start(name, 0)] * 1000, wins)


def test_without_a_curriculum_the_tasks_take_turns_as_ever():
    picker = TrainingStarts(StartsConfig(), TASKS, 7, {})
    teach(picker, (0.5, 1, 1))
    assert picker.pick(5, 9) == RoundRobin(TASKS, Purpose.TRAINING, 7, reword=True).pick(5, 9)


def test_shares_follow_the_variance_of_success():
    shares = taught((0.5, 0.9, 0.1), even=0, window=1e9).shares()
    assert list(shares.values()) == pytest.approx([25 / 43, 9 / 43, 9 / 43], abs=0.005)


@given(st.tuples(*[st.floats(0, 1)] * 3), st.integers(0, 10**7))
def test_even_a_small_batch_has_each_tasks_share_and_none_is_forgotten(rates, first):
    picker = taught(rates)
    counts = Counter(start.task for start in picker.pick(first, 60))
    for name, share in picker.shares().items():
        assert share >= 0.25 / 3
        assert counts[name] == pytest.approx(60 * share, abs=2.5)


def test_it_moves_on_once_a_task_is_learned_and_resumes_where_it_was():
    picker = taught((0.5, 0.0, 1.0))
    teach(picker, (1.0, 0.5, 1.0))
    assert picker.shares()["b"] > 0.7
    resumed = taught((0, 0, 0))
    resumed.load_state_dict(picker.state_dict())
    assert resumed.pick(0, 50) == picker.pick(0, 50)


def test_the_asked_share_of_starts_is_along_its_own_tasks_demonstrations():
    moments = {"a": [(1.0,), (2.0,)], "b": [(3.0,)]}
    starts = TrainingStarts(StartsConfig(along_demonstrations=0.3), TASKS, 0, moments).pick(0, 3000)
    counts = Counter((start.task, start.snapshot) for start in starts if start.snapshot)
    expected = {("a", (1.0,)): 150, ("a", (2.0,)): 150, ("b", (3.0,)): 300}
    assert counts == pytest.approx(expected, abs=45)


def test_stored_demonstrations_give_a_moment_before_each_action(env, tmp_path):
    store = EpisodeStore.create(tmp_path, env.spec)
    for episode in demonstrations.from_expert(env, 1, 0):
        store.append(episode)
    episodes = list(store)
    idle = replace(episodes[0], actions=0 * episodes[0].actions)
    moments = demonstrations.snapshots_along(env, [*episodes, idle, replace(idle, start=None)])
    assert [len(own) for own in moments.values()] == [len(episode) for episode in episodes]
    late = [Start(task, 5, snapshot=own[-3]) for task, own in moments.items()]
    rollout = roll_out(env, ExpertActor(env), late)
    assert rollout.outcome["success"].all()
    assert rollout.outcome["length"].max() <= 6
    store.append(rollout.episodes()[0])
    assert store[-1].start == late[0]
    with pytest.raises(HoneError, match="None of the 1 demonstrations succeeds"):
        demonstrations.snapshots_along(env, [idle])


def test_a_simulator_without_snapshots_says_so():
    with pytest.raises(HoneError, match="cannot begin from a snapshot"):
        demonstrations.snapshots_along(PointConfig().build(), [])
