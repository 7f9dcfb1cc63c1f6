"""Batches of tensors in a temporary file, from which single rows are read."""

import os
import tempfile
import weakref
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from vla.files import cannot_write
from vla.policy import Tensors


class RowFile:
    """The file has no name, so it goes with this object or its process, however that ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        except OSError as error:
            raise cannot_write(folder, error) from error
        weakref.finalize(self, self._file.close)

    def add(self, tensors: Tensors) -> "FileRows":
        columns = [_as_bytes(tensor) for tensor in tensors.values()]
        offset = self._file.tell()
        try:
            self._file.write(torch.cat(columns, 1).numpy().data)
            self._file.flush()
        except OSError as error:
            raise cannot_write(self._folder, error) from error
        layout = {name: (own.shape[1:], own.dtype) for name, own in tensors.items()}
        return FileRows(self, offset, layout)

    def read_into(self, row: Tensor, offset: int) -> None:
        os.preadv(self._file.fileno(), [row.numpy().data], offset)


@dataclass(frozen=True)
class FileRows:
    file: RowFile
    offset: int
    layout: dict[str, tuple[torch.Size, torch.dtype]]
    """The shape and dtype of one row of each tensor."""

    def __getitem__(self, rows: Tensor) -> Tensors:
        sizes = [shape.numel() * dtype.itemsize for shape, dtype in self.layout.values()]
        data = torch.empty(len(rows), sum(sizes), dtype=torch.uint8)
        for place, row in zip(data, rows.tolist(), strict=True):
            self.file.read_into(place, self.offset + row * len(place))
        found = {}
        for (name, (shape, dtype)), part in zip(
            self.layout.items(), data.split(sizes, 1), strict=True
        ):
            found[name] = torch.empty(len(rows), *shape, dtype=dtype)
            _as_bytes(found[name]).copy_(part)
        return found


def _as_bytes(tensor: Tensor) -> Tensor:
    """[N, bytes]. It shares the memory of a contiguous tensor on the CPU."""
    return tensor.cpu().contiguous().view(-1).view(torch.uint8).view(len(tensor), -1)
