"""Workers that really die, stop and raise."""

import json
import os
import signal
import subprocess
import sys
import time
from dataclasses import fields
from pathlib import Path

import pytest
import torch

from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from scripts import cli
from tests.commands import ROOT, metrics
from vla.data.start import Start
from vla.errors import HoneError

STARTS = [Start("far", seed) for seed in range(4)]
MOVE = torch.full((4, 2, 2), 0.1)
LOST = torch.tensor([False, True, False, True])
"""The envs of worker 1."""
CALLS = {
    "reset": lambda env: env.reset(STARTS[1:2], torch.arange(4) == 1),
    "step": lambda env: None,
    "render": lambda env: env.observe(),
    "expert": lambda env: env.expert(),
}


def alive(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGSTOP], ids=lambda sent: sent.name)
def test_a_lost_worker_costs_its_own_episodes_and_no_others(make, capsys, sent):
    env = make(timeout=2)
    env.reset(STARTS)
    sound, after = env.step(MOVE), env.observe()
    for count, (name, call) in enumerate(CALLS.items(), 1):
        env.reset(STARTS)
        pids = env.pool.pids
        os.kill(pids[1], sent)
        call(env)
        step = env.step(MOVE)

        assert torch.equal(step.fault, LOST)
        assert step.ran[LOST].tolist() == step.truncated[LOST].tolist() == [[True, False]] * 2
        assert not (step.terminated | step.success).any()
        for column in (field.name for field in fields(step)):
            assert torch.equal(getattr(step, column)[~LOST], getattr(sound, column)[~LOST])
        assert torch.equal(env.observe().images["top"][~LOST], after.images["top"][~LOST])
        assert torch.equal(env.step(MOVE).ran[:, 0], ~LOST)
        assert (env.pool.replaced, env.pool.pids[0]) == (count, pids[0])
        with pytest.raises(ProcessLookupError):
            os.kill(pids[1], 0)
        (line,) = capsys.readouterr().err.splitlines()
        assert ("SIGKILL" if sent == signal.SIGKILL else "sim.workers.timeout") in line
        assert line.endswith(f"in {name}, and was replaced. Episodes dropped: 2.")

    env.reset(STARTS)
    assert torch.equal(env.step(MOVE).state, sound.state)


def test_an_exception_or_a_segfault_in_any_call_is_a_fault(make, tmp_path, capsys):
    env = make(envs=2, threads=1)
    for method, trap in zip(CALLS, ("raise", "segfault", "raise", "raise"), strict=True):
        (tmp_path / method).write_text(f"{trap} once")
        env.reset(STARTS[:2])
        env.observe()
        assert env.step(env.expert()[:, None]).fault.all()
        assert ("the solver gave up" if trap == "raise" else "SIGSEGV") in capsys.readouterr().err
    assert roll_out(env, ExpertActor(env), STARTS).outcome["success"].all()


def test_a_finished_episodes_last_frame_outlives_its_worker(make, capsys):
    env = make()
    assert roll_out(env, ExpertActor(env), STARTS).outcome["success"].all()
    last = env.observe()
    os.kill(env.pool.pids[1], signal.SIGKILL)
    assert torch.equal(env.observe().images["top"], last.images["top"])
    assert "Episodes dropped: 0." in capsys.readouterr().err
    assert not env.step(MOVE).ran.any()


def test_scenes_are_posed_again(make):
    env = make()
    posed = env.scenes(STARTS[:3])
    os.kill(env.pool.pids[0], signal.SIGKILL)
    assert torch.equal(env.scenes(STARTS[:3]).offsets, posed.offsets)


def test_a_slow_worker_that_makes_progress_is_not_hung(make, tmp_path):
    env = make(envs=1, timeout=2)
    env.reset(STARTS[:1])
    (tmp_path / "step").write_text("dawdle")
    assert env.step(torch.zeros(1, 15, 2)).ran.all()


def test_failures_are_forgiven_while_episodes_finish_and_not_otherwise(make, tmp_path):
    env = make(envs=1)
    for _ in range(6):
        (tmp_path / "step").write_text("raise once")
        assert roll_out(env, ExpertActor(env), STARTS[:2]).outcome["fault"].tolist() == [
            True,
            False,
        ]
    (tmp_path / "step").write_text("raise")
    with pytest.raises(HoneError, match=r"(?s)keeps failing.*about to raise.*the solver gave up"):
        roll_out(env, ExpertActor(env), STARTS * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_workers_ignore_ctrl_c_and_end_with_a_parent_that_is_killed(tmp_path):
    """One of them is stopped, and the other is stuck in C with the GIL."""
    script = (
        "import signal, sys\n"
        "from sims.workers.pool import Launch, SimWorkerPool, WorkersConfig\n"
        "signal.signal(signal.SIGINT, lambda *_: None)\n"
        "launch = Launch('tests.drivers:Bare', {'traps': sys.argv[1]})\n"
        "pool = SimWorkerPool(launch, WorkersConfig(), 2, 2, len)\n"
        "print(pool.pids, flush=True)\n"
        "input()\n"
        "pool.ask('reset', {0: [{'task': 'far', 'seed': 0}]})"
    )
    (tmp_path / "reset").write_text("hang")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", script, tmp_path]
    with subprocess.Popen(command, cwd=ROOT, start_new_session=True, **pipes) as parent:
        try:
            pids = json.loads(parent.stdout.readline())
            os.killpg(parent.pid, signal.SIGINT)
            print(file=parent.stdin, flush=True)
            until((tmp_path / "hanging").exists)
            assert all(map(alive, pids))
            os.kill(pids[1], signal.SIGSTOP)
        finally:
            parent.kill()
    until(lambda: not any(map(alive, pids)))


@pytest.mark.slow
@pytest.mark.long
def test_training_goes_on_through_kills_stops_and_exceptions(tmp_path, capsys):
    """It has one worker, so each failure takes every episode that is running."""
    out, trap = tmp_path / "run", tmp_path / "trap"
    arguments = (
        *("sim=gymnasium", "sim.id=tests.gyms:Test/Dot-v0", "sim.num_envs=8", f"out={out}"),
        *(f"sim.kwargs={{trap:'{trap}'}}", "sim.workers.timeout=3", "cluster.threads=1"),
        *("algo.iterations=12", "algo.episodes=8", "algo.epochs=1", "algo.minibatches=1"),
        *("evaluation.episodes=2", "evaluation.videos=0", "cluster.device=cpu"),
    )
    trap.write_text("SIGKILL SIGSTOP raise")
    assert cli.main(["train-sim", *arguments]) == 0
    lines = [line for line in capsys.readouterr().err.splitlines() if "was replaced" in line]
    for line, cause in zip(lines, ("SIGKILL", "no answer", "the solver gave up"), strict=True):
        assert cause in line
    rows = metrics(out)
    assert [row["faults"] for row in rows if row["faults"]] == [8, 8, 8]
    assert all(row["used"] == row["episodes"] - row["faults"] == 8 for row in rows)
    assert rows[-1]["policy_steps"]
