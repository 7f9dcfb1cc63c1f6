"""Names a Git LFS pointer as the cause, where a file of a dataset could not be read."""

from contextlib import suppress
from pathlib import Path

from vla.files import refuse_lfs_pointer


def refuse_pointer(file: Path) -> None:
    with suppress(OSError):
        if file.is_file():
            with file.open("rb") as data:
                refuse_lfs_pointer(data.read(40), str(file))
