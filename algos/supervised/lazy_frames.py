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
    """Those of a Corpus come with their `frame_steps` alone, and with what reads them whole.

    Any others come as they are.
    """
    if not (isinstance(episodes, DatasetSplit) and episodes.spec.cameras):
        yield from ((episode, None) for episode in episodes)
        return
    for dataset, numbers in episodes.parts:
        for number in numbers:
            alone = replace(episodes, parts=((dataset, [number]),))
            try:
                steps = dataset.stream(number)[0].frame_steps
            except HoneError:  # Reading it whole skips it, or raises with what to do about it.
                found: Iterable[Episode] = alone
            else:
                found = (replace(own, frame_steps=steps) for own in alone.episodes(frames=False))
            yield from ((replace(own, frames={}), partial(_only, alone)) for own in found)


def _only(corpus: DatasetSplit) -> Episode:
    (episode,) = corpus
    return episode
