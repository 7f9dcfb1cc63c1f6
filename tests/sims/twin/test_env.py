import mujoco
import numpy as np
import pytest
import torch

from algos.evaluation import held_out
from algos.rollout.actors import ExpertActor
from algos.rollout.episodes import roll_out
from sims.draws import Draws
from sims.stand_in.env import StandInConfig
from sims.twin.description import read_twin
from sims.twin.env import TwinConfig
from sims.twin.model import write
from sims.variation import Randomization
from tests.conformance import conform
from tests.twins import STORED, copied
from vla.data.start import Start
from vla.errors import HoneError


def wins(env, count=16):
    return (
        roll_out(env, ExpertActor(env), held_out(env.tasks, count, 0))
        .outcome["success"]
        .float()
        .mean()
    )


@pytest.mark.slow
def test_it_keeps_the_contract():
    with TwinConfig(twin=str(STORED), num_envs=6).build() as env:
        conform(env, may_skip=["run_on", "official_starts", "orientation"])


@pytest.mark.heavy
def test_it_runs_in_warp_and_looks_as_it_does_in_mujoco():
    frames = []
    for engine in ("mujoco", "warp"):
        config = TwinConfig(twin=str(STORED), num_envs=8, engine=engine, device="cpu")
        with config.build() as env:
            env.reset(held_out(env.tasks, 8, 0))
            frames.append(torch.cat(list(env.observe().images.values())).float())
            assert wins(env, 8) >= 0.75
    assert (frames[0] - frames[1]).abs().mean() < 6


@pytest.mark.parametrize("goal", ["block on coaster", "jar near block", "block lifted"])
@pytest.mark.parametrize("height", [0.0, -0.05])
def test_the_expert_does_each_relation_on_a_table_of_any_height(tmp_path, goal, height):
    def change(data):
        data["tasks"], data["table"]["height"] = [{"goal": goal}], height

    config = TwinConfig(
        twin=str(copied(tmp_path, change)), num_envs=16, cameras=(), randomize=False
    )
    with config.build() as env:
        env.reset(held_out(env.tasks, 16, 0))
        idle = torch.tensor([0, 0, 0, 1.0]).expand(16, 3, -1)
        assert not env.step(idle).success.any()
        assert wins(env) >= 0.8


def test_labels_fall_on_their_objects_through_the_lens():
    with TwinConfig(twin=str(STORED), num_envs=12, randomize=False).build() as env:
        env.reset(held_out(env.tasks, 12, 0))
        frames = env.observe().images["front"].float()
        spots = env.physics.project(env.reading.world.position[:, 2:])["front"][:, 0]
    blue = frames[..., 2] > frames[..., 0] + 60
    middles = torch.stack([own.nonzero().float().mean(0).flip(0) for own in blue])
    assert ((middles + 0.5) - 32 * (spots + 1)).norm(dim=1).median() < 0.5


def test_a_size_stretches_the_object_and_a_gain_the_servos(tmp_path):
    def change(data):
        data["objects"]["block"]["size"][2] = 0.07

    varied = Randomization(gain=4)
    config = TwinConfig(
        twin=str(copied(tmp_path, change)),
        num_envs=8,
        cameras=(),
        randomize=False,
        randomization=varied,
    )
    with config.build() as env:
        env.reset([Start("block_on_coaster", seed) for seed in range(8)])
        before = env.reading.world.tool_position
        env.step(torch.tensor([0, 0, 0.02, 1.0]).expand(8, 1, -1))
        assert (env.reading.world.tool_position - before)[:, 2].std() > 3e-4
        env.step(torch.tensor([0, 0, 0, 1.0]).expand(8, 4, -1))
        assert env.reading.world.position[:, 0, 2] == pytest.approx([0.036] * 8, abs=1e-3)


def test_what_is_written_reads_back_and_opens_in_mujoco_alone(tmp_path):
    folder = copied(tmp_path, lambda data: data["tasks"][0].update(instruction="no: <b>é"))
    write(twin := read_twin(folder), folder)
    assert read_twin(folder) == twin
    moved = folder.rename(tmp_path / "elsewhere")
    model = mujoco.MjModel.from_xml_path(str(moved / "scene.xml"))
    assert model.body("jar").pos[:2] == pytest.approx(twin.objects["jar"].position, abs=1e-4)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda d: d.update(tasks=None), "no task yet"),
        (lambda d: d.update(tasks=[{"goal": "blok on jar"}]), "Did you mean 'block'"),
        (lambda d: d.update(tasks=[{"goal": "block under jar"}]), "must be A on B"),
        (lambda d: d.update(tasks=[{"goal": "coaster lifted"}]), "coaster is fixed"),
        (lambda d: d.update(region=[[360, -220], [640, 220]]), "in metres"),
        (lambda d: d.update(version=2), "Upgrade"),
        (lambda d: d["objects"]["jar"].update(size=[44, 44, 52]), "in metres"),
        (lambda d: d["objects"]["jar"].update(mass=110), "in kilograms"),
        (lambda d: d["objects"]["jar"].update(mesh="gone.obj"), "lacks gone.obj"),
        (lambda d: d["objects"]["jar"].update(mesh="twin.yaml"), "not a solid OBJ"),
        (lambda d: d["objects"].update({"my cup": d["objects"]["jar"]}), "as in red_cup"),
        (lambda d: d["cameras"]["front"].update(crop=[0, 900, 960, 960]), "1280x960"),
        (lambda d: d.update(arm={"tool": "tcp"}), "sim.arm.tool: .* no body 'tcp'"),
        (lambda d: d.update(arm={"fingers": ["left"]}), "sim.arm.fingers: .* no joint 'left'"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, change, words):
    with pytest.raises(HoneError, match=words):
        TwinConfig(twin=str(copied(tmp_path, change)), num_envs=1).build()


def test_the_stand_in_gives_nothing_away():
    twin = TwinConfig(twin=str(STORED))
    with StandInConfig(num_envs=4, half="left", cameras=()).build() as env:
        env.reset(held_out(env.tasks, 4, 0))
        assert (env.reading.world.position[..., 1] >= 0).all()
        assert env.privileged().shape == (4, 0)
        with pytest.raises(HoneError, match="no labels"):
            env.scenes([])
    theirs, ours = (sim.tasks[0].layout(Draws([(5,)])) for sim in (StandInConfig(), twin))
    assert np.linalg.norm(theirs[0, :, :2] - ours[0, :, :2], axis=1).min() > 0.02
