import struct
from fractions import Fraction

import av
import cv2
import numpy as np
import pytest

from vla.data.footage import image_files, open_footage, read_image
from vla.errors import HoneError


def flat(level, height=16, width=24):
    return np.full((height, width, 3), level, np.uint8)


def film(file, frames, stamps=None, rotation=0):
    """With B-frames, as a phone's has. `stamps` are in hundredths of a second."""
    options = {"movflags": "faststart"} if file.suffix == ".mp4" else {}
    with av.open(str(file), "w", options=options) as container:
        stream = container.add_stream("libx264", 10, {"crf": "5"})
        stream.height, stream.width = frames[0].shape[:2]
        stream.codec_context.time_base = Fraction(1, 100)
        if rotation:
            stream.set_display_rotation(rotation)
        for frame, stamp in zip(frames, stamps or range(0, 10 * len(frames), 10), strict=True):
            picture = av.VideoFrame.from_ndarray(frame, format="rgb24")
            picture.pts = stamp
            container.mux(stream.encode(picture))
        container.mux(stream.encode())
    return file


def levels(footage, camera, times=None):
    shown = footage.at(footage.times if times is None else np.array(times), 64)
    return [round(frames[camera].mean() / 20) for frames in shown]


@pytest.mark.parametrize(
    "names",
    [
        ["frame1.png", "Frame2.JPG", "frame10.webp", "frame011.bmp", "frame100.jpeg"],
        ["take2_9.png", "take2_10.png", "take10_1.png"],
        ["0.png", "0.25.png", "0.5.png", "2.png", "10.0.png"],
    ],
)
def test_images_sort_by_number_and_strays_are_ignored(tmp_path, names):
    for name in (*names, "._frame1.png", "notes.txt", "Thumbs.db"):
        (tmp_path / name).touch()
    (tmp_path / "folder.png").mkdir()
    assert [file.name for file in image_files(tmp_path)] == names


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.full((4, 6), 70, np.uint8), (70, 70, 70)),
        (np.full((4, 6, 4), (10, 20, 30, 255), np.uint8), (30, 20, 10)),
        (np.full((4, 6, 3), (0, 128 * 257, 65535), np.uint16), (255, 128, 0)),
    ],
)
def test_any_image_is_read_as_rgb(tmp_path, stored, expected):
    (file := tmp_path / "é 1.png").write_bytes(cv2.imencode(".png", stored)[1])
    picture = read_image(file)
    assert picture.dtype == np.uint8
    assert np.array_equal(picture, np.full((4, 6, 3), expected))


def test_an_image_is_turned_by_its_exif_tag(tmp_path):
    stored = flat(0)
    stored[:, :12] = 255
    data = cv2.imencode(".jpg", stored)[1].tobytes()
    exif = b"Exif\0\0MM\0*" + struct.pack(">IHHHIHHI", 8, 1, 0x112, 3, 1, 6, 0, 0)
    tag = b"\xff\xe1" + struct.pack(">H", len(exif) + 2) + exif
    (file := tmp_path / "a.jpg").write_bytes(data[:2] + tag + data[2:])
    assert np.array_equal(read_image(file) > 128, np.rot90(stored, -1) > 128)


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_damaged_image_is_named(tmp_path, suffix, share):
    noise = np.random.default_rng(0).integers(0, 255, (64, 64, 3), np.uint8)
    data = cv2.imencode(suffix, noise)[1]
    (file := tmp_path / f"frame7{suffix}").write_bytes(data[: int(share * len(data))])
    with pytest.raises(HoneError, match=r"frame7.* is damaged"):
        read_image(file)


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.MOV"])
def test_a_video_is_read_by_its_own_times(tmp_path, name):
    file = film(tmp_path / name, [flat(20 * n) for n in range(6)], [0, 10, 20, 60, 70, 100])
    footage = open_footage(file, 30)
    assert footage.times == pytest.approx([0, 0.1, 0.2, 0.6, 0.7, 1])
    assert footage.fps == pytest.approx(5)
    assert levels(footage, "a") == [0, 1, 2, 3, 4, 5]
    assert levels(footage, "a", [0.3, 0.5, 1]) == [2, 2, 5]


def test_a_phones_video_is_turned_upright_and_shrunk(tmp_path):
    stored = flat(0, 32, 64)
    stored[:, :32] = 255
    footage = open_footage(film(tmp_path / "a.mp4", [stored] * 2, rotation=-90), 30)
    frame = next(footage.at(footage.times, 32))["a"]
    assert frame.shape == (32, 16, 3)
    assert frame[:14].min() > 200 > 50 > frame[18:].max()


def test_cameras_are_matched_by_time_until_the_first_stops(tmp_path):
    film(tmp_path / "front.mp4", [flat(20 * n) for n in range(10)])
    (tmp_path / "wrist").mkdir()
    for n in range(4):
        cv2.imwrite(str(tmp_path / "wrist" / f"{n}.png"), flat(20 * n, 8 + n, 8))
    cv2.imwrite(str(tmp_path / "thumbnail.png"), flat(0))
    footage = open_footage(tmp_path, 5)
    assert list(footage.cameras) == ["front", "wrist"]
    assert (levels(footage, "front"), levels(footage, "wrist")) == ([0, 2, 4, 6], [0, 1, 2, 3])
    assert {frames["wrist"].shape for frames in footage.at(footage.times, 64)} == {(8, 8, 3)}
    film(tmp_path / "wrist.mkv", [flat(0)])
    with pytest.raises(HoneError, match="'wrist' twice"):
        open_footage(tmp_path, 5)


def test_what_is_no_whole_video_is_refused(tmp_path):
    assert open_footage(tmp_path, 10) is None
    noise = np.random.default_rng(0).integers(0, 255, (20, 32, 32, 3), np.uint8)
    file = film(tmp_path / "a.mp4", noise)
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(HoneError, match=r"a\.mp4 is cut off after \d+ of 20"):
        open_footage(file, 10)
    file.write_text("#EXTM3U\n")
    with pytest.raises(HoneError, match=r"a\.mp4 is not an MP4"):
        open_footage(file, 10)


def test_depth_is_not_taken_for_colour(tmp_path):
    cv2.imwrite(str(file := tmp_path / "a.png"), np.full((4, 6), 900, np.uint16))
    with pytest.raises(HoneError, match="as depth does"):
        read_image(file)
