"""`reward=stages`, as its users run it."""

from pathlib import Path

import pytest
from torch.testing import assert_close

from algos.runners.run import Run
from tests.commands import PRACTICE, metrics
from tests.lamps import CLUMSY, LAMPS
from vla import checkpoint
from vla.errors import UnreachableError

pytestmark = pytest.mark.slow
STAGES = ("reward=stages", "reward.width=16", "reward.first_updates=20", "reward.updates=1")
ON_POLICY = ("train-sim", *CLUMSY, *STAGES, "algo.iterations=4", "validation.episodes=0")
OFF_POLICY = (
    "train-sim",
    "algo=residual",
    *(word for word in CLUMSY if not word.startswith("algo.")),
    *(word for word in PRACTICE if word.startswith("algo.")),
    *STAGES,
    "algo.episodes=6",
    "validation.episodes=0",
)


def weights(run):
    return checkpoint.read(run).weights


@pytest.mark.parametrize("words", [ON_POLICY, OFF_POLICY], ids=["on-policy", "off-policy"])
def test_a_resumed_run_is_the_same_run_and_the_critic_has_shaped_it(call, monkeypatch, words):
    assert call(*words, "out=whole").summary
    save = Run._save

    def interrupted(run, *arguments):
        """After the third step is logged, and before it is saved."""
        if "before" in run.state.finished and run.state.step == 3:
            raise UnreachableError("The disk is gone.")
        save(run, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Run, "_save", interrupted)
        assert "The disk is gone" in call(*words, "save_seconds=0", "out=broken").refusal
    assert call(*words, "out=broken").summary
    assert_close(weights("whole"), weights("broken"), rtol=0, atol=0)
    scores = [
        [row.get("critic_progress") for row in metrics(Path(run))] for run in ("whole", "broken")
    ]
    assert scores[0] == scores[1]
    assert 0 < scores[0][-1] < 1
    assert call(*words, "reward.weight=0", "out=unshaped").summary
    with pytest.raises(AssertionError, match="not close"):
        assert_close(weights("whole"), weights("unshaped"))


def test_recording_every_frame_changes_no_reward(call):
    assert call(*ON_POLICY, "out=plain").summary
    assert call(*ON_POLICY, "record=lossless", "out=recorded").summary
    assert_close(weights("plain"), weights("recorded"))


def test_demonstrations_teach_it_before_any_episode_has_succeeded(call):
    novice = (*ON_POLICY, "imitation.steps=0", "policy.head.std=0.05", "algo.iterations=1")
    progress = []
    for count in (0, 50):
        assert call(*novice, f"reward.demonstrations={count}", f"out=with{count}").summary
        (row,) = (row for row in metrics(Path(f"with{count}")) if row["stage"] == "rl")
        assert row["success"] == 0
        progress.append(row["critic_progress"])
    assert progress[0] == 0 < progress[1]


def test_settings_that_would_waste_it_are_refused(call):
    assert "algo.filter_groups=false" in call("train-sim", *LAMPS, *STAGES, "algo=grpo").refusal
    assert "from -2 to 3" in call(*OFF_POLICY, "algo.critics.high=2").refusal
