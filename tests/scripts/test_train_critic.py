"""train-critic, as its users run it."""

import json
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from torch.testing import assert_close

from algos.runners.run import Run
from scripts import cli
from scripts.arguments import overridden
from tests import lamps, tiny_vlm
from tests.episodes import made_up
from tests.lamps import CLUMSY, LESSON, WORLD, Meter
from vla.critics import checkpoint
from vla.critics.critic import Clip
from vla.critics.trained import Trained
from vla.data.start import Start
from vla.data.store import EpisodeStore
from vla.spec import Camera

pytestmark = pytest.mark.slow
EYES = ("backbone._target_=tests.lamps.EyesConfig", *WORLD[1:], *LESSON[1:])
METER = ("teacher._target_=tests.lamps.Meter", "pairs=200")


@pytest.fixture(scope="module")
def rollouts(tmp_path_factory):
    """A clumsy policy's successes and failures."""
    out = tmp_path_factory.mktemp("lamps") / "run"
    words = ("algo.iterations=1", "algo.episodes=120", "record=lossless")
    assert cli.main(overridden(["train-sim", *CLUMSY, *words, f"out={out}"])) == 0
    assert 30 < sum(episode.success for episode in EpisodeStore(out / "recording")) < 90
    return out


def rising(colour, instruction):
    frames = np.zeros((6, 40, 30, 3), np.uint8)
    frames[..., lamps.COLOURS.index(colour)] = np.linspace(20, 230, 6)[:, None, None]
    return Clip(f"light the {instruction} lamp", {"front": frames})


def test_time_order_alone_trains_progress_done_and_the_instruction(call, rollouts):
    summary = call(
        "train-critic", f"src={rollouts}", *EYES, "failures=false", "wrong=0.5", "out=run"
    ).summary
    assert min(summary["voc"], summary["vroc"], summary["success_auc"]) > 0.9
    assert summary["wrong_progress"] < 0.4  # A clumsy hand turns up the other lamp too.
    critic = Trained("run").build()
    clip = rising("red", "red")
    right, wrong, back, still = critic([clip, rising("green", "red"), clip[::-1], clip[[2, 2]]])
    assert right.progress[-1] > 0.8 > 0.2 > wrong.progress[-1] > -1 > back.progress[-1]
    assert still.progress == pytest.approx(0, abs=1e-6)
    assert right.done[-1] > critic.threshold > max(right.done[2], wrong.done.max())
    assert "Under a wrong instruction" in Path("run/report.html").read_text()


@pytest.mark.parametrize("words", [("labels=milestones",), METER], ids=["milestones", "teacher"])
def test_other_labels_train_progress_too(call, rollouts, words):
    summary = call("train-critic", f"src={rollouts}", *EYES, *words, "out=run").summary
    assert summary["voc"] > 0.8
    assert summary["success_auc"] > 0.9
    assert ("preferences" in summary) == (words is METER)


def test_a_reference_tells_it_a_task_that_the_words_do_not(call):
    up = replace(rising("red", "red"), instruction="set the lamp")
    spec = replace(lamps.SPEC, cameras=(Camera("front", 40, 30),))
    clips = {"up": up, "down": up[::-1]}
    for task, clip in clips.items():
        one = replace(made_up(0, 5, spec), **vars(clip), start=Start(task, 0))
        for folder in (task, *["both"] * 6):
            EpisodeStore.create(folder, spec).append(one)
    assert call("train-critic", "src=both", *EYES, "out=run").summary
    for task, clip in clips.items():
        like, unlike = Trained("run", reference=task).build()([clip, clip[::-1]])
        assert like.progress[-1] > 0.5 > 0 > unlike.progress[-1]


