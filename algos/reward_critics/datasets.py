"""What a critic is taught from, in three parts: a dataset's episodes, or folders of pictures."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from algos.reward_critics.config import CriticTraining
from algos.reward_critics.labels import LabelledClip, label_episode
from algos.tracking.progress import say
from vla.critics.critic import Clip
from vla.critics.success_labels import success_labels as verdicts_of
from vla.data.dataset import UNKNOWN, Dataset
from vla.data.episode import Episode
from vla.data.footage import pictures, read_picture
from vla.errors import HoneError
from vla.files import user_path
from vla.spec import ActionSpec, Camera, Spec
from vla.words import counted

SPLITS = ("train", "calibration", "valid")
SIDE = 128
"""What larger frames are read at, unless their size is set."""
_LABELS = {"success": True, "failure": False}
_SPLIT_STREAM = 7


@dataclass(frozen=True)
class CriticDataset:
    spec: Spec
    splits: dict[str, list[int]]
    """Of the takes in each of PARTS."""
    paraphrases: dict[str, list[str]]
    """Each task's instructions."""
    read: Callable[[int], LabelledClip]

    def clips(self, part: str) -> Iterator[LabelledClip]:
        """They are read again each time."""
        return map(self.read, self.splits[part])

    def wrong(self, take: LabelledClip, random: np.random.Generator) -> tuple[str, str] | None:
        """Another task, and an instruction of that one's."""
        own = set(self.paraphrases[take.task])
        if not (
            others := [task for task, words in self.paraphrases.items() if own.isdisjoint(words)]
        ):
            return None
        task = others[random.integers(len(others))]
        return task, self.paraphrases[task][random.integers(len(self.paraphrases[task]))]


def from_dataset(dataset: Dataset, config: CriticTraining, seed: int) -> CriticDataset:
    spec, assumed = dataset.spec, _LABELS.get(config.unlabelled)
    asked: dict[int, tuple[str, str]] = {}
    if not spec.cameras:
        raise HoneError(f"A critic needs pictures, and {dataset.path} is read with no camera.")

    def labelled(episode: Episode) -> Episode:
        return replace(episode, success=assumed) if episode.success is None else episode

    def episodes() -> Iterator[tuple[int, Episode]]:
        for number, episode in dataset.episodes(frames=dataset.reading.skip_bad):
            if not episode.full_instruction.strip():
                raise HoneError(f"{dataset.path} has no instructions. Give one as instruction=.")
            asked[number] = episode.task, episode.full_instruction
            yield number, labelled(episode)

    verdicts = {n: won for n, won in verdicts_of(episodes()).items() if won is not None}
    wordings: dict[str, dict[str, None]] = {}
    for task, instruction in map(asked.__getitem__, verdicts):
        wordings.setdefault(task, {})[instruction] = None
    unknown = (
        f"{counted(len(asked) - len(verdicts), 'episode')} with no verdict may have failed, and "
        "cannot be used. Name the verdicts with read.success=, or if all ended alike, set "
        "unlabelled=success or unlabelled=failure."
    ) * (len(verdicts) < len(asked))
    order = np.random.default_rng((seed, _SPLIT_STREAM)).permutation(list(verdicts)).tolist()
    won, lost = ([n for n in order if verdicts[n] == kind] for kind in (True, False))
    if len(won) < len(SPLITS):
        raise HoneError(
            f"{len(won)} of the {len(dataset)} episodes of {dataset.path} succeeded. A critic "
            f"needs {len(SPLITS)} at the very least, and dozens to be of use. "
            f"{unknown or 'Collect more.'}"
        )
    if unknown:
        say(unknown)
    numbers = _split(won, lost, config.valid)
    if not config.failures:
        numbers["train"] = [number for number in numbers["train"] if verdicts[number]]
    known = {task: list(own) for task, own in wordings.items()}
    return CriticDataset(
        spec, numbers, known, lambda n: label_episode(labelled(dataset.read(n)), spec, config)
    )


