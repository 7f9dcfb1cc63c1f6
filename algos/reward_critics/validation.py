"""A critic on held-out episodes: the figures, and what there is to look at."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from algos.reward_critics.datasets import CriticDataset
from algos.reward_critics.objective import batched
from vla.critics.critic import Assessment, Critic
from vla.critics.metrics import auc, calibration_error, mean, voc

_WRONG_STREAM = 10


@dataclass(frozen=True)
class ClipPrediction:
    """What a critic made of one take."""

    instruction: str
    success: bool
    last: NDArray[np.uint8]
    """The cameras' last frames, side by side."""
    truth: NDArray[np.float32]
    """[F]: whether it was done, or NaN."""
    assessment: Assessment
    """Its progress is of the attempt alone, without what followed a success."""
    time_reversed: Assessment | None = None
    wrong_instruction: Assessment | None = None
    """Under another task's instruction."""


def predict(critic: Critic, material: CriticDataset, seed: int) -> list[ClipPrediction]:
    papers, random = [], np.random.default_rng((seed, _WRONG_STREAM))
    for takes in batched(material.clips("valid")):
        for take, found in zip(takes, critic([take.clip for take in takes]), strict=True):
            clip, success = take.clip[take.attempt], take.success is not False
            found = replace(found, progress=found.progress[take.attempt])
            height = min(own.shape[1] for own in clip.frames.values())
            last = np.hstack([own[-1, :height] for own in clip.frames.values()])
            paper = ClipPrediction(clip.instruction, success, last, take.done, found)
            if success and len(clip) > 1:
                other = material.wrong(take, random)
                again = [clip[::-1], *([replace(clip, instruction=other[1])] if other else [])]
                backwards, *wrongly = critic(again)
                paper = replace(
                    paper, time_reversed=backwards, wrong_instruction=next(iter(wrongly), None)
                )
            papers.append(paper)
    return papers


def compute_metrics(papers: list[ClipPrediction], threshold: float) -> dict[str, float]:
    """NaN stands for a figure that these episodes cannot give. A flat curve's `voc` counts as 0."""
    verdicts = [paper.success for paper in papers]
    ordered = [(paper.assessment, paper.time_reversed) for paper in papers if paper.time_reversed]
    finals = [paper.assessment.progress[-1].clip(0, 1) for paper in papers]
    wrong = [
        paper.wrong_instruction.progress.clip(0, 1) for paper in papers if paper.wrong_instruction
    ]
    chances, truth = done_predictions(papers)
    done = [
        (paper.assessment.done, paper.truth)
        for paper in papers
        if paper.assessment.done is not None
    ]
    return {
        "voc": mean([np.nan_to_num(voc(found.progress)) for found, _ in ordered]),
        "vroc": mean([np.nan_to_num(voc(-backwards.progress)) for _, backwards in ordered]),
        "success_auc": auc(finals, verdicts),
        "success_progress": mean(list(compress(finals, verdicts))),
        "failure_progress": mean([x for x, won in zip(finals, verdicts, strict=True) if not won]),
        "wrong_progress": mean([own.mean() for own in wrong]),
        "wrong_final_progress": mean([own[-1] for own in wrong]),
        "done_auc": auc(chances, truth),
        "calibration_error": calibration_error(chances, truth),
        "threshold": threshold,
        "false_alarms": mean([x[y == 0].max() >= threshold for x, y in done if (y == 0).any()]),
        "misses": mean([x[y == 1].max() < threshold for x, y in done if (y == 1).any()]),
    }


def done_predictions(papers: list[ClipPrediction]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The chance of done that was given to each frame of which it is known, and whether it was."""
    judged = [
        np.stack([p.assessment.done, p.truth]) for p in papers if p.assessment.done is not None
    ]
    chances, truth = np.concatenate([np.zeros((2, 0), np.float32), *judged], 1)
    return chances[np.isfinite(truth)], truth[np.isfinite(truth)] == 1
