"""Each kind of policy, with each algorithm and each kind of reward, runs or is refused at once."""

import itertools
from pathlib import Path

import pytest

from tests import tiny_openvla, tiny_pi, tiny_vlm
from tests.commands import metrics
from tests.lamps import WORLD
from tests.scripts.conftest import call  # noqa: F401

pytestmark = pytest.mark.slow
HEADS = ("gaussian", "tokens", "autoregressive", "flow_sde", "flow_noise")
POLICIES = (*HEADS, "plain", "vlm", "openvla", "openvla_oft", "pi0", "pi05")
FLOWS = ("flow_sde", "flow_noise", "pi0", "pi05")
ON_POLICY = ("ppo", "grpo")
ALGOS = (*ON_POLICY, "residual", "hil", "dagger", "rlif", "dsrl", "rlpd", "iql", "calql")
REWARDS = ("env", "progress", "classifier", "srpo", "takeovers")
"""`prompted`, `pairs` and `siglip` are `progress` with another critic."""
CASES = list(itertools.product(enumerate(POLICIES), enumerate(ALGOS), enumerate(REWARDS)))
SMALL = ("imitation.steps=1", "imitation.demos_per_task=1", "imitation.batch_size=2", "seed=1")


@pytest.fixture(scope="module")
def words_for(tmp_path_factory):
    def words(policy):
        if policy in HEADS:
            return "policy.backbone._target_=tests.lamps.EyesConfig", f"head={policy}"
        if policy == "plain":
            return ("policy=plain",)
        if policy not in saved:
            saved[policy] = folder = tmp_path_factory.mktemp(policy)
            if policy == "vlm":
                tiny_vlm.save("idefics3", folder)
            elif policy in FLOWS:
                tiny_pi.save_openpi(policy, folder)
            else:
                tiny_openvla.write(folder, l1=policy == "openvla_oft")
        if policy == "vlm":
            return "policy=vlm", f"policy.backbone.source={saved[policy]}"
        own = (f"policy={policy}", f"policy.source={saved[policy]}", "policy.statistics=fresh")
        if policy in FLOWS:
            state = ["policy.prompt_state=none"] * (policy == "pi05")
            return *own, *state, "policy.steps=2", "policy.tuning.mode=frozen"
        wrists = ["policy.wrists=0"] * (policy == "openvla_oft")
        return *own, *wrists, "policy.tuning={mode:frozen}", "policy.prompt_length=96"

    saved = {}
    return words


def reason(policy, algo, reward):
    """Some of the words with which it is to be refused, if it is."""
    if reward == "srpo" and algo not in ON_POLICY:
        return "ranks a batch"
    if reward == "takeovers" and algo in (*ON_POLICY, "dsrl"):
        return "takeovers" if algo == "dsrl" else "off-policy"
    return "flow" if algo == "dsrl" and policy not in FLOWS else None


@pytest.mark.parametrize(
    ("policy", "algo", "reward"),
    [  # CI has time for a few, among which is each policy, each algorithm and each reward.
        pytest.param(p, a, r, marks=() if (i % 10, i % 5) == (j, k) else pytest.mark.heavy)
        for (i, p), (j, a), (k, r) in CASES
    ],
)
def test_it_runs_or_says_why_not(call, words_for, policy, algo, reward):  # noqa: F811
    words = [*WORLD, *SMALL, *words_for(policy), f"algo={algo}", f"reward={reward}", "out=run"]
    words += ["evaluation.episodes=1", "evaluation.videos=0", "sim.max_steps=10", "sim.num_envs=4"]
    if algo in ON_POLICY:
        words += ["algo.iterations=1", "algo.episodes=4", "algo.epochs=1", "algo.minibatches=1"]
        words += ["algo.group_size=2" if algo == "grpo" else "algo.critic.warmup=0"]
    else:
        words += ["algo.episodes=2", "algo.warmup=0", "algo.offline_updates=0", "algo.updates=0.5"]
        words += ["algo.batch_size=4", "algo.critics.low=-5", "algo.critics.high=2"]
    if reward in ("progress", "classifier"):
        words += ["reward.critic._target_=tests.lamps.Meter"]
    if reward == "takeovers" or algo in ("hil", "dagger", "rlif"):
        words += ["operator=scripted"]
    done = call("train-sim", *words)
    if why := reason(policy, algo, reward):
        assert why in done.refusal
        assert not metrics(Path("run"))
    else:
        assert done.summary["episodes"] >= 2
        assert metrics(Path("run"))[-1]["stage"] == "rl"
