"""The report of train-critic: the reward critic's metrics, calibration and worst errors."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from algos.reports.charts import line_chart, lines_chart
from algos.reports.markup import colour, write_page
from algos.reward_critics.validation import ClipPrediction, done_predictions
from algos.tracking.folder import RunFolder
from vla.critics.critic import Assessment
from vla.critics.metrics import reliability

_MEANINGS = {
    "voc": ("Value-order correlation", "Of progress with time, on successes. 1 is best."),
    "vroc": ("Reversed", "The same, with each success played backwards"),
    "success_auc": ("Success against failure", "AUC of the final progress"),
    "wrong_progress": ("Under a wrong instruction", "Mean progress of successes. 0 is best."),
    "wrong_final_progress": ("The same, at the end", ""),
    "success_progress": ("Progress of successes", "At their last frame"),
    "failure_progress": ("Progress of failures", "At their last frame"),
    "done_auc": ("Done against not done", "AUC of the probability of done"),
    "calibration_error": ("Calibration error", "Mean gap between probability and frequency"),
    "threshold": ("Threshold", "The probability from which a task counts as done"),
    "false_alarms": ("False alarms", "Episodes predicted done when they were not"),
    "misses": ("Misses", "Successes never predicted done"),
}
_HEADLINE = ("voc", "success_auc", "wrong_progress", "false_alarms", "misses")
_LOSSES = {"order": "Ranking loss", "done": "Done loss", "error_mm": "Grounding error (mm)"}
_CURVES, _IMAGES = 20, 3


def write_critic_report(
    folder: RunFolder, clips: Sequence[ClipPrediction], scores: Mapping[str, float]
) -> Path:
    scores = {name: value for name, value in scores.items() if np.isfinite(value)}
    metrics, bins = folder.metrics(), reliability(*done_predictions(list(clips)))
    lines = [(colour(1), [(0.0, 0.0), (1.0, 1.0)]), (colour(0), [(x, y) for x, y, _ in bins])]
    ranked = sorted(clips, key=_final_probability)
    failures = [clip for clip in reversed(ranked) if not clip.success]
    successes = [clip for clip in ranked if clip.success]
    return write_page(
        folder.path,
        "critic.html",
        info=folder.info,
        scores=scores,
        meanings=_MEANINGS,
        facts={_MEANINGS[key][0]: f"{scores[key]:.2f}" for key in _HEADLINE if key in scores},
        successes=len(successes),
        failures=len(failures),
        progress_charts=_progress(clips),
        mistakes=[(c, _final_probability(c)) for c in failures[:_IMAGES] + successes[:_IMAGES]],
        bins=[(f"{predicted:.1%}", f"{true:.1%}", f"{n:.0f}") for predicted, true, n in bins],
        reliability_chart=lines_chart("Frames that were done", "predicted", lines, percent=True),
        loss_charts=[
            line_chart(title, "steps", [(row["step"], row[key]) for row in metrics if key in row])
            for key, title in _LOSSES.items()
        ],
    )


def _progress(clips: Sequence[ClipPrediction]) -> list[str]:
    kinds: dict[str, list[Assessment]] = {
        "Successes": [clip.assessment for clip in clips if clip.success],
        "Failures": [clip.assessment for clip in clips if not clip.success],
        "Successes, under a wrong instruction": [
            clip.wrong_instruction for clip in clips if clip.wrong_instruction
        ],
    }
    charts = []
    for series, (title, assessments) in enumerate(kinds.items()):
        curves = [assessment.progress.clip(0, 1).tolist() for assessment in assessments[:_CURVES]]
        lines = [(f"{colour(series)}88", list(enumerate(ys))) for ys in curves if len(ys) > 1]
        charts.append(lines_chart(title, "frames", lines, percent=True))
    return charts


def _final_probability(clip: ClipPrediction) -> float:
    progress, done = clip.assessment.progress, clip.assessment.done
    return float((progress if done is None else done)[len(progress) - 1])
