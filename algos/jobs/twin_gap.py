"""Measure the gap between a robot's episodes and its twin, and close it."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass, field
from itertools import count
from pathlib import Path
from typing import Annotated, Any

import cv2
import numpy as np

from algos.cluster.local import ClusterConfig
from algos.reports.markup import write_page
from algos.rollout.video import encode
from algos.tracking import progress
from algos.tracking.folder import RunFolder
from algos.tracking.progress import say
from algos.twin.recorded import RecordedEpisode, read_recorded
from algos.twin.replay import ReplayResult, gap, replay
from sims.twin.description import BACKUP, BACKUPS, FILE
from sims.twin.env import TwinConfig
from sims.twin.model import write
from vla.config import Bound, NonNegative, Positive
from vla.data.reading import Reading
from vla.errors import HoneError, require_extra
from vla.files import write_bytes, write_json

IDENTIFIED = "identified.json"
_METRIC_LABELS = {
    "tool_mm": ("The tool", "{:.1f} mm"),
    "gripper_mm": ("The gripper", "{:.1f} mm"),
    "picture_levels": ("The frames, of 255", "{:.1f}"),
    "same_outcome": ("Same outcome", "{:.0%}"),
}


@dataclass
class FromRobot:
    sim: TwinConfig
    src: str
    """The robot's episodes, in any format that Hone reads."""
    read: Reading = field(default_factory=Reading)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)


@dataclass
class ReplayConfig(FromRobot):
    out: str | None = None
    """A folder for the summary and a report with videos. Without it the gap is only printed."""
    episodes: Annotated[int, Positive] = 20
    """Number of episodes to replay, from the start of the dataset."""
    videos: Annotated[int, NonNegative] = 6
    """Number of episodes to show as videos beside the twin's."""


@dataclass
class IdentifyConfig(FromRobot):
    episodes: Annotated[int, Bound(lambda x: x >= 4, "4 or more")] = 24
    """Number of episodes to use. A quarter are held out, to validate the fit."""


def replay_episodes(config: ReplayConfig) -> dict[str, Any]:
    threads, sim = config.cluster.claim()[0], config.sim
    with ExitStack() as stack:
        free = ("cluster", "episodes", "videos")
        folder = config.out and stack.enter_context(RunFolder(config.out, "replay", config, free))
        recorded = read_recorded(
            config.src, sim, config.read, threads, config.episodes, failures=True
        )
        replayed = replay(sim, sim.described, recorded, threads, frames=True)
        each = [gap([theirs], [ours]) for theirs, ours in zip(recorded, replayed, strict=True)]
        summary: dict[str, Any] = {**gap(recorded, replayed), "episodes": each}
        say(_describe(summary))
        if folder:
            videos = [
                (theirs.episode.instruction, _comparison_video(theirs, ours, sim.control_hz))
                for theirs, ours in zip(recorded[: config.videos], replayed, strict=False)
            ]
            keys = [key for key in _METRIC_LABELS if key in summary]
            rows = [
                [n, *(_METRIC_LABELS[k][1].format(own[k]) if k in own else "" for k in keys)]
                for n, own in enumerate(each)
            ]
            facts = {
                _METRIC_LABELS[key][0]: _METRIC_LABELS[key][1].format(summary[key]) for key in keys
            }
            report = write_page(folder.path, "replay.html", facts=facts, videos=videos, rows=rows)
            write_json(folder.path / "summary.json", summary)
            say(f"Report: {report}")
    return summary


def identify_twin(config: IdentifyConfig) -> dict[str, Any]:
    """The twin's file is changed only if the held-out episodes' gap grows by 5% at most."""
    require_extra("twin", "scipy")
    from algos.twin.identification import best_fit

    threads, sim = config.cluster.claim()[0], config.sim
    recorded = read_recorded(config.src, sim, config.read, threads, config.episodes, failures=True)
    if len(recorded) < 4:
        raise HoneError(
            f"{config.src} has {len(recorded)} episodes, and 4 are needed. Record about 12."
        )
    kept = len(recorded) - len(recorded) // 4
    fitted, held_out, rounds = recorded[:kept], recorded[kept:], count(1)
    with progress.bar("fitting", 24, at_most=True) as advance:
        chosen, found = best_fit(sim, fitted, threads, lambda _: advance(next(rounds), ""))
    twins = {"before": sim.described, "after": chosen}
    summary: dict[str, Any] = {
        label: gap(held_out, replay(sim, twin, held_out, threads)) for label, twin in twins.items()
    }
    for name, own in found.items():
        say(f"{name:<24} {own.value:.3g}, from {own.low:.3g} to {own.high:.3g}")
    say(f"{'carries':<24} {str(chosen.dynamics.carries).lower()}")
    for label in twins:
        say(f"On {len(held_out)} held-out episodes, {label}: {_describe(summary[label])}")
    ratio = summary["after"]["tool_mm"] / max(summary["before"]["tool_mm"], 1e-9)
    summary |= {"error_ratio": ratio, "fitted": len(fitted), "held_out": len(held_out)}
    summary |= {
        "parameters": {name: asdict(own) for name, own in found.items()},
        "carries": chosen.dynamics.carries,
        "written": ratio <= 1.05,
    }
    if summary["written"]:
        backup = _back_up(sim.folder)
        write(twins["after"], sim.folder)
        write_json(sim.folder / IDENTIFIED, summary)
        say(f"{sim.folder / FILE} now has these values, and is randomised over their ranges.")
        say(f"What it held before, with any comments, is in {backup}.")
    else:
        say("That is no better, so the twin is left as it was. Record more episodes.")
    return summary


def _back_up(folder: Path) -> str:
    """Copy the twin's file to a name that is free, and return that."""
    name, numbers = BACKUP, count(2)
    while (folder / name).exists():
        name = BACKUPS.replace("*", str(next(numbers)))
    write_bytes(folder / name, (folder / FILE).read_bytes())
    return name


def _describe(figures: dict[str, Any]) -> str:
    return "; ".join(
        f"{name.lower()}: {form.format(figures[key])}"
        for key, (name, form) in _METRIC_LABELS.items()
        if key in figures
    )


def _comparison_video(theirs: RecordedEpisode, ours: ReplayResult, hz: float) -> bytes:
    episode = theirs.episode
    rows: Sequence[Any] = [
        [episode.frames[name] for name in ours.frames],
        [own.numpy()[episode.frame_steps] for own in ours.frames.values()],
    ]
    frames = np.concatenate([np.concatenate(row, 2) for row in rows], 1)
    scale = max(384 // frames.shape[1], 1)
    larger = [
        cv2.resize(own, None, fx=scale, fy=scale, interpolation=cv2.INTER_NEAREST) for own in frames
    ]
    return encode(larger, hz * len(frames) / (len(episode) + 1))  # type: ignore[arg-type]
