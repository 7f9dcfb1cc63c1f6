"""The robot lab's guide, from its first command to its last."""

from pathlib import Path

from algos.off_policy.replay import ReplayBuffer
from tests.commands import metrics
from tests.guides import steps
from tests.real.robots import patient
from vla.data.store import EpisodeStore

ROBOT = (*patient("sim"), "console.enabled=false", "domain=75")
TWIN = ("sim.num_envs=8",)
TAUGHT = (
    *("grounding.scenes=64", "grounding.steps=20", "imitation.steps=50", "algo.iterations=1"),
    *("algo.episodes=8", "evaluation.episodes=2", "evaluation.videos=0"),
)
PRACTICE = ("algo.episodes=2", "algo.warmup=0", "algo.offline_updates=0", "evaluation.episodes=1")


def test_a_robot_lab_goes_from_images_to_a_deployed_policy(call):
    walk = steps(
        "robot-lab",
        [],
        [],
        [*ROBOT, "episodes=4"],
        [],
        [*TWIN, "episodes=8"],
        [*TWIN, *TAUGHT],
        ["src=wide", "fit.steps=20"],  # So brief a training leaves no successes to learn from.
        [],
        [*ROBOT, *PRACTICE, "task.seconds=2"],
        [*ROBOT, "episodes=1", "task.seconds=2"],
    )
    said = [call(*words).summary for words in walk]
    assert [episode.success for episode in EpisodeStore("shown")] == [True] * 4
    assert said[3]["error_ratio"] < 0.5
    assert "carries: true" in Path("twin/twin.yaml").read_text()
    assert Path("twin/twin.before.yaml").read_text() != Path("twin/twin.yaml").read_text()
    assert said[8]["operator_steps"] > 0
    assert "critic_score" in metrics(Path("runs/finetuned"))[-1]
    rewards = ReplayBuffer(Path("runs/finetuned/replay")).episode(4)["reward"]
    assert set(rewards.tolist()) - {0, 1}
    assert len(EpisodeStore("runs/deployed")) == 1
