"""Tiny real LeRobot policies as black boxes, against LeRobot's own loop over the same episodes."""

import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from algos.evaluation import held_out
from algos.rollout.actors import Actor
from algos.rollout.episodes import Keep, roll_out
from scripts import cli
from sims.mujoco.env import MujocoConfig
from tests import families
from tests.commands import ROOT
from tests.peers import call_lerobot, lerobot_python
from vla.config import build
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.families.lerobot.policy import CheckpointInfo, LeRobotConfig, map_features
from vla.spec import Camera

pytestmark = [pytest.mark.slow, pytest.mark.long]
LENGTHS = (9, 4, 7, 5, 11, 6)
"""Of the six tasks' episodes."""
TOP, WRIST = "observation.images.top", "observation.images.wrist"
SMALL = {"pretrained_backbone_weights": None, "n_action_steps": 3}
SETTINGS = {
    "act": SMALL | {"chunk_size": 5, "dim_model": 16, "n_heads": 2, "dim_feedforward": 16},
    "diffusion": SMALL
    | {
        "horizon": 8,
        "down_dims": (16, 16),
        "num_inference_steps": 2,
        "resize_shape": (40, 40),
        "use_separate_rgb_encoder_per_camera": False,
    },
    "groot": {"n_action_steps": 3, "use_bf16": False},
}


@pytest.fixture(scope="module")
def env():
    config = MujocoConfig(num_envs=3, image_size=32)
    config.tasks = [replace(t, max_steps=n) for t, n in zip(config.tasks, LENGTHS, strict=True)]
    with config.build() as built:
        yield built


