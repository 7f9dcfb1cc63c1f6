"""The same choices give the same settings from Python and from the command line."""

import copy
import pickle
import shutil
from dataclasses import replace
from itertools import product

import pytest

from algos.defaults import option, sim_defaults, with_defaults
from algos.jobs.train_critic import TrainCriticConfig, train_critic
from algos.jobs.train_offline import TrainOfflineConfig, train_offline
from algos.jobs.train_sim import TrainSimConfig, train_sim
from algos.memory import MemoryConfig
from algos.off_policy.config import CriticsConfig, OffPolicyConfig, SelectionConfig
from algos.offline.config import AdvantageConfig
from algos.on_policy.config import OnPolicyConfig
from algos.tracking.folder import RunFolder
from real.jobs.train_real import TrainRealConfig, train_real
from real.robot import Robot
from scripts import cli
from sims.gyms.env import GymnasiumConfig
from sims.maniskill.env import ManiSkillConfig
from sims.warp.env import WarpConfig
from tests.commands import ROOT
from vla import checkpoint
from vla.agents.residual import ResidualConfig
from vla.backbones.general import GeneralConfig
from vla.backbones.object_keypoints import KeypointsConfig
from vla.backbones.plain import PlainConfig
from vla.backbones.vlm import VLMConfig
from vla.config import build, dump
from vla.errors import HoneError
from vla.families.pi.policy import Pi0Config
from vla.modular import ModularConfig
from vla.pretrained.tuning import Tuning

STORED = ROOT / "tests/stored/v1"
PI0 = Pi0Config(source="lerobot/pi0_base")
POLICIES = {
    "": {},
    "policy=compact": {"policy": ModularConfig()},
    "policy=general": {"policy": ModularConfig(GeneralConfig())},
    "policy=plain": {"policy": ModularConfig(PlainConfig())},
    "policy=pi0": {"policy": PI0},
    "policy=vlm policy.backbone.tuning.mode=lora": {
        "policy": ModularConfig(VLMConfig(tuning=Tuning(mode="lora")))
    },
    f"checkpoint={STORED}/run": {"checkpoint": f"{STORED}/run"},
}
SIMS = {
    "": {},
    "sim=warp": {"sim": WarpConfig()},
    "sim=maniskill": {"sim": ManiSkillConfig()},
    "sim=gymnasium sim.id=Pendulum-v1": {"sim": GymnasiumConfig(id="Pendulum-v1")},
}
ALGOS = {
    "": {},
    "algo=grpo": {"algo": build(OnPolicyConfig, option("algo", "grpo"))},
    "algo=residual": {"algo": OffPolicyConfig()},
}
# Every pair of a policy and a simulator, with the algorithms taking turns.
CASES = [
    (policy, sim, [*ALGOS][(row + column) % len(ALGOS)])
    for (row, policy), (column, sim) in product(enumerate(POLICIES), enumerate(SIMS))
]


class Opened(Exception):
    pass


@pytest.fixture
def stored(monkeypatch, tmp_path):
    """Calls a job, and gives the settings with which it would open its run folder."""

    def stop(self, out, command, config, free=()):
        raise Opened(dump(config, type(config)))

    def stored(job, argument):
        with pytest.raises(Opened) as opened:
            job(argument)
        return opened.value.args[0]

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(RunFolder, "__init__", stop)
    monkeypatch.setattr(TrainRealConfig, "plan", lambda self: [])  # It needs ROS.
    return stored


@pytest.mark.parametrize(("policy", "sim", "algo"), CASES, ids=lambda words: words[:24])
def test_train_sim(stored, policy, sim, algo):
    config = TrainSimConfig("x", **POLICIES[policy], **SIMS[sim], **ALGOS[algo])
    command = f"train-sim out=x {policy} {sim} {algo}".split()
    assert stored(train_sim, config) == stored(cli.main, command)


@pytest.mark.parametrize(
    ("words", "settings", "lr"),
    [
        ("", {}, 1e-3),
        ("policy=pi0 algo=awr", {"policy": PI0, "algo": AdvantageConfig()}, 2.5e-5),
        (f"checkpoint={STORED}/run", {"checkpoint": f"{STORED}/run"}, 1e-3),
    ],
    ids=["default", "pi0", "checkpoint"],
)
def test_train_offline(stored, words, settings, lr):
    src = f"{STORED}/episodes"
    found = stored(train_offline, TrainOfflineConfig("x", src, **settings))
    assert found == stored(cli.main, f"train-offline out=x src={src} {words}".split())
    assert (found["imitation"]["lr"], bool(found["sim"])) == (lr, "checkpoint" in settings)


def test_train_critic(stored):
    found = stored(train_critic, TrainCriticConfig(out="x", checkpoint=f"{STORED}/run"))
    assert found == stored(cli.main, ["train-critic", "out=x", f"checkpoint={STORED}/run"])
    assert found["sim"]["image_size"] == 16


