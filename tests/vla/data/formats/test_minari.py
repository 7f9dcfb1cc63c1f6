"""Minari opens what Hone writes, and Hone what Minari writes."""

import json
import shutil
from dataclasses import replace

import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from tests.episodes import SPEC, assert_same, awkward, made_up, paint_of, painted
from vla.data.columns import step_outcomes
from vla.data.formats.minari_writer import write
from vla.data.formats.opening import open_dataset
from vla.data.formats.writing import ExportOptions
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.spec import Camera

pytestmark = pytest.mark.filterwarnings("ignore:.*None:UserWarning")
STORAGES = ["hdf5", "arrow", "parquet"]


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def export(out, episodes, spec=SPEC):
    out.mkdir()
    return " ".join(
        write((("train", e) for e in episodes), out, ExportOptions(spec, out.name, 0.5))
    )


def by_minari(storage, *, jpeg=True):
    """Two episodes of 3 steps. The first succeeds, and the second runs out of time."""
    observations = {
        "arm": spaces.Tuple([spaces.Box(-9, 9, (2,)), spaces.Discrete(9)]),
        "mission": spaces.Text(20, charset="abcdefghijklmnopqrstuvwxyz "),
        "pixels": spaces.Dict(top=spaces.Box(0, 255, (32, 48, 3), np.uint8)),
        "grey": spaces.Box(0, 255, (32, 32), np.uint8),
    }
    buffers, steps, last = [], np.arange(4), np.array([False, False, True])
    for won in (True, False):
        red = np.uint8([1, 1, 0]) * np.stack([painted(t * won, 32, 48) for t in steps])
        seen = {
            "arm": (np.float32([steps, -steps]).T, 5 + steps),
            "mission": ["pick it up"] * 4,
            "pixels": {"top": red},
            "grey": np.stack([painted(t, 32, 32)[..., 0] for t in steps]),
        }
        buffers.append(
            EpisodeBuffer(
                observations=seen,
                actions=np.float32([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]]),
                rewards=[0.0, 0.5, float(won)],
                terminations=last & won,
                truncations=last & (not won),
                infos={"success": (steps == 3) & won, "bonus": steps / 2},
            )
        )
    return minari.create_dataset_from_buffers(
        "theirs-v0",
        buffers,
        observation_space=spaces.Dict(observations),
        action_space=spaces.Box(-1, 1, (2,)),
        data_format=storage,
        jpeg_encoding=jpeg,
    )


def edit_metadata(folder, **changes):
    path = folder / "data" / "metadata.json"
    text = json.dumps(json.loads(path.read_text()) | changes, indent=1)
    path.write_text(text + "\n\n", encoding="utf-8-sig", newline="\r\n")


def test_minari_opens_an_export(tmp_path):
    episodes = [made_up(0), made_up(1, 3), awkward()[1]]
    assert 'minari.load_dataset("ours-v0")' in export(tmp_path / "ours-v0", episodes)
    dataset = minari.load_dataset("ours-v0")
    assert (dataset.total_episodes, dataset.total_steps, dataset.spec.version) == (3, 13, 0)
    assert list(minari.list_local_datasets()) == ["ours-v0"]
    for found, episode in zip(dataset, episodes[:2], strict=False):
        columns = step_outcomes(episode, 0.5)
        np.testing.assert_equal(found.observations, {"state": episode.states, **episode.frames})
        np.testing.assert_equal((found.actions, found.rewards), (episode.actions, episode.rewards))
        np.testing.assert_equal(found.terminations, columns["terminated"])
        np.testing.assert_equal(found.truncations, columns["truncated"])
        for name in columns.keys() - {"reward"}:
            np.testing.assert_equal(found.infos[name][1:], columns[name])
        assert found.infos["instruction"][0].decode() == episode.instruction
        assert {
            name: rows[0] for name, rows in found.observations.items()
        } in dataset.observation_space
        assert found.actions[0] in dataset.action_space
    assert (len(dataset[2].observations["front"]), dataset[2].truncations[-1]) == (6, True)


