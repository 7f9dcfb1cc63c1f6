"""Resets in the background."""

import os
import signal

import pytest
import torch

from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import Keep, roll_out
from tests.sims.workers.test_faults import until
from vla.data.start import Start
from vla.errors import HoneError

STARTS = [Start(task, seed) for seed in range(4) for task in ("near", "far")]
STILL, FIRST = torch.zeros(2, 1, 2), torch.tensor([True, False])


def test_the_others_step_and_render_while_a_reset_is_under_way(make, tmp_path):
    env = make(envs=2, reset_steps=3, timeout=20)
    env.reset(STARTS[:2])
    expected = env.observe().state[1]
    (tmp_path / "reset").write_text("wait once")
    for _ in range(3):
        assert env.reset_ahead(STARTS[1:], [0]) == []
        assert env.observe(~FIRST).images["top"].any()
        until((tmp_path / "waiting").exists)
        assert env.step(STILL).ran[:, 0].tolist() == [False, True]
    assert env.reset_ahead(STARTS[1:], [0]) == [0]
    (tmp_path / "waiting").unlink()
    (tmp_path / "reset").write_text("refuse")  # So it is not done twice.
    env.reset(STARTS[1:2], FIRST)
    assert torch.equal(env.observe().state[0], expected)
    assert env.step(STILL).ran.all()


def test_batches_depend_on_no_count_of_workers_and_episodes_on_no_wait(make):
    def run(**workers):
        env, batches = make(envs=3, **workers), []

        def watch(moved, episode):
            batches.append(episode[moved].tolist())

        rollout = roll_out(env, ExpertActor(env), STARTS, Keep(frames="all"), watch=watch)
        return batches, (rollout.outcome, rollout.frames.columns)

    one, three, at_once = (run(count=n, reset_steps=k) for n, k in ((1, 2), (3, 2), (2, 0)))
    assert one[0] == three[0] != at_once[0]
    for other in (three, at_once):
        torch.testing.assert_close(other[1], one[1], atol=0, rtol=0)


@pytest.mark.parametrize(
    ("mishap", "trap"), [("killed", "wait"), ("refused", "refuse"), ("another start", "dawdle")]
)
def test_a_reset_that_went_wrong_ahead_is_done_again(make, tmp_path, mishap, trap):
    env = make(envs=2)
    env.reset(STARTS[:2])
    expected = env.observe().state[1]
    (tmp_path / "reset").write_text(f"{trap} once")
    env.reset_ahead(STARTS[2:] if mishap == "another start" else STARTS[1:], [0])
    env.step(STILL)
    until(lambda: not (tmp_path / "reset").exists())
    if mishap == "killed":
        os.kill(env.pool.pids[0], signal.SIGKILL)
    env.reset(STARTS[1:2], FIRST)
    step = env.step(STILL)
    assert not step.fault.any()
    assert torch.equal(step.state[0, 0], expected)


def test_a_rollout_that_was_broken_off_leaves_nothing_to_the_next(make):
    env = make(envs=2, reset_steps=5)
    env.reset(STARTS[:2])
    with pytest.raises(HoneError, match="no task 'fur'"):
        env.reset_ahead([Start("fur", 0)], [0])
    env.reset_ahead(STARTS[5:], [1])
    env.step(STILL)
    first, again = (roll_out(env, ExpertActor(env), STARTS[:3]).outcome for _ in range(2))
    torch.testing.assert_close(first, again, atol=0, rtol=0)
