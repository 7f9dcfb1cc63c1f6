import json
import os
import signal
import subprocess
import sys
import tracemalloc
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import yaml

from tests.commands import ROOT, snapshot
from tests.episodes import SPEC, assert_same, awkward, made_up
from vla.data.episode import Source
from vla.data.formats.opening import open_dataset
from vla.data.selection import held_out
from vla.data.store import EpisodeStore
from vla.data.video import Encoding
from vla.spec import Camera, StateField

BLIND = replace(SPEC, cameras=())
STOPPING = """
import os, sys
from scripts import cli
from vla.data.store import EpisodeStore

def append(store, episode, real=EpisodeStore.append):
    real(store, episode)
    assert len(store) == 1
    assert not {"torch", "mujoco"} & set(sys.modules)
    os.kill(os.getpid(), int(sys.argv[1]))

EpisodeStore.append = append
sys.exit(cli.main(sys.argv[2:]))
"""


def stored(folder, episodes, spec=BLIND, encoding=None):
    store = EpisodeStore.create(folder, spec, encoding)
    for episode in episodes:
        store.append(made_up(episode, spec=spec) if isinstance(episode, int) else episode)
    return store


def numbers(src):
    with open_dataset(src) as dataset:
        return [episode.start.seed - 2**61 for _, episode in dataset.episodes()]


def valid(src):
    with open_dataset(src) as dataset:
        return {numbers(src)[number] for number in held_out(dataset)}


@pytest.mark.slow
def test_every_painted_frame_comes_back_after_export_filtering_and_import(call):
    spec = replace(SPEC, cameras=(Camera("front", 16, 16),))
    stored("all", (made_up(n, 287, spec) for n in range(50)), spec)
    assert call("export-dataset", "src=all", "out=hub").summary["frames"] == 50 * 287
    for success, first in (("true", 0), ("false", 1)):
        words = ("src=hub", f"out={success}", f"only.success={success}")
        assert call("import-dataset", *words).summary["episodes"] == 25
        for episode, number in zip(EpisodeStore(success), range(first, 50, 2), strict=True):
            assert_same(episode, made_up(number, 287, spec), lossy=True)


@pytest.mark.parametrize(
    "words",
    [
        ["out=x", "video.codec=lossless"],
        ["out=x", "format=minari"],
        ["out=x", "format=hdf5"],
        ["out=x.h5"],
    ],
)
def test_a_run_is_exported_with_its_split_and_its_licence_and_comes_back(call, words):
    stored("run/recording", awkward(), SPEC)
    Path("run/recording/splits.json").write_text('{"valid": ["000000.safetensors"]}')
    Path("run/LICENSE.txt").write_bytes(b"Zo\xeb's terms\r\n")
    assert call("export-dataset", "src=run", *words).summary["valid"] == 1
    out = call("export-dataset", "src=run", "overwrite=true", *words).summary["out"]
    assert call("import-dataset", f"src={out}", "out=back").summary["episodes"] == 3
    first, *rest = awkward()
    for found, expected in zip(EpisodeStore("back"), [*rest, first], strict=True):
        assert_same(found, expected)
    assert EpisodeStore("back").spec == SPEC
    assert held_out(open_dataset("back")) == {2}
    assert Path("back/LICENSE").read_bytes() == b"Zo\xeb's terms\r\n"


def test_flat_arrays_hold_returns_with_the_discount_given(call):
    stored("a", [replace(made_up(0, 3, BLIND), rewards=np.float32([0, 0, 1]))])
    assert call("export-dataset", "src=a", "out=x.hdf5", "flat=true", "gamma=0.5").status == 0
    with h5py.File("x.hdf5") as file:
        assert file["infos/return_to_go"][:].tolist() == [0.25, 0.5, 1]


