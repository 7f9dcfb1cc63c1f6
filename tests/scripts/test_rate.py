"""A file that tells no control rate can be looked at, and nothing records a guess at it."""

import numpy as np
import pytest

from vla import checkpoint
from vla.data.store import EpisodeStore

h5py = pytest.importorskip("h5py")
TRAINING = ("train-offline", "policy=plain", "imitation.steps=1", "cluster.threads=1")


@pytest.fixture
def src(tmp_path):
    random = np.random.default_rng(0)
    with h5py.File(tmp_path / "theirs.hdf5", "w") as file:
        for number in range(3):
            demo = file.create_group(f"data/demo_{number}")
            demo["actions"], demo["obs/where"] = random.uniform(-1, 1, (2, 9, 2))
    return f"src={tmp_path / 'theirs.hdf5'}"


def test_it_is_inspected_with_no_rate(call, src):
    assert call("inspect-dataset", src).summary["fps"] is None
    assert call("inspect-dataset", src, "read.fps=7").summary["fps"] == 7


@pytest.mark.parametrize(
    ("words", "spec"),
    [(("import-dataset",), EpisodeStore), (TRAINING, checkpoint.read)],
    ids=["import", "train"],
)
def test_what_records_the_rate_asks_for_it(call, src, words, spec):
    assert "read.fps=" in call(*words, src, "out=made").refusal
    assert call(*words, src, "read.fps=7", "out=made").status == 0
    assert spec("made").spec.control_hz == 7
