import io
import json
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file, save_file

from tests.episodes import SPEC, assert_same, awkward, made_up, paint_of, painted
from tests.peers import call_lerobot
from vla.data.columns import frame_per_step, step_outcomes
from vla.data.episode import Source
from vla.data.formats.lerobot import rolling, stats
from vla.data.formats.lerobot.writer import write
from vla.data.formats.opening import open_dataset
from vla.data.formats.writing import ExportOptions
from vla.data.reading import Reading
from vla.data.video import Encoding
from vla.errors import HoneError
from vla.spec import Camera

FRONT, WRIST = "observation.images.front", "observation.images.wrist"
EPISODES = [made_up(0), made_up(1, 4), *awkward()]


def export(out, episodes, spec=SPEC, codec="h264", valid=0):
    out.mkdir()
    splits = ["train"] * (len(episodes) - valid) + ["valid"] * valid
    return write(
        zip(splits, episodes, strict=True), out, ExportOptions(spec, "x", 0.9, Encoding(codec))
    )


def read(folder, **reading):
    with open_dataset(folder, Reading(**reading)) as dataset:
        return dataset, [episode for _, episode in dataset.episodes()]


def shown(episodes, camera):
    return [paint_of(frame) for e in episodes for frame in frame_per_step(e, camera, len(e))]


@pytest.mark.parametrize("codec", ["lossless", "h264", "av1"])
def test_episodes_come_back_as_they_were(tmp_path, codec):
    notes = export(tmp_path / "x", EPISODES, codec=codec, valid=2)
    dataset, found = read(tmp_path / "x")
    assert (dataset.spec, dataset.has_full_spec, dataset.notes) == (SPEC, True, [])
    assert dataset.splits == {"train": [0, 1, 2], "valid": [3, 4]}
    for back, episode in zip(found, EPISODES, strict=True):
        assert_same(back, episode, lossy=codec != "lossless")
    assert any("lossy" in note for note in notes) == (codec != "lossless")


ODD = replace(SPEC, cameras=(Camera("front", 65, 67),), control_hz=29.97)
BARE = replace(
    SPEC,
    cameras=(),
    state=(),
    action=replace(SPEC.action, names=("a",), units=("1",), low=(-1,), high=(1,), space="unknown"),
    control_hz=np.pi,
)


@pytest.mark.parametrize(("spec", "codec"), [(SPEC, "lossless"), (ODD, "h264"), (BARE, "h264")])
def test_lerobot_reads_an_export(tmp_path, spec, codec):
    episodes = EPISODES if spec is SPEC else [made_up(n, 4, spec) for n in range(2)]
    export(tmp_path / "x", episodes, spec, codec)
    dataset, found = read(tmp_path / "x")
    assert dataset.spec == spec
    assert_same(found[1], episodes[1], lossy=True)

    theirs = call_lerobot("read_dataset", tmp_path / "x", tmp_path / "frames")
    assert theirs["fps"] == pytest.approx(spec.control_hz)
    expected = {"action": np.concatenate([e.actions for e in episodes]).squeeze()}
    if spec.state:
        expected["observation.state"] = np.concatenate([e.states[: len(e)] for e in episodes])
    for name in step_outcomes(episodes[0], 0.9):
        key = f"next.{name}" if name in ("reward", "terminated", "truncated", "success") else name
        expected[key] = np.concatenate([step_outcomes(e, 0.9)[name] for e in episodes])
    expected["next.done"] = expected["next.terminated"] | expected["next.truncated"]
    expected["frame_index"] = np.concatenate([np.arange(len(e)) for e in episodes])
    expected["index"] = np.arange(len(expected["action"]))
    for key, column in expected.items():
        np.testing.assert_array_equal([row[key] for row in theirs["rows"]], column, key)
        found, numbers = theirs["stats"][key], column.astype(float)
        np.testing.assert_allclose(found["q10"], np.quantile(numbers, 0.1, 0), atol=1e-12)
        np.testing.assert_allclose(found["std"], numbers.std(0), atol=1e-12)
    tasks = [e.instruction for e in episodes for _ in range(len(e))]
    assert [row["task"] for row in theirs["rows"]] == tasks
    frames = load_file(tmp_path / "frames")
    for camera in spec.cameras:
        key = f"observation.images.{camera.name}"
        assert [*map(paint_of, frames[key])] == shown(episodes, camera.name)
        mean = np.full((3, 1, 1), frames[key].mean() / 255)
        np.testing.assert_allclose(theirs["stats"][key]["mean"], mean, atol=0.005, strict=True)


def test_lerobot_can_merge_and_delete_episodes_of_an_export(tmp_path):
    export(tmp_path / "x", EPISODES)
    call_lerobot("edit_dataset", tmp_path / "x", tmp_path / "merged", [1, 3])
    _, found = read(tmp_path / "merged")
    expected = [*EPISODES[::2], *EPISODES]
    assert shown(found, "wrist") == shown(expected, "wrist")
    for back, episode in zip(found, expected, strict=True):
        assert (back.ending, back.instruction) == (episode.ending, episode.instruction)
        assert (back.success, back.policy_version) == (
            bool(episode.success),
            episode.policy_version,
        )
        np.testing.assert_array_equal(back.sources, episode.sources)
        np.testing.assert_array_equal(back.states, episode.states[: len(episode)])


