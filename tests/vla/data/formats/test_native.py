"""Hone's own store, opened as any other dataset."""

import pytest

from tests.episodes import SPEC, made_up
from vla.data.formats.opening import open_dataset
from vla.data.reading import Reading
from vla.data.store import EpisodeStore
from vla.errors import HoneError


@pytest.fixture
def store(tmp_path):
    EpisodeStore.create(tmp_path, SPEC).append(made_up(0))
    return tmp_path


def test_frames_are_not_resized_beyond_the_limit(store, monkeypatch):
    monkeypatch.setattr("vla.data.limits.MAX_FRAME_BYTES", 2**20)
    with open_dataset(store, Reading(image_size=128)) as dataset:
        assert dataset.read(0).frames["front"].shape == (6, 128, 128, 3)
    refusal = pytest.raises(HoneError, match="its frames would take")
    with open_dataset(store, Reading(image_size=256)) as dataset, refusal:
        dataset.read(0)
