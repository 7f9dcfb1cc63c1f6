import math
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from algos.evaluation import (
    coverage,
    describe,
    evaluate,
    evaluate_starts,
    held_out,
    read_instructions,
    tally,
    wilson,
)
from algos.rollout.batch import Rollout
from algos.rollout.starts import Purpose, RoundRobin
from sims.env import NamedTask
from sims.tasks.pick_place import suite
from tests.toys import PointConfig, point_policy
from vla.data.episode import Source
from vla.data.start import Start
from vla.errors import HoneError

TASKS = suite()
RED = TASKS[0]
SEEDS = st.integers(0, 2**32 - 1)


@pytest.mark.parametrize(
    ("wins", "count", "interval"),
    [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (29, 29, (0.8830, 1))],
)
def test_wilson_intervals_on_paper(wins, count, interval):
    assert wilson(wins, count) == pytest.approx(interval, abs=1e-4)


def test_the_tally_counts_each_task_and_all():
    result = tally(["a", "b", "a", "a"], [True, False, True, False])
    assert (result["success"], result["episodes"]) == (0.5, 4)
    by_task = {name: (own["success"], own["episodes"]) for name, own in result["tasks"].items()}
    assert by_task == {"a": (2 / 3, 3), "b": (0, 1)}


def test_a_fault_counts_as_a_failure():
    policy = point_policy()
    assert evaluate(PointConfig(radius=9).build(), policy, 40)["success"] == 1
    result = evaluate(PointConfig(radius=9, fault_every=4).build(), policy, 40)
    assert (result["success"], result["episodes"]) == (0.75, 40)
    assert result["faults"] == 30  # Each of the ten was tried three times.


def test_an_episode_that_is_lost_once_is_played_again_and_counted():
    env = PointConfig(radius=9, fault_every=4, num_envs=40).build()
    step = env.step

    def mended(actions):
        env.config.fault_every = None
        return step(actions)

    env.step = mended
    result = evaluate(env, point_policy(), 40)
    assert (result["success"], result["episodes"], result["faults"]) == (1, 40, 10)


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 30))
def test_official_starts_come_once_each(sizes, count):
    tasks = [SimpleNamespace(name=str(i), official_starts=n) for i, n in enumerate(sizes)]
    pairs = [(int(start.task), start.official) for start in held_out(tasks, count, 0)]
    assert len(set(pairs)) == len(pairs) == min(count, sum(sizes))
    assert all(0 <= number < sizes[task] for task, number in pairs)
    assert bool(coverage(tasks, count)) == (count < sum(sizes))


@given(SEEDS, SEEDS, st.integers(0, 2**28 - 30))
def test_no_seed_ever_trains_on_what_any_seed_holds_out(one, other, first):
    held = {start.seed for start in held_out(TASKS, 30, one)}
    assert len(held) == 30
    for purpose in set(Purpose) - {Purpose.EVALUATION}:
        picker = RoundRobin(TASKS, purpose, other)
        assert held.isdisjoint(s.seed for s in picker.pick(0, 30) + picker.pick(first, 30))


def test_training_starts_vary_their_paraphrase_and_stay_on_their_task():
    starts = RoundRobin(TASKS, Purpose.TRAINING, 0, reword=True).pick(0, 600)
    said = {start.instruction for start in starts if start.task == RED.name}
    assert len(said) > 30
    assert said <= set(RED.wordings())


def test_other_words_take_turns_on_the_same_starts():
    starts = held_out(TASKS, 18, 0, {RED.name: ["a", "b"]})
    assert [start.seed for start in starts] == [start.seed for start in held_out(TASKS, 18, 0)]
    assert [start.instruction for start in starts[::6]] == ["a", "b", "a"]
    assert starts[1].instruction is None


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (f"{RED.instruction}: déplace-le\n", ["déplace-le"]),
        (f"{RED.name}: [one, two]", ["one", "two"]),
        (f"{RED.instruction.upper()}.:   no  ", ["no"]),
        (f"---\n{RED.instruction}: >\n  over two\n  lines\n", ["over two lines"]),
        (f"{RED.instruction}: ${{oc.env:HOME}}", ["${oc.env:HOME}"]),
    ],
)
def test_instruction_files_keep_their_words(tmp_path, text, words):
    (file := tmp_path / "words.yaml").write_text(text, encoding="utf-8")
    assert read_instructions(file, TASKS) == {RED.name: words}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "must map instructions"),
        ("- a list", "must map instructions"),
        ("put the red cub on the yellow plate: x", f"Did you mean '{RED.instruction}'"),
        (f"{RED.instruction}:", "needs some words"),
        (f"{RED.instruction}: {{a: b}}", "needs some words"),
        (f"{RED.instruction}: a\n{RED.name}: b", "twice"),
        (f"{RED.instruction}: robot: go", "line 1, is not valid YAML"),
    ],
)
def test_bad_instruction_files_are_explained(tmp_path, text, message):
    (file := tmp_path / "words.yaml").write_text(text)
    with pytest.raises(HoneError, match=message):
        read_instructions(file, TASKS)


def scripted(rewards):
    """A player of episodes with these rewards, by seed. One that ends above 0 is a success."""

    def player(starts):
        own = [rewards[start.seed] for start in starts]
        outcome = {
            "rewards": torch.tensor([row + [0.0] * (4 - len(row)) for row in own]),
            "length": torch.tensor([len(row) for row in own]),
            "success": torch.tensor([row[-1] > 0 for row in own]),
            "fault": torch.tensor([math.isnan(row[-1]) for row in own]),
        }
        return Rollout(list(starts), [""] * len(own), Source.POLICY, outcome, None, None)

    return player


def test_the_return_and_the_highest_reward_leave_out_padding_and_faults():
    rewards = [[math.nan], [-3.0, -1.0], [0.5, 2.0, 1.5], [-2.0]]
    result = evaluate_starts(scripted(rewards), [Start(task, n) for n, task in enumerate("aabb")])
    parts = {"all": result, **result["tasks"]}
    assert {name: (own["return"], own["max_reward"]) for name, own in parts.items()} == {
        "all": (-2 / 3, -1 / 3),
        "a": (-4, -1),
        "b": (1, 0),
    }
    assert "return -0.6667, highest reward -0.333" in describe(result)
    assert "groups" not in result


def test_each_task_counts_once_in_its_group_and_each_group_once():
    groups = {"a": "easy", "b": "easy", "c": "hard", "d": None, "unplayed": "other"}
    tasks = [NamedTask(name, name, group=group) for name, group in groups.items()]
    rewards = [[1.0], [1.0], [1.0], [0.0], [1.0], [0.0]]
    result = evaluate_starts(
        scripted(rewards), [Start(t, n) for n, t in enumerate("aaabcd")], tasks
    )
    assert (result["groups"], result["group_mean"]) == ({"easy": 0.5, "hard": 1}, 0.75)
    assert describe(result).endswith("mean of the groups 75.0% (easy 50.0%, hard 100.0%)")
