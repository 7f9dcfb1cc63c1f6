"""Metrics of a reward critic, as pure functions. NaN is left out."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Numbers = NDArray[np.float64]


def accumulated(steps: ArrayLike) -> Numbers:
    """VLAC's values [F + 1] from `steps` [F], each a signed fraction of the remaining work."""
    return 1 - np.cumprod(np.append(1, 1 - np.asarray(steps, np.float64)))


def voc(progress: ArrayLike) -> float:
    """Value-order correlation: Spearman's, of the values with time. A flat curve has none."""
    values = np.asarray(progress, np.float64)
    ranked = ranks(values[np.isfinite(values)])
    if len(ranked) < 2 or not np.ptp(ranked):
        return np.nan
    return float(np.corrcoef(ranked, np.arange(len(ranked)))[0, 1])


def auc(scores: ArrayLike, truth: ArrayLike) -> float:
    """ROC AUC: the probability that a positive outscores a negative. A tie counts half."""
    values, true = _known(scores, truth)
    if true.all() or not true.any():
        return np.nan
    return float((ranks(values)[true].mean() - (true.sum() - 1) / 2) / (~true).sum())


def reliability(probabilities: ArrayLike, truth: ArrayLike) -> Numbers:
    """A reliability diagram's bins: mean probability, fraction true and count, for each tenth."""
    values, true = _known(probabilities, truth)
    which = np.minimum(values * 10, 9).astype(np.int64)
    rows = [which == number for number in np.unique(which)]
    return np.array([(values[r].mean(), true[r].mean(), r.sum()) for r in rows]).reshape(-1, 3)


def calibration_error(probabilities: ArrayLike, truth: ArrayLike) -> float:
    predicted, observed, counts = reliability(probabilities, truth).T
    return float(np.average(abs(predicted - observed), weights=counts)) if len(counts) else np.nan


def mean(values: ArrayLike) -> float:
    numbers = np.asarray(values, np.float64)
    known = numbers[np.isfinite(numbers)]
    return float(known.mean()) if len(known) else np.nan


def ranks(values: Numbers) -> Numbers:
    """From 0. Ties share their mean."""
    _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts + 1) / 2)[which]


def _known(scores: ArrayLike, truth: ArrayLike) -> tuple[Numbers, NDArray[np.bool_]]:
    values = np.asarray(scores, np.float64)
    return values[np.isfinite(values)], np.asarray(truth, np.bool_)[np.isfinite(values)]
