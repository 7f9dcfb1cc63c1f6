import csv
import json
import os
import re
import signal
from contextlib import closing
from dataclasses import dataclass, replace

import cv2
import numpy as np
import pytest

from algos.offline.config import AdvantageConfig
from algos.reports import score_video
from algos.supervised.dataset_split import DatasetSplit
from scripts import cli
from scripts.arguments import overridden
from tests.episodes import SPEC, awkward, made_up
from vla.backbones.plain import PlainConfig
from vla.critics import checkpoint
from vla.critics.critic import Assessment, Clip, Critic, CriticConfig
from vla.critics.network import NetworkConfig
from vla.critics.trained import Trained
from vla.data.formats.opening import open_dataset
from vla.data.selection import held_out, hold_out
from vla.data.store import EpisodeStore
from vla.data.video import Encoding, VideoReader, encode
from vla.errors import UnreachableError
from vla.spec import Camera

BLUR = 7
"""A frame of this brightness gets a reply that cannot be read."""
SMALL = replace(SPEC, cameras=(Camera("front", 16, 16),), control_hz=10.0)
WORDS = '=1+1, Zoë\'s <b>"cup"</b> ${x}'
ASKED, FAULTS = [], {}
"""The clips that the critic was shown, and what it raises once it has seen so many."""


@dataclass
class Brightness(CriticConfig, Critic):
    """Progress is the first camera's brightness, out of 200. So is the probability of done."""

    judges_done: bool = True
    needs: tuple[str, ...] = ()
    clock: bool = False
    """Count frames, whatever they show."""

    def build(self):
        self.threshold = 0.9 if self.judges_done else None
        self.cameras = tuple(Camera(name, 8, 8) for name in self.needs)
        return self

    def __call__(self, clips):
        if fault := FAULTS.pop(len(ASKED), None):
            raise fault
        ASKED.extend(clips)
        return [*map(self.assess, clips)]

    def assess(self, clip):
        level = next(iter(clip.frames.values())).mean((1, 2, 3))
        along = np.where(level == BLUR, np.nan, level / 200).astype(np.float32)
        if self.clock:
            along = np.linspace(0, 1, len(clip), dtype=np.float32)
        return Assessment(along, np.nan_to_num(along) if self.judges_done else None)


BRIGHT = f"critic._target_={__name__}.Brightness"


