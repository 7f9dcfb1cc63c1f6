"""Each policy, loop and reward through its command, on the pretend accelerator.

The lists are those of tests/test_combinations.py, which holds them to configs/.
"""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml

from algos.evaluation import held_out
from algos.off_policy import process
from algos.off_policy.learner import OffPolicyLearner
from algos.on_policy.objective import PolicyGradient
from algos.rollout import episodes
from algos.rollout.actors import ExpertActor
from algos.tracking.folder import RunFolder
from tests import lamps, pucks, tiny_pi, tiny_smolvla
from tests import test_combinations as combinations
from tests.commands import ROOT, metrics
from tests.devices import worlds
from tests.devices.pretend import DEVICE, waits
from tests.scripts import test_household
from tests.scripts import test_planner as planned
from tests.scripts.conftest import call  # noqa: F401
from tests.test_combinations import recorded, words_for  # noqa: F401
from tests.tiny_critics import tiny_siglip
from vla import checkpoint
from vla.backbones.plain import PlainConfig
from vla.config import build
from vla.data.episode import Episode
from vla.families.family import Family
from vla.modular import ModularConfig
from vla.observation import Observation
from vla.spec import ActionSpec, Camera, Spec, StateField

GPU = "cluster.device=auto"
SIMS = {"host": (), "device": ("sim._target_=tests.devices.worlds.DeviceLampsConfig",)}
TABLETOP = (
    "sim._target_=tests.devices.worlds.DeviceTabletopConfig",
    *("sim.num_envs=2", "sim.image_size=16", "tasks=lift", "sim.tasks.0.max_steps=32"),
)
BRIEF = (
    *("grounding.scenes=8", "grounding.steps=2", "grounding.batch_size=2"),
    *("imitation.demos_per_task=1", "imitation.steps=2", "imitation.batch_size=2"),
    *("algo.iterations=1", "algo.episodes=2", "algo.epochs=1", "algo.minibatches=1"),
    *("algo.critic.warmup=0", "evaluation.episodes=1", "evaluation.videos=0"),
    *("validation.episodes=0", "cluster.threads=1", "out=run", GPU),
)
EACH_STEP = {
    "host": "algos/rollout/actors.py:ChunkQueue.decide",
    "device": "algos/rollout/outcomes.py:OutcomeLog.step",
}
_JPEG = ("vla/families/openvla/images.py:_through_jpeg",)
_NEW_SENTENCE = "vla/backbones/text_queries.py:TextQueries._read_once"
_TRUST = "vla/agents/residual_agent.py:ResidualAgent.act"
_OPERATOR = ("algos/operators/",)
UNAVOIDED = {
    "openvla": _JPEG,
    "openvla_oft": _JPEG,
    "groot": ("vla/families/groot/network.py:GrootNetwork.",),  # Within transformers.
    "vlm": ("vla/backbones/transformer.py:VisionLanguageModel.",),  # So is its processor.
    "diffusion": ("algos/rollout/history.py:ObservationHistory.step",),  # It steps twice a chunk.
    "remote": (_TRUST, "vla/observation.py:Observation.to"),
    "compact": (_NEW_SENTENCE, "sims/"),
    "open_vocabulary": ("vla/open_vocabulary/",),  # It hashes each photo, and reads a new one.
    "planner": (
        _NEW_SENTENCE,
        "vla/planning/tagger.py:SubtaskTagger.plan",
        "vla/planning/hierarchical.py:HierarchicalPolicy.choice",
        "vla/planning/hierarchical.py:HierarchicalPolicy.sample",  # It names its sub-tasks.
    ),
    **dict.fromkeys(("residual", "best_of_n", "parallel"), (_TRUST,)),
    **dict.fromkeys(("hil", "dagger", "rlif"), (_TRUST, *_OPERATOR)),
}
"""How the places begin at which a policy or a method waits, besides that."""
RESUMED = ("gaussian", "pi05", "general")
"""Each method is resumed too."""