def test_we_read_the_videos_and_images_that_lerobot_writes(tmp_path):
    episodes = [made_up(0, 5), made_up(1, 3), made_up(2, 4)]
    for number, episode in enumerate(episodes):
        episode.frames["wrist"][..., 0, 0, :] = (200, 100, 0)
        parts = step_outcomes(episode, 1)
        columns = {"action": episode.actions, "observation.state": episode.states[:-1]}
        columns |= {FRONT: episode.frames["front"][:-1], WRIST: episode.frames["wrist"][:-1]}
        columns |= {f"next.{k}": parts[k][:, None] for k in ("reward", "success", "truncated")}
        columns["next.done"] = (parts["terminated"] | parts["truncated"])[:, None]
        save_file(
            columns | {"intervention": parts["intervention"][:, None]}, tmp_path / str(number)
        )
    files, tasks = [tmp_path / str(n) for n in range(3)], [e.instruction for e in episodes]
    call_lerobot(
        "write_dataset", tmp_path / "x", files, tasks, 30, {FRONT: "video", WRIST: "image"}
    )
    with open_dataset(tmp_path / "x") as dataset:
        assert (dataset.declared.frames, dataset.spec.control_hz, dataset.notes) == (12, 30, [])
        for number in (1, 2, 0):
            episode, found = episodes[number], dataset.read(number)
            frames = {camera: own[:-1] for camera, own in episode.frames.items()}
            table = replace(episode, states=episode.states[:-1], start=None, policy_version=None)
            table = replace(table, frames=frames, frame_steps=episode.frame_steps[:-1])
            assert_same(found, table, lossy=True)
            np.testing.assert_array_equal(found.frames["wrist"], frames["wrist"])


def test_each_frame_of_fifty_long_episodes_comes_back_as_itself(tmp_path):
    spec, cells = replace(SPEC, cameras=(Camera("front", 16, 16),)), np.arange(2, 16, 4)

    def numbers(frames):
        return (frames[:, cells][:, :, cells, 1] > 127).reshape(-1, 16) @ (1 << np.arange(16))

    export(tmp_path / "x", [made_up(number, 287, spec) for number in range(50)], spec)
    expected = 300 * np.arange(50)[:, None] + np.arange(288)
    with open_dataset(tmp_path / "x") as dataset:
        for number in np.random.default_rng(0).permutation(50):
            assert (numbers(dataset.read(number).frames["front"]) == expected[number]).all()
    call_lerobot("read_frames", tmp_path / "x", tmp_path / "frames")
    found = numbers(load_file(tmp_path / "frames")[FRONT])
    np.testing.assert_array_equal(found, expected[:, :-1].ravel())


def test_files_roll_over(tmp_path, monkeypatch):
    for name, value in {"CHUNK": 2, "DATA_MB": 0.002, "VIDEO_MB": 0.0005}.items():
        monkeypatch.setattr(rolling, name, value)
    monkeypatch.setattr("vla.data.formats.lerobot.writer._BATCH", 1)
    episodes = [made_up(number, 20) for number in range(6)]
    export(tmp_path / "x", episodes)
    for folder in ("data", "meta/episodes", f"videos/{FRONT}"):
        assert list((tmp_path / "x" / folder).glob("chunk-001/file-000.*")), folder
    for back, episode in zip(read(tmp_path / "x")[1], episodes, strict=True):
        assert_same(back, episode, lossy=True)
    call_lerobot("read_frames", tmp_path / "x", tmp_path / "frames")
    assert [*map(paint_of, load_file(tmp_path / "frames")[FRONT])] == shown(episodes, "front")


def test_short_episodes_share_row_groups_and_none_is_split(tmp_path, monkeypatch):
    monkeypatch.setattr(rolling, "_GROUP_BYTES", 4000)
    spec = replace(SPEC, cameras=())
    episodes = [made_up(number, 5, spec) for number in range(40)]
    export(tmp_path / "x", episodes, spec)
    about = pq.read_metadata(tmp_path / "x/data/chunk-000/file-000.parquet")
    sizes = [about.row_group(group).num_rows for group in range(about.num_row_groups)]
    assert 1 < len(sizes) < 10
    assert not any(size % 5 for size in sizes)
    for back, episode in zip(read(tmp_path / "x")[1], episodes, strict=True):
        assert_same(back, episode)


def test_no_video_outlasts_the_precision_of_float32_times(tmp_path):
    spec = replace(SPEC, cameras=(Camera("front", 16, 16),), control_hz=0.03)
    notes = export(
        tmp_path / "x", [made_up(n, steps, spec) for n, steps in enumerate((9, 9, 130))], spec
    )
    table = pq.read_table(tmp_path / "x/meta/episodes/chunk-000/file-000.parquet")
    assert table[f"videos/{FRONT}/file_index"].to_pylist() == [0, 0, 1]
    assert any("tolerance_s=" in note for note in notes)


