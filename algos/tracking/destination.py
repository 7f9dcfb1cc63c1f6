"""A command's output folder, written atomically. It replaces only what Hone itself wrote."""

import filecmp
import os
import re
import shutil
import threading
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from types import FrameType
from typing import ClassVar

from algos.tracking import manifest
from algos.tracking.progress import say
from algos.tracking.signals import Stopped, handled_by
from vla.data.card import DOC_FILES
from vla.data.formats.opening import open_dataset
from vla.data.reading import Reading
from vla.data.selection import SPLITS
from vla.data.store import INDEX
from vla.errors import HoneError
from vla.files import PARTIAL, FileLock, cannot_write

HDF5_FILE = "data.hdf5"
_PARTS = {
    INDEX: {INDEX, "episodes", SPLITS, "run.json", "config.yaml", "summary.json"},
    "meta/info.json": {"meta", "data", "videos", "images"},
    "data/metadata.json": {"data"},
    HDF5_FILE: {HDF5_FILE},
}
"""The file that marks each kind of dataset, and its folder's contents besides DOC_FILES."""
_NESTED = re.compile(
    r"episodes/\d+\.safetensors"
    r"|meta/((info|stats|hone)\.json|(tasks|episodes|episodes_stats|hone)\.jsonl|tasks\.parquet)"
    r"|(data|meta/episodes)/chunk-\d+/(file-|episode_)\d+\.parquet"
    r"|videos/([^/]+/chunk-\d+/file-|chunk-\d+/[^/]+/episode_)\d+\.mp4"
    r"|images/[^/]+/episode[-_]\d+/frame[-_]\d+\.png"
    r"|data/(metadata\.json|main_data\.hdf5|\d+/(metadata\.json|part-\d+\.arrow))"
)
"""What the subfolders of those kinds hold."""
_KEPT = re.compile(r"\.gitattributes|(.*\.)?previous(-\d+)?(\.\w+)?")
_FIX = "Nothing was changed. Choose another out=."


