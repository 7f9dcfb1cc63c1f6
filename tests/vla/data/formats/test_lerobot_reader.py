import json
import shutil

import cv2
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.episodes import paint_of, painted
from vla.data.dataset import MissingFramesError
from vla.data.episode import Source
from vla.data.formats.opening import open_dataset
from vla.data.reading import BagReading, Reading
from vla.data.video import Encoding, encode
from vla.errors import HoneError

DATA, VIDEO = "data/episode_001.parquet", "videos/observation.images.top/episode_001.mp4"


@pytest.fixture
def root(tmp_path):
    """A v2.1 dataset of two episodes of four steps."""
    root = tmp_path / "set"
    for folder in ("meta", "data", "videos/observation.images.top"):
        (root / folder).mkdir(parents=True)
    info = {
        "codebase_version": "v2.1",
        "fps": 10,
        "data_path": "data/episode_{episode_index:03d}.parquet",
        "video_path": "videos/{video_key}/episode_{episode_index:03d}.mp4",
        "features": {
            "observation.state": {"dtype": "float32", "shape": [1]},
            "action": {"dtype": "float32", "shape": [2], "names": {"motors": ["a", "b"]}},
            "observation.images.top": {"dtype": "video", "shape": [3, 16, 32]},
        },
    }
    (root / "meta/info.json").write_text(json.dumps(info))
    lines(root / "meta/episodes.jsonl", *({"episode_index": n, "length": 4} for n in range(2)))
    lines(root / "meta/tasks.jsonl", {"task_index": 0, "task": "café\u2028au lait"})
    for n in range(2):
        columns = {"observation.state": [0.0, 1, 2, 3], "action": [[n, t] for t in range(4)]}
        columns |= {"timestamp": np.arange(4) / 10, "task_index": [0] * 4, "episode_index": [n] * 4}
        pq.write_table(pa.table(columns), root / DATA.replace("1", str(n)))
        film(root / VIDEO.replace("1", str(n)), range(10 * n, 10 * n + 4))
    return root


def lines(file, *entries):
    """With a byte order mark, CRLF and blank lines."""
    text = "".join(json.dumps(entry, ensure_ascii=False) + "\r\n\r\n" for entry in entries)
    file.write_bytes(text.encode("utf-8-sig"))


def film(file, numbers, width=32):
    file.write_bytes(encode((painted(n, 16, width) for n in numbers), 10, Encoding()))


def tell(root, features=(), **changes):
    info = json.loads((root / "meta/info.json").read_text())
    info["features"] |= features
    (root / "meta/info.json").write_text(json.dumps(info | changes))


def put(root, **columns):
    pq.write_table(pa.table(pq.read_table(root / DATA).to_pydict() | columns), root / DATA)


def cut(file):
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def read(root, number=1, **reading):
    with open_dataset(root, Reading(**reading)) as dataset:
        return dataset.read(number)


def test_a_plain_dataset_tells_no_more_than_it_knows(root):
    with open_dataset(root, Reading(image_size=8, fps=5)) as dataset:
        episode, spec = dataset.read(1), dataset.spec
    assert (spec.action.names, spec.control_hz) == (("a", "b"), 5)
    assert (episode.instruction, episode.ending) == ("café\u2028au lait", "unknown")
    assert (episode.rewards, episode.success, {*episode.sources}) == (None, None, {Source.UNKNOWN})
    assert episode.frames["top"].shape == (4, 8, 8, 3)
    assert [*map(paint_of, episode.frames["top"])] == [10, 11, 12, 13]


@pytest.mark.parametrize(
    ("last", "ending", "success"),
    [
        ({"next.done": 1}, "unknown", None),
        ({"next.done": 1, "next.success": 0}, "unknown", False),
        ({"done": 1, "is_success": 1}, "terminated", True),
        ({"next.done": 1, "next.truncated": 1}, "truncated", None),
        ({"next.done": 1, "next.truncated": 0}, "terminated", None),
        ({"next.done": 1, "is_terminal": 0}, "truncated", None),
    ],
)
def test_a_time_out_is_kept_apart_from_an_end(root, last, ending, success):
    tell(root, {name: {"dtype": "bool", "shape": [1]} for name in last})
    put(root, **{name: [False] * 3 + [bool(value)] for name, value in last.items()})
    assert (read(root).ending, read(root).success) == (ending, success)