@pytest.fixture
def score(capsys, tmp_path, monkeypatch):
    """Gives the summary, or with `status`, the complaint."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(score_video, "_SIDE", 64)
    ASKED.clear()

    def run(*words, status=0, command="score"):
        found = cli.main(overridden([command, *words]))
        out, run.said = capsys.readouterr()
        assert found == status, run.said
        return run.said if status else json.loads(out)

    return run


def flat(levels):
    return np.array(levels, np.uint8)[:, None, None, None] * np.ones((16, 16, 3), np.uint8)


def frames_in(folder, levels):
    folder.mkdir(parents=True)
    for number, frame in enumerate(flat(levels)):
        cv2.imwrite(str(folder / f"frame{number}.png"), frame)


def lit(levels, success, **changes):
    """An episode whose frames are so bright."""
    ending = "terminated" if success else "truncated"
    own = {"frames": {"front": flat(levels)}, "success": success, "ending": ending}
    return replace(made_up(0, len(levels) - 1, SMALL), **own | changes)


def store(folder, episodes, spec=SMALL):
    made = EpisodeStore.create(folder, spec)
    for episode in episodes:
        made.append(episode)
    return made


def contents(folder):
    return {str(f.relative_to(folder)): f.read_bytes() for f in folder.rglob("*") if f.is_file()}


def rows(file):
    return list(csv.DictReader(file.read_text("utf-8").splitlines()))


def test_frames_are_scored_in_order_and_an_unreadable_one_is_a_gap(score, tmp_path):
    levels = [0, 20, 40, 60, BLUR, 100, 120, 140, 160, 170, 190, 200]
    frames_in(tmp_path / "=a [1]", levels)
    found = score(BRIGHT, "src==a [1]", f"instruction={WORDS}", "out=out")
    assert found["frames"] == [0, 2, 4, 6, 8, 10, 11]
    assert found["progress"] == found["done"] == [0, 0.2, None, 0.6, 0.8, 0.95, 1]
    assert (found["voc"], found["vroc"]) == pytest.approx((1, 1))
    assert (found["unreadable"], found["done_at"], ASKED[0].instruction) == (1, 10, WORDS)
    assert found["unreadable_backwards"] == 1
    out = tmp_path / "out"
    assert json.loads((out / "summary.json").read_text()) == found
    assert [*rows(out / "progress.csv")[2].values()] == ["'=a [1]", "4", "0.4", "", ""]
    page = (out / "report.html").read_text("utf-8")
    assert "&lt;b&gt;&#34;cup" in page
    assert len(re.findall(f'<polyline stroke="{score_video.PROGRESS}"', page)) == 2
    with closing(VideoReader(out / "progress.mp4")) as reader:
        film = np.stack([*reader.frames()]).astype(int)
    assert film[:, 180, 32, 0] == pytest.approx(levels, abs=6)
    blue = (film[..., 2] - film[..., 0] > 80)[:, 124:].sum((1, 2))
    assert blue[0] < blue[2] < blue[8] < blue[11]


def test_a_video_is_scored_as_densely_as_asked(score, tmp_path):
    (tmp_path / "a.mp4").write_bytes(encode(flat(range(10, 193, 3)), 30, Encoding("lossless")))
    words = BRIGHT, "src=a.mp4", "instruction=go"
    found = score(*words, "critic.clock=true")
    assert found["frames"] == [*range(0, 61, 6)]
    assert (found["voc"], found["vroc"]) == pytest.approx((1, -1))
    found = score(*words, "seconds=1", "backwards=false", "critic.judges_done=false")
    assert (found["progress"], found["done"], found["vroc"]) == ([0.05, 0.5, 0.95], None, None)
    assert score(*words, "max_frames=4")["frames"] == [0, 20, 40, 60]
    assert "max_frames=4" in score.said
    assert score(*words, "every=1", "threshold=0.49", "patience=3")["done_at"] == 32
    assert os.listdir(tmp_path) == ["a.mp4"]


def test_a_run_of_train_critic_is_shown_one_video_as_each_camera(score, tmp_path):
    file = tmp_path / "Zoë's [run], 1" / "checkpoints" / "final.safetensors"
    checkpoint.save(NetworkConfig(backbone=PlainConfig()).build(SPEC), file, {}, {})
    frames_in(tmp_path / "top", levels := [0, 90, 200])
    found = score(f"critic={file.parents[1]}", "src=top", "instruction=go", "every=1")
    clip = Clip("go", {"front": flat(levels), "wrist": flat(levels)})
    (expected,) = Trained(str(file)).build()([clip])
    assert found["progress"] == pytest.approx(expected.progress, rel=1e-5)
    assert "shown that as each of them" in score.said


def test_each_camera_goes_by_its_name(score, tmp_path):
    frames_in(tmp_path / "take" / "front", [0, 0])
    frames_in(tmp_path / "take" / "wrist", [100, 200])
    words = BRIGHT, "src=take", "instruction=go"
    assert score(*words, "critic.needs=[wrist]", "out=out")["progress"] == [0.5, 1]
    assert "needs the camera 'top'" in score(*words, "critic.needs=[top]", status=2)


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ("src=frames", "does not tell its task"),
        ("src=data", "does not tell its task"),
        ("src=nowhere", "nowhere does not exist"),
        ("src=mine", "no video and no frames"),
        ("src=mine/notes.txt instruction=go", "is not an MP4"),
        ("src=blurred instruction=go", "None of the critic's replies"),
        ("src=frames instruction=go write=true", "are for a dataset"),
        ("src=frames instruction=go critic=traned", "Did you mean 'trained'"),
        ("src=frames instruction=go out=mine overwrite=true", "never overwritten"),
        ("src=data instruction=go write=true out=data overwrite=true", "within the source"),
        ("src=data instruction=go out=data/scores", "within the source"),
        ("src=data instruction=go read.frames=false", "needs images"),
        ("src=data format=lerobot", "Add write=true"),
        ("src=data write=true outcome=critic critic.judges_done=false", "when a task is done"),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(score, tmp_path, words, complaint):
    frames_in(tmp_path / "frames", [0, 1])
    frames_in(tmp_path / "blurred", [BLUR, BLUR])
    store(tmp_path / "data", [lit([0, 200], True, instruction="")])
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").write_text("mine")
    before = contents(tmp_path)
    assert complaint in score(BRIGHT, "out=new/out", *words.split(), status=2)
    assert contents(tmp_path) == before
    assert not (tmp_path / "new").exists()


MIXED = [
    lit([0, 100, 200, 200, 200], True, instruction=WORDS),
    lit([0, 100, BLUR, 60, 40], False),
    lit([0, 50, 190, 180, 170], False),
    lit([0, 40, 80, 120, 160], True),
    lit([BLUR] * 5, True),
]
"""Rightly done, rightly not, wrongly done, missed, and unreadable."""


def test_a_dataset_is_compared_with_its_success_labels(score, tmp_path):
    store(tmp_path / "data", MIXED)
    found = score(BRIGHT, "src=data", "every=1", "out=out", "show=2")
    counts = ("episodes", "false_done", "missed_done", "unreadable", "unreadable_episodes")
    assert [found[key] for key in counts] == [5, 1, 1, 6, 1]
    assert (found["success_auc"], found["done_agreement"], found["vroc"]) == (0.75, 0.5, None)
    assert found["voc"] == pytest.approx((0.8**0.5 + 1) / 2)
    table = rows(tmp_path / "out" / "episodes.csv")
    assert [row["final_progress"] for row in table] == ["1.0", "0.2", "0.85", "0.8", ""]
    assert table[0]["instruction"] == f"'{WORDS}"
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert (page.count("<video"), page.count("wrongly called done at 0.2 s")) == (2, 1)
    assert '<b>"cup"' not in page
    ASKED.clear()
    found = score(BRIGHT, "src=data", "only.episodes=3", "instruction=go", "backwards=true")
    assert (found["episodes"], found["vroc"]) == (1, pytest.approx(1))
    assert {clip.instruction for clip in ASKED} == {"go"}


@pytest.mark.parametrize("kind", ["hone", "lerobot", "minari", "hdf5"])
def test_a_copy_has_the_critics_rewards_and_the_true_success_labels(score, tmp_path, kind):
    hold_out(tmp_path / "data", [store(tmp_path / "data", MIXED).files[3].name])
    before, gamma = contents(tmp_path / "data"), AdvantageConfig.gamma
    score(BRIGHT, "src=data", "every=1", "write=true", f"format={kind}", "show=0", "out=out")
    with open_dataset(tmp_path / "out") as dataset:
        won, lost, fooled, missed = (episode for _, episode in dataset.episodes())
        assert held_out(dataset) == {3}
    assert won.rewards == pytest.approx([0.25 * gamma, 0.75])
    assert lost.extras["progress"] == pytest.approx([0.5, 0.5, 0.3, 0.2])
    assert lost.rewards @ gamma ** np.arange(4) == pytest.approx(0.5 * 0.2 * gamma**4)
    assert (len(fooled), fooled.ending, fooled.success) == (2, "terminated", False)
    assert (len(missed), missed.ending, missed.success) == (4, "truncated", True)
    assert np.array_equal(won.extras["replaced_rewards"], MIXED[0].rewards[:2])
    assert contents(tmp_path / "data") == before


@pytest.mark.parametrize("done", ["true", "false"])
def test_a_dataset_with_no_rewards_is_relabelled_by_any_critic(score, tmp_path, done):
    episodes = [*awkward(), made_up(4)]
    store(tmp_path / "data", [replace(own, rewards=None) for own in episodes], SPEC)
    words = f"critic.judges_done={done}", "critic.clock=true", "shaping=level", "weight=0.1"
    score(BRIGHT, *words, "src=data", "instruction=go", "write=true", "out=out", "show=2")
    paid = list(EpisodeStore(tmp_path / "out"))
    finished = [True, done == "true", True, True]
    assert [own.rewards[-1] for own in paid] == pytest.approx(np.add(finished, 0.1))
    assert [own.instruction for own in paid] == [own.instruction or "go" for own in episodes]
    assert not any("replaced_rewards" in own.extras for own in paid)


def test_offline_rl_gets_the_critics_rewards_and_not_a_runs_earlier_ones(score, tmp_path):
    store(tmp_path / "data", [replace(MIXED[0], extras={"paid": 9 + MIXED[0].rewards})])
    score(BRIGHT, "src=data", "every=1", "write=true", "shaping=none", "show=0", "out=out")
    with open_dataset(tmp_path / "out") as dataset:
        (episode,) = DatasetSplit(((dataset, [0]),), dataset.spec)
    assert episode.rewards.tolist() == [0, 1]


def test_only_its_own_output_is_replaced_and_only_when_asked(score, tmp_path):
    store(tmp_path / "data", MIXED[:1])
    store(tmp_path / "other", MIXED[:1])
    words = BRIGHT, "src=data", "out=out", "show=0"
    score(*words)
    assert "overwrite=true" in score(*words, status=2)
    score(*words, "overwrite=true", "write=true")
    score(*words, "overwrite=true", "write=true", "shaping=none")
    assert "never overwritten" in score(*words, "overwrite=true", status=2)
    assert "never over" in score(*words, "overwrite=true", "write=true", "out=other", status=2)
    assert EpisodeStore(tmp_path / "out")[0].rewards.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    ("fault", "status", "change", "asked"),
    [
        (UnreachableError("It is down."), 2, "show=0", 10),
        (KeyboardInterrupt(), 130, "show=0", 10),
        (UnreachableError("It is down."), 2, "critic.needs=[front]", 18),
    ],
)
def test_what_was_scored_outlives_a_stop(score, tmp_path, fault, status, change, asked):
    store(tmp_path / "data", [lit([0, 20 * n], True) for n in range(10)])
    words, FAULTS[8] = (BRIGHT, "src=data", "write=true", "out=out", "show=0"), fault
    assert "the same command resumes" in score(*words, status=status)
    assert not (tmp_path / "out").exists()
    score(*words, change)
    assert len(ASKED) == asked
    along = [own.extras["progress"][0] for own in EpisodeStore(tmp_path / "out")]
    assert along == pytest.approx(np.arange(10) / 10)
    assert sorted(os.listdir(tmp_path)) == ["data", "out"]


def test_a_signal_while_writing_the_video_leaves_no_folder(score, tmp_path, monkeypatch):
    frames_in(tmp_path / "frames", [0, 100, 200])
    mosaic = score_video.mosaic

    def interrupted(*arguments):
        signal.raise_signal(signal.SIGTERM)
        return mosaic(*arguments)

    monkeypatch.setattr(score_video, "mosaic", interrupted)
    score(BRIGHT, "src=frames", "instruction=go", "out=out", status=143)
    assert sorted(os.listdir(tmp_path)) == [".out.judged.partial", "frames"]
