"""Judge a dataset's episodes, compare that with their verdicts, and copy it with new rewards."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from algos.jobs.convert_dataset import (
    ExportDatasetConfig,
    Form,
    ImportDatasetConfig,
    copy,
    exported,
    stored,
)
from algos.reports import dataset_page, score_page
from algos.reports.score_curves import ProgressCurve, curves_csv, episodes_csv, overall
from algos.scoring.config import CURVES, EPISODES, PAGE, SUMMARY, ScoreConfig
from algos.scoring.scorer import Scorer
from algos.tracking import progress
from algos.tracking.destination import Destination
from vla.critics.critic import Clip
from vla.critics.dense import CriticReward, shape_rewards
from vla.data.card import Attribution
from vla.data.dataset import Dataset
from vla.data.episode import Episode
from vla.data.selection import EpisodeSelection, no_episodes_error, select_episodes
from vla.data.video import Encoding
from vla.errors import HoneError
from vla.files import to_json, user_path, write_bytes
from vla.words import counted

_BATCH, _BATCH_BYTES = 8, 2**27
Seen = tuple[int, Episode, Clip, NDArray[np.int64]]
"""An episode's number, the episode without its frames, those to judge, and their steps."""


def score_dataset(config: ScoreConfig, dataset: Dataset, out: Destination | None) -> dict[str, Any]:
    src = user_path(config.src)
    if out:
        out.check([src], [dataset.path])
    if config.write:
        dataset.require_rate()
    writing = (*_form(config, out), Attribution([src])) if out and config.write else None
    progress.say(dataset.describe())
    if not (cameras := [camera.name for camera in dataset.spec.cameras]):
        raise HoneError(f"A critic needs pictures, and no camera of {src} is read. Give another.")
    (choice,) = select_episodes([dataset], config.only)
    assessor = Scorer(config, cameras, "Give one that name, with read.cameras.NAME=CAMERA.")
    _survey(config, choice, assessor)
    with assessor.resuming(out.path if out else None):
        curves = _curves(config, choice, assessor)
        readable = {n: curve for n, curve in curves.items() if curve.found.readable.any()}
        if not readable:
            raise HoneError("None of the critic's replies could be read. Try another model.")
        summary = overall([*curves.values()]) | {
            "unreadable_backwards": assessor.unreadable_backwards
        }
        if count := summary["unreadable"]:
            assessor.note(f"Replies that could not be read, and are left out: {count:,}.")
        if count := summary["unreadable_episodes"]:
            assessor.note(f"Episodes with no reply that could be read, also left out: {count:,}.")
        if skips := dataset.skip_log():
            progress.say(skips)
        summary |= {"skipped": [*dataset.skipped.values()], "notes": assessor.notes}
        if not out:
            return summary
        summary["out"] = str(out.path)
        if writing:
            summary["rewards"] = _rule(assessor.reward)
        files = _files(config, dataset, curves, summary)
        if writing:
            settings, form, credit = writing
            rule = ", ".join(f"{key}={value}" for key, value in _rule(assessor.reward).items())
            form = replace(
                form,
                settings=[*form.settings, f"The rewards are a critic's, by hone score: {rule}"],
                revise=lambda number, episode: _paid(episode, curves[number], assessor.reward),
                files=files,
            )
            copy(
                settings, out, form, [EpisodeSelection(dataset, [*readable], choice.valid)], credit
            )
        else:
            with out.staged([src]) as (new, _):
                for name, data in files.items():
                    write_bytes(new.path / name, data)
    progress.say(f"Page: {out.path / PAGE}")
    return summary


def _form(
    config: ScoreConfig, out: Destination
) -> tuple[ImportDatasetConfig | ExportDatasetConfig, Form]:
    src, path, only = (config.src,), str(out.path), config.only
    if config.format == "hone":
        own = ImportDatasetConfig(src, path, only=only, video=config.video, png=config.png)
        return own, stored(own)
    if config.png:
        raise HoneError(f"png=true is for format=hone, and not for {config.format}. Leave it out.")
    video = config.video or Encoding()
    other = ExportDatasetConfig(
        src, path, only=only, format=config.format, gamma=config.gamma, video=video
    )
    return other, exported(other, out)


def _survey(config: ScoreConfig, choice: EpisodeSelection, assessor: Scorer) -> None:
    """What can be told without frames is said before the critic is kept busy."""
    dataset = choice.dataset
    for number, episode in dataset.episodes(choice.numbers, frames=False):
        if not (config.instruction or episode.full_instruction).strip():
            raise HoneError(
                f"{dataset.path}, {dataset.labels[number]}, does not tell its task. Give it as "
                "instruction=, or as read.instruction= for those alone that have none."
            )
        if config.write and episode.rewards is None and not assessor.reward.ends_episodes:
            assessor.note(
                "Where the dataset has no rewards, a known success is paid 1 at its last step. "
                "Any other episode earns the shaping alone."
            )


