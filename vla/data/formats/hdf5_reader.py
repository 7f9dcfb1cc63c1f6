"""HDF5 demonstrations: robomimic, robosuite, LIBERO, ManiSkill, D4RL, ALOHA. A file or a folder."""

import re
from bisect import bisect_right
from pathlib import Path

import h5py

from vla.data.dataset import DeclaredStats
from vla.data.formats.hdf5_aloha import AlohaLayout
from vla.data.formats.hdf5_files import child, members, open_file
from vla.data.formats.hdf5_layouts import D4rlLayout, Hdf5Layout, ManiSkillLayout, RobomimicLayout
from vla.data.formats.opening import HDF5
from vla.data.formats.table_reader import TableDataset
from vla.data.formats.tables import EpisodeTable, natural, prefix_errors
from vla.data.limits import path_within
from vla.errors import HoneError


class Hdf5Dataset(TableDataset):
    _open: Hdf5Layout | None = None
    """One file is open at a time."""

    def _index(self) -> None:
        folder = self.path.is_dir()
        labels: list[str] = []
        self._firsts: list[int] = []
        self._parts: list[Hdf5Layout | HoneError] = []
        for file in _files(self.path) if folder else [self.path]:
            self._firsts.append(len(labels))
            try:
                with prefix_errors(file):
                    part = _open_layout(path_within(self.path, file.name) if folder else file)
            except HoneError as error:
                if not folder:
                    raise
                if not self.reading.skip_bad:
                    raise HoneError(
                        f"{error} Or add read.skip_bad=true to leave it out."
                    ) from error
                # It stands as one bad episode, so that it is listed with the others.
                self._parts.append(HoneError(str(error).removeprefix(str(file)).lstrip(": ")))
                labels.append(file.name)
                continue
            self._parts.append(part)
            for split, numbers in part.splits.items():
                self.splits.setdefault(split, []).extend(len(labels) + at for at in numbers)
            within = f"{file.name}, " * folder
            labels += [within + name if name else file.stem for name in part.names]
        self.labels = labels
        parts = [part for part in self._parts if isinstance(part, Hdf5Layout)]
        _require_alike(parts)
        self.declared = DeclaredStats(
            _total([part.declared.episodes for part in parts]),
            _total([part.declared.frames for part in parts]),
        )

    def _table(self, number: int) -> EpisodeTable:
        at = bisect_right(self._firsts, number) - 1
        if isinstance(part := self._parts[at], HoneError):
            raise part
        if part is not self._open:
            self.close()
            self._open = part
        return part.table(number - self._firsts[at])

    def close(self) -> None:
        if self._open:
            self._open.close()


def _open_layout(path: Path) -> Hdf5Layout:
    with open_file(path) as file:
        names = members(file)
        if "data" in names and isinstance(child(file, "data"), h5py.Group):
            return RobomimicLayout(path, file)
        if any(re.fullmatch(r"traj_\d+", name) for name in names):
            return ManiSkillLayout(path, file)
        if {"terminals", "timeouts"} & set(names):
            return D4rlLayout(path, file)
        if "action" in names and "qpos" in members(child(file, "observations")):
            return AlohaLayout(path, file)
    if "episode_0" in names:
        raise HoneError("it looks like Minari's. Give the folder that holds data/metadata.json")
    raise HoneError(
        "it has no layout that Hone reads: robomimic's and LIBERO's (data/demo_0), ManiSkill's "
        "(traj_0), D4RL's (actions, terminals) or ALOHA's (action, observations/qpos). "
        f"It holds: {', '.join(names[:12]) or 'nothing'}"
    )


def _files(folder: Path) -> list[Path]:
    files = (f for f in folder.iterdir() if f.suffix.lower() in HDF5 and f.name[0] != ".")
    return sorted(files, key=lambda file: natural(file.name))


def _require_alike(parts: list[Hdf5Layout]) -> None:
    """Actions of the same size may still differ in meaning."""
    fields = {"format": "layout", "fps": "rate", "control": "controller", "header": "Spec"}
    for part in parts[1:]:
        for field, what in fields.items():
            if getattr(part.dialect, field) != getattr(parts[0].dialect, field):
                raise HoneError(
                    f"{parts[0].path} and {part.path.name} differ in their {what}, so they are "
                    "not one dataset. Give one of the files."
                )


def _total(counts: list[int | None]) -> int | None:
    return None if None in counts else sum(filter(None, counts))
