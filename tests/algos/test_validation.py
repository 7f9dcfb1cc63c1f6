"""The rule that picks a run's final policy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from algos.evaluation import held_out
from algos.rollout.starts import Purpose, RoundRobin
from algos.validation import (
    Candidate,
    ValidationConfig,
    ValidationScores,
    best,
    exceeds,
    validation_starts,
)
from tests.toys import PointEnv


def candidates(*runs, start=0):
    """Each is a string of outcomes, whose return is its success."""
    lists = [[float(mark) for mark in run] for run in runs]
    return [
        Candidate(str(n), ValidationScores(own, own), n == start) for n, own in enumerate(lists)
    ]


@pytest.mark.parametrize(
    ("wins", "losses", "clear"), [(1, 0, False), (2, 0, True), (10, 6, False), (11, 6, True)]
)
def test_a_gain_must_exceed_the_root_of_the_starts_that_differ(wins, losses, clear):
    same = [1] * 50 + [0] * 50
    assert exceeds([1] * wins + [0] * losses + same, [0] * wins + [1] * losses + same) == clear


@pytest.mark.parametrize(
    ("runs", "chosen"),
    [
        (["11111111", "11111111"], "0"),
        (["11110000", "11111000"], "0"),
        (["11110000", "11111100", "11000000"], "1"),
        (["11000000", "11111111", "11111110"], "2"),
        (["11000000", "11111111", "11111110", "11111100"], "2"),
        (["00000000", "00000000"], "1"),
    ],
)
def test_the_start_stays_unless_it_is_beaten_and_a_tie_goes_to_the_later(runs, chosen):
    assert best(candidates(*runs)).name == chosen


def test_the_return_decides_only_between_equal_successes():
    start = Candidate("start", ValidationScores([0, 0, 1, 1], [-9, -9, -9, -9]), is_start=True)
    assert (
        best([start, Candidate("same", ValidationScores([0, 0, 1, 1], [1, 1, 1, 1]))]).name
        == "same"
    )
    assert (
        best([start, Candidate("fewer", ValidationScores([0, 0, 0, 1], [9, 9, 9, 9]))]).name
        == "start"
    )


@given(st.lists(st.text("01", min_size=6, max_size=6), min_size=2, max_size=7))
def test_a_checkpoint_that_is_passed_over_is_never_needed_again(runs):
    known = candidates(*runs)
    assert best(known) in (best(known[:-1]), known[-1])


def test_noise_seldom_lets_a_worse_policy_through_and_seldom_hides_a_better_one():
    random = np.random.default_rng(0)

    def replaced(*rates):
        draws = random.random((300, len(rates), 200)) < np.array(rates)[:, None]
        return np.mean([best(candidates(*own.astype(int))).name != "0" for own in draws])

    assert replaced(0.9, *[0.85] * 5) < 0.06
    assert replaced(0.85, 0.95) > 0.95


@pytest.mark.parametrize(
    ("wins", "settings", "stops"),
    [
        ([200], {}, False),
        ([80, 200], {}, False),
        ([80, 198, 200], {}, True),
        ([80, 197, 199], {}, False),
        ([200, 200], {"solved": None}, False),
        ([0, 0, 0, 0], {}, False),
        ([80, 120, 121, 119], {"patience": 2}, True),
        ([80, 120, 119, 130], {"patience": 2}, False),
        ([80, 80], {"patience": 2}, False),
    ],
)
def test_rl_stops_once_validation_success_has_levelled_off(wins, settings, stops):
    scores = [own.scores for own in candidates(*("1" * n + "0" * (200 - n) for n in wins))]
    assert ValidationConfig(**settings).has_levelled_off(scores) == stops


def test_a_solved_task_trains_on_while_its_return_rises():
    slow, fast = (ValidationScores([1.0] * 200, [value] * 200) for value in (3.0, 4.0))
    assert not ValidationConfig().has_levelled_off([slow, fast])
    assert ValidationConfig().has_levelled_off([fast, fast])


def test_validation_starts_are_neither_trained_nor_tested_on():
    tasks = PointEnv.tasks
    others = held_out(tasks, 500, 3) + RoundRobin(tasks, Purpose.TRAINING, 3).pick(0, 500)
    assert not {s.seed for s in validation_starts(tasks, 500, 3)} & {s.seed for s in others}


def test_the_last_iteration_is_always_validated():
    assert ValidationConfig().steps(70, 10) == {14, 28, 42, 56, 70}
    assert ValidationConfig().steps(7, 0) == {4, 7}
    assert ValidationConfig(every=3).steps(7, 0) == {3, 6, 7}