def _curves(
    config: ScoreConfig, choice: EpisodeSelection, assessor: Scorer
) -> dict[int, ProgressCurve]:
    dataset, reward, curves = choice.dataset, assessor.reward, dict[int, ProgressCurve]()
    with progress.bar("judge", len(choice.numbers)) as advance:
        for batch in _batches(config, choice, assessor):
            clips = [clip for _, _, clip, _ in batch]
            assessments = assessor(clips)
            vrocs = assessor.vroc(clips) if config.backwards else [math.nan] * len(clips)
            for seen, found, vroc in zip(batch, assessments, vrocs, strict=True):
                number, episode, clip, steps = seen
                curves[number] = ProgressCurve(
                    dataset.labels[number].removesuffix(".safetensors"),
                    clip.instruction,
                    steps,
                    steps / dataset.spec.control_hz,
                    found,
                    reward.threshold,
                    shape_rewards(_with_rewards(episode), steps, found, reward).done_at,
                    vroc,
                    episode.success,
                )
            advance(choice.numbers.index(batch[-1][0]) + 1, counted(len(curves), "episode"))
    if not curves:
        raise no_episodes_error([dataset], config.only)
    return curves


def _batches(
    config: ScoreConfig, choice: EpisodeSelection, assessor: Scorer
) -> Iterator[list[Seen]]:
    dataset, batch, size = choice.dataset, list[Seen](), 0
    every = config.spacing(dataset.spec.control_hz, CriticReward.every)
    for number, episode in dataset.episodes(choice.numbers):
        if not episode.frames:
            raise HoneError(
                f"{dataset.path}, {dataset.labels[number]}, has no pictures. Choose others with "
                "only.episodes=."
            )
        if (least := config.least_spacing(int(episode.frame_steps[-1]))) > every:
            assessor.note(
                f"Long episodes are judged more sparsely: max_frames={config.max_frames}."
            )
        words = config.instruction or episode.full_instruction
        told = replace(episode, instruction=words, instruction_changes=())
        clip, steps = Clip.of(told, max(every, least))
        batch.append((number, replace(episode, frames={}), clip, steps))
        del episode, told
        size += sum(frames.nbytes for frames in clip.frames.values())
        if len(batch) == _BATCH or size >= _BATCH_BYTES:
            yield batch
            batch, size = [], 0
    if batch:
        yield batch


def _with_rewards(episode: Episode) -> Episode:
    if episode.rewards is not None:
        return episode
    rewards = np.zeros(len(episode), np.float32)
    rewards[-1] = bool(episode.success)
    return replace(episode, rewards=rewards)


def _paid(episode: Episode, curve: ProgressCurve, reward: CriticReward) -> Episode:
    judgement = shape_rewards(_with_rewards(episode), curve.frames, curve.found, reward)
    columns = {
        "progress": judgement.progress,
        "done_probability": judgement.done,
        "replaced_rewards": episode.rewards,
        "paid": None,  # What a run once paid would be learned from in place of the critic's.
    }
    ended = judgement.ended(episode)
    extras = {name: own for name, own in ended.extras.items() if name not in columns}
    extras |= {name: own[: len(ended)] for name, own in columns.items() if own is not None}
    words = episode.instruction if episode.full_instruction else curve.instruction
    return replace(ended, instruction=words, extras=extras)


def _rule(reward: CriticReward) -> dict[str, Any]:
    keys = ("outcome", "shaping", "weight", "gamma", "threshold", "patience")
    return {key: getattr(reward, key) for key in keys}


def _files(
    config: ScoreConfig, dataset: Dataset, curves: dict[int, ProgressCurve], summary: dict[str, Any]
) -> dict[str, bytes]:
    shown = []
    for number, episode in dataset.episodes(_chosen(curves, config.show)):
        shown.append((curves[number], dataset_page.film(dataset, episode, len(episode.states))))
    every, about = [*curves.values()], " · ".join([dataset.format, *config.only.words()])
    texts = {
        PAGE: score_page.several(dataset.path.resolve().name, about, summary, every, shown),
        CURVES: curves_csv(every),
        EPISODES: episodes_csv(every),
        SUMMARY: to_json(summary, indent=2) + "\n",
    }
    return {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def _chosen(curves: dict[int, ProgressCurve], count: int) -> list[int]:
    """Up to half are those that the critic got wrong."""

    def spread(numbers: Sequence[int], count: int) -> list[int]:
        places = np.linspace(0, len(numbers) - 1, min(count, len(numbers))).round()
        return [numbers[int(place)] for place in places]

    wrong = spread([n for n, curve in curves.items() if curve.agrees is False], count // 2)
    return sorted(wrong + spread([n for n in curves if n not in wrong], count - len(wrong)))
