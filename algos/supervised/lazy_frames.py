"""Going through a dataset's episodes without decoding their frames."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

from algos.supervised.dataset_split import DatasetSplit
from vla.data.episode import Episode
from vla.errors import HoneError


def with_lazy_frames(
    episodes: Iterable[Episode],
) -> Iterator[tuple[Episode, Callable[[], Episode] | None]]:
    """Each episode of a DatasetSplit without its frames, and a function that reads it with them.

    Any other episodes come as they are, with None.
    """
    if not (isinstance(episodes, DatasetSplit) and episodes.spec.cameras):
        yield from ((episode, None) for episode in episodes)
        return
    for dataset, numbers in episodes.parts:
        aligned = episodes.alignment(dataset)
        for number in (number for number in numbers if number not in dataset.skipped):
            alone = replace(episodes, parts=((dataset, [number]),))
            found: Iterable[Episode]
            try:
                found = [episodes.prepared(aligned(dataset.stream(number)[0]))]
            except HoneError:  # Reading it whole skips it, or raises with what to do about it.
                found = alone
            yield from ((replace(episode, frames={}), partial(_only, alone)) for episode in found)


def _only(single: DatasetSplit) -> Episode:
    (episode,) = single
    return episode
