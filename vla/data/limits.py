"""What a dataset's files may ask of a reader: limits on sizes, on paths and on their JSON."""

import math
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vla.config import TARGET
from vla.errors import HoneError
from vla.files import parse_json
from vla.spec import Camera

MAX_EPISODES, MAX_STEPS, MAX_WIDTH, MAX_SIDE = 1_000_000, 100_000, 4096, 8192
MAX_FRAME_BYTES = 4 * 2**30
"""Of one episode, decoded and resized."""


def step_bytes(cameras: Iterable[Camera]) -> int:
    """Of one decoded frame of each."""
    return sum(math.prod(camera.shape) * np.dtype(camera.dtype).itemsize for camera in cameras)


def require_size(
    steps: int, width: int = 0, cameras: Sequence[Camera] = (), hint: str = ""
) -> None:
    """Refuse an episode of `steps` rows of `width` numbers, with frames, if it is too large."""
    if steps > MAX_STEPS or width > MAX_WIDTH:
        raise HoneError(
            f"it has {steps:,} steps of {width:,} numbers, and the limits are {MAX_STEPS:,} and "
            f"{MAX_WIDTH:,}. Cut it shorter, or choose fewer columns with read.state={hint}"
        )
    if (size := steps * step_bytes(cameras)) > MAX_FRAME_BYTES:
        raise HoneError(
            f"its frames would take {size / 2**30:.1f} GiB, and the limit is "
            f"{MAX_FRAME_BYTES >> 30}. Set read.image_size=, or choose some with read.cameras{hint}"
        )


def untrusted_json(text: str | bytes) -> Any:
    """A dataset's JSON, less any key by which `build` would import a class. Raises ValueError."""
    return parse_json(text, without=TARGET)


def path_within(root: Path, relative: str) -> Path:
    """The file that a dataset's metadata names, unless that, or a link, leads out of `root`."""
    if "\0" not in relative:
        home, target = (Path(os.path.realpath(path)) for path in (root, root / relative))
        # The Hugging Face cache is made of links from snapshots/REVISION/ into blobs/.
        blobs = [folder.with_name("blobs") for folder in home.parents if folder.name == "snapshots"]
        # A blob may be a link in turn, into the blobs/XX/ that the cache's repositories share.
        shared = [folder.parent.parent / "blobs" for folder in blobs]
        cached = target.parent in blobs or target.parent.parent in shared
        plain = not os.path.isabs(relative) and ".." not in Path(relative).parts
        if plain and (target.is_relative_to(home) or cached):
            return root / relative
    raise HoneError(
        f"{relative!r} leads outside the dataset's folder, {root}, and Hone reads no such path. "
        "Move the file in, and correct the metadata or the link."
    )