def in_both_sims(names):
    """CI has time for each in one."""
    for place, name in enumerate(names):
        for number, sim in enumerate(SIMS):
            yield pytest.param(name, sim, marks=pytest.mark.heavy if (place + number) % 2 else ())


class LearnerHere:
    """In place of a learner's own process, which would not know the device."""

    def __init__(self, args, cluster, state):
        self._learner = OffPolicyLearner(args, process._unpacked(process._packed(state)), DEVICE)

    def learn(self, episodes):
        return process._unpacked(process._packed(self._learner.learn(episodes)))

    def close(self):
        pass


@pytest.fixture(autouse=True)
def _learner_here(monkeypatch):
    monkeypatch.setattr("algos.runners.off_policy.LearnerProcess", LearnerHere)


@pytest.fixture
def waited(monkeypatch):
    """Where the host waits in the steps of a policy's rollouts, and in the on-policy loss."""
    found, loop, forward = Counter(), episodes._step_loop, PolicyGradient.forward

    def counted_loop(buffer, *rest):
        with waits() as own:
            yield from loop(buffer, *rest)
        if buffer.keep.decisions:
            found.update(own)

    def counted_forward(*args, **kwargs):
        with waits() as own:
            terms = forward(*args, **kwargs)
        found.update(own)
        return terms

    monkeypatch.setattr(episodes, "_step_loop", counted_loop)
    monkeypatch.setattr(PolicyGradient, "forward", counted_forward)
    return found


def assert_no_other_waits(waited, name, sim):
    """Besides the one of each step, and those that `UNAVOIDED` owns up to."""
    others = {place for place in waited if not place.startswith(UNAVOIDED.get(name, ()))}
    assert others == {EACH_STEP[sim]}, f"{others}"


class Crash(BaseException):
    pass


@pytest.fixture
def run(call, monkeypatch):  # noqa: F811
    """As `call`, but the command crashes after it has saved in RL, and is given again."""
    log = RunFolder.log

    def crashing(folder, row):
        if row["stage"] == "rl" and any(own["stage"] == "rl" for own in metrics(folder.path)):
            monkeypatch.setattr(RunFolder, "log", log)
            raise Crash
        return log(folder, row)

    def run(*words):
        more = [
            "save_seconds=0",
            *["algo.envs=2", "algo.episodes=4"] * ("algo=parallel" in words),
            "validation.episodes=0",
            *["algo.iterations=2"] * ("algo.iterations=1" in words),
        ]
        monkeypatch.setattr(RunFolder, "log", crashing)
        with pytest.raises(Crash):
            pytest.fail(call(*words, *more).err)
        return call(*words, *more)

    return run


@pytest.fixture(scope="module")
def words(words_for, tmp_path_factory):  # noqa: F811
    def words(policy):
        if policy != "smolvla":
            return (*words_for(policy), GPU)
        tiny_smolvla.save(folder := tmp_path_factory.mktemp(policy))
        return "policy=smolvla", f"policy.source={folder}", "policy.statistics=fresh", GPU

    return words


OWN_WORLD = {
    "compact": lambda folder: TABLETOP,
    "keypoints": lambda folder: (*pucks.WORLD, "sim.num_envs=2"),
    "open_vocabulary": lambda folder: (
        "sim=household",
        *test_household.TINY[1:4],
        "sim.num_envs=2",
        "sim.test_splits=false",
        "algo.group_size=2",
        f"policy.backbone.image_text_model={tiny_siglip(folder)[0]}",
    ),
}
ELSEWHERE = {"lerobot", "openpi_droid", "openpi_libero"}
"""They run in another process, and are to the device as `remote` is."""
POLICIES = [*combinations.POLICIES, "smolvla"]


def test_no_policy_is_left_out():
    shipped = {file.stem for file in (ROOT / "configs" / "policy").glob("*.yaml")}
    assert shipped <= {*POLICIES, *OWN_WORLD, *ELSEWHERE}


