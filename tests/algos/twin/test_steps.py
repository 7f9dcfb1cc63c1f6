"""What is done with a twin. The robot is the stand-in, or a twin whose dynamics are known."""

import json
from dataclasses import replace
from html import escape

import numpy as np
import pytest
import torch

from algos.curriculum import StartsConfig, TrainingStarts
from algos.evaluation import held_out
from algos.off_policy.replay import ReplayBuffer
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import Keep, roll_out
from algos.supervised.behaviour_cloning import Examples, MixedBehaviourCloning
from algos.twin.identification import best_fit, identify, tuned
from algos.twin.recorded import RecordedEpisode, read_recorded
from algos.twin.replay import gap, replay
from algos.twin.targets import HardLayouts
from algos.twin.widening import warp
from scripts import cli
from scripts.arguments import overridden
from sims import rotations
from sims.env import NamedTask
from sims.stand_in.env import StandInConfig
from sims.twin.env import TwinConfig
from sims.twin.scene_edits import TwinDynamics
from tests.commands import metrics
from tests.twins import STORED, copied
from vla.backbones.plain import PlainConfig
from vla.data.reading import Reading
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.modular import ModularConfig

pytestmark = [pytest.mark.slow, pytest.mark.long]
SIM = TwinConfig(twin=str(STORED))
ONE = ("cluster.threads=1", "cluster.device=cpu")


@pytest.fixture(scope="module")
def shown(tmp_path_factory):
    """Two of the stand-in's episodes with their starts removed, and where its objects stood."""
    with StandInConfig(num_envs=2, half="left").build() as env:
        env.reset(starts := held_out(env.tasks, 2, 0))
        places = env.reading.world.position
        store = EpisodeStore.create(tmp_path_factory.mktemp("shown"), env.spec)
        for episode in roll_out(env, ExpertActor(env), starts, Keep(frames="all")).episodes():
            assert episode.success
            store.append(replace(episode, start=None))
    return store, places


@pytest.fixture(scope="module")
def recorded(shown):
    return read_recorded(str(shown[0].folder), SIM, Reading(), 1, failures=True)


def test_objects_are_found_in_the_first_frames(shown, recorded):
    found = torch.stack([own.poses[:, :3] for own in recorded])
    assert (found - shown[1]).norm(dim=-1).max() < 0.006


def begun(truth):
    """The first steps of four episodes in that twin."""
    with replace(SIM, num_envs=4, cameras=(), randomize=False).build_from(truth) as env:
        env.reset(starts := held_out(env.tasks, 4, 0))
        starts = [replace(s, snapshot=own) for s, own in zip(starts, env.snapshots(), strict=True)]
        episodes = roll_out(env, ExpertActor(env), starts).episodes()
    short = [replace(own, actions=own.actions[:8], states=own.states[:9]) for own in episodes]
    return [RecordedEpisode(own, own.start, None) for own in short]


@pytest.mark.parametrize("carries", [False, True])
def test_it_is_found_whether_steps_carry_over(carries):
    dynamics = TwinDynamics(delay=0.05, lag=0.015, gain=0.6, carries=carries)
    twin, _ = best_fit(SIM, begun(replace(SIM.described, dynamics=dynamics)), 1, lambda error: None)
    assert twin.dynamics.carries == carries
    assert twin.dynamics.delay == pytest.approx(0.05, abs=0.01)


def test_identification_finds_known_dynamics_and_admits_what_it_cannot_tell():
    recorded = begun(truth := replace(SIM.described, dynamics=TwinDynamics(delay=0.13, lag=0.02)))
    assert gap(recorded, replay(SIM, truth, recorded, 1))["tool_mm"] < 0.1
    found = identify(SIM, recorded, 1, lambda error: None)
    assert found["delay"].value == pytest.approx(0.13, abs=0.005)
    assert found["lag"].low < 0.02 < found["lag"].high < 0.03
    twin = tuned(SIM.described, found)
    assert twin.randomization.least_latency < 0.13 < twin.randomization.latency < 0.16
    assert twin.randomization.mass > 4  # Nothing was lifted.
    before, after = (gap(recorded, replay(SIM, own, recorded, 1)) for own in (SIM.described, twin))
    assert after["tool_mm"] < before["tool_mm"] / 10


def test_a_warp_meets_the_moved_object_and_turns_with_it(recorded):
    own = recorded[0]
    poses, tool = own.poses.clone(), torch.tensor(own.episode.states[0, :3])
    with replace(SIM, num_envs=1, cameras=()).build() as env:
        task = env.tasks[0]
        same = warp(env, own, task, poses, tool)
        poses[0, 1] -= 0.2
        moved = warp(env, own, task, poses, tool)
        poses[0, 3:] = rotations.multiply(rotations.from_yaw(torch.tensor(0.5)), poses[0, 3:])
        turned = warp(env, own, replace(task, axes=("x", "y", "z", "rz")), poses, tool)
    assert same.places == pytest.approx(own.episode.states[:-1, :3], abs=1e-5)
    grasp, shift = int((same.grips < 0.5).nonzero()[0]), moved.places - same.places
    assert shift[[0, grasp, -1]] == pytest.approx(np.outer([0, -0.2, 0], [0, 1, 0]), abs=0.01)
    turn = rotations.multiply(turned.targets[grasp, 3:], rotations.inverse(same.targets[grasp, 3:]))
    assert rotations.to_rotvec(turn) == pytest.approx([0, 0, 0.5], abs=0.05)