@pytest.mark.parametrize(
    ("words", "kept"),
    [
        (["only.success=false"], [1, 3]),
        (["only.task=task 1, Zoë's <b>", "only.task=task2"], [1, 2, 4, 5]),
        (["only.task=*0, Z*"], [0, 3]),
        (["only.source=expert"], [5]),
        (["only.without=expert", "only.version=0,2-"], [0, 1, 4]),
        (["only.version=2"], [4]),
        (["only.episodes=0,3-4", "only.success=true"], [0, 4]),
    ],
)
def test_filters(call, words, kept):
    last = made_up(5, spec=BLIND)
    last.sources[2] = Source.EXPERT
    stored("a", [*range(5), replace(last, success=None, policy_version=None)])
    assert call("import-dataset", "src=a", "out=b", *words).summary["episodes"] == len(kept)
    assert numbers("b") == kept


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("only.version=9", "No episode of a is left by only.version=9"),
        ("only.task=tusk0", "Did you mean 'task0'"),
        ("only.episodes=5-2", "numbers or ranges"),
        ("valid=0.5", "needs two episodes"),
        ("src=./a/", "2 times"),
        ("license=none.txt", "Cannot read none.txt"),
        ("flat=true", "is for format=hdf5"),
        ("out=a/episodes/b", "lies within the source"),
    ],
)
def test_bad_input_leaves_nothing(call, word, message):
    stored("a", [0])
    out = [] if word.startswith("out=") else ["out=new/b"]
    assert message in call("export-dataset", "src=a", *out, "format=minari", word).refusal
    assert os.listdir() == ["a"]


def test_sources_are_merged_and_split_by_seed_and_keep_their_own_splits(call):
    stored("Zoë's [a], b", range(6))
    stored("c", range(6, 10))
    both = ("import-dataset", "src=Zoë's [a], b", "src=c", "valid=0.3")
    for out, seed in (("x", 0), ("y", 0), ("z", 1)):
        assert call(*both, f"out={out}", f"seed={seed}").summary["valid"] == 3
    assert numbers("x") == [*range(10)]
    assert valid("x") == valid("y") != valid("z")
    call("import-dataset", "src=x", "out=kept", "only.success=true")
    assert valid("kept") == {number for number in valid("x") if number % 2 == 0}
    call("import-dataset", "src=x", "out=part", "only.split=valid", "valid=0")
    assert (set(numbers("part")), valid("part")) == (valid("x"), set())


def test_specs_must_agree_but_for_the_limits_of_unknown_actions(call):
    for name, space in (("known", "joint"), ("unknown", "unknown")):
        for n, limits in enumerate(({"low": (-3, -1)}, {"high": (1, 2)})):
            action = replace(SPEC.action, space=space, **limits)
            stored(f"{name}{n}", [n], replace(BLIND, action=action))
    assert "action.low" in call("import-dataset", "src=known0", "src=known1", "out=x").refusal
    assert call("import-dataset", "src=unknown0", "src=unknown1", "out=x").status == 0
    action = EpisodeStore("x").spec.action
    assert (action.low, action.high) == ((-3, -1), (1, 2))
    stored("blind", [0])
    stored("seeing", [1], SPEC)
    assert "wrist" in call("import-dataset", "src=blind", "src=seeing", "out=y").refusal


def test_an_episode_that_cannot_be_read_is_not_the_one_held_out(call):
    blind = replace(made_up(1), frames={}, frame_steps=np.empty(0, int))
    stored("a", [0, blind, 2], SPEC)
    for seed in range(6):
        words = ("src=a", f"out={seed}", f"seed={seed}", "valid=0.3", "read.skip_bad=true")
        found = call("import-dataset", *words).summary
        assert (found["episodes"], found["valid"]) == (2, 1)


@pytest.mark.parametrize(
    "words", [["out=x"], ["out=x", "format=minari"], ["out=x.h5"], ["out=x.h5", "flat=true"]]
)
def test_changing_instructions_and_state_names_outlast_an_export(call, words):
    spec = replace(BLIND, state=(StateField("arm", 4, "rad", ("pan", "lift", "elbow", "jaw")),))
    changes = ((2, "close it"), (4, "open it"))
    told = replace(made_up(1, spec=spec), instruction="open it", instruction_changes=changes)
    stored("a", [0, told], spec)
    out = call("export-dataset", "src=a", *words).summary["out"]
    assert call("import-dataset", f"src={out}", "out=b", "only.task=close it").status == 0
    [episode] = back = EpisodeStore("b")
    assert episode.instructions_at(range(6)) == ["open it"] * 2 + ["close it"] * 2 + ["open it"] * 2
    assert back.spec.state_names == ("pan", "lift", "elbow", "jaw")


def test_large_frames_become_video_unless_png_is_asked_for(call):
    spec = replace(SPEC, cameras=(Camera("front", 240, 320),))
    stored("a", [made_up(0, 2, spec)], spec)
    assert "png=true" in call("import-dataset", "src=a", "out=b").summary["notes"][0]
    assert EpisodeStore("b").encoding.codec == "h264"
    Path("small.yaml").write_text("image_size: 32\n")
    for out, words, encoding in (
        ("c", ["png=true"], None),
        ("d", ["read=small.yaml"], None),
        ("e", ["read=small.yaml", "video.crf=9"], Encoding(crf=9)),
    ):
        assert call("import-dataset", "src=a", f"out={out}", *words).status == 0
        assert EpisodeStore(out).encoding == encoding
        assert EpisodeStore(out).spec.cameras[0].height == (240 if out == "c" else 32)


