"""Exports to both HDF5 layouts and to Minari: what comes back, and what others find in them."""

import errno
import json
import resource
from dataclasses import replace

import h5py
import numpy as np
import pytest

from tests.episodes import SPEC, assert_same, awkward, made_up, paint_of
from vla.data.columns import step_outcomes
from vla.data.formats import hdf5_writer, minari_writer
from vla.data.formats.opening import open_dataset
from vla.data.formats.writing import ExportOptions
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.spec import Camera, StateField

every_layout = pytest.mark.parametrize("layout", ["robomimic", "flat", "minari"])


def export(folder, layout, episodes, spec=SPEC):
    """The last episode is held out."""
    splits = ["train"] * (len(episodes) - 1) + ["valid"]
    out = folder / ("robot-v0" if layout == "minari" else "robot.hdf5")
    if layout == "minari":
        out.mkdir()
    write = minari_writer.write if layout == "minari" else hdf5_writer.write
    plan = ExportOptions(spec, out.name, 0.5, flat=layout == "flat")
    return out, " ".join(write(zip(splits, episodes, strict=True), out, plan))


@every_layout
def test_episodes_come_back_exactly(tmp_path, layout):
    episodes = [*awkward(), replace(made_up(3), instruction=" a\0b\r\n"), made_up(4)]
    out, notes = export(tmp_path, layout, episodes)
    assert "Unknown rewards are written as 0 (1 episode)" in notes
    with open_dataset(out) as dataset:
        assert (dataset.spec, dataset.has_full_spec) == (SPEC, True)
        assert dataset.splits == {"train": [0, 1, 2, 3], "valid": [4]}
        for number, episode in enumerate(episodes):
            assert_same(dataset.read(number), episode)
            blind = replace(episode, frames={}, frame_steps=np.empty(0, np.int64))
            assert_same(dataset.read(number, frames=False), blind)


@every_layout
@pytest.mark.parametrize("names", [(), ("/joint_states", "joint_states", "state_image")])
def test_imported_data_with_any_names_comes_back(tmp_path, layout, names):
    spec = replace(
        SPEC,
        cameras=(Camera("state", 5, 7), Camera("a/b", 8, 8)),
        state=tuple(StateField(name, 2, "unknown") for name in names),
        action=replace(SPEC.action, space="unknown"),
    )
    episode = made_up(0, spec=spec)
    with open_dataset(export(tmp_path, layout, [episode], spec)[0]) as dataset:
        assert (dataset.spec, dataset.has_full_spec) == (spec, False)
        assert_same(dataset.read(0), episode)


@every_layout
def test_extras_are_kept_or_named(tmp_path, layout):
    kept = {"timestamp": np.arange(5) / 30, "base/action": np.ones((5, 2, 3), np.float16)}
    first = replace(made_up(0), extras=kept | {"trace": np.ones(2), "once": np.ones(5)})
    out, notes = export(tmp_path, layout, [first, replace(made_up(1), extras=kept)])
    assert f"the extras {'once, ' * (layout == 'flat')}trace." in notes
    with open_dataset(out) as dataset:
        np.testing.assert_equal(dataset.read(1).extras, kept)
        assert dataset.read(1).extras["base/action"].dtype == np.float16


def test_robomimics_layout(tmp_path):
    episodes = [made_up(0), made_up(1, 3)]
    with h5py.File(export(tmp_path, "robomimic", episodes)[0], swmr=True, libver="latest") as file:
        assert (list(file["data"]), file["data"].attrs["total"]) == (["demo_0", "demo_1"], 8)
        assert json.loads(file["data"].attrs["env_args"]).keys() == {
            "env_name",
            "type",
            "env_kwargs",
        }
        assert [file[f"mask/{k}"][:].tolist() for k in ("train", "valid")] == [
            [b"demo_0"],
            [b"demo_1"],
        ]
        assert file["data/demo_0/dones"][:].tolist() == [0, 0, 0, 0, 1]
        demo, episode = file["data/demo_1"], episodes[1]
        assert demo.attrs["num_samples"] == 3
        assert json.loads(demo.attrs["ep_meta"])["lang"] == episode.instruction
        assert (demo["dones"][:].tolist(), demo["truncated"][:].tolist()) == ([0, 0, 0], [0, 0, 1])
        for group, steps in (("obs", slice(0, 3)), ("next_obs", slice(1, 4))):
            assert (demo[f"{group}/gripper_width"][()] == episode.states[steps, 3:]).all()
            assert (demo[f"{group}/wrist_image"][()] == episode.frames["wrist"][steps]).all()
        assert demo["obs/wrist_image"].id.get_storage_size() < demo["obs/wrist_image"].nbytes / 4
        for name, rows in (step_outcomes(episode, 0.5) | {"actions": episode.actions}).items():
            np.testing.assert_array_equal(demo["rewards" if name == "reward" else name], rows)


