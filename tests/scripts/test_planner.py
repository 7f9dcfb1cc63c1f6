"""A run with a planner, at a size that learns next to nothing but to read its instruction."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import vla
from algos.tracking.folder import RunFolder
from scripts import cli
from tests.commands import assert_same_run, metrics
from vla import checkpoint
from vla.data.store import EpisodeStore
from vla.server import PolicyServer

PLAN = ["open the drawer", "put the red cube in the drawer", "close the drawer"]
SIM = ("tasks=drawer_chain", "sim.num_envs=2", "sim.image_size=16")
RUN = (
    *SIM,
    "planner=default",
    *("grounding.scenes=4", "grounding.steps=2", "grounding.batch_size=2"),
    *("imitation.demos_per_task=2", "imitation.steps=2", "algo.iterations=0"),
    *("planner.model.width=16", "planner.tagging.steps=100", "planner.tagging.batch_size=8"),
    *("planner.tagging.lr=0.02", "planner.imitation.steps=4", "planner.imitation.episodes=2"),
    "planner.algo.critic.warmup=0",
    *("planner.algo.iterations=2", "planner.algo.episodes=2", "planner.algo.epochs=1"),
    *("evaluation.episodes=1", "evaluation.videos=0", "validation.episodes=0"),
    *("save_seconds=0", "cluster.device=cpu", "cluster.threads=1"),
)


class Crash(BaseException):
    pass


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("planner") / "run"
    assert cli.main(["train-sim", *RUN, "record=lossless", f"out={out}"]) == 0
    return out


def test_an_experts_episodes_have_their_stages_as_subtasks(call):
    assert call("collect", *SIM, "episodes=1", "out=demos").summary["success"] == 1
    (episode,) = EpisodeStore("demos")
    assert (episode.instructions, episode.subtasks[0][0]) == ([", then ".join(PLAN)], 0)
    due = [PLAN[min(stage, 2)] for stage in episode.extras["stage"]]
    assert episode.subtasks_at(range(len(episode))) == due


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["planner=default"], "tasks all have stages"),
        ([*RUN, "planner.model.max_subtasks=2"], "planner.model.max_subtasks=3"),
        ([*RUN[:-1], "cluster=collocated"], "one machine"),
    ],
)
def test_what_cannot_work_is_refused_before_any_training(call, words, message):
    assert message in call("train-sim", *words, "out=run").refusal
    assert not Path("run").exists()


@pytest.mark.slow
@pytest.mark.long
def test_rl_changes_the_planners_choices_and_nothing_else(run):
    files = (run / "policy", run / "checkpoints/imitation.safetensors", run)
    alone, before, after = (checkpoint.read(file).weights for file in files)
    torch.testing.assert_close(
        {name: after[f"policy.{name}"] for name in alone}, alone, rtol=0, atol=0
    )
    changed = {name.split(".")[1] for name in after if not after[name].equal(before[name])}
    assert changed == {"embedding", "state", "logits"}
    assert all(row["log_prob_gap_max"] < 1e-4 for row in metrics(run) if row["stage"] == "rl")
    assert {"before", "after", "policy"} <= json.loads((run / "summary.json").read_text()).keys()


@pytest.mark.slow
@pytest.mark.long
def test_its_checkpoint_acts_serves_and_collects_as_its_policy_does_for_a_subtask(run, call):
    policy, whole = vla.load(run), ", then ".join(PLAN)
    assert policy.plan(whole) == PLAN
    assert call("collect", f"checkpoint={run}", "episodes=1", "out=own").summary["episodes"] == 1
    for episode in (*EpisodeStore("own"), *EpisodeStore(run / "recording")):
        assert policy.plan(episode.instruction) == PLAN
        assert {*episode.subtasks_at(range(len(episode)))} <= {*PLAN}
    (episode,) = EpisodeStore("own")
    images, state = {name: own[0] for name, own in episode.frames.items()}, episode.states[0]
    answer = PolicyServer(policy, {}, whole).answer({"observation": images | {"state": state}})
    assert answer["subtask"] == episode.subtasks[0][1]
    expected = vla.load(run / "policy").act(images, state, answer["subtask"])
    for actions in (answer["actions"], policy.act(images, state, whole)):
        np.testing.assert_allclose(actions, expected, atol=1e-6)


@pytest.mark.slow
@pytest.mark.long
def test_it_resumes_from_each_of_the_planners_stages(run, call, monkeypatch):
    log, left = RunFolder.log, [("grounding", 100), ("imitation", 4), ("rl", 2)]

    def crashing(folder, row):
        if folder.path.name == "again" and [(row["stage"], row["step"])] == left[:1]:
            left.pop(0)
            raise Crash
        return log(folder, row)

    monkeypatch.setattr(RunFolder, "log", crashing)
    while left:
        with pytest.raises(Crash):
            call("train-sim", *RUN, "out=again")
    assert call("train-sim", *RUN, "out=again").summary
    assert_same_run(Path("again"), run)


@pytest.mark.slow
@pytest.mark.long
def test_a_given_policy_gets_the_same_planner_and_a_given_planner_goes_on(run, call):
    words = [word for word in RUN if word not in SIM]
    assert (
        "policy" not in call("train-sim", *words, f"checkpoint={run / 'policy'}", "out=a").summary
    )
    assert_same_run(Path("a"), run)
    assert call("train-sim", *words, "checkpoint=a", "planner.algo.iterations=1", "out=b").summary
    assert [row["stage"] for row in metrics(Path("b"))] == ["rl"]
