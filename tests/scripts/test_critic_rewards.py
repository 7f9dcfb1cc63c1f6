"""RL on a critic's rewards, as its users run it."""

import pytest
from torch.testing import assert_close

from algos.off_policy.replay import ReplayBuffer
from tests.commands import PRACTICE, assert_same_run, metrics
from tests.lamps import CLUMSY, LAMPS, LESSON, Meter
from vla import checkpoint
from vla.data.store import EpisodeStore

pytestmark = pytest.mark.slow
METER = ("reward=progress", "reward.critic._target_=tests.lamps.Meter", "reward.every=1")
LONGER = ("algo.iterations=10", "algo.episodes=64", "algo.lr=1e-2")
NOVICE = (*LAMPS, "imitation.steps=0", "policy.head.std=0.5", *LONGER, "evaluation.episodes=60")


def test_a_run_trains_its_own_critic_and_learns_by_its_word_alone(call, tmp_path):
    lesson = [f"critic_training.{word}" for word in LESSON]
    words = ("experiment=critic_only", *CLUMSY, *LONGER, *lesson, "out=run")
    summary = call("train-sim", *words).summary
    first, *_, last = (row for row in metrics(tmp_path / "run") if row["stage"] == "rl")
    assert last["success"] > first["success"] + 0.2
    assert last["critic_agreement"] > 0.8
    assert summary["critic"]["success_auc"] > 0.9
    assert "critic" in (tmp_path / "run" / "report.html").read_text()
    again = ("checkpoint=run", "reward=progress", "reward.critic=run/critic", "out=again")
    assert (
        "critic"
        not in call(
            "train-sim",
            *again,
            "algo.iterations=1",
            "algo.episodes=8",
            "evaluation.episodes=2",
            *LAMPS[1:3],
        ).summary
    )


def test_with_the_outcome_left_to_a_critic_nothing_is_learned_from_the_simulators_word(call):
    words = ("train-sim", *CLUMSY, *METER, "algo.critic.privileged=false", "validation.episodes=0")
    weights = {}
    for outcome in ("critic", "env"):
        for lies in ("false", "true"):
            told = (f"reward.outcome={outcome}", f"sim.lies={lies}", f"out={outcome}-{lies}")
            assert call(*words, *told).summary
            weights[outcome, lies] = checkpoint.read(f"{outcome}-{lies}").weights
    assert_close(weights["critic", "true"], weights["critic", "false"], rtol=0, atol=0)
    with pytest.raises(AssertionError):
        assert_close(weights["env", "true"], weights["env", "false"])


@pytest.mark.parametrize("algo", ["ppo", "grpo"])
def test_shaping_trains_where_no_episode_succeeds(call, algo):
    words = ("train-sim", f"algo={algo}", *NOVICE, "algo.max_refills=0")
    sparse, shaped = call(*words, "out=sparse").summary, call(*words, *METER, "out=shaped").summary
    assert shaped["after"]["success"] > sparse["after"]["success"] + 0.5


def test_reward_hacking_is_warned_of(call, tmp_path):
    done = call(
        "train-sim",
        *NOVICE,
        *METER,
        "reward.critic.dazzled=true",
        "reward.outcome=critic",
        "out=run",
    )
    assert done.err.count("The policy may be hacking the reward") == 1
    assert metrics(tmp_path / "run")[-1]["critic_false_alarms"] > 0.5
    assert "learned to fool it" in (tmp_path / "run" / "report.html").read_text()


@pytest.mark.parametrize("distance", ["pooled", "coverage"])
def test_srpo_keeps_the_groups_in_which_all_failed(call, tmp_path, distance):
    words = (
        "train-sim",
        "algo=grpo",
        *CLUMSY,
        "algo.episodes=64",
        "algo.group_size=2",
        "algo.max_refills=0",
        "algo.iterations=1",
    )
    assert call(*words, "out=sparse").summary
    assert call(*words, "reward=srpo", f"reward.distance={distance}", "out=ranked").summary
    sparse, ranked = (metrics(tmp_path / run)[-1] for run in ("sparse", "ranked"))
    assert ranked["success"] == sparse["success"] == pytest.approx(sparse["return"])
    assert ranked["return"] > sparse["return"]
    assert ranked["used"] > sparse["used"]


def test_a_critic_that_dies_stops_the_run_where_it_resumes(call, monkeypatch, tmp_path):
    words = ("train-sim", *CLUMSY, *METER)
    assert call(*words, "out=whole").summary
    monkeypatch.setattr(Meter, "calls_left", 2)
    assert "saved at step 2. The same command resumes" in call(*words, "out=broken").refusal
    monkeypatch.setattr(Meter, "calls_left", 1)
    assert call(*words, "out=broken").summary
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_replay_stores_the_critics_rewards_and_ends_where_it_predicts_done(call, tmp_path):
    agent = (*(word for word in PRACTICE if word.startswith("algo.")), "algo.episodes=6")
    base = [word for word in LAMPS if not word.startswith("algo.")]
    words = ("train-sim", "algo=residual", *base, *agent, *METER, "reward.outcome=critic")
    assert "Set algo.critics.low=-0.5" in call(*words, "algo.critics.low=-0.1").refusal
    assert call(*words, "out=run").summary
    assert metrics(tmp_path / "run")[-1]["critic_agreement"] == 1
    assert sum(episode.success for episode in EpisodeStore("run/practice")) > 2
    replay = ReplayBuffer(tmp_path / "run" / "replay")
    assert replay.entries[-1].terminated
    assert replay.episode(len(replay) - 1)["reward"][0] != 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([*METER, "algo.bootstrap=always"], "Set algo.bootstrap=timeout"),
        (["reward=progress", "reward.critic=nowhere"], "nowhere"),
        (["reward=srpo", "algo=residual"], "Use algo=grpo"),
    ],
)
def test_bad_settings_are_refused_before_any_training(call, tmp_path, words, message):
    assert message in call("train-sim", *LAMPS[:4], *words).refusal
    assert not list(tmp_path.iterdir())
