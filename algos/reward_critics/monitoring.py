"""During RL: a reward critic's agreement with the success labels, and signs of reward hacking."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from algos.tracking.progress import say
from vla.critics.metrics import auc, mean

_WINDOW = 60
"""Episodes, at least, over which a score and a success rate are taken."""
_RISE = 0.1


def agreement(scores: ArrayLike, said_done: ArrayLike, success: ArrayLike) -> dict[str, float]:
    """Metrics from each episode's final progress, predicted done, and success label.

    Any may be NaN. An episode with no success label counts only towards the score.
    """
    score, said, labels = (np.asarray(x, np.float64) for x in (scores, said_done, success))
    known = ~np.isnan(labels)
    said, true = said[known], labels[known] > 0
    metrics = {
        "critic_score": mean(scores),
        "critic_auc": auc(score[known], true),
        "critic_agreement": mean(1 - abs(said - true)),
        "critic_false_alarms": mean(said[~true]),
        "critic_misses": mean(1 - said[true]),
        **({} if known.all() else {"unjudged": mean(~known)}),
    }
    return {name: value for name, value in metrics.items() if np.isfinite(value)}


def hacking_warning(rows: Sequence[Mapping[str, Any]]) -> str | None:
    """The warning, if the critic's score has lately risen far more than success has.

    A row with unlabelled episodes is skipped: its success rate is of those not called done.
    """
    rows = [row for row in rows if not row.get("unjudged")]
    windows: list[tuple[float, float]] = []
    window: list[Mapping[str, Any]] = []
    for latest in reversed([row for row in rows if row.get("critic_score") is not None]):
        window.append(latest)
        if sum(row["episodes"] for row in window) < _WINDOW:
            continue
        success = mean([row.get("success_with_help", row.get("success")) for row in window])
        windows.append((mean([row["critic_score"] for row in window]), success))
        window = []
        (score, rate), (then, rate_then) = windows[0], windows[-1]
        if score - then >= _RISE:
            if not rate - rate_then < (score - then) / 4:
                return None
            return (
                f"The critic's score has risen from {then:.2f} to {score:.2f}, while true success "
                f"went from {rate_then:.0%} to {rate:.0%}. The policy may be hacking the reward. "
                "Look at some episodes, and train the critic again with them."
            )
    return None


class HackingMonitor:
    """Warns, during RL, when the reward critic's score rises and success does not."""

    def __init__(self, earlier: Sequence[Mapping[str, Any]]) -> None:
        self._rows = list(earlier)

    def check(self, metrics: Mapping[str, float]) -> dict[str, float]:
        """Given a step's metrics, "critic_fooled", if the reward has a critic."""
        if "critic_score" not in metrics:
            return {}
        warned = any(row.get("critic_fooled") for row in self._rows[-10:])
        warning = None if metrics.get("unjudged") else hacking_warning([*self._rows, metrics])
        self._rows.append({**metrics, "critic_fooled": bool(warning)})
        if warning and not warned:
            say(warning)
        return {"critic_fooled": bool(warning)}
