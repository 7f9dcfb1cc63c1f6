"""Exports to one HDF5 file, in robomimic's layout or as D4RL's flat arrays."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import h5py
import numpy as np
from numpy.typing import NDArray

from vla.data.columns import frame_per_step, step_outcomes
from vla.data.episode import Episode
from vla.data.formats import table_export
from vla.data.formats.hdf5_files import STRING, add_frames, created, frames_in
from vla.data.formats.table_export import EpisodeHeader, ExportHeader, ExportWarnings
from vla.data.formats.writing import ExportOptions
from vla.files import to_json

_GYM = 2
"""robomimic's number for that kind of environment. It needs one, and has none for "no kind"."""


def write(episodes: Iterable[tuple[str, Episode]], out: Path, options: ExportOptions) -> list[str]:
    with created(out, episodes) as (file, remaining):
        return (_flat if options.flat else _robomimic)(remaining, file, options)


def _robomimic(
    episodes: Iterable[tuple[str, Episode]], file: h5py.File, options: ExportOptions
) -> list[str]:
    spec, warnings = options.spec, ExportWarnings("neither terminated nor truncated")
    names = [field.name for field in spec.state] + [
        f"{c.name.removesuffix('_depth')}_depth" if c.depth else f"{c.name}_image"
        for c in spec.cameras
    ]
    paths = [f"obs/{key}" for key in table_export.keys(names)]
    fields, images = paths[: len(spec.state)], paths[len(spec.state) :]
    edges = np.cumsum([0, *(field.size for field in spec.state)])
    data, total = file.create_group("data"), 0
    masks: dict[str, list[str]] = {"train": [], "valid": []}
    for number, (split, episode) in enumerate(episodes):
        warnings.add(episode)
        demo, steps = data.create_group(f"demo_{number}"), len(episode)
        instruction = table_export.storable(episode.instruction)
        states = table_export.all_states(episode)
        demo.attrs.update(
            num_samples=steps, instruction=instruction, ep_meta=to_json({"lang": instruction})
        )
        demo.attrs["hone"] = EpisodeHeader.json_of(episode)
        rows = step_outcomes(episode, options.gamma) | warnings.extras(episode)
        rows["rewards"], rows["dones"] = rows.pop("reward"), rows["terminated"].astype(np.int64)
        if len(episode.instructions) > 1:
            rows["instruction"] = np.array(table_export.instruction_rows(episode, steps), STRING)
        if episode.subtasks:
            rows["subtask"] = np.array(table_export.subtask_rows(episode, steps), STRING)
        for path, first, stop in zip(fields, edges[:-1], edges[1:], strict=True):
            rows[path], rows[f"next_{path}"] = states[:-1, first:stop], states[1:, first:stop]
        for name, array in (rows | {"actions": episode.actions}).items():
            demo[name] = array
        for camera, path in zip(spec.cameras, images, strict=True):
            targets = [frames_in(demo, name, camera) for name in (path, f"next_{path}")]
            add_frames(frame_per_step(episode, camera.name, steps + 1), steps, targets)
        masks[split].append(f"demo_{number}")
        total += steps
    for split, demos in masks.items():
        file[f"mask/{split}"] = np.array(demos, "S")
    cameras = {camera.name: path for camera, path in zip(spec.cameras, images, strict=True)}
    env = {"env_name": options.name, "type": _GYM, "env_kwargs": {"control_freq": spec.control_hz}}
    header = ExportHeader(spec, tuple(fields), cameras, options.gamma)
    data.attrs.update(total=total, env_args=to_json(env), hone=header.to_json())
    notes = ["It holds no simulator, so turn robomimic's rollouts off."]
    if min(spec.action.low) < -1 or max(spec.action.high) > 1:
        notes.append("Its actions are not scaled, and robomimic expects them from -1 to 1.")
    return warnings.notes() + notes


def _flat(
    episodes: Iterable[tuple[str, Episode]], file: h5py.File, options: ExportOptions
) -> list[str]:
    spec, warnings = options.spec, ExportWarnings("a time-out")
    names = [camera.name for camera in spec.cameras]
    paths = [f"images/{key}" for key in table_export.keys(names)]
    cameras = dict(zip(names, paths, strict=True))
    targets = {
        c.name: [frames_in(file, prefix + cameras[c.name], c) for prefix in ("", "next_")]
        for c in spec.cameras
    }
    shared: dict[str, object] = {}
    for number, (split, episode) in enumerate(episodes):
        warnings.add(episode)
        steps, states = len(episode), table_export.all_states(episode)
        infos = step_outcomes(episode, options.gamma)
        # An array spans all episodes, so an extra is kept only if each has it, in one form.
        extras = warnings.extras(episode)
        forms = {name: (rows.shape[1:], rows.dtype) for name, rows in extras.items()}
        shared = shared if number else dict(forms)
        for name in {*forms, *shared}:
            if forms.get(name) != shared.get(name):
                warnings.dropped.add(unquote(name.removeprefix("extras/")))
                if shared.pop(name, None):
                    del file[f"infos/{name}"]
        infos |= {name: extras[name] for name in shared}
        infos["instruction"] = np.array(table_export.instruction_rows(episode, steps), STRING)
        if episode.subtasks and "infos/subtask" not in file and number:
            _append(file, "infos/subtask", np.full(len(file["actions"]), "", STRING))
        if episode.subtasks or "infos/subtask" in file:
            infos["subtask"] = np.array(table_export.subtask_rows(episode, steps), STRING)
        infos["episode"], infos["valid"] = np.full(steps, number), np.full(steps, split == "valid")
        arrays = {
            "observations": states[:-1],
            "next_observations": states[1:],
            "actions": episode.actions,
            "rewards": infos.pop("reward"),
            "terminals": infos["terminated"],
            "timeouts": (np.arange(steps) == steps - 1) & ~infos["terminated"],
            "metadata/hone": np.array([EpisodeHeader.json_of(episode)], STRING),
        }
        for name, rows in (arrays | {f"infos/{k}": v for k, v in infos.items()}).items():
            _append(file, name, rows)
        for name in names:
            add_frames(frame_per_step(episode, name, steps + 1), steps, targets[name])
    file.attrs["hone"] = ExportHeader(spec, ("observations",), cameras, options.gamma).to_json()
    apart = "`observations` is the state alone. The frames are in images/ and next_images/."
    return warnings.notes() + [apart] * bool(cameras)


def _append(file: h5py.File, name: str, rows: NDArray[Any]) -> None:
    if name not in file:
        row = rows.shape[1:]
        chunk = (max(2**14 // max(rows[:1].nbytes, 1), 1), *(max(side, 1) for side in row))
        file.create_dataset(name, (0, *row), rows.dtype, maxshape=(None,) * rows.ndim, chunks=chunk)
    array = file[name]
    array.resize(len(array) + len(rows), 0)
    array[-len(rows) :] = rows