def test_rows_that_skip_frames_find_theirs_by_time(root):
    put(root, timestamp=[0, 0.1, 0.41, 0.69])
    assert [*map(paint_of, read(root).frames["top"])] == [10, 11, 12, 13]
    film(root / VIDEO, range(8))
    assert [*map(paint_of, read(root).frames["top"])] == [0, 1, 4, 7]


def test_images_are_read_from_bytes_or_from_files_inside(root):
    tell(root, {"observation.images.top": {"dtype": "image", "shape": [16, 32, 3]}})
    png, jpeg = (cv2.imencode(kind, painted(7, 16, 32))[1].tobytes() for kind in (".png", ".jpg"))
    (root / "a.png").write_bytes(png)
    (root.parent / "a.png").write_bytes(png)

    def frames(**last):
        cells = [{"bytes": data, "path": None} for data in (png, jpeg, png)] + [last]
        put(root, **{"observation.images.top": cells})
        return [*map(paint_of, read(root).frames["top"])]

    assert frames(path="a.png") == [7] * 4
    assert frames(bytes=jpeg[:2] + b"\xff" + jpeg[2:]) == [7] * 4  # A marker may be padded.
    with pytest.raises(HoneError, match="leads outside"):
        frames(path="../a.png")
    with pytest.raises(MissingFramesError, match=r"b\.png is missing"):
        frames(path="b.png")
    with pytest.raises(HoneError, match="no whole PNG"):
        frames(bytes=b"P5 1 1 255 x")


def test_a_shared_file_is_decoded_once(root, monkeypatch):
    tell(root, codebase_version="v3.0", data_path="data/file-{file_index}.parquet")
    tell(root, video_path="videos/{video_key}/all.mp4")
    both = pa.concat_tables(pq.read_table(file) for file in sorted(root.glob("data/*")))
    pq.write_table(both, root / "data/file-0.parquet", row_group_size=3)
    film(root / "videos/observation.images.top/all.mp4", range(8))
    (folder := root / "meta/episodes/chunk-000").mkdir(parents=True)
    pq.write_table(pa.table({"episode_index": [1, 0], "length": [4, 4]}), folder / "0.parquet")
    episode = read(root)
    assert episode.actions.tolist() == [[1, t] for t in range(4)]
    assert [*map(paint_of, episode.frames["top"])] == [4, 5, 6, 7]

    pq.write_table(both, root / "data/file-0.parquet")
    with open_dataset(root) as dataset:
        dataset.read(1)
        for method in ("read", "read_row_group", "read_row_groups", "iter_batches"):
            monkeypatch.delattr(pq.ParquetFile, method)
        assert dataset.read(0).actions.tolist() == [[0, t] for t in range(4)]


def shared(root, files=(0, 1), **more):
    """As v3.0. Episode n is in the data file n, and is listed as being in `files[n]`."""
    tell(root, codebase_version="v3.0", data_path="data/episode_{file_index:03d}.parquet")
    tell(root, video_path="videos/{video_key}/episode_{file_index:03d}.mp4")
    (folder := root / "meta/episodes/chunk-000").mkdir(parents=True)
    for n, file in enumerate(files):
        row = {"episode_index": n, "length": 4, "data/file_index": file}
        video = {"chunk_index": 0, "file_index": n, "from_timestamp": 0, "to_timestamp": 0.4}
        video |= {key: values[n] for key, values in more.items()}
        row |= {f"videos/observation.images.top/{key}": own for key, own in video.items()}
        pq.write_table(pa.Table.from_pylist([row]), folder / f"{n}.parquet")
    return folder


@pytest.mark.parametrize("stale", [0, 7])
def test_a_stale_data_pointer_is_followed_to_the_rows(root, stale):
    shared(root, (0, stale))
    assert read(root).actions.tolist() == [[1, t] for t in range(4)]


def test_a_stale_video_pointer_never_shows_another_episode(root):
    shared(root, file_index=(0, 0))
    with pytest.raises(HoneError, match=r"stale videos/.*/file_index"):
        read(root)


@pytest.mark.parametrize("version", [2, 3])
def test_a_crashed_last_recording_leaves_the_others(root, version):
    index = root / "meta/episodes.jsonl" if version == 2 else shared(root) / "1.parquet"
    index.write_bytes(index.read_bytes()[:-9])
    with pytest.raises(HoneError, match=r"cut off.*read.skip_bad=true"):
        open_dataset(root)
    with open_dataset(root, Reading(skip_bad=True)) as dataset:
        assert [len(episode) for _, episode in dataset.episodes()] == [4]
        assert index.name in dataset.describe()


