"""Exports to Minari's HDF5 storage, with every pixel kept."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike

from vla.data.columns import frame_per_step, step_outcomes
from vla.data.episode import Episode
from vla.data.formats import table_export
from vla.data.formats.hdf5_files import STRING, add_frames, created, frames_in
from vla.data.formats.table_export import EpisodeHeader, ExportHeader, ExportWarnings
from vla.data.formats.writing import ExportOptions
from vla.files import write_json

_MINARI = "0.5.4"
"""The version whose files these are. Minari opens those of no version later than itself."""


def write(episodes: Iterable[tuple[str, Episode]], out: Path, options: ExportOptions) -> list[str]:
    spec, warnings, total = options.spec, ExportWarnings("truncated"), 0
    names = [camera.name for camera in spec.cameras]
    paths = [f"observations/{key}" for key in table_export.keys(["state", *names])]
    state, cameras = paths[0] if names else "observations", dict(zip(names, paths[1:], strict=True))
    header = ExportHeader(spec, (state,), cameras, options.gamma)
    splits: dict[str, list[int]] = {"train": [], "valid": []}
    (out / "data").mkdir()
    with created(main := out / "data" / "main_data.hdf5", episodes) as (file, remaining):
        for number, (split, episode) in enumerate(remaining):
            warnings.add(episode)
            group = file.create_group(f"episode_{number}")
            group.attrs.update(id=number, total_steps=len(episode))
            group.attrs["hone"] = EpisodeHeader.json_of(episode)
            _write_episode(group, episode, header, warnings)
            splits[split].append(number)
            total += len(episode)
    name = _identifier(options.name)
    observations = _box((spec.state_size,), "float32", -np.inf, np.inf)
    if cameras:
        spaces = {"state": observations}
        for c in spec.cameras:
            key = cameras[c.name].removeprefix("observations/")
            spaces[key] = (
                _box(c.shape, "uint16", 0, 65535) if c.depth else _box(c.shape, "uint8", 0, 255)
            )
        observations = {"type": "Dict", "subspaces": spaces}
    actions = _box((spec.action_size,), "float32", spec.action.low, spec.action.high)
    metadata = {
        "dataset_id": name,
        "minari_version": _MINARI,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": sum(map(len, splits.values())),
        "total_steps": total,
        "dataset_size": round(main.stat().st_size / 1e6, 1),
        "description": f"Robot episodes at {spec.control_hz:g} Hz, exported by Hone.",
        "splits": splits,
        "hone": header.to_json(),
        "action_space": json.dumps(actions),
        "observation_space": json.dumps(observations, separators=(",", ":")),
    }
    write_json(out / "data" / "metadata.json", metadata)
    rename = f"Minari's names have the form NAME-v0, so rename the folder to {name}. "
    return [
        *warnings.notes(),
        "It names no Gymnasium environment, so Minari's recover_environment() cannot make one.",
        f"{rename * (name != options.name)}To load it, set MINARI_DATASETS_PATH to the folder that "
        f'it is in, and call minari.load_dataset("{name}").',
    ]


def _write_episode(
    group: h5py.Group, episode: Episode, header: ExportHeader, warnings: ExportWarnings
) -> None:
    steps, infos = len(episode), step_outcomes(episode, header.gamma)
    group[header.state[0]] = table_export.all_states(episode)
    group["actions"], group["rewards"] = episode.actions, infos.pop("reward")
    group["terminations"] = infos["terminated"]
    group["truncations"] = (np.arange(steps) == steps - 1) & ~infos["terminated"]
    for name, rows in (infos | warnings.extras(episode)).items():
        # As in Gymnasium, the first info is that of the reset, when nothing has happened yet.
        reset = np.zeros_like(rows[:1]) if rows.dtype == bool else rows[:1]
        group[f"infos/{name}"] = np.concatenate([reset, rows])
    group["infos/instruction"] = np.array(table_export.instruction_rows(episode, steps + 1), STRING)
    if episode.subtasks:
        group["infos/subtask"] = np.array(table_export.subtask_rows(episode, steps + 1), STRING)
    for camera in header.spec.cameras:
        target = frames_in(group, header.cameras[camera.name], camera)
        add_frames(frame_per_step(episode, camera.name, steps + 1), steps + 1, [target])


def _box(shape: tuple[int, ...], dtype: str, low: ArrayLike, high: ArrayLike) -> dict[str, Any]:
    """Minari needs the limits of each number."""
    low, high = (np.full(shape, limit, dtype).tolist() for limit in (low, high))
    return {"type": "Box", "dtype": dtype, "shape": shape, "low": low, "high": high}


def _identifier(name: str) -> str:
    plain = re.sub(r"[^-\w]+", "_", name)
    return plain if re.fullmatch(r".+-v(0|[1-9][0-9]*)", plain) else f"{plain or 'episodes'}-v0"
