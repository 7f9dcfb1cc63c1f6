import pytest
from PIL import Image

from sims.twin.photos import Photos
from vla.errors import HoneError


def test_a_photo_with_more_pixels_than_pillow_opens_is_named(tmp_path, monkeypatch):
    Image.new("RGB", (64, 48)).save(tmp_path / "huge.jpg")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(HoneError, match=r"huge\.jpg has too many pixels"):
        Photos(tmp_path, 1)