def test_a_slower_camera_shows_its_latest_frame_and_never_the_next_episodes(root):
    shared(root, file_index=(0, 0), from_timestamp=(0, 0.25), to_timestamp=(0.25, 0.75))
    file = root / VIDEO.replace("1", "0")
    file.write_bytes(encode((painted(n, 16, 32) for n in range(3)), 4, Encoding()))
    shown = [[*map(paint_of, read(root, n).frames["top"])] for n in range(2)]
    assert shown == [[0, 0, 0, 0], [1, 1, 1, 2]]
    put(root, timestamp=[0, 0.1, 0.2, 0.45])
    file.write_bytes(encode((painted(n, 16, 32) for n in range(2)), 4, Encoding()))
    with pytest.raises(HoneError, match="no frame at"):
        read(root)


@pytest.mark.parametrize(
    ("dtype", "white", "axes"),
    [("uint8", 255, (0, 1, 2)), ("float32", 1, (2, 0, 1)), ("image", 255, (0, 1, 2))],
)
def test_frames_may_be_arrays(root, dtype, white, axes):
    frames = [(painted(n, 16, 32) // 255 * white).transpose(axes) for n in range(4)]
    tell(root, {"eye": {"dtype": dtype, "shape": frames[0].shape}})
    put(root, eye=[own.astype(float if white == 1 else int).tolist() for own in frames])
    found = read(root, cameras={"eye": "eye"}).frames["eye"]
    assert (found == [painted(n, 16, 32) for n in range(4)]).all()


@pytest.mark.parametrize("dtype", ["image", "depth"])
def test_depth_is_kept_in_metres_and_never_read_as_colour(root, dtype):
    png = cv2.imencode(".png", np.full((16, 32), 900, np.uint16))[1].tobytes()
    tell(root, {"range": {"dtype": dtype, "shape": [16, 32, 1]}})
    put(root, range=[{"bytes": png}] * 4)
    (root / DATA.replace("1", "0")).unlink()
    with open_dataset(root) as dataset:
        np.testing.assert_equal(dataset.read(0).frames["range"], np.full((4, 16, 32, 1), 0.9, "f4"))
        assert "range is depth, read in mm" in dataset.describe()
    assert [*read(root, 0, depth=False).frames] == ["top"]
    assert read(root, 0, depth_unit="0.1mm").frames["range"].max() == np.float32(0.09)
    tell(root, {"range": {"dtype": dtype, "shape": [16, 32, 1], "info": {"depth_unit": "m"}}})
    with pytest.raises(HoneError, match=r"depth range is not in m: .* 900 m .* read\.depth_unit="):
        read(root, 0)


def test_an_image_of_depth_in_eight_bits_is_left_out_by_name(root):
    png = cv2.imencode(".png", painted(1, 16, 32))[1].tobytes()
    tell(root, {"range": {"dtype": "image", "shape": [16, 32, 3], "info": {"is_depth_map": True}}})
    put(root, range=[{"bytes": png}] * 4)
    (root / DATA.replace("1", "0")).unlink()
    with open_dataset(root) as dataset:
        assert [*dataset.read(0).frames] == ["top"]
        assert "The depth camera range is left out" in dataset.describe()
    with pytest.raises(HoneError, match="range is depth, and holds no distances"):
        read(root, 0, cameras={"a": "range"})


def test_depth_may_be_arrays_in_a_unit_that_is_given(root):
    tell(root, {"depth": {"dtype": "float32", "shape": [16, 32]}})
    put(root, depth=[np.full((16, 32), 50.0).tolist()] * 4)
    with pytest.raises(HoneError, match="depth depth does not state its unit"):
        read(root)
    assert (read(root, depth_unit="cm").frames["depth"] == np.full((4, 16, 32, 1), 0.5)).all()


def test_a_task_may_change_within_an_episode(root):
    put(root, task_index=[0, 0, 1, 1])
    with pytest.raises(HoneError, match="lacks the task_index 1"):
        read(root)
    lines(root / "meta/tasks.jsonl", {"task": "open"}, {"task": "close"})
    assert read(root).instructions_at([1, 2]) == ["open", "close"]
    assert read(root).full_instruction == "open, then close"


@pytest.mark.parametrize(
    ("parts", "joined"),
    [
        (["joint_position", "gripper_position"], True),
        (["left_arm", "right_arm", "left_hand", "waist"], True),
        (["position", "orientation"], True),
        (["joint_position", "cartesian_position"], False),
        (["joint_position", "joint_velocity"], False),
        (["left_arm", "left_eef_pose", "right_arm"], False),
    ],
)
def test_parts_of_an_action_are_joined_and_alternatives_are_not(root, parts, joined):
    columns = {f"action.{part}": {"dtype": "float32", "shape": [3]} for part in parts}
    tell(root, columns | {"action": {"dtype": "string", "shape": [1]}})
    put(root, **{column: [[1, 2, 3]] * 4 for column in columns})
    if joined:
        assert read(root).actions.shape == (4, 3 * len(parts))
    else:
        with pytest.raises(HoneError, match=r"two forms of one action.*read.action="):
            read(root)


def test_a_missing_video_leaves_the_numbers(root):
    (root / VIDEO).unlink()
    with pytest.raises(MissingFramesError, match=f"episode 1: the video {VIDEO} is missing"):
        read(root)
    shutil.rmtree(root / "videos")
    with open_dataset(root) as dataset:
        assert "videos are missing" in dataset.describe()
        assert len(dataset.read(1, frames=False)) == 4


def link_out(root):
    (root / VIDEO).rename(root.parent / "film.mp4")
    (root / VIDEO).symlink_to(root.parent / "film.mp4")


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda root: cut(root / DATA), f"{DATA} is cut off"),
        (lambda root: cut(root / VIDEO), VIDEO),
        (lambda root: (root / DATA).write_text("version https://git-lfs"), "git lfs pull"),
        (lambda root: film(root / VIDEO, range(3)), f"{VIDEO} has no frame at 0.300 s"),
        (lambda root: film(root / VIDEO, range(4), 16), "a frame of 16x16"),
        (link_out, "leads outside"),
        (lambda root: put(root, action=[[0, 0]] * 3 + [[0, np.nan]]), "NaN.*'action', at step 3"),
        (lambda root: put(root, action=[[0, 1e300]] * 4), "infinity"),
        (lambda root: put(root, action=[[0], [0, 0, 0], [0, 0], [0, 0]]), "uneven lengths"),
        (lambda root: put(root, action=[[0]] * 4), "1 numbers a row in 'action'"),
        (lambda root: put(root, action=[[0, None]] * 4), "empty cells"),
        (lambda root: put(root, action=["a"] * 4), "not numbers"),
        (lambda root: put(root, timestamp=[[0, 1]] * 4), "'timestamp'"),
        (lambda root: put(root, task_index=[[]] * 4), "'task_index'"),
        (lambda root: pq.write_table(pq.read_table(root / DATA)[:3], root / DATA), "lists 4"),
        (lambda root: pq.write_table(pa.table({"x": np.zeros(10**6)}), root / DATA), "limits"),
    ],
)
def test_a_bad_episode_is_named_and_can_be_skipped(root, harm, message):
    harm(root)
    with pytest.raises(HoneError, match=f"episode 1: .*{message}"):
        read(root)
    with open_dataset(root, Reading(skip_bad=True)) as dataset:
        assert [number for number, _ in dataset.episodes()] == [0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"codebase_version": "v1.6"}, "version 'v1.6'"),
        ({"codebase_version": "v3.0"}, "meta/episodes is missing"),
        ({"fps": "fast"}, "read.fps="),
        ({"chunks_size": 0}, "chunks_size"),
        ({"data_path": "../set/" + DATA}, "leads outside"),
        ({"video_path": "../{video_key}.mp4"}, "leads outside"),
        ({"data_path": "{episode_index.real}"}, "unknown field"),
        ({"data_path": "{episode_index:099999999999d}"}, "unknown field"),
        ({"data_path": "none/{episode_index}"}, "none/0, are missing"),
        ({"video_path": None}, "video_path"),
        ({"features": {"action": {"dtype": "float32", "shape": "7"}}}, "shape"),
        ({"features": {"action": {"dtype": "float32", "shape": [10**12]}}}, "limits"),
        ({"features": {"action": {"dtype": "string", "shape": [1]}}}, "read.action="),
    ],
)
def test_bad_metadata_is_refused(root, changes, message):
    tell(root, **changes)
    with pytest.raises(HoneError, match=message) as caught:
        open_dataset(root)
    assert str(root) in str(caught.value)