@pytest.mark.parametrize(("policy", "sim"), list(in_both_sims(POLICIES)))
def test_policy(call, run, words, waited, policy, sim):  # noqa: F811
    algo = "residual" if policy in combinations.BOXES else "ppo"
    own = [*words(policy), *SIMS[sim], "validation.episodes=0"]
    own += ["policy.tuning.mode=lora"] * (sim == "host" and "policy.tuning.mode=frozen" in own)
    combinations.check(run if policy in RESUMED else call, own, policy, algo, "env")
    assert_no_other_waits(waited, policy, sim)


@pytest.mark.parametrize("policy", OWN_WORLD)
def test_policy_that_finds_objects(call, tmp_path, waited, policy):  # noqa: F811
    own = OWN_WORLD[policy](tmp_path)
    assert call("train-sim", f"policy={policy}", *own, *BRIEF).summary["episodes"] == 2
    assert_no_other_waits(waited, policy, "device" if policy == "compact" else "host")


@pytest.mark.parametrize("tasks", sorted(file.stem for file in ROOT.glob("configs/tasks/*.yaml")))
def test_the_tabletops_tasks_and_experts(tasks):
    own = yaml.safe_load((ROOT / "configs" / "tasks" / f"{tasks}.yaml").read_text())
    config = build(worlds.DeviceTabletopConfig, own | {"num_envs": 2, "image_size": 16}, "sim")
    with config.build() as env:
        starts = held_out(env.tasks, 2, 0)
        keep = episodes.Keep(frames="all", steps=2)
        assert len(episodes.roll_out(env, ExpertActor(env), starts, keep).episodes()[0]) == 2
        assert env.privileged().device == env.scenes(starts).offsets.device == DEVICE


def test_planner(call, waited):  # noqa: F811
    assert call("train-sim", *planned.RUN, "out=run", GPU).summary
    assert metrics(Path("run"))[-1]["stage"] == "rl"
    assert_no_other_waits(waited, "planner", "host")


@pytest.mark.parametrize(("algo", "sim"), list(in_both_sims(combinations.ALGOS)))
def test_algo(run, words, waited, algo, sim):
    policy = "tokens" if algo == "arsq" else "flow_sde"
    combinations.check(run, [*words(policy), *SIMS[sim]], policy, algo, "env")
    assert_no_other_waits(waited, algo, sim)


OPTIONS = {
    "reference": ("algo.kl.penalty=0.1", "algo.kl.undo=1e-12", "algo.optimizer=soap"),
    "little memory": ("memory.cache_gb=0", "memory.dataset_gb=0", "memory.micro_batch=3"),
    "history": ("policy.history=2", "imitation.optimizer=soap"),
    "records": ("record=lossless", "evaluation.videos=1", "evaluation.episodes=2"),
}


@pytest.mark.parametrize(("option", "sim"), list(in_both_sims(OPTIONS)))
def test_option(run, words, option, sim):
    own = [*words("gaussian"), *SIMS[sim]]
    combinations.check(lambda *usual: run(*usual, *OPTIONS[option]), own, "gaussian", "ppo", "env")


@pytest.mark.parametrize("policy", ["flow_sde", "pi05"])
def test_what_is_done_with_a_trained_policy(call, words, policy):  # noqa: F811
    given = [*combinations.WORLD, *SIMS["device"], "cluster.threads=1", GPU]
    assert call("train-sim", *given, *words(policy), *BRIEF[3:], "algo.iterations=0").summary
    sim = [word for word in given if not word.startswith("evaluation.")]
    for command in ("evaluate", "collect"):
        assert call(command, *sim, "checkpoint=run", "episodes=2", f"out={command}").summary
    seen = {"front": np.zeros((16, 16, 3), np.uint8)}, [0.1, 0.2], "light the red lamp"
    loaded = checkpoint.read("run").policy().to(DEVICE)
    assert loaded.act(*seen).shape == (loaded.chunk, 2)
    encoded, noise = loaded.encode(loaded.observe(*seen)), torch.zeros(1, *loaded.noise_shape)
    planned = noise.to(DEVICE), torch.zeros(1, 1, 2).to(DEVICE), torch.ones(1).to(DEVICE)
    assert loaded.continuation(encoded, *planned).isfinite().all()
    if isinstance(loaded, Family):
        Path("export").mkdir()
        loaded.export(Path("export"))


