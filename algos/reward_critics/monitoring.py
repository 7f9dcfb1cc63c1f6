"""While a critic pays for RL: its agreement with the true verdicts, and whether it is fooled."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from algos.tracking.progress import say
from vla.critics.metrics import auc, mean

_WINDOW = 60
"""Episodes, at least, over which a score and a success rate are taken."""
_RISE = 0.1
_Loop = Callable[[int], Iterator[tuple[int, dict[str, float]]]]


def agreement(scores: ArrayLike, said_done: ArrayLike, success: ArrayLike) -> dict[str, float]:
    """From each episode's last progress, whether it was called done, and its verdict.

    Any may be NaN. An episode with no verdict counts only towards the score.
    """
    score, said, verdicts = (np.asarray(own, np.float64) for own in (scores, said_done, success))
    judged = ~np.isnan(verdicts)
    said, true = said[judged], verdicts[judged] > 0
    figures = {
        "critic_score": mean(scores),
        "critic_auc": auc(score[judged], true),
        "critic_agreement": mean(1 - abs(said - true)),
        "critic_false_alarms": mean(said[~true]),
        "critic_misses": mean(1 - said[true]),
        **({} if judged.all() else {"unjudged": mean(~judged)}),
    }
    return {name: value for name, value in figures.items() if np.isfinite(value)}


def hacking_warning(rows: Sequence[Mapping[str, Any]]) -> str | None:
    """The warning, if the critic's score has lately risen far more than success has.

    A row with unjudged episodes has no true success rate: the rest are those not called done.
    """
    rows = [row for row in rows if not row.get("unjudged")]
    windows: list[tuple[float, float]] = []
    own: list[Mapping[str, Any]] = []
    for latest in reversed([row for row in rows if row.get("critic_score") is not None]):
        own.append(latest)
        if sum(row["episodes"] for row in own) < _WINDOW:
            continue
        success = mean([row.get("success_with_help", row.get("success")) for row in own])
        windows.append((mean([row["critic_score"] for row in own]), success))
        own = []
        (score, won), (then, won_then) = windows[0], windows[-1]
        if score - then >= _RISE:
            if not won - won_then < (score - then) / 4:
                return None
            return (
                f"The critic's score has risen from {then:.2f} to {score:.2f}, while true success "
                f"went from {won_then:.0%} to {won:.0%}. The policy may be fooling it. Look at "
                "some episodes, and train the critic again with them."
            )
    return None


def with_hacking_check(loop: _Loop, earlier: Sequence[Mapping[str, Any]]) -> _Loop:
    """`loop`, whose metrics so far are `earlier`, with "critic_fooled" and its warning."""

    def run(first: int) -> Iterator[tuple[int, dict[str, float]]]:
        rows = list(earlier)
        for done, metrics in loop(first):
            if "critic_score" in metrics:
                warned = any(row.get("critic_fooled") for row in rows[-10:])
                rows.append(metrics)
                warning = None if metrics.get("unjudged") else hacking_warning(rows)
                metrics["critic_fooled"] = bool(warning)
                if warning and not warned:
                    say(warning)
            yield done, metrics

    return run
