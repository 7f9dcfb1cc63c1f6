"""Have a critic judge a video, some frames or a dataset."""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algos.jobs.score_dataset import score_dataset
from algos.reports import score_page
from algos.reports.score_curves import ProgressCurve, curves_csv
from algos.reports.score_video import write_videos
from algos.scoring.config import CURVES, FILM, PAGE, SUMMARY, ScoreConfig
from algos.scoring.scorer import Scorer
from algos.tracking import progress
from algos.tracking.destination import Destination
from vla.critics.critic import Assessment, Clip
from vla.critics.dense import CriticReward, shape_rewards
from vla.data.episode import Episode
from vla.data.footage import Footage, open_footage
from vla.data.formats.opening import NoDatasetError, open_dataset
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.files import user_path, write_json, write_text
from vla.words import counted

_SECONDS = 0.2


def score(config: ScoreConfig) -> dict[str, Any]:
    """Returns the summary."""
    src, out = user_path(config.src), config.destination()
    if not os.path.exists(src):
        raise HoneError(f"{src} does not exist. Give a video, a folder of frames, or a dataset.")
    if out:
        out.check([src])
    try:
        dataset = open_dataset(src, config.read)
    except NoDatasetError as error:
        if not (footage := open_footage(src, config.fps)):
            raise HoneError(f"{error} It has no video and no frames, either.") from error
    else:
        with dataset:
            return score_dataset(config, dataset, out)
    return _score_footage(config, src, footage, out)


def _score_footage(
    config: ScoreConfig, src: Path, footage: Footage, out: Destination | None
) -> dict[str, Any]:
    if config.write or config.only.words() or config.read != Reading():
        raise HoneError(
            f"write=true and the only. and read. keys are for a dataset, and {src} has pictures "
            "alone. Leave them out."
        )
    if not (instruction := (config.instruction or "").strip()):
        raise HoneError('A video does not tell its task. Add it: instruction="clean the table".')
    last, cameras = len(footage.times) - 1, list(footage.cameras)
    about = f"{counted(last + 1, 'frame')} at {footage.fps:.4g} Hz of {', '.join(cameras)}"
    progress.say(f"{src}: {about}")
    assessor = Scorer(config, cameras, "Name each camera's video or folder as the critic does.")
    if max(reel.times[-1] for reel in footage.cameras.values()) > footage.times[-1] + _SECONDS:
        assessor.note(f"One camera stops at {footage.times[-1]:.1f} s, and so the judging does.")
    every = config.spacing(footage.fps, max(round(_SECONDS * footage.fps), 1))
    if every < config.least_spacing(last):
        every = config.least_spacing(last)
        assessor.note(
            f"Frames are judged {every / footage.fps:.2g} s apart, to keep within "
            f"max_frames={config.max_frames}."
        )
    numbers = np.union1d(np.arange(0, last, every), last)
    seconds = footage.times[numbers]
    with assessor.resuming(out.path if out else None):
        clip = _clip(instruction, footage, seconds, config.side)
        progress.say(f"Judging {counted(len(clip), 'frame')}.")
        (found,) = assessor([clip])
        if not found.readable.any():
            raise HoneError("None of the critic's replies could be read. Try another model.")
        vroc = math.nan if config.backwards is False else assessor.vroc([clip])[0]
        del clip
        done_at, threshold = _done_at(numbers, found, assessor.reward), assessor.reward.threshold
        name = Path(os.path.abspath(src)).name
        curve = ProgressCurve(name, instruction, numbers, seconds, found, threshold, done_at, vroc)
        if curve.unreadable:
            assessor.note(f"Replies that could not be read, and are left out: {curve.unreadable}.")
        summary = curve.summary() | {"unreadable_backwards": assessor.unreadable_backwards}
        summary |= {"cameras": cameras, "notes": assessor.notes}
        if out:
            summary["out"] = str(out.path)
            with out.staged([src]) as (new, heed):
                plain = write_videos(footage, curve, new.path / FILM, heed)
                write_text(new.path / PAGE, score_page.single(curve, plain, about, assessor.notes))
                write_text(new.path / CURVES, curves_csv([curve]))
                write_json(new.path / SUMMARY, summary)
            progress.say(f"Page: {out.path / PAGE}\nVideo: {out.path / FILM}")
    return summary


def _clip(instruction: str, footage: Footage, seconds: NDArray[np.float64], side: int) -> Clip:
    frames: dict[str, NDArray[np.uint8]] = {}
    with progress.bar("read", len(seconds)) as advance:
        for row, moment in enumerate(footage.at(seconds, side)):
            for name, frame in moment.items():
                if not row:
                    frames[name] = np.empty((len(seconds), *frame.shape), np.uint8)
                frames[name][row] = frame
            advance(row + 1, "frames")
    return Clip(instruction, frames)


def _done_at(numbers: NDArray[np.int64], found: Assessment, reward: CriticReward) -> int | None:
    """By the rule for episodes, as if an action lay between each two frames."""
    if not (count := int(numbers[-1])):
        return None
    rows = np.zeros((count + 1, 0), np.float32)
    blank = Episode("", rows[1:], rows, {}, numbers, np.zeros(count, np.uint8))
    return shape_rewards(blank, numbers, found, replace(reward, outcome="critic")).done_at