def has_images(src: str) -> bool:
    return any(os.path.isdir(user_path(src, name)) for name in _LABELS)


def from_images(src: str, instruction: str | None, side: int | None, share: float) -> CriticDataset:
    """`src`/success and `src`/failure hold pictures, or a folder of them for each camera.

    Neighbours in a recording are all but the same, so the parts are runs of files, and not drawn.
    """
    if not instruction:
        raise HoneError("Pictures do not say what the task was. Give that as instruction=.")
    won, lost = (_image_files(user_path(src, name)) for name in _LABELS)
    if won[0].keys() != lost[0].keys():
        raise HoneError(
            f"In {src}, success has the cameras {list(won[0])} and failure {list(lost[0])}. "
            "Give both the same folders."
        )
    cameras = []
    for name, file in won[0].items():
        height, width = read_picture(file).shape[:2]
        own = side or (SIDE if max(height, width) > SIDE else None)
        cameras.append(Camera(name, own or height, own or width))
    no_action = ActionSpec((), (), (), (), "unknown", False, UNKNOWN, "none")
    spec = Spec(tuple(cameras), (), no_action, 1)
    moments = [(files, True) for files in won] + [(files, False) for files in lost]
    numbers = _split(range(len(won)), range(len(won), len(moments)), share)
    read = partial(_read_image, moments, spec, instruction)
    return CriticDataset(spec, numbers, {instruction: [instruction]}, read)


def classifier_frames(material: CriticDataset) -> CriticDataset:
    """A classifier's: an episode's last frame, a success's nearest miss, and one more."""

    def read(number: int) -> LabelledClip:
        take = material.read(number)
        undone = np.flatnonzero(take.done == 0)
        picked = [*undone[-1:], *np.random.default_rng(number).permutation(undone)[:1]]
        rows = np.unique([*picked, len(take.done) - 1])
        return replace(take, clip=take.clip[rows], done=take.done[rows], clock=None, afterwards=0)

    return replace(material, read=read)


def _split(won: Sequence[int], lost: Sequence[int], share: float) -> dict[str, list[int]]:
    """Successes and failures are shared out alike. Training keeps one of each, if there is one."""
    parts: dict[str, list[int]] = {name: [] for name in SPLITS}
    for numbers in (won, lost):
        held = min(max(round(share * len(numbers)), 1), max(len(numbers) - 1, 0) // 2)
        edges = [0, len(numbers) - 2 * held, len(numbers) - held, len(numbers)]
        for name, first, last in zip(SPLITS, edges, edges[1:], strict=False):
            parts[name] += numbers[first:last]
    return {name: sorted(numbers) for name, numbers in parts.items()}


def _image_files(folder: Path) -> list[dict[str, Path]]:
    found = {}
    if folder.is_dir():
        inner = sorted(own for own in folder.iterdir() if own.is_dir() and own.name[0] not in "._")
        found = {own.name: files for own in inner if (files := pictures(own))}
        found = found or {"front": pictures(folder)}
    counts = {name: len(files) for name, files in found.items()}
    if len(set(counts.values())) > 1:
        raise HoneError(f"The cameras of {folder} must have as many pictures each, not {counts}.")
    if (count := min(counts.values(), default=0)) < len(SPLITS):
        raise HoneError(
            f"{folder} has {count} pictures. Put some there: about 200 of a success, and twice as "
            "many of failures, near misses among them."
        )
    return [dict(zip(found, files, strict=True)) for files in zip(*found.values(), strict=True)]


def _read_image(
    moments: Sequence[tuple[dict[str, Path], bool]], spec: Spec, instruction: str, number: int
) -> LabelledClip:
    files, success = moments[number]
    frames = {
        c.name: cv2.resize(
            read_picture(files[c.name]), (c.width, c.height), None, 0, 0, cv2.INTER_AREA
        )
        for c in spec.cameras
    }
    clip = Clip(instruction, {name: own[None].astype(np.uint8) for name, own in frames.items()})
    return LabelledClip(clip, instruction, success, np.array([success], np.float32))