def test_d4rls_layout(tmp_path):
    won, lost, vague = episodes = [made_up(0, 2), made_up(1, 3), awkward()[1]]
    with h5py.File(export(tmp_path, "flat", episodes)[0]) as file:
        assert np.flatnonzero(file["terminals"]).tolist() == [1]
        assert np.flatnonzero(file["timeouts"]).tolist() == [4, 9]
        assert np.flatnonzero(file["infos/success"]).tolist() == [1]
        assert (file["observations"][5:] == vague.states).all()
        assert (file["next_observations"][2:5] == lost.states[1:]).all()
        assert (file["actions"][2:5] == lost.actions).all()
        assert file["infos/return_to_go"][0] == pytest.approx(won.rewards[0] + 0.5)
        assert file["infos/instruction"].asstr()[2] == lost.instruction
        assert [*map(paint_of, file["images/front"][:5])] == [0, 1, 300, 301, 302]
        assert [*map(paint_of, file["next_images/front"][:5])] == [1, 2, 301, 302, 303]


def test_edits_by_another_tool_win(tmp_path):
    sparse, vague, _ = awkward()
    out, _ = export(tmp_path, "robomimic", [sparse, vague])
    with h5py.File(out, "a") as file:
        file["data/demo_1/rewards"][-1] = file["data/demo_1/success"][-1] = 1
        file["data/demo_1"].attrs["instruction"] = "relabelled"
        demo, names = file["data/demo_0"], []
        demo.visit(names.append)
        for name in names:
            if isinstance(demo[name], h5py.Dataset):
                demo[name] = demo.pop(name)[4:]
    with open_dataset(out) as dataset:
        trimmed, edited = dataset.read(0), dataset.read(1)
    assert (trimmed.states == sparse.states[4:]).all()
    assert [*map(paint_of, trimmed.frames["front"])] == [4, 4, 4, 4, 8, 9]
    assert (trimmed.start, trimmed.success, trimmed.ending) == (None, True, "terminated")
    assert (edited.instruction, edited.success, edited.rewards[-1]) == ("relabelled", True, 1)


def test_other_columns_lose_the_spec_and_keep_what_is_unknown(tmp_path):
    episodes = [made_up(0), awkward()[1]]
    out, _ = export(tmp_path, "robomimic", episodes)
    with open_dataset(out, Reading(state=("gripper_width",), cameras={"w": "wrist"})) as dataset:
        assert (dataset.has_full_spec, dataset.spec.control_hz) == (False, 30)
        for number, episode in enumerate(episodes):
            narrow = {"states": episode.states[:, 3:], "frames": {"w": episode.frames["wrist"]}}
            assert_same(dataset.read(number), replace(episode, **narrow))


def test_hones_metadata_imports_nothing_and_has_a_version(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise AssertionError('imported')")
    monkeypatch.syspath_prepend(tmp_path)
    out, _ = export(tmp_path, "robomimic", [made_up(0)])

    def edit(name, old, new):
        with h5py.File(out, "a") as file:
            assert old in file[name].attrs["hone"]
            file[name].attrs["hone"] = file[name].attrs["hone"].replace(old, new)

    edit("data", '"spec": {', '"spec": {"_target_": "planted.Spec", ')
    edit("data/demo_0", '"start": {', '"start": {"_target_": "planted.Start", ')
    with open_dataset(out) as dataset:
        assert_same(dataset.read(0), made_up(0))
    edit("data", '"version": 1', '"version": 99')
    with pytest.raises(HoneError, match=r"version 99.*Upgrade"):
        open_dataset(out)


@every_layout
def test_a_full_disk_is_an_ordinary_error(tmp_path, layout):
    episodes, limits = [made_up(n) for n in range(8)], resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(OSError, match="too large") as caught:
            export(tmp_path, layout, episodes)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
