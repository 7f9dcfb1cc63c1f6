"""The list of stages: what resumes, and how often a lost learner is replaced."""

import time
from dataclasses import replace

import pytest

from algos.retry import MAX_FAILURES, Lost, RestartingLearner
from algos.runners.config import TrainSimConfig
from algos.runners.run import Run
from algos.runners.stages import Stage, run_stages
from algos.tracking.folder import RunFolder
from tests.toys import point_policy
from vla import checkpoint
from vla.errors import HoneError


class Model:
    def save(self, path, notes, beside):
        checkpoint.save(point_policy(), path, notes)


def run_with(out, *stages):
    config = TrainSimConfig(str(out))
    with (
        RunFolder(config.out, "train-sim", config, ()) as folder,
        Run(folder, replace(config, save_seconds=0), began=time.monotonic()) as run,
    ):
        run_stages(run, Model(), lambda: stages)
        return run.state.finished


def failing(times, error=Lost):
    calls = []

    def work():
        calls.append(1)
        if len(calls) <= times:
            raise error("gone")
        return len(calls)

    return work


def test_a_finished_stage_is_not_done_again(tmp_path):
    stages = Stage("a", failing(0)), Stage("b", failing(1, KeyboardInterrupt))
    with pytest.raises(KeyboardInterrupt):
        run_with(tmp_path / "run", *stages)
    assert run_with(tmp_path / "run", *stages) == {"a": 1, "b": 2}


def test_losses_count_only_while_nothing_is_saved(tmp_path):
    most = MAX_FAILURES - 1
    done = run_with(tmp_path / "run", Stage("a", failing(most)), Stage("b", failing(most)))
    assert done == {"a": MAX_FAILURES, "b": MAX_FAILURES}
    with pytest.raises(HoneError, match=f"{MAX_FAILURES} times in a row"):
        run_with(tmp_path / "other", Stage("a", failing(MAX_FAILURES)))


def test_each_lost_learner_is_closed_and_a_closed_one_is_not_replaced():
    events = []

    class Handle:
        def __init__(self):
            events.append("start")

        def close(self):
            events.append("close")

    learner, work = RestartingLearner(Handle, ""), failing(2)
    assert learner.call(lambda handle: work()) == 3
    learner.close()
    with pytest.raises(Lost):
        learner.call(lambda handle: work())
    assert events == ["start", "close"] * 3
