import json
from pathlib import Path

import pytest

from tests.commands import TOY


def test_it_repeats_a_runs_own_evaluations(call):
    words = ("evaluation.episodes=200", "validation.episodes=0", "seed=3", "out=run")
    summary = call("train-sim", *TOY, *words).summary
    assert summary["before"] != summary["after"]
    for label, file in {"after": "run", "before": "run/checkpoints/imitation.safetensors"}.items():
        again = call("evaluate", f"checkpoint={file}", "episodes=200", "seed=3", "sim.num_envs=7")
        assert again.summary == summary[label]
    assert [path.name for path in Path().iterdir()] == ["run"]


def test_paraphrases_reach_the_policy_and_the_report(call, tiny_run):
    Path("words.yaml").write_text(
        "put the red cube on the yellow plate: déplace le cube\n", "utf-16"
    )
    common = ("evaluate", f"checkpoint={tiny_run}", "episodes=7", "videos=2")
    result = call(*common, "instructions=words.yaml", "out=other").summary
    assert call(*common, "out=own").summary["episodes"] == result["episodes"] == 7
    assert json.loads(Path("other/summary.json").read_text()) == result
    assert "déplace le cube" in Path("other/report.html").read_text("utf-8")
    own, other = (
        [Path(f"{out}/videos/start_{i}.mp4").read_bytes() for i in (0, 1)]
        for out in ("own", "other")
    )
    assert own[0] != other[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("sim.image_size=64", "cameras: needs [front (32x32), wrist (32x32)], got [front (64x64)"),
        ("sim.control_hz=20", "control_hz: needs 10.0, got 20.0"),
        ("sim.max_move=0.1", "action.high: needs [0.04,"),
        ("sim.state=[joint_positions]", "got [joint_positions[7] in rad]"),
        ("instructions=gone.yaml", "Cannot read gone.yaml"),
    ],
)
def test_what_does_not_fit_is_named_and_nothing_is_written(call, tiny_run, change, message):
    assert message in call("evaluate", f"checkpoint={tiny_run}", change, "out=a/b").refusal
    assert not list(Path().iterdir())


def test_a_cut_off_checkpoint_is_named(call, tiny_run):
    whole = (tiny_run / "checkpoints" / "final.safetensors").read_bytes()
    Path("half.safetensors").write_bytes(whole[: len(whole) // 2])
    assert "half.safetensors is cut off" in call("evaluate", "checkpoint=half.safetensors").refusal
