"""A control rate that a file does not tell must be asked for, before anything records it."""

from vla.data.dataset import Dataset
from vla.data.formats.table_reader import TableDataset
from vla.data.merging import MergedDataset
from vla.errors import HoneError


def tells_rate(dataset: Dataset) -> bool:
    """If not, the `control_hz` of its Spec is only good for showing it."""
    if isinstance(dataset, MergedDataset):
        return all(map(tells_rate, dataset.parts))
    return not isinstance(dataset, TableDataset) or dataset.tells_rate


def require_rate(dataset: Dataset) -> None:
    for part in dataset.parts if isinstance(dataset, MergedDataset) else [dataset]:
        if not tells_rate(part):
            raise HoneError(
                f"{part.path} does not tell its control rate, and its actions mean something else "
                "at any other. Give the actions a second as read.fps=, such as read.fps=20."
            )
