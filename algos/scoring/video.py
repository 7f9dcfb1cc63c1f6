"""`hone score` on a video or a folder of frames."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algos.reports.markup import write_page
from algos.reports.score_curves import Axes, ProgressCurve, curves_csv
from algos.reports.score_video import write_videos
from algos.scoring.config import CURVES, PAGE, SUMMARY, VIDEO, ScoreConfig
from algos.scoring.scorer import Scorer
from algos.tracking import progress
from algos.tracking.destination import Destination
from vla.critics.critic import Assessment, Clip
from vla.critics.dense import CriticReward, shape_rewards
from vla.data.episode import Episode
from vla.data.footage import Footage
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.files import write_json, write_text
from vla.words import counted

_SECONDS = 0.2


def score_video(
    config: ScoreConfig, src: Path, footage: Footage, out: Destination | None
) -> dict[str, Any]:
    if config.write or config.only.overrides() or config.read != Reading():
        raise HoneError(
            f"write=true and the only. and read. keys are for a dataset, and {src} has images "
            "alone. Leave them out."
        )
    if not (instruction := (config.instruction or "").strip()):
        raise HoneError('A video does not tell its task. Add it: instruction="clean the table".')
    last, cameras = len(footage.times) - 1, list(footage.cameras)
    about = f"{counted(last + 1, 'frame')} at {footage.fps:.4g} Hz of {', '.join(cameras)}"
    progress.say(f"{src}: {about}")
    scorer = Scorer(
        config, cameras, "Name each camera's video or folder as the reward critic does."
    )
    if max(own.times[-1] for own in footage.cameras.values()) > footage.times[-1] + _SECONDS:
        scorer.note(f"One camera stops at {footage.times[-1]:.1f} s, so scoring stops there.")
    every = config.spacing(footage.fps, max(round(_SECONDS * footage.fps), 1))
    if every < config.least_spacing(last):
        every = config.least_spacing(last)
        scorer.note(
            f"Frames are scored {every / footage.fps:.2g} s apart, to keep within "
            f"max_frames={config.max_frames}."
        )
    numbers = np.union1d(np.arange(0, last, every), last)
    seconds = footage.times[numbers]
    with scorer.resuming(out.path if out else None):
        clip = _clip(instruction, footage, seconds, config.side)
        progress.say(f"Scoring {counted(len(clip), 'frame')}.")
        (assessment,) = scorer([clip])
        if not assessment.readable.any():
            raise HoneError("None of the critic's replies could be read. Try another model.")
        vroc = math.nan if config.backwards is False else scorer.vroc([clip])[0]
        del clip
        done_at, threshold = _done_at(numbers, assessment, scorer.reward), scorer.reward.threshold
        name = Path(os.path.abspath(src)).name
        curve = ProgressCurve(
            name, instruction, numbers, seconds, assessment, threshold, done_at, vroc
        )
        if curve.unreadable:
            scorer.note(f"Replies that could not be read, and are left out: {curve.unreadable}.")
        summary = curve.summary() | {"unreadable_backwards": scorer.unreadable_backwards}
        summary |= {"cameras": cameras, "notes": scorer.notes}
        if out:
            summary["out"] = str(out.path)
            with out.staged([src]) as (new, check_stop):
                plain = write_videos(footage, curve, new.path / VIDEO, check_stop)
                values = {"about": about, "notes": scorer.notes, "summary": None, "Axes": Axes}
                write_page(new.path, "score.html", name=name, shown=[(curve, plain)], **values)
                write_text(new.path / CURVES, curves_csv([curve]))
                write_json(new.path / SUMMARY, summary)
            progress.say(f"Page: {out.path / PAGE}\nVideo: {out.path / VIDEO}")
    return summary


def _clip(instruction: str, footage: Footage, seconds: NDArray[np.float64], side: int) -> Clip:
    frames: dict[str, NDArray[np.uint8]] = {}
    with progress.bar("read", len(seconds)) as advance:
        for row, images in enumerate(footage.at(seconds, side)):
            for name, frame in images.items():
                if not row:
                    frames[name] = np.empty((len(seconds), *frame.shape), np.uint8)
                frames[name][row] = frame
            advance(row + 1, "frames")
    return Clip(instruction, frames)


def _done_at(
    numbers: NDArray[np.int64], assessment: Assessment, reward: CriticReward
) -> int | None:
    """By the rule for episodes, as if an action lay between each two frames."""
    if not (count := int(numbers[-1])):
        return None
    rows = np.zeros((count + 1, 0), np.float32)
    blank = Episode("", rows[1:], rows, {}, numbers, np.zeros(count, np.uint8))
    return shape_rewards(blank, numbers, assessment, replace(reward, outcome="critic")).done_at
