"""Each kind of policy, with each algorithm and each kind of reward, runs or is refused at once."""

import functools
import itertools
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest

from scripts import cli
from scripts.options import OFFLINE
from tests import lamps, tiny_groot, tiny_openvla, tiny_pi, tiny_robometer, tiny_smolvla, tiny_vlm
from tests.commands import ROOT, metrics
from tests.peers import call_lerobot, lerobot_python
from tests.scripts.conftest import call  # noqa: F401
from tests.served_vlm import Said, Served, by_brightness
from tests.tiny_critics import tiny_dino, tiny_siglip, tiny_vjepa
from vla.heads.gaussian import GaussianConfig
from vla.modular import ModularConfig
from vla.server import PolicyServer

pytestmark = [pytest.mark.slow, pytest.mark.long]
HEADS = ("gaussian", "tokens", "autoregressive", "flow_sde", "flow_noise")
BOXES = ("remote", "lerobot")
POLICIES = (*HEADS, "plain", "vlm", "openvla", "openvla_oft", "pi0", "pi05", "remote", "general")
POLICIES += ("groot", "act", "diffusion", "diffusion_head")
FROM_LEROBOT = ("smolvla", "lerobot")
"""The real LeRobot makes their checkpoints, and that takes long."""
FLOWS = ("flow_sde", "flow_noise", "pi0", "pi05", "smolvla", "groot", "diffusion", "diffusion_head")
NEW_MODELS = {
    "act": ("chunk_size=4", "dim_model=8", "n_heads=2", "dim_feedforward=8"),
    "diffusion": ("horizon=4", "down_dims=[8]", "num_train_timesteps=2"),
}
ON_POLICY = ("ppo", "grpo")
ALGOS = (*ON_POLICY, "residual", "hil", "dagger", "rlif", "dsrl", "rlpd", "iql", "calql")
ALGOS += ("best_of_n", "parallel", "famo2o", "ro2o", "moorl", "arsq")
FROM_DATA = (*OFFLINE["algo"], "iql", "calql")
"""Those of train-offline, whose rewards are the dataset's."""
REWARDS = ("env", "progress", "classifier", "srpo", "takeovers", "stages")
WITH_A_MODEL = ("prompted", "pairs", "siglip", "robometer", "srpo_dinov2", "srpo_vjepa2")
"""As `progress` and `srpo`, with a model that never sees the policy. So one policy does for all."""
SMALL = ("imitation.steps=1", "imitation.batch_size=2", "seed=1")
WORLD = (*lamps.WORLD, "evaluation.episodes=1", "sim.max_steps=10", "sim.num_envs=4")


def cases(*lists):
    """All of them. CI has time for one with each policy, among which is each of the rest."""
    for (place, policy), *rest in itertools.product(enumerate(POLICIES + FROM_LEROBOT), *lists):
        in_ci = policy in POLICIES and rest == [own[place % len(own)] for own in lists]
        yield pytest.param(policy, *rest, marks=() if in_ci else pytest.mark.heavy)


def test_no_shipped_option_is_left_out():
    def options(group):
        return {file.stem for file in (ROOT / "configs" / group).glob("*.yaml")}

    presets = {"openpi_droid", "openpi_libero"}  # Of `remote`, in tests/real/test_remote_policy.py.
    elsewhere = {"compact", "keypoints", "open_vocabulary", *presets}  # Three need objects.
    shipped = options("policy") - elsewhere | options("head") | {"diffusion_head"}
    assert shipped == {*POLICIES, *FROM_LEROBOT}
    assert options("algo") == {*ALGOS, *FROM_DATA}
    assert options("reward") == {*REWARDS, *WITH_A_MODEL}


@pytest.fixture(scope="module")
def words_for(tmp_path_factory):
    @functools.cache
    def words(policy):
        if (head := policy.removesuffix("_head")) in HEADS or head != policy:
            return "policy.backbone._target_=tests.lamps.EyesConfig", f"head={head}"
        if policy in NEW_MODELS:
            model = (f"policy.model.{word}" for word in NEW_MODELS[policy])
            return f"policy={policy}", "policy.image_model=timm/resnet18.a1_in1k", *model
        if policy == "plain":
            return ("policy=plain",)
        if policy == "general":
            return "policy=general", "grounding.scenes=16", "grounding.steps=1"
        if policy == "remote":
            served = ModularConfig(lamps.EyesConfig(), GaussianConfig((8,))).build(lamps.SPEC)
            server = stack.enter_context(PolicyServer(served, {}, None).listen("127.0.0.1", 0))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            return "policy=remote", f"policy.url=ws://127.0.0.1:{server.socket.getsockname()[1]}"
        return f"policy={policy}", *saved(policy, tmp_path_factory.mktemp(policy))

    with ExitStack() as stack:
        yield words


def saved(policy, folder):
    """Write a tiny checkpoint. Returns the words for it."""
    if policy == "vlm":
        tiny_vlm.save("idefics3", folder)
        return (f"policy.backbone.source={folder}",)
    if policy in FROM_LEROBOT:
        vlm = tiny_smolvla.tiny_vlm(folder / "vlm", whole_vocabulary=False)
        settings, folder = tiny_smolvla.TINY | {"vlm_model_name": vlm}, folder / "policy"
        cameras, ranges = {"observation.images.front": (16, 16)}, [(0.0, 0.1)] * 2
        call_lerobot("save", folder, "smolvla", settings, cameras, ranges, ranges)
    elif policy == "groot":
        tiny_groot.save(folder)
    elif policy in FLOWS:
        tiny_pi.save_openpi(policy, folder)
    else:
        tiny_openvla.write(folder, l1=policy == "openvla_oft")
    if policy == "lerobot":
        return f"policy.source={folder}", f"policy.python={lerobot_python()}"
    own = {
        "openvla": ["policy.prompt_length=96"],
        "openvla_oft": ["policy.prompt_length=96", "policy.wrists=0"],
        "pi05": ["policy.prompt_state=none"],
    }.get(policy, []) + ["policy.steps=2"] * (policy in FLOWS)
    return f"policy.source={folder}", "policy.statistics=fresh", "policy.tuning.mode=frozen", *own


