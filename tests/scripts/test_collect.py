from pathlib import Path

import numpy as np

from tests.commands import TINY, TOY, metrics, snapshot
from tests.toys import point_policy
from vla import checkpoint
from vla.data.episode import Source
from vla.data.store import EpisodeStore

SMALL = ("sim.num_envs=4", "sim.image_size=32")


def test_collecting_in_two_goes_gives_what_one_does(call):
    assert call("collect", *SMALL, "episodes=3", "out=twice").summary["episodes"] == 3
    twice, once = (call("collect", *SMALL, "episodes=6", f"out={o}") for o in ("twice", "once"))
    assert twice.summary == once.summary
    assert (once.summary["success"], len(once.summary["tasks"])) == (1, 6)
    for one, other in zip(EpisodeStore("twice"), EpisodeStore("once"), strict=True):
        assert one.start == other.start
        assert one.frames["wrist"].shape == (len(one) + 1, 32, 32, 3)
        np.testing.assert_allclose(one.actions, other.actions, atol=1e-5)


def test_what_was_collected_can_be_imitated_if_its_spec_fits(call):
    assert call("collect", *SMALL, "episodes=3", "out=data").summary
    quick = (*TINY, "grounding.steps=0", "algo.iterations=0", "evaluation.videos=0", "src=data")
    refusal = call("train-sim", *quick, "sim.control_hz=5", "out=run").refusal
    assert "the dataset data does not fit the policy.\n  control_hz" in refusal
    assert "Imitating 3 demonstrations" in call("train-sim", *quick, "out=run").err
    losses = [row["loss"] for row in metrics(Path("run"))]
    assert losses[-1] < losses[0]


def test_a_checkpoints_episodes_are_marked_as_its_own(call, tiny_run):
    for explore in ("true", "false"):
        words = (f"checkpoint={tiny_run}", f"explore={explore}", f"out={explore}", "episodes=1")
        assert call("collect", *words).summary["episodes"] == 1
    (noisy,), (calm,) = EpisodeStore("true"), EpisodeStore("false")
    assert (noisy.sources == Source.POLICY).all()
    assert noisy.start == calm.start
    assert not np.array_equal(noisy.actions[0], calm.actions[0])


def test_an_episode_that_ends_in_a_fault_is_dropped_counted_and_made_up_for(call):
    toy = ("collect", "sim._target_=tests.toys.PointConfig", "episodes=9")
    summary = call(*toy, "sim.fault_every=3", "out=some").summary
    assert (summary["success"], summary["episodes"], summary["faults"]) == (1, 9, 6)
    assert all(episode.start.seed % 3 for episode in EpisodeStore("some"))
    assert "a fault three times" in call(*toy, "sim.fault_every=1", "out=all").refusal


def test_a_replaced_checkpoint_is_not_mixed_in_and_a_moved_one_goes_on(call):
    words = ("collect", TOY[0], "out=data")
    checkpoint.save(point_policy(), "a.safetensors")
    assert call(*words, "checkpoint=a.safetensors", "episodes=2").summary
    Path("a.safetensors").rename("b.safetensors")
    checkpoint.save(point_policy(), "a.safetensors")
    before = snapshot(Path("data"))
    refusal = call(*words, "checkpoint=a.safetensors", "episodes=4").refusal
    assert "checkpoint= have changed since" in refusal
    assert snapshot(Path("data")) == before
    assert call(*words, "checkpoint=b.safetensors", "episodes=4").summary["episodes"] == 4


def test_lost_episodes_are_played_again_from_their_own_starts(call):
    words = ("collect", TOY[0], "out=data")
    summary = call(*words, "episodes=5").summary
    starts = [episode.start for episode in EpisodeStore("data")]
    for number in (0, 2, 4):
        Path(f"data/episodes/{number:06}.safetensors").unlink()
    again = call(*words, "episodes=5")
    assert "has lost 3 episodes" in again.err
    assert (again.summary, [episode.start for episode in EpisodeStore("data")]) == (summary, starts)