@dataclass
class Destination:
    path: Path
    """Absolute, with links resolved."""
    overwrite: bool
    single: bool = False
    """Whether it is one file, with its card and licences beside it, in place of a folder."""
    besides: Collection[str] = ()
    """What else the command puts in the folder."""
    editable: ClassVar[Collection[str]] = DOC_FILES
    """Those of its files that people change by hand."""

    def doc_file(self, name: str) -> Path:
        return self.path.with_name(f"{self.path.name}.{name}") if self.single else self.path / name

    @property
    def manifest(self) -> Path:
        if self.single:
            return self.path.with_name(f".{self.path.name[:200]}{manifest.NAME}")
        return self.path / manifest.NAME

    def files(self) -> dict[str, Path]:
        """All that writing here would remove, by name."""
        if self.single:
            paths = {HDF5_FILE: self.path} | {name: self.doc_file(name) for name in DOC_FILES}
            return {name: path for name, path in paths.items() if os.path.lexists(path)}
        found = manifest.files_in(self.path) if self.path.exists() else {}
        return {name: path for name, path in found.items() if not self.is_kept(name)}

    def names(self) -> set[str]:
        """Of what is directly in the folder, and is neither ignored nor kept."""
        names = set(os.listdir(self.path)) - {".cache"}  # `files` has any of the user's in that.
        return {name for name in names if not (manifest.is_ignored(name) or self.is_kept(name))}

    def check(self, sources: Sequence[Path], read: Sequence[Path] = ()) -> None:
        """Raise unless it may be written. `read` are the `sources`' own episodes, as in a run."""
        try:
            self._check(sources, read)
        except OSError as error:
            raise cannot_write(self.path, error) from error

    def _check(self, sources: Sequence[Path], read: Sequence[Path]) -> None:
        out = self.path
        if out.exists() and out.is_dir() == self.single:
            raise HoneError(f"{out} is {'a' if self.single else 'not a'} folder. {_FIX}")
        taken = out.exists() and (self.single or not all(map(manifest.is_ignored, os.listdir(out))))
        for source in (*sources, *read) if taken else read:
            if _within(out, source) or _within(source, out):
                raise HoneError(f"{out} is, holds or lies within the source {source}. {_FIX}")
        if os.path.ismount(out) or _within(Path.cwd(), out):
            raise HoneError(f"{out} is in use, as a mount or by your shell. Give a folder in it.")
        if taken and (why := self.why_not_replaceable()):
            raise HoneError(f"{out} exists and {why}, so it is never overwritten. {_FIX}")
        there = [out] if taken else [*filter(os.path.lexists, map(self.doc_file, DOC_FILES))]
        if there and not self.overwrite:
            raise HoneError(f"{there[0]} exists. Choose another out=, or add overwrite=true.")
        if foreign := self._foreign_files():
            raise HoneError(
                f"{', '.join(foreign[:3])}{f' and {len(foreign) - 3} more' * bool(foreign[3:])}: "
                f"not as Hone wrote {out}, and so never overwritten. Nothing was changed. Move "
                "away or delete what was added or edited, or choose another out=."
            )

    def _foreign_files(self) -> list[str]:
        """The files that someone has added or changed."""
        fingerprints, files = manifest.read(self.manifest), self.files()
        if fingerprints is None:  # Then those that may have been edited are kept, by `_commit`.
            changed = (
                n for n in files if files[n].is_symlink() or ("/" in n and not self.holds(n))
            )
        else:
            changed = (n for n in files if not manifest.is_unchanged(files[n], fingerprints.get(n)))
        return [str(files[name]) for name in changed]

    def holds(self, name: str) -> bool:
        """Whether the command writes such a file into a subfolder."""
        return bool(_NESTED.fullmatch(name))

    def is_kept(self, name: str) -> bool:
        """Whether such a file goes from the old folder into the one that replaces it."""
        return "/" not in name and bool(_KEPT.fullmatch(name))

    def why_not_replaceable(self) -> str:
        """Why what is there may never be replaced, if it may not."""
        if not self.single:
            marks = [mark for mark in _PARTS if (self.path / mark).is_file()]
            if not marks:
                return "is no dataset of a kind that Hone writes"
            if strays := self.names() - _PARTS[marks[0]] - {*DOC_FILES, *self.besides}:
                return f"holds {min(strays)}, which is no part of a dataset"
        if manifest.read(self.manifest) is not None:
            return ""
        try:
            open_dataset(self.path, Reading(frames=False)).close()
        except HoneError:
            return "is no dataset that Hone can read"
        return ""

    @contextmanager
    def staged(self, sources: Sequence[Path]) -> Iterator[tuple["Destination", Callable[[], None]]]:
        """Yields a hidden staging folder, which replaces this one if the block succeeds.

        With it comes a function to call often, which raises if Ctrl-C or SIGTERM has come.
        """
        out = self.path
        stage = out.with_name(f".{out.name[:48]}.{os.getpid()}{PARTIAL}")
        made = [folder for folder in out.parents if not os.path.exists(folder)]
        new = Destination(stage / "new", False, self.single)
        with _signals() as (check_stop, committing):
            try:
                out.parent.mkdir(parents=True, exist_ok=True)
                _clear_abandoned(stage)
                (stage if self.single else new.path).mkdir(parents=True)
                with FileLock(stage):
                    yield new, check_stop
                    manifest.write(new.manifest, new.files())
                    for file in filter(Path.is_file, stage.rglob("*")):
                        with file.open("rb+") as written:
                            os.fsync(written.fileno())
                    self.check(sources)  # Much may have happened meanwhile.
                    committing.set()
                    check_stop()
                    self._commit(new, stage / "old")
            except OSError as error:
                raise cannot_write(out, error) from error
            except KeyboardInterrupt as stop:
                stop.add_note("Nothing was written.")
                raise
            finally:
                committing.set()
                shutil.rmtree(stage, ignore_errors=True)
                with suppress(OSError):
                    for folder in made:
                        folder.rmdir()

    def _commit(self, new: "Destination", trash: Path) -> None:
        out = self.path
        self._keep(new)
        if self.single:
            new.manifest.replace(self.manifest)
        for name in DOC_FILES if self.single else ():
            self.doc_file(name).unlink(missing_ok=True)
            if new.doc_file(name).exists():
                new.doc_file(name).replace(self.doc_file(name))
        if self.single or not (out.exists() and any(out.iterdir())):
            new.path.replace(out)
            return
        # Under a visible name, so that a kill between these lines loses nothing.
        old = out.rename(out.with_name(f"{out.name[:48]}.replaced-{os.getpid()}"))
        try:
            new.path.rename(out)
        except OSError:
            old.rename(out)
            raise
        old.rename(trash)

    def _keep(self, new: "Destination") -> None:
        """Copy over the files to keep: with no manifest, all that may have been edited."""
        home = self if self.single else new
        for name in filter(self.is_kept, os.listdir(self.path) if self.path.is_dir() else ()):
            if (file := self.path / name).is_symlink() or not file.is_dir():
                shutil.copy2(file, new.doc_file(name), follow_symlinks=False)
        for name in self.editable if manifest.read(self.manifest) is None else ():
            if not (old := self.doc_file(name)).is_file() or (
                new.doc_file(name).is_file() and filecmp.cmp(old, new.doc_file(name), shallow=False)
            ):
                continue
            stem, suffix = os.path.splitext(name)
            names = (f"{stem}.previous{f'-{n}' * (n > 1)}{suffix}" for n in count(1))
            free = next(one for one in names if not os.path.lexists(home.doc_file(one)))
            shutil.copy2(old, home.doc_file(free))
            say(f"The old {name} may have been edited, and is kept as {self.doc_file(free)}.")


def real_path(path: str | Path) -> Path:
    """`path` as a Destination takes it: absolute, with links resolved."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def _within(path: Path, folder: Path) -> bool:
    """By inode, since some file systems ignore case."""
    target = Path(os.path.realpath(path))
    above = filter(os.path.exists, (target, *target.parents))
    return os.path.exists(folder) and any(os.path.samefile(one, folder) for one in above)


def _clear_abandoned(stage: Path) -> None:
    """Remove what killed commands with the same `out` have left."""
    pattern = rf"{re.escape(stage.name.rsplit('.', 2)[0])}\.[0-9]+{re.escape(PARTIAL)}"
    for name in os.listdir(stage.parent):
        if re.fullmatch(pattern, name):
            with suppress(OSError), FileLock(stage.with_name(name), wait=False) as lock:
                if lock.held or name == stage.name:
                    shutil.rmtree(stage.with_name(name))


@contextmanager
def _signals() -> Iterator[tuple[Callable[[], None], threading.Event]]:
    """A first signal waits for the function, since h5py's finalisers can swallow an exception.

    A second raises at once, unless the event is set.
    """
    received: list[int] = []
    committing = threading.Event()

    def check_stop() -> None:
        if received:
            raise Stopped(received[0])

    def handle(number: int, frame: FrameType | None) -> None:
        received.append(number)
        if len(received) > 1 and not committing.is_set():
            raise Stopped(number)

    with handled_by(handle):
        yield check_stop, committing