@pytest.mark.parametrize("kind", ["modular", "offsets", "family"])
def test_rotations_offsets_and_depth_are_fitted_and_used(tmp_path, kind):
    """Joints that turn all the way round, and a state with an outlier."""
    names, steps = ("a", "b", "c"), np.linspace(0, 1, 201)[:, None]
    states = ((steps * [9, 1, 0.3] + [0, 2.6, 0] + np.pi) % (2 * np.pi) - np.pi).astype(np.float32)
    action = ActionSpec(
        names, ("rad",) * 3, (-np.pi,) * 3, (np.pi,) * 3, "joint", False, "base", "none"
    )
    cameras = (*lamps.SPEC.cameras, Camera("depth", 16, 16, depth=True))
    spec = Spec(cameras, (StateField("joint_positions", 3, "rad"),), action, 10.0)
    if kind == "family":
        tiny_pi.save_openpi("pi0", tmp_path)
        policy = tiny_pi.build("pi0", tmp_path, spec, statistics="fresh", steps=2)
    else:
        relative_to = "auto" if kind == "offsets" else None
        policy = ModularConfig(PlainConfig(), relative_to=relative_to).build(spec).eval()
    actions, sources = states[1:].copy(), np.zeros(200, np.uint8)
    states[100, 2] = 1e4
    policy.to(DEVICE).fit_demonstrations(
        [Episode("go", actions, states, {}, np.zeros(0, np.int64), sources)]
    )
    assert policy.action_rotations.found
    encoded = policy.encode(Observation.blank(policy.spec, "go").to(DEVICE))
    noise = torch.zeros(1, *policy.noise_shape, device=DEVICE)
    wanted = torch.zeros(1, policy.chunk + policy.unexecuted, 3, device=DEVICE)
    with waits() as waited:
        policy.sample(encoded, noise, explore=True)
        policy.imitation_loss(encoded, wanted).sum().backward()
    assert not waited


@pytest.mark.parametrize("algo", ["ppo", "residual"])
@pytest.mark.parametrize(("reward", "sim"), list(in_both_sims(combinations.REWARDS[1:])))
def test_reward(call, run, words, reward, sim, algo):  # noqa: F811
    command = run if reward == "stages" else call  # It alone has a state to resume from.
    combinations.check(command, [*words("gaussian"), *SIMS[sim]], "gaussian", algo, reward)


@pytest.mark.parametrize("reward", combinations.WITH_A_MODEL)
def test_reward_with_a_model(call, words, tmp_path, reward):  # noqa: F811
    check = combinations.test_each_kind_of_model_pays_or_says_why_not
    check(call, lambda policy: (*words(policy), *SIMS["device"]), tmp_path, "ppo", reward)


@pytest.mark.parametrize("algo", combinations.FROM_DATA)
def test_offline(call, words, recorded, algo):  # noqa: F811
    combinations.test_it_learns_offline_or_says_why_not(call, words, recorded, "gaussian", algo)


def test_a_reward_critic_is_trained_and_then_rewards(call, words, recorded):  # noqa: F811
    own = ("backbone=plain", "fit.steps=2", "width=8", "seconds=0.1", "cluster.threads=1", GPU)
    assert call("train-critic", f"src={recorded}", *own, "out=critic").summary
    given = [*combinations.WORLD, *words("gaussian"), "reward=progress", "reward.critic=critic"]
    assert call("train-sim", *given, *BRIEF[3:]).summary["episodes"] == 2
