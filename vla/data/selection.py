"""Which episodes of some datasets to take, and which of those to hold out."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Literal

import numpy as np

from vla.data.dataset import Dataset
from vla.data.episode import Episode, Source
from vla.errors import HoneError, suggest
from vla.files import write_json

Actor = Literal["policy", "expert", "operator"]
SPLITS = "splits.json"
"""In Hone's own store: the file names of the episodes that are held out, under "valid"."""
_HELD_OUT = ("valid", "val", "validation", "test", "eval")


@dataclass
class Filter:
    task: tuple[str, ...] = ()
    """Keep episodes with this instruction or task name; * matches any text. It may repeat."""
    success: bool | None = None
    """Keep only successes (true) or only failures (false). Unlabelled episodes are neither."""
    source: Actor | None = None
    """Keep episodes in which this source (policy, expert or operator) chose an action."""
    without: Actor | None = None
    """Keep episodes in which this source (policy, expert or operator) chose no action."""
    version: str | None = None
    """Keep episodes of these policy versions, as in 3 or 0,10-19 or 40- for all from 40."""
    episodes: str | None = None
    """Keep episodes by the numbers in their names, as in 3 or 0,10-19 or 40-."""
    split: Literal["train", "valid"] | None = None
    """Keep only the dataset's own training split, or only its validation split."""

    def __post_init__(self) -> None:
        _ranges(self.version, "version")
        _ranges(self.episodes, "episodes")

    def overrides(self) -> list[str]:
        """The filters that are set, as on a command line."""
        rest = {k: v for k, v in vars(self).items() if k != "task" and v is not None}
        return [f"only.task={task}" for task in self.task] + [
            f"only.{key}={str(value).lower()}" for key, value in rest.items()
        ]

    def passes(self, episode: Episode) -> bool:
        """By all filters but `episodes` and `split`, which apply before it is read."""
        actors = {source.name.lower() for source in Source if source in episode.sources}
        return (
            (not self.task or any(_matches(task, _tasks(episode)) for task in self.task))
            and self.success in (None, episode.success)
            and (self.source is None or self.source in actors)
            and self.without not in actors
            and _among(episode.policy_version, self.version)
        )


@dataclass
class EpisodeSelection:
    """The episodes that are taken from one dataset."""

    dataset: Dataset
    numbers: list[int]
    valid: set[int] = field(default_factory=set)
    """Those of them that are held out."""


def select_episodes(datasets: Sequence[Dataset], only: Filter) -> list[EpisodeSelection]:
    """Reads no frames. It raises if nothing is left, or if `only.task` matches no episode."""
    selections, tasks = [], set[str]()
    for dataset in datasets:
        valid, numbers = held_out(dataset), []
        wanted = [
            number
            for number, label_number in enumerate(label_numbers(dataset))
            if _among(label_number, only.episodes)
            and only.split in (None, "valid" if number in valid else "train")
        ]
        for number, episode in dataset.episodes(wanted, frames=False):
            tasks.update(_tasks(episode) if only.task else ())
            if only.passes(episode):
                numbers.append(number)
        selections.append(EpisodeSelection(dataset, numbers, valid.intersection(numbers)))
    for task in only.task if tasks else ():
        if not _matches(task, tasks):
            known = sorted(tasks)
            hint = suggest(task, known)
            hint = hint if len(hint) < 1000 else suggest(task, known[:10])
            raise HoneError(f"only.task: no episode has the task {task!r}. {hint}")
    if not any(selection.numbers for selection in selections):
        raise no_episodes_error(datasets, only)
    return selections


def no_episodes_error(datasets: Sequence[Dataset], only: Filter) -> HoneError:
    names = ", ".join(str(dataset.path) for dataset in datasets)
    cause = "can be read. Repair them."
    if filters := " ".join(only.overrides()):
        cause = f"is left by {filters}. See what there is with hone inspect-dataset."
    skips = [line for dataset in datasets for line in dataset.skip_log().splitlines()]
    return HoneError("\n".join([f"No episode of {names} {cause}", *skips[:10]]))


def split(selections: Sequence[EpisodeSelection], fraction: float, seed: int) -> None:
    """Hold out a random `fraction` of all the episodes, in place of the datasets' own splits."""
    while True:
        _draw(selections, fraction, seed)
        for selection in (one for one in selections if one.dataset.reading.skip_bad):
            held = selection.dataset.episodes(sorted(selection.valid))
            bad = selection.valid - {number for number, _ in held}
            selection.numbers = [number for number in selection.numbers if number not in bad]
        if all(selection.valid <= set(selection.numbers) for selection in selections):
            return


def _draw(selections: Sequence[EpisodeSelection], fraction: float, seed: int) -> None:
    every = [(selection, number) for selection in selections for number in selection.numbers]
    if fraction and len(every) < 2:
        raise HoneError(f"valid={fraction:g} needs two episodes, and there is one. Leave it out.")
    count = min(max(round(fraction * len(every)), 1), len(every) - 1) if fraction else 0
    for selection in selections:
        selection.valid.clear()
    for index in np.random.default_rng(seed).permutation(len(every))[:count]:
        selection, number = every[index]
        selection.valid.add(number)


def label_numbers(dataset: Dataset) -> Sequence[int]:
    """The last number in each episode's name, unless those repeat. Then they count from 0."""
    found = [re.findall(r"[0-9]{1,18}", label) for label in dataset.labels]
    numbers = [int(digits[-1]) for digits in found if digits]
    return numbers if len(set(numbers)) == len(dataset) else range(len(dataset))


def held_out(dataset: Dataset) -> set[int]:
    """The episodes that the dataset itself keeps from training."""
    return {number for name in _HELD_OUT for number in dataset.splits.get(name, ())}


def hold_out(store: Path, names: Sequence[str]) -> None:
    """Mark some episodes of Hone's own store, by their files' names."""
    write_json(store / SPLITS, {"valid": names})


def _tasks(episode: Episode) -> list[str]:
    return [*episode.instructions, *([episode.start.task] if episode.start else [])]


def _matches(pattern: str, tasks: Iterable[str]) -> bool:
    stars_only = re.sub(r"[?[]", r"[\g<0>]", pattern)
    return any(fnmatchcase(task, stars_only) for task in tasks)


def _among(number: int | None, text: str | None) -> bool:
    if text is None or number is None:
        return text is None
    return any(low <= number <= high for low, high in _ranges(text, ""))


def _ranges(text: str | None, key: str) -> list[tuple[int, float]]:
    ranges = []
    for part in [] if text is None else text.strip("[]").split(","):
        found = re.fullmatch(r"([0-9]{1,18})(-([0-9]{0,18}))?", part.replace(" ", ""))
        if not found or int(found[3] or found[1]) < int(found[1]):
            raise HoneError(f"{key} must be numbers or ranges, as in 0,10-19,40- and not {text!r}.")
        ranges.append((int(found[1]), np.inf if found[3] == "" else int(found[3] or found[1])))
    return ranges
