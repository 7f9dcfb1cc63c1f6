"""Each way of resizing against the library that it stands for."""

import cv2
import numpy as np
import pytest
import torch
from PIL import Image
from torch.nn import functional

from tests import tiny_groot
from vla.families import resizing
from vla.families.groot.images import Patcher
from vla.families.groot.settings import Geometry

SIZES = [((256, 256), (224, 224)), ((480, 640), (168, 224)), ((243, 324), (256, 341))]
SIZES += [((64, 96), (32, 48)), ((60, 90), (20, 30)), ((64, 64), (64, 16)), ((5, 1), (9, 4))]
SIZES += [
    tuple(map(tuple, own)) for own in np.random.default_rng(0).integers(1, 90, (25, 2, 2)).tolist()
]


def pairs(ours, theirs):
    """On noise, and on black and white, at which a cubic overshoots."""
    for size, shape in SIZES:
        frames = np.random.default_rng(size).integers(256, size=(2, *size, 3), dtype=np.uint8)
        frames[1] = 255 * (frames[1] > 127)
        got = ours(torch.from_numpy(frames).permute(0, 3, 1, 2), shape).permute(0, 2, 3, 1)
        yield got.numpy(), np.stack([theirs(frame, shape) for frame in frames]), (size, shape)


@pytest.mark.parametrize("how", ["bilinear", "bicubic"])
def test_it_is_pillows_to_the_byte(how):
    def pillow(frame, shape):
        """Across and then down. Asked for both, Pillow 13 turns that round for tall frames."""
        image, kind = Image.fromarray(frame), Image.Resampling[how.upper()]
        return image.resize((shape[1], len(frame)), kind).resize(shape[::-1], kind)

    for got, wanted, case in pairs(lambda *x: resizing.antialiased(*x, how, "pillow"), pillow):
        assert np.array_equal(got, wanted), case


def test_it_is_torchs_to_the_byte():
    def on_cpu(frame, shape):
        image = torch.from_numpy(frame).permute(2, 0, 1)[None]
        return functional.interpolate(image, shape, mode="bicubic", antialias=True)[0].movedim(0, 2)

    for got, wanted, case in pairs(lambda *x: resizing.antialiased(*x, "bicubic", "torch"), on_cpu):
        assert np.array_equal(got, wanted), case


def test_it_is_opencvs_to_the_byte():
    def opencv(frame, shape):
        return cv2.resize(frame, shape[::-1], interpolation=cv2.INTER_AREA)

    for got, wanted, case in pairs(resizing.area, opencv):
        assert np.array_equal(got, wanted), case


def test_groots_patches_are_those_of_transformers(tmp_path):
    tiny_groot.save_vlm(folder := tmp_path / "vlm")
    patcher = Patcher(folder, Geometry(image_target_size=None))
    frames = patcher._resize(torch.randint(256, (2, 3, 40, 70), dtype=torch.uint8))
    wanted = patcher._processor(list(frames.numpy()), return_tensors="pt")
    torch.testing.assert_close(
        patcher([frames.movedim(1, 3)]).flatten(0, 1), wanted["pixel_values"]
    )
    assert [list(patcher.grid(40, 70))] * 2 == wanted["image_grid_thw"].tolist()