@pytest.fixture(autouse=True)
def keep_bytecode(monkeypatch):
    """Otherwise each child compiles LeRobot anew."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)


def publish(folder, kind):
    """Trained, as it were, on a robot whose camera `front` the policy calls `top`."""
    settings = dict(SETTINGS[kind])
    if kind == "groot":
        settings["base_model_path"] = folder.with_name("base")
        call_lerobot("groot_base", settings["base_model_path"])
    cameras, renames = {WRIST: (32, 32), TOP: (32, 32)}, {"observation.images.front": TOP}
    action = [(0.0, 0.001)] * 3 + [(0.5, 0.05)]  # So small that the arm does as it is told.
    call_lerobot("save", folder, kind, settings, cameras, [(0.2, 0.3)] * 8, action, renames)
    return folder


@pytest.fixture(scope="module")
def act(tmp_path_factory):
    return publish(tmp_path_factory.mktemp("lerobot") / "act", "act")


def config(source, **settings):
    return LeRobotConfig(source=str(source), **{"python": str(lerobot_python())} | settings)


def episodes_of(policy, env, starts):
    return roll_out(env, Actor(policy, env, explore=False), starts, Keep(frames="all")).episodes()


def assert_lerobots_loop_agrees(source, waves, tmp_path, settings=None):
    """Each wave is a batch of episodes. There, one that has ended goes on seeing its last view."""
    calls = []
    for number, wave in enumerate(waves):
        steps, columns = np.arange(max(map(len, wave))), {}
        for episode in wave:
            for name, rows in (episode.frames | {"state": episode.states}).items():
                columns.setdefault(name, []).append(rows[steps.clip(max=len(episode))])
        save_file({k: np.stack(rows, 1) for k, rows in columns.items()}, tmp_path / f"{number}")
        calls.append([tmp_path / f"{number}", [e.instruction for e in wave], wave[0].start.seed])
    for wave, theirs in zip(waves, call_lerobot("replay", source, calls, settings), strict=True):
        for row, episode in enumerate(wave):
            actions = np.array(theirs)[: len(episode), row]
            np.testing.assert_allclose(episode.actions, actions, rtol=0, atol=1e-6)
            assert np.abs(np.diff(actions, axis=0)).max(1).min() > 1e-5


def test_act_is_collected_in_chunks(act, tmp_path):
    lengths = [f"sim.tasks.{task}.max_steps={n}" for task, n in enumerate(LENGTHS)]
    words = ["policy=lerobot", f"policy.source={act}", f"policy.python={lerobot_python()}"]
    words += ["policy.settings.n_action_steps=4", "sim.image_size=32", "sim.num_envs=3", *lengths]
    words += ["policy.gripper=[1,0]"]
    assert cli.main(["collect", *words, "episodes=4", f"out={tmp_path / 'data'}"]) == 0
    stored = EpisodeStore(tmp_path / "data")
    alone = [[replace(e, actions=e.actions * [1, 1, 1, -1] + [0, 0, 0, 1])] for e in stored]
    assert len(alone) == 4
    assert_lerobots_loop_agrees(act, alone, tmp_path, {"n_action_steps": 4})


def test_each_episode_has_its_own_temporal_ensemble(act, env, tmp_path):
    settings = {"n_action_steps": "1", "temporal_ensemble_coeff": "0.1"}
    policy = config(act, settings=settings).build(env.spec)
    episodes = episodes_of(policy, env, held_out(env.tasks, 5, 0))
    assert [len(episode) for episode in episodes] == list(LENGTHS[:5])
    assert_lerobots_loop_agrees(act, [[episode] for episode in episodes], tmp_path, settings)

    with pytest.raises(HoneError, match=r"(?s)could not run .*act:\nRuntimeError"):
        policy.actions(families.observe(env.spec))  # Three rows, where it remembers two.
    with pytest.raises(ProcessLookupError):
        os.kill(policy.child.pid, 0)
    with pytest.raises(HoneError, match="has ended"):
        policy.begin(0)


def test_diffusion_sees_each_episodes_history(env, tmp_path):
    policy = config(source := publish(tmp_path / "policy", "diffusion")).build(env.spec)
    episodes = episodes_of(policy, env, held_out(env.tasks, 5, 0))
    assert_lerobots_loop_agrees(source, [episodes[:3], episodes[3:]], tmp_path)

    os.kill(policy.child.pid, signal.SIGSTOP)
    policy.config.timeout = 0.1
    with pytest.raises(HoneError, match=r"Raise policy\.timeout"):
        policy.begin(0)


def test_groot_runs(env, tmp_path):
    policy = config(source := publish(tmp_path / "policy", "groot")).build(env.spec)
    assert (policy.chunk, policy.remembers, policy.spec) == (3, False, env.spec)
    starts = held_out(env.tasks, 3, 0)[::2]  # They take as many chunks, and so as much noise.
    assert_lerobots_loop_agrees(source, [episodes_of(policy, env, starts)], tmp_path)

    os.kill(policy.child.pid, signal.SIGKILL)
    with pytest.raises(HoneError, match="ended by SIGKILL"):
        policy.begin(0)


def test_what_does_not_fit_is_refused_by_name(act, env, tmp_path):
    about, spec = build(CheckpointInfo, call_lerobot("describe", act)), env.spec
    small = replace(spec, cameras=(Camera("front", 16, 16), spec.cameras[1]))
    assert map_features(config(act, any_image_size=True), small, about).cameras == {
        WRIST: "wrist",
        "observation.images.front": "front",
    }
    for given, settings, words in (
        (small, {}, r"'front' at \(32, 32\)"),
        (replace(spec, cameras=spec.cameras[:1]), {}, "needs the camera 'wrist'"),
        (spec, {"state": ("tool_position",)}, "has 8 dimensions, and this robot's has 3"),
    ):
        with pytest.raises(HoneError, match=words):
            map_features(config(act, **settings), given, about)

    copy = shutil.copytree(act, tmp_path / "copy")
    file = next(copy.glob("*_unnormalizer_processor.safetensors"))
    save_file({f"so100.buffer.{key}": x.copy() for key, x in load_file(file).items()}, file)
    with pytest.raises(HoneError, match="lacks the statistics of action"):
        map_features(config(copy), spec, build(CheckpointInfo, call_lerobot("describe", copy)))
    settings = json.loads((copy / "config.json").read_text())
    (copy / "config.json").write_text(json.dumps(settings | {"n_decoder_layers": 2}))
    with pytest.raises(AssertionError, match=r"Missing key.*decoder\.layers\.1"):
        call_lerobot("describe", copy)


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "config.json").write_text("{}")
    return str(tmp_path)


@pytest.mark.parametrize(
    ("python", "words"),
    [(None, "has no LeRobot"), ("/no/python", "Cannot run /no/python"), ("false", "with code 1")],
)
def test_an_interpreter_that_will_not_do_is_named(folder, env, python, words):
    with pytest.raises(HoneError, match=words):
        LeRobotConfig(source=folder, python=python).build(env.spec)


def test_a_step_that_would_call_other_code_is_refused(folder, env, tmp_path):
    (tmp_path / "policy_preprocessor.json").write_text('{"steps": [{"class": "builtins.print"}]}')
    with pytest.raises(HoneError, match=r"would call 'builtins\.print'"):
        LeRobotConfig(source=folder).build(env.spec)


def test_a_busy_child_ends_with_a_killed_parent(act, tmp_path):
    os.mkfifo(alive := tmp_path / "alive")  # The child holds it open for as long as it lives.
    python = tmp_path / "python"
    python.write_text(f'#!/bin/sh\nexec "{lerobot_python()}" "$@" 2>"{alive}"\n')
    python.chmod(0o755)
    settings = {"folder": str(act), "device": "cpu", "settings": {}, "threads": 1}
    code = "from vla.families.lerobot.policy import LeRobotProcess\n"
    code += f"LeRobotProcess('{python}', '', {settings})"
    with subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) as parent, alive.open() as words:
        parent.kill()
        assert words.read() == ""  # It would complain of the broken socket, once it had loaded.