def test_only_a_dataset_is_overwritten_when_asked_and_never_a_source(call, tmp_path):
    stored("runs/a/recording", [0])
    for folder in ("old", "annotated", "runs/a/practice"):
        stored(folder, [1])
    Path("annotated/thesis.tex").write_text("mine")
    Path("link").symlink_to("runs/a/recording")
    Path("other").mkdir()
    Path("other/dataset.json").write_text("{}")
    with h5py.File("weights.h5", "w") as file:
        file["layer"] = [1.0]
    before = snapshot(tmp_path)
    assert "overwrite=true" in call("import-dataset", "src=runs/a", "out=old").refusal
    for out, message in {
        "runs": "the source",
        "link": "the source",
        "runs/a/practice": "the source",
        "annotated": "holds thesis.tex",
        "annotated/thesis.tex": "not a folder",
        "other": "no dataset",
        "weights.h5": "no dataset",
    }.items():
        words = ("src=runs/a", f"out={out}", "overwrite=true")
        assert message in call("export-dataset", *words).refusal
    assert snapshot(tmp_path) == before
    assert call("import-dataset", "src=runs/a", "out=old", "overwrite=true").status == 0
    assert numbers("old") == [0]
    assert [path.name for path in tmp_path.glob("*old*")] == ["old"]


def test_a_bad_episode_stops_it_or_is_listed_in_a_card_without_paths(call, tmp_path):
    hostile = "a | b\n# [c](d) <script>"
    episodes = [replace(made_up(n), instruction=hostile) for n in range(3)]
    episodes[1] = replace(episodes[1], frames={}, frame_steps=np.empty(0, int))
    stored("a", episodes, SPEC)
    Path("a/README.md").write_text("---\r\nlicense: mit\r\n---\r\n")
    stored("old", [7])
    words = ("export-dataset", f"src={tmp_path / 'a'}", "out=old", "overwrite=true")
    assert "000001.safetensors" in call(*words).refusal
    assert "No episode" in call(*words, "read.skip_bad=true", "only.episodes=1").refusal
    assert (numbers("old"), sorted(os.listdir())) == ([7], ["a", "old"])
    outcome = call(*words, "read.skip_bad=true", "only.version=0-")
    assert (len(outcome.summary["skipped"]), numbers("old")) == (1, [0, 2])
    assert "Left out" in outcome.err
    _, front, text = Path("old/README.md").read_text().split("---\n", 2)
    front = yaml.safe_load(front)
    assert front["license"] == "mit"
    assert [*Path("old").glob(front["configs"][0]["data_files"])]
    assert r"| a \| b # \[c\](d) &lt;script&gt; | 2 | 2 | 0 |" in text
    assert "- a, 000001.safetensors: it was recorded with no frames" in text
    assert "2 of 3 episodes" in text
    assert "only.version=0-" in text
    assert tmp_path.name not in text


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_command_leaves_the_old_dataset_and_nothing_that_opens(call, tmp_path, number):
    stored("a", range(3))
    stored("b", [7])
    words = ("import-dataset", "src=a", "out=b", "overwrite=true")
    done = subprocess.run(
        [sys.executable, "-c", STOPPING, str(int(number)), *words],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )
    killed = number == signal.SIGKILL
    assert done.returncode == (-number if killed else 128 + number), done.stderr
    assert ("Nothing was written" in done.stderr) != killed
    assert (numbers("b"), len(os.listdir())) == ([7], 2 + killed)
    assert len([*tmp_path.rglob("dataset.json")]) == 2
    assert json.loads(call(*words).out)["episodes"] == 3
    assert sorted(os.listdir()) == ["a", "b"]


def test_memory_does_not_grow_with_the_episodes(call):
    stored("a", (made_up(n, 4000, BLIND) for n in range(40)))
    peaks = []
    for last in (0, 3, 39):  # The first warms up.
        tracemalloc.start()
        assert call("import-dataset", "src=a", f"out={last}", f"only.episodes=0-{last}").status == 0
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < 4 * 4000 * 29  # Four episodes' numbers.
