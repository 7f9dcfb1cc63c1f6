import os
from contextlib import closing

import av
import numpy as np
import pytest

from tests.episodes import paint_of, painted
from vla.data.video import Encoding, VideoReader, _yuv420, decode, encode
from vla.errors import HoneError


@pytest.mark.parametrize("codec", ["h264", "av1", "lossless"])
@pytest.mark.parametrize("size", [(64, 96), (65, 67)])
def test_frames_come_back_in_silence(codec, size, capfd):
    frames = [painted(number, *size) for number in range(1, 6)]
    found = [*decode(encode(frames, 12.5, Encoding(codec)))]
    assert [paint_of(frame) for frame in found] == [1, 2, 3, 4, 5]
    assert found[0].shape == (*size, 3)
    assert capfd.readouterr() == ("", "")


def test_colours_are_ffmpegs_and_each_block_has_its_mean():
    for color in np.random.default_rng(0).integers(20, 236, (50, 3)):
        flat = np.full((6, 16, 3), color, np.uint8)
        theirs = av.VideoFrame.from_ndarray(flat, "rgb24").to_ndarray(format="yuv420p")
        np.testing.assert_allclose(_yuv420(flat), theirs.astype(int), atol=1)
        striped = flat + np.resize([[20, 0, -20], [-20, 0, 20]], (16, 3))
        assert (_yuv420(striped.astype(np.uint8))[6:] == _yuv420(flat)[6:]).all()


def test_lossless_keeps_every_pixel_even_of_a_buffer_that_is_reused():
    frames = np.random.default_rng(0).integers(0, 256, (4, 9, 7, 3), np.uint8)

    def reused():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    np.testing.assert_array_equal([*decode(encode(reused(), 10, Encoding("lossless")))], frames)


def test_a_size_that_the_codec_lacks_is_refused():
    with pytest.raises(HoneError, match="h264 refuses frames of 2x20000"):
        encode([np.zeros((2, 20000, 3), np.uint8)], 10, Encoding())


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_frames_are_found_by_time_among_b_frames(tmp_path, suffix):
    with av.open(str(file := tmp_path / f"film.{suffix}"), "w") as container:
        stream = container.add_stream("libx264", 30, {"g": "12", "bf": "3", "b_strategy": "0"})
        stream.height = stream.width = 64
        for number in range(60):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(painted(number), "rgb24")))
        container.mux(stream.encode())
    with closing(VideoReader(file)) as reader:
        for wanted in ([*range(23, 40)], [59], [0, 0, 5, 47], [30, 11, 12], [*range(60)][::-1]):
            for off in (-0.012, 0, 0.012):
                frames = reader.at(np.array(wanted) / 30 + off, 1 / 60)
                assert [*map(paint_of, frames)] == wanted
        assert [*map(paint_of, reader.frames())] == [*range(60)]
        with pytest.raises(HoneError, match=r"no frame at 2\.000 s"):
            [*reader.at([59 / 30, 2], 1 / 60)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ffconcat version 1.0\nfile real.mp4\n", "not an MP4"),
        ("#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nreal.mp4\n#EXT-X-ENDLIST\n", "not an MP4"),
        ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("", "not an MP4"),
        ("#   ftyp\nfile real.mp4\n", "cannot be decoded"),
    ],
)
def test_a_file_that_only_names_a_video_is_refused(tmp_path, text, message):
    (tmp_path / "real.mp4").write_bytes(encode([painted(1)], 10, Encoding()))
    (tmp_path / "list.mp4").write_text(text)
    with pytest.raises(HoneError, match=message):
        VideoReader(tmp_path / "list.mp4")


def test_a_cut_off_video_is_refused():
    data = encode(map(painted, range(20)), 10, Encoding())
    with pytest.raises(HoneError, match="its video"):
        [*decode(data[: len(data) // 2])]


def test_av1_leaves_the_caller_its_scheduling():
    before = os.sched_getscheduler(0)
    encode(np.zeros((2, 64, 64, 3), np.uint8), 10, Encoding("av1"))
    assert os.sched_getscheduler(0) == before