@pytest.mark.parametrize(
    ("robot", "words", "settings", "algo"),
    [
        ("sim", "", {}, {"bc_coef": 0.3, "wait": False, "evaluate_every": None}),
        ("so101", "algo=ppo", {"algo": OnPolicyConfig()}, {"episodes": 16}),
        (
            "sim",
            "algo=residual algo.wait=true",
            {"algo": OffPolicyConfig(wait=True)},
            {"wait": True},
        ),
    ],
)
def test_train_real(stored, robot, words, settings, algo):
    own = build(Robot, option("robot", robot))
    config = TrainRealConfig("x", robot=own, simulate=True, src="demos", **settings)
    found = stored(train_real, config)
    command = f"train-real out=x robot={robot} simulate=true src=demos {words}"
    assert found == stored(cli.main, command.split())
    assert found["algo"] | algo == found["algo"]
    assert found["evaluation"]["episodes"] == 20


@pytest.mark.parametrize(
    ("words", "tuned"),
    [
        ("", True),
        (f"checkpoint={STORED}/run", True),
        *((words, False) for words in ("algo.optimizer=adam", "algo=grpo", "head=tokens")),
        ("cluster=collocated cluster.strategy=fsdp", False),
        ("policy=pi0", False),
    ],
)
def test_soaps_learning_rate_never_reaches_adam(stored, words, tuned):
    algo = stored(cli.main, f"train-sim out=x {words}".split())["algo"]
    assert (algo["optimizer"] == "soap", algo["lr"] > 1e-3, algo["critic"]["fits"]) == (tuned,) * 3


def test_ppos_discount_follows_the_time_limit_and_its_target_kl_the_batch(stored):
    short, long = (
        stored(cli.main, f"train-sim out=x {words}".split())["algo"]
        for words in ("", "tasks=drawer_chain algo.episodes=48")
    )
    assert (short["gamma"], long["gamma"]) == (0.929, 0.969)
    assert (short["kl"]["target"], long["kl"]["target"]) == (0.3, 0.08)


def test_the_command_of_a_version_1_run_keeps_adam(stored, tmp_path):
    shutil.copytree(STORED / "run", tmp_path / "old")
    algo = stored(cli.main, ["train-sim", "out=old"])["algo"]
    assert algo == stored(cli.main, ["train-sim", "out=x", "algo.optimizer=adam"])["algo"]


def test_a_large_model_trains_at_its_own_learning_rate_unless_one_is_given():
    def resolved(algo):
        found = with_defaults(TrainSimConfig("x", policy=PI0, algo=algo), sim_defaults).algo
        return found.lr, found.epochs

    unset, assigned = OnPolicyConfig(iterations=3), OnPolicyConfig()
    assigned.lr = usual = unset.lr
    for same in (copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x)), replace):
        assert resolved(same(unset)) == (5e-6, 2)
        assert resolved(same(OnPolicyConfig(lr=usual))) == (usual, 2)
    assert resolved(assigned) == (usual, 2)
    assert resolved(replace(unset, epochs=unset.epochs)) == (5e-6, 6)


@pytest.mark.parametrize(
    ("words", "settings"),
    [
        ("agent.std=0.3", {"agent": ResidualConfig(std=0.3)}),
        ("critics.lr=0.3", {"critics": CriticsConfig(lr=0.3)}),
        ("selection.tolerance=0.3", {"selection": SelectionConfig(tolerance=0.3)}),
    ],
)
def test_one_key_of_a_residual_leaves_its_other_defaults_alone(stored, words, settings):
    command = ["train-sim", "out=x", "policy=keypoints", "algo=residual"]
    expected, (part, key) = stored(cli.main, command), words.split("=")[0].split(".")
    assert (expected["algo"]["agent"]["chunk"], expected["algo"]["gamma"]) == (4, 0.99)
    expected["algo"][part][key] = 0.3
    assert stored(cli.main, [*command, f"algo.{words}"]) == expected
    policy, algo = ModularConfig(KeypointsConfig()), OffPolicyConfig(**settings)
    assert stored(train_sim, TrainSimConfig("x", policy=policy, algo=algo)) == expected


def test_an_explicit_none_wins_and_a_sweep_over_seeds_keeps_the_defaults():
    config = TrainSimConfig("x", policy=PI0, memory=MemoryConfig(micro_batch=None))
    config.imitation.batch_size = 7
    found = with_defaults(replace(config, seed=1), sim_defaults)
    assert (found.memory.micro_batch, found.save_seconds) == (None, 300)
    assert (found.imitation.batch_size, found.imitation.lr) == (7, 2.5e-5)
    assert config.imitation.lr == 1e-3


def test_from_python_too_a_checkpoints_simulator_imports_only_what_is_trusted(tmp_path):
    sim = {"_target_": "sim/gymnasium", "id": "theirs:Arm-v0"}
    checkpoint.save(checkpoint.read(STORED / "practice").policy(), tmp_path / "file", {"sim": sim})
    with pytest.raises(HoneError, match="add trust=theirs"):
        train_sim(TrainSimConfig(str(tmp_path / "x"), checkpoint=str(tmp_path / "file")))
