"""Say what a dataset holds, by its frames, and what is wrong with it."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Annotated, Any

import numpy as np

from algos.tracking import progress
from vla.config import NonNegative
from vla.data.dataset import Dataset, Frames, MissingFramesError
from vla.data.episode import Episode
from vla.data.formats.opening import open_dataset
from vla.data.reading import Reading
from vla.data.selection import Filter, held_out, no_episodes_error, select_episodes
from vla.data.statistics import DatasetStats
from vla.errors import HoneError
from vla.files import write_text
from vla.words import counted

_BRIEF = ("episodes", "frames", "fps", "tasks", "action_q01", "action_q99", "page")
_LISTED = 10
_Film = Callable[[Episode, Frames], bytes]


@dataclass
class InspectConfig:
    src: str
    """A dataset in any format that Hone reads, or a run folder."""
    json: bool = False
    """Print only a JSON object, which then has every statistic."""
    out: str | None = None
    """A page to browse episodes in: a file in .html, or else a folder for report.html."""
    show: Annotated[int, NonNegative] = 12
    """How many episodes the page plays. They are spread evenly over the dataset."""
    only: Filter = field(default_factory=Filter)
    read: Reading = field(default_factory=Reading)


def inspect_dataset(config: InspectConfig) -> dict[str, Any]:
    say = (lambda _: None) if config.json else progress.say
    file, shown = None, list[str]()
    if config.out:
        from algos.reports import dataset_page

        file = dataset_page.claim(config.out)
    with open_dataset(config.src, config.read) as dataset:
        say(dataset.describe())
        numbers: Sequence[int] = range(len(dataset))
        if filters := config.only.words():
            numbers = select_episodes([dataset], config.only)[0].numbers
        survey, missing, valid = DatasetStats(dataset.spec), dict[int, str](), held_out(dataset)
        places = np.linspace(0, len(numbers) - 1, min(config.show, len(numbers))).round()
        due = places.tolist()[::-1] if file else []
        quiet = nullcontext(lambda count, note: None)
        with quiet if config.json else progress.bar("read", len(numbers)) as advance:
            for place, number in enumerate(numbers):
                is_shown = bool(due) and place >= due[-1]
                encode = partial(dataset_page.film_of, dataset) if is_shown else None
                for episode, film in _read(dataset, number, missing, encode):
                    survey.add(dataset.labels[number], episode)
                    if is_shown:
                        due.pop()
                        view = film or missing.get(number)
                        shown.append(
                            dataset_page.episode(dataset, number, episode, view, not shown)
                        )
                advance(place + 1, f"{survey.frames:,} frames")
    if not survey.frames:
        raise no_episodes_error([dataset], config.only)
    wrong = [] if filters or config.read.degrees else list(survey.disagreements(dataset.declared))
    findings = [*_lacks(missing), *wrong, *survey.findings()]
    result = _summary(dataset, survey) | {
        "valid": len(valid.intersection(numbers) - dataset.skipped.keys()),
        "missing_frames": [dataset.labels[number] for number in missing],
        "wrong_metadata": wrong,
        "findings": findings,
    }
    say("\n".join(filter(None, [dataset.skip_log(), *_lines(survey), *findings])))
    if file:
        write_text(file, dataset_page.whole(dataset, survey, findings, shown, filters))
        result["page"] = os.path.abspath(file)
        say(f"Page: {file}")
    return result if config.json else {key: result[key] for key in _BRIEF if key in result}


def _read(
    dataset: Dataset, number: int, missing: dict[int, str], encode: _Film | None
) -> Iterator[tuple[Episode, bytes | None]]:
    """The episode without frames, and its video, unless it is skipped. Each frame is decoded once,
    and none is kept. If they are missing, `missing` is told why."""
    if number in dataset.skipped:
        return
    try:
        episode, frames = dataset.stream(number)
        film = encode(episode, frames) if encode and len(episode.frame_steps) else None
        deque(frames, 0)
        yield episode, film
    except MissingFramesError as error:
        for _, episode in dataset.episodes([number], frames=False):
            missing[number] = str(error)
            yield episode, None
    except HoneError as error:
        if not dataset.reading.skip_bad:
            fix = "Mend it, or add read.skip_bad=true to leave out such episodes."
            raise HoneError(f"{error} {fix}") from error
        dataset.skipped[number] = str(error)


def _lacks(missing: dict[int, str]) -> Iterator[str]:
    if missing:
        yield (
            f"Videos are missing in {counted(len(missing), 'episode')}, whose numbers count all "
            f"the same. The first is {next(iter(missing.values()))}"
        )


def _summary(dataset: Dataset, survey: DatasetStats) -> dict[str, Any]:
    spec, lengths, clock = survey.spec, survey.lengths, survey.clock
    summary: dict[str, Any] = {
        "format": dataset.format,
        "episodes": len(lengths),
        "frames": survey.frames,
        "fps": spec.control_hz if dataset.has_rate else None,
        "tasks": [task for task in survey.tasks if task],
        "task_episodes": {task: own.total() for task, own in survey.tasks.items() if task},
        "lengths": {"min": min(lengths), "median": float(np.median(lengths)), "max": max(lengths)},
        "success": {name: survey.verdicts[name] for name in ("succeeded", "failed", "unknown")},
        "endings": survey.endings,
        "sources": survey.sources,
        "policy_versions": sorted(survey.versions),
        "cameras": {camera.name: [camera.height, camera.width] for camera in spec.cameras},
    }
    for part, columns in survey.columns.items():
        own = {"names": columns.names, **columns.measures(), "constant": columns.constant}
        summary |= {f"{part}_{name}": values for name, values in own.items()}
    return summary | {
        "exact_quantiles": all(columns.exact for columns in survey.columns.values()),
        "gaps": clock.gaps if clock.rate else None,
        "longest_gaps": [asdict(gap) for gap in clock.longest],
        "mapping": dataset.mapping,
        "notes": dataset.notes,
        "skipped": [why for _, why in sorted(dataset.skipped.items())],
    }


def _lines(survey: DatasetStats) -> Iterator[str]:
    yield from (f"{title:<16} {text}" for title, text in survey.overview().items())
    tasks = sorted(survey.tasks.items(), key=lambda item: -item[1].total())
    for place, (task, own) in enumerate(tasks[:_LISTED]):
        words = f"of {task!r}" if task else "with no instruction"
        yield f"{'Tasks' * (not place):<16} {own.total():,} {words}"
    if len(tasks) > _LISTED:
        yield f"{'':<16} and {counted(len(tasks) - _LISTED, 'more task')}"
    width = max(len(name) for own in survey.columns.values() for name in ("action", *own.names))
    for part, columns in survey.columns.items():
        measures = columns.measures()
        if columns.names:
            yield f"{part.title():<{width + 2}}" + "".join(f"{name:>11}" for name in measures)
        for i, name in enumerate(columns.names):
            yield f"  {name:<{width}}" + "".join(f"{own[i]:>11.4g}" for own in measures.values())
        if not columns.exact:
            yield "  Its quantiles are those of a sample of the frames."