def test_any_name_loads_and_no_cameras_make_a_plain_box(tmp_path):
    spec = replace(SPEC, cameras=())
    notes = export(tmp_path / "Zoë's run.1", [episode := made_up(0, spec=spec)], spec)
    assert "rename the folder to Zoë_s_run_1-v0" in notes
    dataset = minari.load_dataset("Zoë's run.1")
    assert dataset.spec.dataset_name == "Zoë_s_run_1"
    np.testing.assert_equal(dataset[0].observations, episode.states)
    with open_dataset(tmp_path / "Zoë's run.1") as ours:
        assert_same(ours.read(0), episode)


@pytest.mark.parametrize("jpeg", [True, False])
@pytest.mark.parametrize("storage", STORAGES)
def test_what_minari_writes_is_read(tmp_path, storage, jpeg):
    by_minari(storage, jpeg=jpeg)
    edit_metadata(tmp_path / "theirs-v0", env_spec='{"entry_point": "no_such_module:Env"}')
    with open_dataset(tmp_path / "theirs-v0") as dataset:
        won, lost = dataset.read(0), dataset.read(1)
        assert set(dataset.spec.cameras) == {Camera("top", 32, 48), Camera("grey", 32, 32)}
        assert (dataset.declared.episodes, dataset.declared.frames) == (2, 6)
    assert won.states.tolist() == [[t, -t, 5 + t] for t in range(4)]
    assert (won.actions == np.float32([[0.1, 0.2], [0.3, 0.4], [0.5, 0.6]])).all()
    assert (won.instruction, won.rewards.tolist()) == ("pick it up", [0, 0.5, 1])
    assert (won.ending, won.success) == ("terminated", True)
    assert (lost.ending, lost.success) == ("truncated", False)
    for frames in won.frames.values():
        assert [*map(paint_of, frames)] == [0, 1, 2, 3]
    assert won.frames["top"][1, 3, 3].tolist() == pytest.approx([255, 255, 0], abs=30 * jpeg)
    with open_dataset(tmp_path / "theirs-v0", Reading(reward="infos/bonus")) as dataset:
        assert dataset.read(0, frames=False).rewards.tolist() == [0.5, 1, 1.5]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"minari_version": "7.0.0"}, "minari_version is '7.0.0'"),
        ({"data_format": ["../x"]}, "data_format is"),
        ({"observation_space": 3}, "observation_space is not JSON"),
        ({"action_space": '{"subspaces": [1]}'}, "space of actions/_index_0 is not"),
    ],
)
def test_bad_metadata(tmp_path, changes, words):
    export(tmp_path / "ours-v0", [made_up(0)])
    edit_metadata(tmp_path / "ours-v0", **changes)
    with pytest.raises(HoneError, match=rf"metadata\.json: .*{words}"):
        open_dataset(tmp_path / "ours-v0")


@pytest.mark.parametrize("storage", STORAGES)
def test_a_file_that_is_cut_off_missing_or_elsewhere(tmp_path, storage):
    by_minari(storage)
    folder = tmp_path / "theirs-v0"
    file = folder / "data" / ("main_data.hdf5" if storage == "hdf5" else f"1/part-0.{storage}")
    whole = shutil.copy(file, tmp_path / "whole")

    def refused(words):
        where = "main_data.hdf5" if storage == "hdf5" else "episode_1"
        with pytest.raises(HoneError, match=f"{where}: .*{words}"), open_dataset(folder) as dataset:
            list(dataset.episodes())

    file.write_bytes(file.read_bytes()[:-100])
    refused("cut off")
    file.unlink()
    refused("(no file|missing)")
    file.symlink_to(whole)
    refused("leads outside")


@pytest.mark.parametrize("damage", ["cut", "huge"])
def test_a_damaged_jpeg(tmp_path, damage):
    by_minari("hdf5")
    with h5py.File(tmp_path / "theirs-v0" / "data" / "main_data.hdf5", "a") as file:
        frames = file["episode_0/observations/pixels/top"]
        jpeg = frames[2].tobytes()
        huge = jpeg.replace(b"\x08\x00\x20\x00\x30", b"\x08\x7f\x00\x7f\x00", 1)
        frames[2] = np.frombuffer(jpeg[:-20] if damage == "cut" else huge, np.uint8)
    with open_dataset(tmp_path / "theirs-v0") as dataset:
        assert len(dataset.read(0, frames=False)) == 3
        with pytest.raises(HoneError, match=r"episode_0: .*not a whole JPEG of 32x48"):
            dataset.read(0)
