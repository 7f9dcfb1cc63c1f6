"""The shapes that a bag comes in, and what can be wrong with one."""

import shutil

import numpy as np
import pytest
import yaml
from rosbags.rosbag2 import CompressionMode, Writer
from rosbags.typesys.store import Typestore

from tests.bags import TYPES, WALL, arm, array, image, joints, make, write
from tests.episodes import assert_same, paint_of
from vla.data.dataset import MissingFramesError
from vla.data.formats.opening import open_dataset
from vla.data.reading import BagReading, Reading
from vla.errors import HoneError

ROWS = sorted(
    arm() + [(k / 10, "/a", image(WALL + k / 10, k)) for k in range(11)], key=lambda row: row[0]
)
both = pytest.mark.parametrize("storage", ["MCAP", "SQLITE3"])


def episodes(path, **options):
    with open_dataset(path, Reading(**options)) as dataset:
        return [episode for _, episode in dataset.episodes()]


def data_file(bag):
    return next(bag.glob(f"{bag.name}.*"))


def edit(bag, **changes):
    about = yaml.safe_load((bag / "metadata.yaml").read_text())
    about["rosbag2_bagfile_information"] |= changes
    (bag / "metadata.yaml").write_text(yaml.safe_dump(about), "utf-8-sig", newline="\r\n")


@both
def test_bare_split_and_compressed_bags_read_the_same(tmp_path, storage):
    whole = write(tmp_path / "whole", ROWS, storage)
    [expected], suffix = episodes(whole), data_file(whole).suffix
    assert [*map(paint_of, expected.frames["a"])] == [*range(11)]
    split = shutil.copytree(whole, tmp_path / "100% #1? é")
    for number, rows in ((9, ROWS[:9]), (10, ROWS[9:])):
        data_file(write(tmp_path / str(number), rows, storage)).rename(
            split / f"x_{number}{suffix}"
        )
    (split / f"whole{suffix}").unlink()
    edit(split, version=3, relative_file_paths=[f"x/x_9{suffix}", f"x/x_10{suffix}"])
    lost = shutil.copytree(split, tmp_path / "lost", ignore=lambda *_: ["metadata.yaml"])
    modes = [CompressionMode.FILE, CompressionMode.MESSAGE]
    modes += [CompressionMode.STORAGE] * (storage == "MCAP")
    packed = [write(tmp_path / mode.name, ROWS, storage, mode) for mode in modes]
    padded = write(tmp_path / "padded", ROWS, storage, mangle=lambda _, data: data + b"junk" * 2)
    for path in (data_file(whole), split, lost, padded, *packed):
        [found] = episodes(path)
        assert_same(found, expected)


@both
def test_a_compressed_file_needs_no_metadata(tmp_path, storage):
    bag = write(tmp_path / "bag", arm(), storage, CompressionMode.FILE)
    (bag / "metadata.yaml").unlink()
    for path in (data_file(bag), bag, tmp_path):
        assert [*map(len, episodes(path))] == [10]


def test_a_folder_of_bags_is_matched_by_name_and_bad_ones_are_listed(tmp_path):
    write(tmp_path / "demo2", arm())
    swapped = [(t, topic, joints(WALL + t, b=-t, a=t)) for t, topic, _ in arm()]
    write(tmp_path / "demo10", [*swapped, (1, "/won", make("std_msgs/Bool", True))], "SQLITE3")
    lost, won = episodes(tmp_path, success="/won")
    np.testing.assert_array_equal(lost.states, won.states)
    assert (lost.success, won.success) == (False, True)
    write(tmp_path / "demo3", [(t, topic, joints(WALL + t, a=t)) for t, topic, _ in arm()])
    with pytest.raises(HoneError, match=r"demo3: it has no 'b' on /joint_states.*skip_bad"):
        open_dataset(tmp_path)
    killed = write(tmp_path / "demo4", arm())
    (killed / "metadata.yaml").unlink()
    data_file(killed).write_bytes(data_file(killed).read_bytes()[:500])
    with open_dataset(tmp_path, Reading(skip_bad=True)) as dataset:
        assert [number for number, _ in dataset.episodes()] == [0, 3]
        assert "no 'b'" in dataset.skipped[1]
        assert "demo4.mcap is cut off" in dataset.skipped[2]