def test_images_make_a_calibrated_classifier(call):
    random = np.random.default_rng(0)
    for name, low, high in (("success", 200, 255), ("failure", 0, 190)):
        Path("images", name).mkdir(parents=True)
        for number in range(100):
            image = np.full((20, 24, 3), (0, 90, random.integers(low, high)), np.uint8)
            cv2.imwrite(f"images/{name}/{number}.png", image)
    words = ("train-critic", "src=images", *EYES, "out=run")
    assert "Give that as instruction=" in call(*words).refusal
    summary = call(*words, "instruction=light the <b>red</b> lamp").summary
    assert (summary["done_auc"], summary["false_alarms"], summary["voc"]) == (1, 0, None)
    assert summary["misses"] < 0.2 > summary["calibration_error"]
    assert summary["episodes"] == {"train": 140, "calibration": 30, "valid": 30}
    page = Path("run/report.html").read_text("utf-8")
    assert "“light the &lt;b&gt;red&lt;/b&gt; lamp”" in page
    assert "<b>red" not in page


@pytest.mark.long
def test_stopped_after_every_save_it_ends_as_if_it_had_not_been(call, rollouts, monkeypatch):
    words = (
        "train-critic",
        f"checkpoint={rollouts}",
        *WORLD[1:],
        *LESSON,
        *METER,
        "save_seconds=0",
    )
    words = (*words, "pairs=20", "episodes=30", "fit.steps=150")
    whole, save = call(*words, "out=whole").summary, Run._save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(Run, "_save", save_and_stop)
    assert call(*words, "out=broken").status == 130
    assert "has not finished" in call("score", "critic=broken", f"src={rollouts}").refusal
    stops = 1
    while (outcome := call(*words, "out=broken")).status == 130:
        stops += 1
    assert stops > 4
    assert_close(*(checkpoint.read(run).weights for run in ("whole", "broken")), rtol=0, atol=0)
    assert outcome.summary["voc"] == whole["voc"]


def test_a_teacher_that_dies_is_not_asked_the_same_again(call, rollouts, monkeypatch):
    words = ("train-critic", f"src={rollouts}", *EYES, *METER, "pairs=96", "fit.steps=1", "out=run")
    monkeypatch.setattr(Meter, "calls_left", 2)
    assert "does not answer" in call(*words).refusal
    assert len(json.loads(Path("run/preferences.json").read_text())) == 64
    monkeypatch.setattr(Meter, "calls_left", 1)
    assert call(*words).summary["preferences"]["asked"] == 96


@pytest.mark.parametrize("mode", ["frozen", "lora"])
def test_it_trains_on_a_vision_language_model_and_stores_only_what_learned(
    call, rollouts, tmp_path, mode
):
    source = tiny_vlm.save("idefics3", tmp_path / "vlm")
    assert call("import-dataset", f"src={rollouts}", "only.episodes=0-15", "out=few").summary
    words = ("backbone=vlm", f"backbone.source={source}", f"backbone.tuning.mode={mode}")
    sizes = ("backbone.image_size=32", "fit.steps=3", "fit.batch_size=4", "seconds=0.5")
    assert call("train-critic", "src=few", *words, *sizes, *WORLD[1:], "out=run").summary
    weights = checkpoint.read("run").weights
    assert any("lora_B" in name and own.any() for name, own in weights.items()) == (mode == "lora")
    assert not any("embed_tokens" in name for name in weights)
    one, other = Trained("run").build()([rising("red", "red"), rising("red", "green")])
    assert (one.done != other.done).any()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["labels=preferences"], "and a teacher go together"),
        (["read.frames=false"], "A critic needs images"),
        (["valid=0.5"], "between 0 and 0.5"),
        (["src=nowhere"], "nowhere"),
        (["checkpoint=nowhere"], "nowhere"),
    ],
)
def test_bad_settings_are_refused_and_leave_nothing(call, rollouts, tmp_path, words, message):
    assert message in call("train-critic", f"src={rollouts}", *EYES, *words).refusal
    assert not list(tmp_path.iterdir())


def test_too_few_successes_are_refused(call, rollouts):
    assert call("import-dataset", f"src={rollouts}", "only.success=false", "out=data").summary
    assert "succeeded. A critic needs 3" in call("train-critic", "src=data", *EYES).refusal
    assert "is for train-critic" in call("train-sim", "experiment=progress_critic").refusal
    assert "hone-critic" in call("score", f"critic={rollouts}", f"src={rollouts}").refusal
