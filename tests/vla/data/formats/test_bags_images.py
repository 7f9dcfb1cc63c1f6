import struct
from dataclasses import replace

import cv2
import numpy as np
import pytest

from tests.bags import compressed, image
from vla.data.formats.bags.messages import frame
from vla.errors import HoneError

RGB = np.repeat(np.uint8([[[255, 0, 0]] * 16 + [[0, 0, 255]] * 16]), 16, 0)
PNG, JPEG = (cv2.imencode(kind, RGB[..., ::-1])[1].tobytes() for kind in (".png", ".jpg"))
ALPHA = np.full((16, 32, 1), 9, np.uint8)


def yuv(order):
    """Red, then blue, by ITU-R BT.601."""
    pairs = [np.uint8(own)[order] for own in ([81, 90, 240], [41, 240, 110]) for _ in range(8)]
    return np.tile(np.reshape(pairs, (1, 32, 2)), (16, 1, 1))


@pytest.mark.parametrize("padding", [0, 3])
@pytest.mark.parametrize(
    ("encoding", "pixels", "expected"),
    [
        ("rgb8", RGB, RGB),
        ("bgr8", RGB[..., ::-1], RGB),
        ("rgba8", np.dstack([RGB, ALPHA]), RGB),
        ("bgra8", np.dstack([RGB[..., ::-1], ALPHA]), RGB),
        ("mono8", RGB[..., :1], RGB[..., [0, 0, 0]]),
        ("yuv422", yuv([1, 0, 2, 0]), RGB),
        ("yuv422_yuy2", yuv([0, 1, 0, 2]), RGB),
    ],
)
def test_raw_images_become_rgb(encoding, pixels, expected, padding):
    message = image(0, pixels, encoding, padding)
    found = frame(message.__msgtype__, message).astype(int)
    np.testing.assert_allclose(found, expected, atol=2 * ("yuv" in encoding))


@pytest.mark.parametrize(
    ("form", "data", "expected"),
    [
        ("png", PNG, RGB),
        ("rgb8; jpeg compressed bgr8", JPEG, RGB),
        ("bgr8; png compressed rgb8", PNG, RGB[..., ::-1]),
    ],
    ids=["png", "jpeg", "swapped"],
)
def test_compressed_images_become_rgb(form, data, expected):
    message = compressed(0, form, data)
    found = frame(message.__msgtype__, message).astype(int)
    np.testing.assert_allclose(found[:, [4, 28]], expected[:, [4, 28]], atol=3)


@pytest.mark.parametrize(
    ("message", "why"),
    [
        (replace(image(0, RGB), height=17), "holds 1,536 bytes"),
        (replace(image(0, RGB), step=90), "rows of 90 bytes"),
        (replace(image(0, RGB), width=2**31), "a side may be"),
        (image(0, RGB, "nv21"), "'nv21', is none of"),
        (compressed(0, "jpeg", JPEG[:-20]), "not a whole JPEG"),
        (compressed(0, "png", b""), "not a whole JPEG"),
        (compressed(0, "png", PNG[:16] + struct.pack(">II", 30000, 30000) + PNG[24:]), "a side"),
        (compressed(0, "16UC1; compressedDepth png", bytes(12) + PNG), "depth"),
        (compressed(0, "png", cv2.imencode(".png", np.ones((2, 2), np.uint16))[1]), "depth"),
    ],
)
def test_what_is_no_image_is_refused(message, why):
    with pytest.raises(HoneError, match=why):
        frame(message.__msgtype__, message)
