"""A run's `report.html`: one file with its curves and videos, which opens offline."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from algos.evaluation import Evaluation, has_dense_reward
from algos.off_policy.config import WINDOW
from algos.reports.charts import Points, line_chart, lines_chart, sparkline
from algos.reports.markup import colour, render, write_page
from algos.rollout.video import Video
from algos.tracking.folder import RunFolder
from algos.validation import MISALIGNED, describe_choice
from vla.files import write_text

_CURVES = (
    ("rl", "success", "Success in training, with exploration noise"),
    ("rl", "critic_score", "Final progress, as scored by the reward critic"),
    ("rl", "critic_agreement", "Agreement of the reward critic with the success label"),
    ("rl", "length", "Steps in an episode"),
    ("rl", "kl", "KL of an update (nats an action)"),
    ("rl", "entropy", "Entropy (nats an action)"),
    ("rl", "explained_variance", "Explained variance of the value function"),
    ("rl", "log_prob_gap", "Log-probability gap, rollout to trainer"),
    ("rl", "value", "Mean value estimate"),
    ("rl", "critic", "Q-function loss"),
    ("rl", "trust", "Trust: the share of a correction that is applied"),
    ("grounding", "error_mm", "Grounding error on its training scenes (mm)"),
    ("grounding", "error_pixels", "Keypoint error on training frames (pixels)"),
    (
        "grounding",
        "estimate_error",
        "State estimation error on training frames (standard deviations)",
    ),
    ("rl", "estimate_error", "State estimation error on RL's new frames (standard deviations)"),
    ("imitation", "loss", "Imitation loss"),
)
_PERCENT = ("success", "critic_score", "critic_agreement")
_OFF_POLICY = (
    ("Unassisted success", "success", "held_out"),
    ("Interventions, as a share of steps", "taken_over", ""),
    ("Seconds to finish a task, unassisted", "task_seconds", "held_out_seconds"),
)
"""Each chart's title, its training metric, and its metric on the held-out starts."""
_OFFLINE = (
    ("Loss", "loss", "held_out_loss"),
    ("Action error", "", "held_out_error"),
    ("Value loss", "value_loss", "held_out_value_loss"),
    ("Q-function loss", "critic", "held_out_critic"),
    ("Q overestimation of the true returns", "", "q_overestimate"),
    ("Q gap between the policy's actions and the data's", "", "q_gap"),
)
"""The same for an offline run, on its training episodes and on those held out."""


def write_report(
    folder: RunFolder,
    results: Mapping[str, Evaluation],
    videos: Mapping[str, Sequence[Video]],
    facts: Mapping[str, str],
    seconds: Mapping[str, float],
    validation: dict[str, Any] | None = None,
) -> Path:
    """`results` and `videos` are by heading, such as "Before RL". `facts` go beside the results."""
    metrics = folder.metrics()
    tasks = {label: result["tasks"] for label, result in results.items()}
    final_tasks = next(reversed(tasks.values()), {})
    tasks |= {f"{k}, at the end": r["at_end"]["tasks"] for k, r in results.items() if "at_end" in r}
    shifts = {
        label: {"none": result, **others}
        for label, result in results.items()
        if (others := result.get("splits", {}) | result.get("shifts", {}))
    }
    if shifts:
        write_text(folder.path / "shifts.svg", render("shifts.svg", series=shifts))
    return write_page(
        folder.path,
        "run.html",
        path=folder.path,
        info=folder.info,
        results=results,
        facts=facts,
        seconds=seconds,
        validation=validation,
        videos=videos,
        starts=zip(*videos.values(), strict=True),
        fooled_at=[row["step"] for row in metrics if row.get("critic_fooled")],
        misaligned=MISALIGNED * any(row.get("reward_misaligned") for row in metrics),
        grouped={label: result for label, result in results.items() if "groups" in result},
        task_columns=tasks,
        final_tasks=final_tasks,
        sparklines={
            task: sparkline([row[key] for row in metrics if (key := f"success/{task}") in row])
            for task in final_tasks
        },
        series=shifts,
        curves=_curves(metrics),
        off_policy_charts=_off_policy([row for row in metrics if "robot_minutes" in row]),
        offline_charts=_offline(metrics),
        window=WINDOW,
        has_dense_reward=has_dense_reward,
        describe_choice=describe_choice,
    )


def _curves(metrics: Sequence[Mapping[str, Any]]) -> list[str]:
    charts = []
    for stage, key, title in _CURVES:
        x, x_label = ("total_episodes", "RL episodes") if stage == "rl" else ("step", "steps")
        rows = [row for row in metrics if row["stage"] == stage and row.get(key) is not None]
        points = [(row[x], row[key]) for row in rows if key != "success" or "taken_over" not in row]
        charts.append(line_chart(title, x_label, points, percent=key in _PERCENT))
    return charts


def _off_policy(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    charts = []
    for x, x_label in (("total_episodes", "episodes"), ("robot_minutes", "robot minutes")):
        for title, *keys in _OFF_POLICY:
            lines = _training_and_held_out(rows, x, keys)
            charts.append(lines_chart(title, x_label, lines, percent=keys[0] != "task_seconds"))
    return charts


def _offline(metrics: Sequence[Mapping[str, Any]]) -> list[str]:
    charts = []
    for stage in dict.fromkeys(row["stage"] for row in metrics):
        rows = [row for row in metrics if row["stage"] == stage]
        for title, *keys in _OFFLINE:
            lines = _training_and_held_out(rows, "step", keys)
            charts += [lines_chart(f"{title}: {stage}", "steps", lines)] if lines[1][1] else []
    return charts


def _training_and_held_out(
    rows: Sequence[Mapping[str, Any]], x: str, keys: Sequence[str]
) -> list[tuple[str, Points]]:
    return [
        (colour(series), [(row[x], row[key]) for row in rows if row.get(key) is not None])
        for series, key in zip((1, 0), keys, strict=True)
    ]