@pytest.mark.parametrize(
    ("entry", "message"),
    [([], "line 3"), ({"episode_index": "x"}, "a valid"), ({"episode_index": 0}, "more than once")],
)
def test_a_bad_list_of_episodes_is_refused(root, entry, message):
    lines(root / "meta/episodes.jsonl", {"episode_index": 0}, entry)
    with pytest.raises(HoneError, match=rf"episodes\.jsonl.*{message}"):
        open_dataset(root)


@pytest.mark.parametrize(
    ("reading", "message"),
    [
        ({"state": ("observation.stat",)}, "Did you mean 'observation.state'"),
        ({"reward": "action"}, "2 numbers a row"),
        ({"cameras": {"a": "observation.images.tip"}}, "Did you mean"),
        ({"bag": BagReading(gap_seconds=2)}, "no read.bag"),
    ],
)
def test_a_wrong_choice_is_refused(root, reading, message):
    with pytest.raises(HoneError, match=message):
        read(root, **reading)


def test_declared_statistics_are_pooled_and_damaged_ones_are_a_note(root):
    def entry(n):
        stats = {"min": [n, 0], "max": [n, 3], "mean": [n, 1.5], "std": [0, 2], "count": [4]}
        return {"episode_index": n, "stats": {"action": stats}}

    lines(root / "meta/episodes_stats.jsonl", *map(entry, range(3)))
    pooled = {"min": [0, 0], "max": [1, 3], "mean": [0.5, 1.5], "std": [0.5, 2]}
    with open_dataset(root) as dataset:
        assert dataset.declared.statistics == {"action": pooled}
    (root / "meta/stats.json").write_text('{"action": {"min": [1, 2, 3]}}')
    with open_dataset(root) as dataset:
        assert "stats.json is damaged" in dataset.describe()