def test_the_layout_is_that_of_a_public_dataset(tmp_path, outside):
    export(tmp_path / "x", EPISODES)
    ours, theirs = tmp_path / "x/meta", outside / "lerobot_v30_so101_meta/meta"
    info, usual = (json.loads((meta / "info.json").read_text()) for meta in (ours, theirs))
    assert [*info] == [*usual]
    assert (info["data_path"], info["video_path"]) == (usual["data_path"], usual["video_path"])
    for file in ("episodes/chunk-000/file-000.parquet", "tasks.parquet"):
        schema = pq.read_schema(ours / file)
        for name in pq.read_schema(theirs / file).names:
            assert name.replace("top_phone", "front") in schema.names


def test_extras_with_a_row_a_step_are_kept(tmp_path):
    extras = {
        "timestamp": 1e9 + np.arange(5) / 7,
        "grid": np.arange(30, dtype=np.int16).reshape(5, 2, 3),
        "value": np.array([[1], [np.nan], [3], [4], [5]], np.float32),
    }
    episodes = [replace(made_up(0), extras=extras | {"short": np.zeros(2)}), made_up(1)]
    notes = " ".join(export(tmp_path / "x", episodes))
    assert "'short' is left out" in notes
    assert "extras.grid is 0" in notes
    first, second = read(tmp_path / "x")[1]
    assert (first.extras.keys(), [*second.extras]) == (extras.keys(), ["timestamp"])
    for name, column in extras.items():
        np.testing.assert_array_equal(first.extras[name], column, strict=True)
    assert_same(first, episodes[0], lossy=True)


def test_facts_that_no_longer_fit_give_way_to_the_columns(tmp_path):
    export(out := tmp_path / "x", EPISODES[:2])
    dataset, (first, _) = read(out, action=("observation.state",), cameras={"eye": "wrist"})
    assert (dataset.has_full_spec, first.start, [*first.frames]) == (False, None, ["eye"])
    np.testing.assert_array_equal(first.actions, EPISODES[0].states[:-1])
    assert read(out, state=())[1][0].states.shape == (5, 0)
    dataset, (first, _) = read(out, reward="return_to_go")
    assert dataset.has_full_spec
    np.testing.assert_array_equal(first.rewards, step_outcomes(EPISODES[0], 0.9)["return_to_go"])

    table = pq.read_table(file := out / "data/chunk-000/file-000.parquet")
    marks = [[False] * 8 + [True]]
    pq.write_table(table.drop_columns("next.success").append_column("next.success", marks), file)
    dataset, found = read(out)
    assert [(e.success, e.start, len(e.states)) for e in found] == [
        (False, None, 5),
        (True, None, 4),
    ]
    assert found[0].sources.tolist() == EPISODES[0].sources.tolist() != [Source.UNKNOWN] * 5
    assert "have changed" in dataset.describe()
    (out / "meta/hone.json").write_text("{")
    assert "hone.json is damaged" in read(out)[0].describe()


def test_numbers_need_no_videos_and_metadata_imports_nothing(tmp_path, monkeypatch):
    export(out := tmp_path / "x", EPISODES[:1])
    shutil.rmtree(out / "videos")
    (tmp_path / "named_by_a_dataset.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    for file in out.glob("meta/hone.*"):
        file.write_text(file.read_text().replace("{", '{"_target_": "named_by_a_dataset.X", ', 2))
    bare = replace(EPISODES[0], frames={}, frame_steps=np.empty(0, np.int64))
    assert_same(read(out, frames=False)[1][0], bare)


def test_a_camera_cannot_name_another_folder(tmp_path):
    spec = replace(SPEC, cameras=(Camera("a/../../b", 16, 16),))
    with pytest.raises(HoneError, match="cannot name a folder"):
        export(tmp_path / "x", [made_up(0, 2, spec)], spec)


def test_totals_are_exact_across_many_runs(monkeypatch):
    monkeypatch.setattr(stats, "RUN", 300)
    random = np.random.default_rng(0)
    rows = np.stack([random.normal(size=999), random.integers(-1, 2, 999), np.full(999, 1e9)], 1)
    rows[:, 0].sort()  # So that no part is like the whole.
    totals = stats.ExactStats(3, io.BytesIO())
    for part in np.array_split(rows, 31):
        totals.add(part)
    expected = {"min": rows.min(0), "max": rows.max(0), "mean": rows.mean(0), "std": rows.std(0)}
    expected |= {f"q{q:02}": np.quantile(rows, q / 100, 0) for q in (1, 10, 50, 90, 99)}
    for found in (totals.stats(), stats.of_rows(rows)):
        assert found.keys() == expected.keys()
        for name, values in expected.items():
            np.testing.assert_allclose(found[name], values, 1e-12, 1e-12, err_msg=name)


def test_colours_are_counted_by_channel_and_every_row_has_its_turn():
    frame = painted(0x1234, 256, 256) // np.array([1, 2, 5], np.uint8)
    found = stats.of_histogram(sum(stats.pixel_histogram(frame, step) for step in range(8)))
    for name, values in stats.of_rows(frame.reshape(-1, 3) / 255).items():
        np.testing.assert_allclose(found[name].ravel(), values, err_msg=name)
