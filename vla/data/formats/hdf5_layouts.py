"""The HDF5 layouts of robomimic, LIBERO, ManiSkill and D4RL."""

import os
import re
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from vla.data.dataset import DeclaredStats
from vla.data.episode import Source
from vla.data.formats.hdf5_files import attribute, child, column, columns, members, open_file
from vla.data.formats.tables import (
    Dialect,
    EpisodeTable,
    LazyColumn,
    count,
    dig,
    natural,
    number,
    parsed,
    read_metadata,
    successors,
    text,
    under,
)
from vla.data.limits import MAX_EPISODES, path_within
from vla.errors import HoneError

MAX_ROWS = 100_000_000
"""Of flat arrays."""
_BLOCK = 2**20
_SOURCES = {
    "motionplanning": Source.EXPERT,
    "human": Source.OPERATOR,
    "teleoperation": Source.OPERATOR,
    "rl": Source.POLICY,
}


class Hdf5Layout(ABC):
    """One file. It is open from when a table is asked for until `close`."""

    names: list[str]
    """Of its episodes. One that is the whole file has none."""
    dialect: Dialect

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path, self.declared = path, DeclaredStats()
        self.splits: dict[str, list[int]] = {}
        self._index(file)

    @abstractmethod
    def _index(self, file: h5py.File) -> None: ...

    @abstractmethod
    def table(self, number: int) -> EpisodeTable: ...

    @cached_property
    def file(self) -> h5py.File:
        return open_file(self.path)

    def close(self) -> None:
        if (file := vars(self).pop("file", None)) is not None:
            file.close()


class RobomimicLayout(Hdf5Layout):
    """data/demo_N, which robosuite's recordings and LIBERO have too."""

    _observed_after_action = False
    """Whether each row's observation is from after its action."""

    def _index(self, file: h5py.File) -> None:
        data = child(file, "data")
        self.names = sorted(members(data), key=natural)
        self.declared = DeclaredStats(
            count(data.attrs.get("num_demos")), count(data.attrs.get("total"))
        )
        env, raw, problem = (
            parsed(attribute(data, name), f"its attribute {name}")
            for name in ("env_args", "env_info", "problem_info")
        )
        settings = env.get("env_kwargs", raw)
        self.dialect = Dialect(
            "robosuite HDF5" if raw and not env else "robomimic HDF5",
            "obs",
            sparse=dig(settings, "reward_shaping") is False,
            fps=number(dig(settings, "control_freq")),
            limit=number(dig(settings, "max_episode_steps") or dig(settings, "horizon")),
            control=text(dig(settings, "controller_configs", "type")),
            instruction=text(env.get("lang") or dig(settings, "env_lang")),
            header=attribute(data, "hone") or None,
        )
        if problem or self._replayed_libero(data):
            self._libero(data, problem.get("language_instruction"))
        # LIBERO's own script alone writes problem_info beside observations. Those that replay its
        # files record each observation before the action.
        first = self._first(data)
        if problem and "obs" in (held := members(first)) and "next_obs" not in held:
            self._observed_after_action = True
            self.dialect.notes.append(
                "Each observation was recorded after its row's action, and is paired with the next "
                "row's. The first action has none, and is left out."
            )
            if self.declared.frames:
                self.declared.frames -= len(self.names)
        self._masks(child(file, "mask"))

    def table(self, number: int) -> EpisodeTable:
        demo = child(child(self.file, "data"), self.names[number])
        found = columns(demo)
        if self._observed_after_action:
            rows = len(found.get("actions", ()))
            for name, array in found.items():
                observed = under(name, "obs") or name == "robot_states"
                if rows and len(array) == rows and not observed:
                    found[name] = array.window(1, rows)
        metadata = parsed(attribute(demo, "ep_meta"), "its attribute ep_meta")
        instruction = attribute(demo, "instruction") or text(metadata.get("lang"))
        label = demo.attrs.get("success")
        success = bool(label) if isinstance(label, np.bool_ | np.integer) else None
        kept = attribute(demo, "hone") or None
        return EpisodeTable(found, self.dialect, instruction, success, kept)

    def _first(self, data: h5py.Group) -> Any:
        """The first demo that has anything."""
        for name in self.names:
            with suppress(HoneError):  # That episode's own fault, reported when it is read.
                if members(demo := child(data, name)):
                    return demo
        return None

    def _replayed_libero(self, data: h5py.Group) -> bool:
        """Copies that were replayed to drop idle steps have lost the attributes."""
        try:
            return {"agentview_rgb", "ee_states"} <= set(members(child(self._first(data), "obs")))
        except HoneError:  # That episode's own fault, reported when it is read.
            return False

    def _libero(self, data: h5py.Group, instruction: Any) -> None:
        joined = "".join(map(str, instruction)) if isinstance(instruction, list) else instruction
        instruction = text(joined).strip('"')
        named = re.sub(r"^.*SCENE\d+_|_demo$", "", self.path.stem).replace("_", " ")
        flipped = attribute(data, "macros_image_convention") != "opencv"
        self.dialect = replace(
            self.dialect,
            format="LIBERO HDF5",
            libero=True,
            upside_down=flipped,
            sparse=True,
            instruction=instruction or named,
            notes=["Its frames are stored upside down, and are turned upright."] * flipped
            + ["The instruction is taken from the file's name."] * (not instruction),
        )

    def _masks(self, masks: Any) -> None:
        numbers = {name: at for at, name in enumerate(self.names)}
        for split in members(masks):
            mask = child(masks, split)
            if not isinstance(mask, h5py.Dataset) or mask.ndim != 1 or mask.nbytes > 2**26:
                raise HoneError(f"mask/{split} is not a list of demos. Correct it, or remove it")
            named = {text(name) for name in column(mask).read(0, len(mask))}
            if present := sorted(numbers[name] for name in named if name in numbers):
                self.splits[split] = present
            if absent := len(named) - len(present):
                self.dialect.notes.append(f"mask/{split} names demos that are absent ({absent}).")


