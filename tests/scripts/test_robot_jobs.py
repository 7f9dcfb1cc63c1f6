"""The jobs on a robot, with a guard and an arm in this process in place of ROS."""

import re
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from algos.critics.watch import agreement, fooled
from algos.off_policy.replay import Replay
from real.env import RobotEnv
from real.jobs import operate, station, train_real
from real.pilot import Beat
from real.safety import Guard
from tests.commands import metrics
from tests.real.rigs import Cell, untrained
from vla.data.store import EpisodeStore

ROBOT = ("robot=sim", "teleop=null", "task.seconds=0.8", "task.verdict_seconds=0")
TRAIN = ("train-real", *ROBOT, "out=run", "cluster.threads=1", "evaluation.episodes=1")
TRAIN += ("evaluation.videos=0",)
HASTY = ("reward=classifier", "reward.critic._target_=tests.real.rigs.Hasty")


class Absent:
    """The pilot and the link of a cell at which nobody says a word."""

    def __init__(self, job, body):
        self.cell, self.body, self.env = Cell(job.robot), body, None
        del self.cell.feeds["teleop"]
        self.cell.guard = Guard(job.robot, job.teleop, self.cell.feeds)
        self.cell.silent.add("teleop")
        self.cell.tick()
        self.cell.arm().tick()

    def sense(self):
        cell = self.cell
        at = cell.space.target(cell.at)
        frames = {
            c.name: np.zeros((c.height, c.width, 3), np.uint8) for c in self.body.spec.cameras
        }
        joints = np.zeros(len(cell.robot.joints.names)) if cell.robot.joints else None
        return frames | {"pose": at, "joints": joints, "gripper": 1.0, "wrench": cell.wrench}

    def reset(self, start, by_hand):
        return self.cell.tick(), self.sense()

    def step(self, action):
        if self.env.critic and self.env.critic._asked:  # As if a step took its time.
            self.env.critic._asked.result()
        return Beat(self.cell.step(action), self.sense(), 0.0)

    def hear(self, *_):
        return None

    ask = tell = close = hear


@pytest.fixture(autouse=True)
def _in_process(monkeypatch):
    @contextmanager
    def here(job, like):
        nobody = Absent(job, body := station.fitted(job, like))
        with RobotEnv(body, nobody, nobody, job.rules()) as nobody.env:
            yield nobody.env

    monkeypatch.setattr(station.RobotJob, "plan", lambda job: [])
    for job in (operate, train_real):
        monkeypatch.setattr(job, "station", here)


@pytest.fixture
def base(env, tmp_path):
    return f"checkpoint={untrained(env, tmp_path)}"


def test_an_agent_with_no_base_goes_straight_to_practice(call, base, tmp_path):
    assert call("collect", *ROBOT, base, "out=shown", "episodes=1").summary
    shown = EpisodeStore("shown")
    won = EpisodeStore.create(tmp_path / "won", shown.spec)
    won.append(replace(shown.read(0), success=True))
    words = ("algo=rlpd", "encoder=trained", "src=won", "algo.episodes=1", "algo.updates=1")
    summary = call(*TRAIN, *words, "algo.batch_size=4").summary
    assert (summary["demonstrations"], "before" in summary) == (1, False)
    assert [own.name for own in (tmp_path / "run" / "evaluation").iterdir()] == ["after"]
    assert {row["stage"] for row in metrics(tmp_path / "run")} == {"rl"}


@pytest.mark.parametrize(
    "words",
    [(), ("src=a", "policy=plain"), ("src=a", "grounding.steps=0")],
)
def test_a_base_that_can_be_taught_is_still_the_baseline(call, monkeypatch, words):
    monkeypatch.setattr("scripts.train_real.train_real", lambda config, _: config.skips_base)
    rlpd = (*TRAIN, "algo=rlpd", "encoder=trained")
    assert call(*rlpd, "src=a").summary is True
    assert call(*rlpd, *words).summary is False


@pytest.mark.parametrize(
    "algo",
    [
        ("algo=residual", "algo.episodes=2", "algo.revisit=1", "algo.updates=1"),
        ("algo=ppo", "algo.episodes=2", "algo.iterations=1", "algo.epochs=1"),
    ],
)
def test_an_episode_that_nobody_judged_is_no_false_alarm(call, base, tmp_path, algo):
    assert call(*TRAIN, base, *HASTY, *algo, "unattended=60").summary
    row = metrics(tmp_path / "run")[-1]
    assert not {"critic_false_alarms", "critic_agreement"} & row.keys()
    assert (row["unjudged"], row["critic_score"], row["success"]) == (1, 1, 0)
    if "algo=residual" in algo:
        entries = Replay(tmp_path / "run" / "replay").entries
        assert [(own.success, own.start.trial) for own in entries] == [(None, 0)] * 2


def test_only_verdicts_can_show_that_a_critic_is_fooled():
    def rows(verdict):
        early, late = (
            agreement([0.2] * 2, [0, 0], [0, 0]),
            agreement([1, 0.5], [1, 0], [verdict, 0]),
        )
        return [own | {"success": 0, "episodes": 60} for own in (early, late)]

    assert [rows(verdict)[1]["critic_agreement"] for verdict in (0, None)] == [0.5, 1]
    assert fooled(rows(0))
    assert not fooled(rows(None))


def test_a_stopped_job_names_the_folder_to_go_on_in(call, base, monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(operate, "rounds", stop)
        (out,) = re.findall(r"add (out=\S+)", call("deploy", *ROBOT, base).err)
        assert "The same command goes on" in call("deploy", *ROBOT, base, out).err
    assert call("deploy", *ROBOT, base, out, "episodes=1").summary