def reason(policy, algo, reward):
    """Some of the words with which it is to be refused, if it is."""
    if reward.startswith("srpo") and algo not in ON_POLICY:
        return "ranks a batch"
    if reward == "takeovers" and algo in (*ON_POLICY, "dsrl"):
        return "takeovers" if algo == "dsrl" else "off-policy"
    if reward == "takeovers" and algo == "parallel":
        return "attends to one robot"
    if policy in BOXES and algo in ON_POLICY:
        return "cannot be trained"
    if policy == "lerobot":
        return "behind a server"
    if algo == "arsq" and policy not in ("tokens", "autoregressive"):
        return "token head"
    if algo == "best_of_n" and policy == "remote":
        return "nothing to choose from"
    return "flow" if algo == "dsrl" and policy not in FLOWS else None


@pytest.mark.parametrize(("policy", "algo", "reward"), list(cases(ALGOS, REWARDS)))
def test_it_runs_or_says_why_not(call, words_for, policy, algo, reward):  # noqa: F811
    check(call, words_for(policy), policy, algo, reward)


@pytest.mark.parametrize("reward", WITH_A_MODEL)
@pytest.mark.parametrize(
    "algo", [ALGOS[0], *(pytest.param(own, marks=pytest.mark.heavy) for own in ALGOS[1:])]
)
def test_each_kind_of_model_pays_or_says_why_not(call, words_for, tmp_path, algo, reward):  # noqa: F811
    (folder := tmp_path / "model").mkdir()
    with Served(by_brightness if reward == "prompted" else lambda chat: Said("10")) as server:
        if reward == "siglip":
            model = [f"reward.critic.model={tiny_siglip(folder)[0]}"]
        elif reward == "robometer":
            model = [f"reward.critic.model={tiny_robometer.save(folder)}"]
        elif reward == "srpo_dinov2":
            model = [f"reward.encoder.source={tiny_dino(folder).source}"]
        elif reward == "srpo_vjepa2":
            model = [
                f"reward.encoder.source={tiny_vjepa(folder).source}",
                "reward.encoder.frames=4",
            ]
        else:
            model = [f"reward.critic.url={server.url}"]
        check(call, [*words_for("flow_sde"), *model], "flow_sde", algo, reward)
    assert bool(server.chats) == (reward in ("prompted", "pairs"))


def check(call, own, policy, algo, reward):  # noqa: F811
    words = [*WORLD, *SMALL, *own, f"algo={algo}", f"reward={reward}", "out=run"]
    words += ["evaluation.videos=0", "imitation.demos_per_task=1"]
    if algo in ON_POLICY:
        words += ["algo.iterations=1", "algo.episodes=4", "algo.epochs=1", "algo.minibatches=1"]
        words += ["algo.group_size=2" if algo == "grpo" else "algo.critic.warmup=0"]
    else:
        words += [
            "algo.episodes=2",
            "algo.warmup=0",
            "algo.offline_updates=0",
            "algo.utd_ratio=0.5",
        ]
        words += ["algo.batch_size=4", "algo.critics.low=-5", "algo.critics.high=5"]
        words += ["encoder=trained"] * (policy in BOXES)
    if reward in ("progress", "classifier"):
        words += ["reward.critic._target_=tests.lamps.Meter"]
    if reward == "stages":
        words += ["reward.first_updates=2", *["algo.filter_groups=false"] * (algo == "grpo")]
    if reward == "takeovers" or algo in ("hil", "dagger", "rlif"):
        words += ["operator=scripted"]
    done = call("train-sim", *words)
    if why := reason(policy, algo, reward):
        assert why in done.refusal
        assert not metrics(Path("run"))
    else:
        assert done.summary["episodes"] >= 2
        assert metrics(Path("run"))[-1]["stage"] == "rl"


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    out = tmp_path_factory.mktemp("recorded") / "data"
    assert cli.main(["collect", *lamps.WORLD, "episodes=6", f"out={out}"]) == 0
    return out


@pytest.mark.parametrize(("policy", "algo"), list(cases(FROM_DATA)))
def test_it_learns_offline_or_says_why_not(call, words_for, recorded, policy, algo):  # noqa: F811
    words = [*WORLD, *SMALL, *words_for(policy), f"algo={algo}", f"src={recorded}", "out=run"]
    if algo in ALGOS:
        words += ["algo.offline_updates=2", "algo.batch_size=4"]
    elif algo in ("awr", "recap"):
        words += ["algo.steps=1", "algo.values.steps=1"]
    done = call("train-offline", *words, "evaluation.videos=0")
    if policy in BOXES:
        assert "cannot be trained" in done.refusal
        assert not metrics(Path("run"))
    else:
        assert done.summary["trained_on"] + done.summary["held_out"] == 6
        stages = {row["stage"] for row in metrics(Path("run"))}
        assert (stages == {"imitation"}) == (algo in ("imitation", "successes")), stages