class ManiSkillLayout(Hdf5Layout):
    """traj_N, with a JSON file of the same name beside it."""

    def _index(self, file: h5py.File) -> None:
        self.names = sorted((n for n in members(file) if n.startswith("traj_")), key=natural)
        beside = self.path.with_suffix(".json")
        there = os.path.lexists(beside)
        metadata = read_metadata(path_within(beside.parent, beside.name)) if there else {}
        settings = dig(metadata, "env_info", "env_kwargs")
        if isinstance(episodes := metadata.get("episodes"), list):
            steps = [count(dig(episode, "elapsed_steps")) for episode in episodes]
            total = None if None in steps else sum(filter(None, steps))
            self.declared = DeclaredStats(len(episodes), total)
        task, mode = (
            text(dig(metadata, "env_info", "env_id")),
            text(dig(settings, "control_mode")),
        )
        note = f"Its task is {task or 'not named'}, and its control mode {mode or 'not named'}."
        self.dialect = Dialect(
            "ManiSkill HDF5",
            "obs",
            final=True,
            integer_depth="mm",
            fps=number(dig(settings, "sim_config", "control_freq")),
            control=mode,
            source=_SOURCES.get(text(metadata.get("source_type")), Source.UNKNOWN),
            notes=[note if there else f"{beside.name} is missing, which gives the control mode."],
        )

    def table(self, number: int) -> EpisodeTable:
        return EpisodeTable(columns(child(self.file, self.names[number])), self.dialect)


class D4rlLayout(Hdf5Layout):
    """D4RL's arrays, with all the episodes end to end."""

    def _index(self, file: h5py.File) -> None:
        found = columns(file, without=["metadata"])
        marks = [name for name in ("terminals", "timeouts") if name in found]
        if not marks or not all(found[m].numeric and found[m].width == 1 for m in marks):
            raise HoneError("its terminals and timeouts must have one number for each step")
        self._rows = rows = len(found[marks[0]])
        if rows > MAX_ROWS:
            raise HoneError(f"it has {rows:,} steps, and the limit is {MAX_ROWS:,}. Split it")
        for name, array in found.items():
            groups = ("observations", "next_observations", "images", "actions", "rewards", *marks)
            extra_row = name.startswith("next_") and len(array) == rows + 1
            if len(array) != rows and not extra_row and any(under(name, group) for group in groups):
                raise HoneError(
                    f"{name} has {len(array):,} rows and {marks[0]} {rows:,}. Make them equal"
                )
        self.dialect = Dialect("D4RL HDF5", "observations", header=attribute(file, "hone") or None)
        valid = found.get("infos/valid") if self.dialect.header else None
        self._cut([found[name] for name in marks], valid if valid and len(valid) == rows else None)
        if "timeouts" not in found:
            self.dialect.notes.append("It has no timeouts, so only terminals end its episodes.")

    def _cut(self, marks: list[LazyColumn], valid: LazyColumn | None) -> None:
        self._edges = [0]
        for first in range(0, self._rows, _BLOCK):
            stop = min(first + _BLOCK, self._rows)
            ended = np.any([mark.read(first, stop).reshape(-1) != 0 for mark in marks], 0)
            ended[-1] |= stop == self._rows
            if valid and valid.width == 1:
                for at, held_out in enumerate(valid.read(first, stop)[ended], len(self._edges) - 1):
                    self.splits.setdefault("valid" if held_out else "train", []).append(at)
            self._edges += (first + np.flatnonzero(ended) + 1).tolist()
            if len(self._edges) > MAX_EPISODES + 1:
                raise HoneError(f"it has more than {MAX_EPISODES:,} episodes, the limit. Split it")
        self.names = [f"episode {at}" for at in range(len(self._edges) - 1)]

    @cached_property
    def _columns(self) -> dict[str, LazyColumn]:
        found = columns(self.file, without=["metadata"])
        for name, array in found.items():
            before = found.get(name.removeprefix("next_"))
            if before and len(before) == self._rows == len(array) - 1:
                found[name] = successors(before, array) or array
        return {name: array for name, array in found.items() if len(array) == self._rows}

    def table(self, number: int) -> EpisodeTable:
        first, stop = self._edges[number : number + 2]
        found = {name: array.window(first, stop) for name, array in self._columns.items()}
        array = found.get("infos/episode") if self.dialect.header else None
        kept = child(child(self.file, "metadata"), "hone") if array and array.width == 1 else None
        if not (array and isinstance(kept, h5py.Dataset) and kept.ndim == 1):
            return EpisodeTable(found, self.dialect)
        row = int(array.read(0, 1).item())
        return EpisodeTable(found, self.dialect, kept=text(column(kept).read(row, row + 1)) or None)

    def close(self) -> None:
        vars(self).pop("_columns", None)
        super().close()
