"""The pool while nothing fails, and what it says when it cannot start."""

import ast
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import Keep, roll_out
from sims import env as contract
from sims.workers.env import WorkerEnv
from sims.workers.pool import Launch, WorkersConfig
from tests.commands import ROOT
from tests.conformance import conform
from vla.data.start import Start
from vla.errors import HoneError
from vla.ipc import messages

PROTOCOLS = ("HasExpert", "HasSnapshots", "HasScenes", "HasViewer", "CanRunOn")
ROBOTS_ONLY = ("axes", "gripper", "orientation")


def offered(env):
    return [name for name in PROTOCOLS if isinstance(env, getattr(contract, name))]


def test_it_conforms(make):
    conform(make(envs=3, about={"can_run_on": True}), ROBOTS_ONLY, task="far")


def test_a_protocol_is_there_only_if_the_driver_offers_it(make):
    assert offered(make(envs=1, about={"can_run_on": True})) == list(PROTOCOLS)
    assert offered(make(envs=1, about={"lacks": ["expert", "scene"]})) == list(PROTOCOLS[1:4:2])
    bare = make("Bare", envs=1)
    assert offered(bare) == []
    assert [isinstance(task, contract.HasOfficialStarts) for task in bare.tasks] == [False, True]
    with pytest.raises(HoneError, match="no snapshots"):
        bare.reset([Start("near", 0, snapshot=(0.0, 0.0))])


def test_episodes_do_not_depend_on_the_workers(make):
    starts = [Start(task, 2**62 - seed) for seed in range(3) for task in ("near", "far")]
    one, three = make(envs=2, threads=1), make(envs=5, threads=1, count=3)
    assert [len(env.pool.pids) for env in (one, three, make(envs=1, threads=8))] == [1, 3, 1]
    a, b = (
        roll_out(env, ExpertActor(env), starts, Keep(frames="all")).episodes()
        for env in (one, three)
    )
    for ours, theirs in zip(a, b, strict=True):
        assert ours.success
        np.testing.assert_array_equal(ours.states, theirs.states)
        np.testing.assert_array_equal(ours.frames["top"], theirs.frames["top"])


def test_workers_run_side_by_side(make, tmp_path):
    env = make(envs=2, timeout=20)
    (tmp_path / "reset").write_text("meet")
    env.reset([Start("near", 0)] * 2)
    assert env.pool.replaced == 0


def test_a_success_need_not_end_the_episode(make):
    env = make(envs=1, about={"success_ends": False})
    (episode,) = roll_out(env, ExpertActor(env), [Start("near", 0)]).episodes()
    assert (episode.success, len(episode)) == (True, 12)


def test_another_interpreter_needs_only_numpy_and_sees_nothing_beside_hone(tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    site = next(tmp_path.glob("venv/lib/*/site-packages"))
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)
    (site / "mine.py").symlink_to(ROOT / "tests" / "drivers.py")
    for name in ("mujoco", "gym", "env", "messages"):
        (site / f"{name}.py").write_text("REAL = True")
    (site / "theirs.py").write_text(
        "import importlib.util, mujoco, gym, env, messages\n"
        "assert mujoco.REAL and gym.REAL and env.REAL and messages.REAL\n"
        "assert not any(map(importlib.util.find_spec, ['torch', 'algos', 'tests']))\n"
        "from mine import Full"
    )
    monkeypatch.delenv("PYTHONPATH", raising=False)
    launch = Launch("theirs:Full", {}, tmp_path / "venv" / "bin" / "python")
    with WorkerEnv(launch, WorkersConfig(), 1, 1) as env:
        assert roll_out(env, ExpertActor(env), [Start("far", 0)]).outcome["success"].all()


def test_workers_get_their_variables_and_one_thread(tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "8")
    monkeypatch.setenv("PYOPENGL_PLATFORM", "egl")
    (tmp_path / "start").write_text("tell")
    variables = {"MUJOCO_GL": "osmesa", "ICD": "the adapter's"}
    launch = Launch("tests.drivers:Bare", {"traps": str(tmp_path)}, variables=variables)
    with pytest.raises(HoneError) as told:
        WorkerEnv(launch, WorkersConfig(variables={"ICD": "the user's"}), 1, 1)
    seen = ast.literal_eval(str(told.value))
    names = ("OMP_NUM_THREADS", "MUJOCO_GL", "ICD", "PYOPENGL_PLATFORM")
    assert [seen["variables"].get(name) for name in names] == ["1", "osmesa", "the user's", None]
    assert "torch" not in seen["modules"]


@pytest.mark.parametrize(
    ("trap", "words"),
    [
        ("refuse", r"^That needs an asset\.$"),
        ("raise", r"RuntimeError: the solver gave up \(.*drivers.py, line \d+\)\.\n.*\nabout to"),
        ("prompt", "EOFError"),
        ("segfault", r"(?s)ended by SIGSEGV.*about to segfault in start"),
        ("hang", r"no answer for 1 s \(sim.workers.start_timeout\)"),
    ],
)
def test_a_worker_that_cannot_start_says_why(make, tmp_path, trap, words):
    (tmp_path / "start").write_text(trap)
    with pytest.raises(HoneError, match=words) as error:
        make(envs=1, start_timeout=1 if trap == "hang" else 60)
    assert "Traceback" not in str(error.value)


def test_a_missing_package_or_interpreter_comes_with_the_fix():
    launch = Launch("no_such_simulator:Driver", {}, install="Run: hone setup-sim it")
    with pytest.raises(HoneError, match="No module named 'no_such_simulator'\nRun: hone setup-sim"):
        WorkerEnv(launch, WorkersConfig(), 1, 1)
    with pytest.raises(HoneError, match=r"Cannot run /no/python .* sim\.workers\.python"):
        WorkerEnv(launch, WorkersConfig(python="/no/python"), 1, 1)


def test_a_drivers_refusal_reaches_the_user_and_costs_no_worker(make, tmp_path):
    env, first = make(envs=2), torch.tensor([True, False])
    env.reset([Start("near", 0)] * 2)
    (tmp_path / "reset").write_text("refuse once")
    with pytest.raises(HoneError, match="That needs an asset"):
        env.reset([Start("near", 1)], first)
    assert env.step(torch.zeros(2, 1, 2)).ran[:, 0].tolist() == [False, True]
    assert env.pool.replaced == 0


def test_closing_ends_the_workers(make):
    env = make()
    pids = env.pool.pids
    env.close()
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(pid, 0)
    with pytest.raises(HoneError, match="has been closed"):
        env.reset([Start("near", 0)] * 4)


def test_messages_hold_arrays_but_no_objects():
    arrays = [np.arange(6.0).reshape(2, 3).T, np.zeros((0, 3), np.uint8), np.array(True)]
    ours, theirs = socket.socketpair()
    with ours, theirs:
        messages.send(
            ours, {"arrays": arrays, "raw": b"\x00ab", "seed": 2**62 + 1, "scalar": np.float32(0.5)}
        )
        got = messages.receive(theirs)
        with pytest.raises(TypeError):
            messages.send(ours, np.array([object()]))
    assert (got["seed"], got["scalar"], got["raw"]) == (2**62 + 1, 0.5, b"\x00ab")
    for sent, received in zip(arrays, got["arrays"], strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