PEAR = "pick the pear from the counter and place it in the plate"
BOTTLE = "Pick up the yellow bottle on the table."
PUBLIC = {
    "v20_gr1": ([416, 470, 470, 412, 328], 20, PEAR, [-0.0108, 0.1049, 0.0416], "ego_view", 256),
    "v21_g1_partial": ([221, 277], 30, BOTTLE, [-0.7719, 0.4344, -0.5643], "cam_high", 480),
    "v30_droid_partial": ([722], 15, "", [0, 0.081], "exterior_image_2_left", 360),
    "tiny/lerobotv2": ([3, 3], 10, "pick cube", [0, 0.05, 0.1, 0, 0.05, 0.1], "cam", 64),
    "tiny/lerobotv3": ([3, 3], 10, "pick cube", [0, 0.05, 0.1, 0.15, 0.2, 0.25], "cam", 64),
}


@pytest.mark.parametrize("name", PUBLIC)
def test_public_datasets_have_their_true_values(outside, name):
    lengths, fps, task, actions, camera, height = PUBLIC[name]
    with open_dataset(outside / f"lerobot_{name}", Reading(image_size=16)) as dataset:
        episodes = [episode for _, episode in dataset.episodes(frames=False)]
        assert ([*map(len, episodes)], dataset.spec.control_hz) == (lengths, fps)
        assert [(c.name, c.height) for c in dataset.layout.cameras] == [(camera, height)]
        assert len(dataset.read(0).frames[camera]) == lengths[0]
    assert episodes[0].instruction == task
    found = np.concatenate([episode.actions for episode in episodes]).ravel()
    np.testing.assert_allclose(found[: len(actions)], actions, atol=1e-4)


def test_metadata_alone_is_told_what_it_lacks(outside):
    with pytest.raises(HoneError, match=r"50 episodes.*file-000\.parquet, are missing"):
        open_dataset(outside / "lerobot_v30_so101_meta")


def test_subtask_indices_are_read(root):
    tell(root, {"subtask_index": {"dtype": "int64", "shape": [1]}})
    table = pa.table({"subtask_index": [0, 1], "subtask": ["open", "close"]})
    pq.write_table(table, root / "meta/subtasks.parquet")
    put(root, subtask_index=[-1, 1, 1, 0])
    assert read(root).subtasks == ((1, "close"), (3, "open"))
    put(root, subtask_index=[0, 2, 2, 2])
    with pytest.raises(HoneError, match="lacks the subtask_index 2"):
        read(root)


def test_subtasks_are_found_among_other_language_rows(root):
    tell(root, {"language_persistent": {"dtype": "language", "shape": [1]}})
    said = [("subtask", 0.15, "close"), ("plan", 0.1, "tidy up"), ("subtask", 0.0, "open")]
    rows = [{"style": style, "timestamp": time, "content": text} for style, time, text in said]
    put(root, language_persistent=[rows] * 4)
    assert read(root).subtasks == ((0, "open"), (2, "close"))
    put(root, language_persistent=[[*rows, {"style": "subtask", "content": "wait"}]] * 4)
    with pytest.raises(HoneError, match="sub-task without a time"):
        read(root)
