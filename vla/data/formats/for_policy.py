"""Opening a dataset to train on. A robot's recording is resized, as its frames are for a policy."""

import os
from collections.abc import Sequence
from contextlib import ExitStack

from vla.data.dataset import Dataset
from vla.data.formats.native import NativeDataset
from vla.data.formats.opening import Location, open_dataset
from vla.data.merging import MergedDataset
from vla.data.reading import Reading
from vla.spec import Camera


def open_for_policy(
    src: Location | Sequence[Location],
    reading: Reading | None = None,
    cameras: Sequence[Camera] = (),
) -> Dataset:
    """As `open_dataset`, with a robot's recordings at the sizes of a policy's `cameras`.

    Any other camera has the size that policies had when it was recorded.
    """
    if not src:
        return open_dataset(src, reading)
    with ExitStack() as stack:
        sources = [src] if isinstance(src, str | os.PathLike) else src
        parts = [stack.enter_context(open_dataset(own, reading)) for own in sources]
        for part in parts:
            if isinstance(part, NativeDataset):
                part.resize_for(cameras)
        dataset = MergedDataset(parts) if len(parts) > 1 else parts[0]
        stack.pop_all()
    return dataset
