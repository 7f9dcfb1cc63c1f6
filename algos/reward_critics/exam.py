"""A critic on held-out episodes: the figures, and what there is to look at."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from algos.reward_critics.material import Material
from algos.reward_critics.objective import batched
from vla.critics.critic import Assessment, Critic
from vla.critics.measures import auc, calibration_error, mean, voc

_WRONG_STREAM = 10


@dataclass(frozen=True)
class Paper:
    """What a critic made of one take."""

    instruction: str
    success: bool
    last: NDArray[np.uint8]
    """The cameras' last frames, side by side."""
    truth: NDArray[np.float32]
    """[F]: whether it was done, or NaN."""
    found: Assessment
    """Its progress is of the attempt alone, without what followed a success."""
    backwards: Assessment | None = None
    wrongly: Assessment | None = None
    """Under another task's instruction."""


def sit(critic: Critic, material: Material, seed: int) -> list[Paper]:
    papers, random = [], np.random.default_rng((seed, _WRONG_STREAM))
    for takes in batched(material.takes("valid")):
        for take, found in zip(takes, critic([take.clip for take in takes]), strict=True):
            clip, success = take.clip[take.attempt], take.success is not False
            found = replace(found, progress=found.progress[take.attempt])
            height = min(own.shape[1] for own in clip.frames.values())
            last = np.hstack([own[-1, :height] for own in clip.frames.values()])
            paper = Paper(clip.instruction, success, last, take.done, found)
            if success and len(clip) > 1:
                other = material.wrong(take, random)
                again = [clip[::-1], *([replace(clip, instruction=other[1])] if other else [])]
                backwards, *wrongly = critic(again)
                paper = replace(paper, backwards=backwards, wrongly=next(iter(wrongly), None))
            papers.append(paper)
    return papers


def marks(papers: list[Paper], threshold: float) -> dict[str, float]:
    """NaN stands for a figure that these episodes cannot give. A flat curve's `voc` counts as 0."""
    verdicts = [paper.success for paper in papers]
    ordered = [(paper.found, paper.backwards) for paper in papers if paper.backwards]
    finals = [paper.found.progress[-1].clip(0, 1) for paper in papers]
    wrong = [paper.wrongly.progress.clip(0, 1) for paper in papers if paper.wrongly]
    chances, truth = labelled(papers)
    done = [(paper.found.done, paper.truth) for paper in papers if paper.found.done is not None]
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


def labelled(papers: list[Paper]) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
    """The chance of done that was given to each frame of which it is known, and whether it was."""
    judged = [np.stack([p.found.done, p.truth]) for p in papers if p.found.done is not None]
    chances, truth = np.concatenate([np.zeros((2, 0), np.float32), *judged], 1)
    return chances[np.isfinite(truth)], truth[np.isfinite(truth)] == 1
