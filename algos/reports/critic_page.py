"""The report of train-critic: can it be trusted, and where is it wrong?"""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path

import numpy as np

from algos.reports.charts import colour, line_chart, lines_chart
from algos.reports.markup import headline, legend, picture, table, tiles, write_page
from algos.reports.run_page import settings
from algos.reward_critics.validation import ClipPrediction, done_predictions
from algos.tracking.folder import RunFolder
from vla.critics.critic import Assessment
from vla.critics.metrics import reliability

_MEANINGS = {
    "voc": ("Value-order correlation", "Of progress with time, on successes. 1 is best."),
    "vroc": ("Reversed", "The same, with each success played backwards"),
    "success_auc": ("Success against failure", "The chance that a success ends with more progress"),
    "wrong_progress": ("Under a wrong instruction", "Mean progress of successes. 0 is best."),
    "wrong_final_progress": ("The same, at the end", ""),
    "success_progress": ("Progress of successes", "At their last frame"),
    "failure_progress": ("Progress of failures", "At their last frame"),
    "done_auc": ("Done against not done", "The chance that a done frame gets more"),
    "calibration_error": ("Calibration error", "The mean gap between a chance and what was so"),
    "threshold": ("Threshold", "The chance from which a task counts as done"),
    "false_alarms": ("False alarms", "Episodes that seemed done when they were not"),
    "misses": ("Misses", "Successes that never seemed done"),
}
_HEADLINE = ("voc", "success_auc", "wrong_progress", "false_alarms", "misses")
_CURVES, _PICTURES = 20, 3


def write_critic_report(
    folder: RunFolder, papers: Sequence[ClipPrediction], marks: Mapping[str, float]
) -> Path:
    known = {name: value for name, value in marks.items() if np.isfinite(value)}
    facts = {_MEANINGS[name][0]: f"{known[name]:.2f}" for name in _HEADLINE if name in known}
    won = sum(paper.success for paper in papers)
    lead = (
        f"{headline(facts)}<p><small>On {won} successes and {len(papers) - won} "
        "failures that were neither trained nor calibrated on.</small></p>"
    )
    rows = [
        [
            title,
            f"<code>{name}</code>",
            f"{known[name]:.3f}" if name in known else "not measured",
            why,
        ]
        for name, (title, why) in _MEANINGS.items()
    ]
    metrics = folder.metrics()
    losses = (
        line_chart(title, "steps", [(row["step"], row[key]) for row in metrics if key in row])
        for key, title in (
            ("order", "Loss on pairs"),
            ("done", "Loss on done"),
            ("error_mm", "Grounding error (mm)"),
        )
    )
    sections = {
        "Progress": _progress(papers),
        "Where it is most wrong": _mistakes(papers),
        "Calibration": _calibration(list(papers)),
        "Figures": table(["Figure", "Key", "Value", "Meaning"], rows),
        "Training": tiles(losses),
        "Settings": settings(folder.info),
    }
    return write_page(folder.path, lead, sections)


def _progress(papers: Sequence[ClipPrediction]) -> str:
    kinds: dict[str, list[Assessment]] = {
        "Successes": [paper.assessment for paper in papers if paper.success],
        "Failures": [paper.assessment for paper in papers if not paper.success],
        "Successes, under a wrong instruction": [
            paper.wrong_instruction for paper in papers if paper.wrong_instruction
        ],
    }
    charts = []
    for ink, (title, found) in enumerate(kinds.items()):
        curves = [
            own.progress.clip(0, 1).tolist() for own in found[:_CURVES] if len(own.progress) > 1
        ]
        lines = [(f"{colour(ink)}88", list(enumerate(own))) for own in curves]
        charts.append(lines_chart(title, "frames", lines, share=True))
    return tiles(charts)


def _mistakes(papers: Sequence[ClipPrediction]) -> str:
    def chance(paper: ClipPrediction) -> float:
        progress, done = paper.assessment.progress, paper.assessment.done
        return float((progress if done is None else done)[len(progress) - 1])

    def figure(paper: ClipPrediction) -> str:
        return (
            f"<figure>{picture(paper.last, 'png')}"
            f"<figcaption>“{escape(paper.instruction)}”<br><small>"
            f"{'Succeeded' if paper.success else 'Failed'}, and seemed {chance(paper):.0%} done"
            "</small></figcaption></figure>"
        )

    ranked = sorted(papers, key=chance)
    failures = [paper for paper in reversed(ranked) if not paper.success][:_PICTURES]
    return tiles(map(figure, failures + [paper for paper in ranked if paper.success][:_PICTURES]))


def _calibration(papers: list[ClipPrediction]) -> str:
    bins = reliability(*done_predictions(papers))
    lines = [(colour(1), [(0.0, 0.0), (1.0, 1.0)]), (colour(0), [(x, y) for x, y, _ in bins])]
    chart = lines_chart("Frames that were done", "the chance that it gave", lines, share=True)
    rows = [[f"{said:.1%}", f"{found:.1%}", f"{count:.0f}"] for said, found, count in bins]
    counts = table(["It said", "Were done", "Frames"], rows)
    return legend(("the critic", "a perfect one")) + tiles([chart, counts]) if len(bins) else ""
