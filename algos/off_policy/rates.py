"""Success and intervention rates. The metrics, the report and the robot's console share them."""

from collections.abc import Sequence
from statistics import fmean
from typing import Protocol

from algos.off_policy.config import WINDOW


class EpisodeCounts(Protocol):
    @property
    def steps(self) -> int: ...

    @property
    def taken_over(self) -> int: ...

    @property
    def success(self) -> bool | None: ...


def is_unassisted(episode: EpisodeCounts) -> bool:
    return bool(episode.success) and not episode.taken_over


def rates(kept: Sequence[EpisodeCounts]) -> dict[str, float]:
    """Over the latest episodes that were kept. Success is over those of them that have a label.

    `taken_over` is the share of all their steps that were interventions.
    """
    recent, result = kept[-WINDOW:], {}
    if labelled := [episode for episode in recent if episode.success is not None]:
        result["success"] = fmean(map(is_unassisted, labelled))
        result["success_with_help"] = fmean(bool(episode.success) for episode in labelled)
    if steps := sum(episode.steps for episode in recent):
        result["taken_over"] = sum(episode.taken_over for episode in recent) / steps
    return result
