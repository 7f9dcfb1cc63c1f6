"""The general policy through whole commands, where only pixels and words say what to do."""

from pathlib import Path

import pytest
import torch

from scripts import train_sim
from tests.commands import assert_same_run, metrics, start, wait_for
from tests.dots import DOTS
from vla import checkpoint
from vla.backbones.compact import CompactConfig
from vla.backbones.general import GeneralConfig

SHORT = (
    *("grounding.scenes=200", "grounding.steps=20", "imitation.steps=50"),
    *("imitation.demos_per_task=5", "algo.iterations=8", "algo.episodes=32", "algo.epochs=1"),
    "evaluation.episodes=8",
)


@pytest.mark.parametrize(
    ("words", "backbone"),
    [
        ([], CompactConfig),
        (["sim=metaworld"], GeneralConfig),
        (["sim=maniskill"], GeneralConfig),
        (["sim=libero"], GeneralConfig),
        (["sim._target_=tests.dots.DotsConfig"], GeneralConfig),
        (["sim=maniskill", "policy.backbone.things=1"], CompactConfig),
        (["experiment=mt50"], GeneralConfig),
        (["experiment=maniskill"], CompactConfig),
    ],
)
def test_it_is_the_default_beyond_the_tabletop(words, backbone):
    assert type(train_sim.configure(train_sim.parse(words)[0]).policy.backbone) is backbone


@pytest.mark.slow
def test_state_teaches_it_to_go_where_the_words_say(call):
    words = ("grounding.scenes=3000", "grounding.steps=300", "grounding.batch_size=32")
    words += ("grounding.lr=1e-2", "imitation.steps=200", "imitation.lr=1e-2", "algo.iterations=0")
    done = call("train-sim", *DOTS, *words, "out=run")
    assert min(own["success"] for own in done.summary["before"]["tasks"].values()) > 0.85


@pytest.mark.slow
@pytest.mark.parametrize("share", [0, 1])
def test_its_vision_goes_on_learning_in_rl_unless_that_is_turned_off(call, share):
    words = (f"algo.estimator.share={share}", "algo.estimator.lr=1e-2", "algo.iterations=25")
    call("train-sim", *DOTS, *(w for w in SHORT if "iterations" not in w), *words, "out=run")
    before, after = (
        checkpoint.read(f"run/checkpoints/{name}.safetensors").weights["backbone.vision.out.weight"]
        for name in ("imitation", "latest")
    )
    assert torch.equal(before, after) == (not share)
    errors = [row.get("estimate_error") for row in metrics(Path("run")) if row["stage"] == "rl"]
    assert errors[-1] < errors[0] / 2 if share else not any(errors)


@pytest.mark.slow
def test_with_no_state_it_learns_on_a_pretrained_resnet(call):
    words = ("sim.offers_state=false", "imitation.demos_per_task=100", "imitation.steps=300")
    done = call("train-sim", *DOTS, *words, "imitation.lr=1e-2", "algo.iterations=0", "out=run")
    assert checkpoint.read("run").config.backbone.estimates == 0
    assert done.summary["before"]["success"] > 0.5


@pytest.mark.slow
@pytest.mark.long
def test_a_killed_run_resumes_to_the_same_weights(call):
    words = (*DOTS, *SHORT, "save_seconds=0")
    with start("train-sim", *words, "out=killed") as process:
        wait_for(process, Path("killed"), "rl", 3)
        process.kill()
    for out in ("killed", "whole"):
        assert call("train-sim", *words, f"out={out}").summary
    assert_same_run(Path("killed"), Path("whole"))