def test_a_co_trained_dataset_has_its_share_however_small(shown):
    store = shown[0]
    policy = ModularConfig(PlainConfig()).build(store.spec)
    parts = (Examples.of(policy, [store[0]] * 9), 0.6), (Examples.of(policy, [store[1]]), 0.4)
    _, labels = MixedBehaviourCloning(policy, parts).draw(4000)
    assert (labels["episode"] == 9).float().mean() == pytest.approx(0.4, abs=0.03)


def test_from_demonstrations_to_practice_on_the_stand_in(shown, tmp_path, monkeypatch):
    def change(data):
        data["dynamics"] = {"delay": 0.06, "lag": 0.015, "gain": 0.6, "gripper_speed": 0.7}
        data["randomization"]["latency"] = 0

    monkeypatch.chdir(tmp_path)
    twin, src = copied(tmp_path, change), shown[0].folder
    sim, few = (
        (f"sim.twin={twin}", "sim.num_envs=8", *ONE),
        ("evaluation.episodes=2", "evaluation.videos=0"),
    )
    markup = "put the <b>block</b> & <script>go</script>"
    marked = copied(tmp_path / "marked", change)
    text = (marked / "twin.yaml").read_text()
    text = text.replace("- goal: block on", f"- instruction: {markup}\n  goal: block on")
    (marked / "twin.yaml").write_text(text)
    marked_sim = (f"sim.twin={marked}", *sim[1:])
    EpisodeStore.create(tmp_path / "said", shown[0].spec).append(
        replace(shown[0][0], instruction=markup)
    )

    def stays_text(out):
        page = (tmp_path / out / "report.html").read_text()
        return escape(markup) in page and markup not in page

    assert cli.main(["replay", *marked_sim, "src=said", "episodes=1", "out=gap"]) == 0
    assert stays_text("gap")
    assert json.loads((tmp_path / "gap/summary.json").read_text())["tool_mm"] < 20
    assert "<video" in (tmp_path / "gap/report.html").read_text()

    assert cli.main(["widen", *sim, f"src={src}", "episodes=8", "out=wide"]) == 0
    assert all(episode.success for episode in EpisodeStore("wide"))
    assert min(episode.states[:, 1].min() for episode in EpisodeStore("wide")) < -0.1

    small = ("grounding.scenes=16", "grounding.steps=5", "imitation.steps=20", "algo.iterations=0")
    words = ("experiment=twin", "src=wide", f"co_train.src={src}", *small, *few, "out=taught")
    assert cli.main(overridden(["train-sim", *sim, *words])) == 0
    assert (
        cli.main(["map-failures", *sim, "checkpoint=taught", "layouts=4", "tries=1", "out=hard"])
        == 0
    )
    words = ("checkpoint=taught", "layouts=2", "tries=1", "out=mapped")
    assert cli.main(["map-failures", *marked_sim, *words]) == 0
    assert stays_text("mapped")
    said = []
    assert cli.main(["map-failures", *sim, "sim.max_move=0.01", *words[:3], "out=no"], said.append)
    assert said[0].endswith("sim.twin: sim.max_move=0.04")

    words = (
        "experiment=twin_practice",
        "sim=stand_in",
        "sim.num_envs=2",
        "operator=scripted",
        "checkpoint=taught",
    )
    more = (
        f"seeding.twin={twin}",
        "seeding.episodes=2",
        "starts.targets=hard",
        "starts.targeted=1",
    )
    short = (
        "algo.episodes=2",
        "algo.warmup=0",
        "algo.offline_updates=0",
        "algo.utd_ratio=0.2",
        "algo.evaluate_every=null",
    )
    assert (
        cli.main(
            overridden(["train-sim", *words, f"src={src}", *more, *short, *few, *ONE, "out=robot"])
        )
        == 0
    )
    entries = ReplayBuffer(tmp_path / "robot/replay").entries
    assert [own.simulated for own in entries] == [False] * 2 + [True] * 2 + [False] * 2
    assert 0 < metrics(tmp_path / "robot")[-1]["importance_weight"] <= 1
    summary = json.loads((tmp_path / "robot/summary.json").read_text())
    assert (summary["demonstrations"], summary["robot_minutes"] < 0.4) == (2, True)

    # A real robot's tasks are only words.
    tasks = [NamedTask(words, words) for words in ("put the jar on the coaster", "wave")]
    jar, wave = TrainingStarts(StartsConfig(targets="hard", targeted=1), tasks, 0, {}).pick(0, 2)
    assert (wave.layout, entries[-1].start.layout is None) == (None, False)
    guide = HardLayouts("hard", tasks).guide(jar.layout)
    assert [own["name"] for own in guide] == ["block", "jar", "coaster"]
    with replace(SIM, num_envs=1, randomize=False).build() as env:
        env.reset([replace(jar, task="jar_on_coaster")])
        spot = (env.physics.project(env.reading.world.position)["front"][0, 2] + 1) / 2
    outline = np.array(guide[2]["outlines"]["front"])
    assert (outline.min(0) + outline.max(0)) / 2 == pytest.approx(spot.numpy(), abs=0.01)
    with pytest.raises(HoneError, match="no task's instruction"):
        HardLayouts("hard", tasks[1:])


def test_episodes_of_another_task_are_named(shown, tmp_path):
    twin = copied(tmp_path, lambda data: data.update(tasks=[{"goal": "jar lifted"}]))
    with pytest.raises(HoneError, match="No task of the twin has the instruction 'put the block"):
        read_recorded(str(shown[0].folder), TwinConfig(twin=str(twin)), Reading(), 1, failures=True)