@both
@pytest.mark.parametrize("kept", [0, 0.001, 0.5, 0.9])
def test_a_cut_off_file_is_named(tmp_path, storage, kept):
    file = data_file(write(tmp_path / "bag", ROWS, storage))
    file.write_bytes(file.read_bytes()[: int(file.stat().st_size * kept)])
    with pytest.raises(HoneError, match=f"{file.name} is cut off"):
        episodes(file.parent)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"relative_file_paths": ["../other/other.mcap"]}, "leads outside"),
        ({"relative_file_paths": ["link.mcap"]}, "leads outside"),
        ({"relative_file_paths": ["gone.mcap"]}, "gone.mcap is missing"),
        ({"relative_file_paths": ["old.bag"]}, "ros2 bag convert"),
        ({"relative_file_paths": [3]}, "lists no bag files"),
        ({"version": 10}, "version 10, and Hone reads 1 to 9"),
    ],
)
def test_bad_metadata_is_refused(tmp_path, changes, message):
    bag, other = (write(tmp_path / name, arm()) for name in ("bag", "other"))
    (bag / "link.mcap").symlink_to(data_file(other))
    edit(bag, **changes)
    with pytest.raises(HoneError, match=message):
        open_dataset(bag)


def test_a_wrong_count_of_messages_is_noted(tmp_path):
    edit(write(tmp_path / "bag", arm()), message_count=99)
    with open_dataset(tmp_path / "bag") as dataset:
        assert "declares 99 messages, and there are 11." in dataset.describe()


def test_a_bags_own_definitions_are_never_run(tmp_path, monkeypatch):
    monkeypatch.delattr(Typestore, "register")
    with Writer(tmp_path / "bag", version=9) as writer:
        topics = [
            writer.add_connection(topic, kind, msgdef="not a definition", rihs01="RIHS01_0")
            for topic, kind in (("/joint_states", "sensor_msgs/msg/JointState"), ("/x", "my/msg/X"))
        ]
        for time, _, message in arm():
            for topic in topics:
                data = TYPES.serialize_cdr(message, message.__msgtype__)
                writer.write(topic, round(time * 1e9), data)
    assert len(episodes(tmp_path / "bag")[0]) == 10
    with pytest.raises(HoneError, match="/x is a my/msg/X, and Hone reads only standard types"):
        episodes(tmp_path / "bag", state=("/x",))


def uneven():
    message = joints(WALL + 5.5, a=1, b=2)
    message.position = message.position[:1]
    return message


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((5.5, "/joint_states", joints(WALL + 5.5, a=0, b=np.nan)), "'b' on /joint_states is NaN"),
        ((5.5, "/joint_states", joints(WALL + 5.5, a=1e300, b=0)), "'a' on .* infinite at step 5"),
        ((5.5, "/joint_states", uneven()), "1 values for 2 joints"),
        ((5.5, "/commands", array(1, 2)), "/commands is damaged: it has 2 numbers"),
        ((5.55, "/joint_states", joints(0, a=0, b=0)), "not a whole sensor_msgs/msg/JointState"),
    ],
)
def test_a_bad_message_spoils_its_own_episode_alone(tmp_path, row, message):
    rows = [*arm(), *arm(5), (0, "/commands", array(1)), (5, "/commands", array(1)), row]
    bag = write(tmp_path / "bag", rows, mangle=lambda t, data: data[:30] if t == 5.55 else data)
    with pytest.raises(HoneError, match=f"bag, episode 1: .*{message}"):
        episodes(bag)
    assert len(episodes(bag, skip_bad=True)) == 1


def test_a_bad_image_does_not_keep_the_numbers_from_being_read(tmp_path):
    small = image(WALL + 0.5, np.zeros((4, 4, 3), np.uint8))
    bag = write(tmp_path / "bag", [*ROWS, (0.5, "/a", small)])
    with open_dataset(bag) as dataset:
        assert len(dataset.read(0, frames=False)) == 10
        with pytest.raises(MissingFramesError, match="episode 0: /a at step 5: an image is 4x4"):
            dataset.read(0)


def test_an_episode_that_is_too_long_says_how_to_cut_it(tmp_path):
    bag = write(tmp_path / "bag", arm(seconds=11, hz=2))
    with pytest.raises(HoneError, match=r"110,000 steps.*episode_seconds"):
        episodes(bag, fps=10_000)
    assert len(episodes(bag, fps=10_000, bag=BagReading(episode_seconds=6))) == 2
