"""`report.html`: one file that holds its own curves and videos, to be mailed or opened offline."""

from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import yaml

from algos.evaluation import Evaluation, has_dense_reward
from algos.off_policy.config import WINDOW
from algos.reports.charts import bar_chart, colour, line_chart, lines_chart, sparkline
from algos.reports.markup import legend, table, tiles, video, write_page
from algos.rollout.video import Video
from algos.tracking.folder import RunFolder
from algos.tracking.progress import duration
from algos.validation import MISALIGNED, describe_choice
from vla.files import write_text

_CURVES = (
    ("rl", "success", "Success in training, with exploration noise"),
    ("rl", "critic_score", "Progress at the end, as the reward's critic sees it"),
    ("rl", "critic_agreement", "Episodes on which that critic agrees with the true verdict"),
    ("rl", "length", "Steps in an episode"),
    ("rl", "kl", "KL of an update (nats an action)"),
    ("rl", "entropy", "Entropy (nats an action)"),
    ("rl", "explained_variance", "Variance that the value function explains"),
    ("rl", "log_prob_gap", "Log-probability gap, rollout to trainer"),
    ("rl", "value", "The critics' mean value"),
    ("rl", "critic", "The critics' loss"),
    ("grounding", "error_mm", "Grounding error on its training scenes (mm)"),
    ("grounding", "estimate_error", "Vision's error on its training frames (standard deviations)"),
    ("rl", "estimate_error", "Vision's error on RL's new frames (standard deviations)"),
    ("imitation", "loss", "Imitation loss"),
)
_SHARES = ("success", "critic_score", "critic_agreement")
_PRACTICE = (
    ("Unassisted success", "success", "held_out"),
    ("Interventions, as a share of steps", "taken_over", ""),
    ("Seconds to finish a task, unassisted", "task_seconds", "held_out_seconds"),
)
"""Each chart's title, its metric in practice, and its metric on the held-out starts."""
_SIGNS = (
    ("Loss", "loss", "held_out_loss"),
    ("Action error", "", "held_out_error"),
    ("Error of the values", "value_loss", "held_out_value_loss"),
    ("The critics' loss", "critic", "held_out_critic"),
    ("Values beyond the true returns", "", "q_overestimate"),
    ("Gain that the critics promise", "", "q_gap"),
)
"""The same for an offline run, on its training episodes and on those held out."""
_SHOWN_TASKS = 12
_FOOLED = (
    "<p>By step {} of RL, the critic's score had risen while true success had not. "
    "The policy may have learned to fool it.</p>"
)


def write_report(
    folder: RunFolder,
    results: Mapping[str, Evaluation],
    films: Mapping[str, Sequence[Video]],
    facts: Mapping[str, str],
    seconds: Mapping[str, float],
    validation: dict[str, Any] | None = None,
) -> Path:
    """`results` and `films` are by heading, such as "Before RL". `facts` go next to the results."""
    headline = [
        f"<div>{escape(label)}<big>{result['success']:.1%}</big><small>{_interval(result)}"
        f"{_rewards(result)}</small></div>"
        for label, result in results.items()
    ] + [f"<div>{escape(label)}<big>{escape(fact)}</big></div>" for label, fact in facts.items()]
    metrics = folder.metrics()
    fooled = [row["step"] for row in metrics if row.get("critic_fooled")]
    misaligned = f"<p>{MISALIGNED}</p>" * any(row.get("reward_misaligned") for row in metrics)
    sections = {
        "Warning": (_FOOLED.format(fooled[0]) if fooled else "") + misaligned,
        "Validation": _validation(validation) if validation else "",
        "Practice": _practice([row for row in metrics if "robot_minutes" in row]),
        "The first held-out starts": _videos(folder.path, films),
        "Groups of tasks": _groups(results),
        "Tasks": _tasks(results, metrics),
        "Held-out shifts": _shifts(folder.path, results),
        "Held-out data": _signs(metrics),
        "Curves": _curves(metrics),
        "Where the time went": _time(seconds),
        "Settings": settings(folder.info),
    }
    judge = "operator" if "robot" in folder.info["config"] else "simulator"
    lead = f'<div class="row">{"".join(headline)}</div>' + bool(results) * (
        f"<p><small>Success is the {judge}'s verdict on held-out starts, "
        "with a 95% Wilson interval.</small></p>"
    )
    return write_page(folder.path, lead, sections)


def rate(result: Evaluation, between: str = " ") -> str:
    return f"{result['success']:.1%}{between}<small>{_interval(result)}</small>"


def _interval(result: Evaluation) -> str:
    return f"{result['low']:.1%} to {result['high']:.1%}, {result['episodes']} episodes"


def _rewards(result: Evaluation) -> str:
    """A line of its own, where they say more than success does."""
    if not has_dense_reward(result):
        return ""
    return f"<br>return {result['return']:.4g}, highest reward {result['max_reward']:.3g}"


def _validation(validation: dict[str, Any]) -> str:
    is_success = validation["measure"] == "success"
    rows = [
        [
            f"<b>{escape(name)}</b>" if name == validation["chosen"] else escape(name),
            f"{own['held_out']:.1%}" if is_success else f"{own['validation_error']:.3f}",
            ", ".join(role for role in ("start", "chosen") if validation[role] == name),
        ]
        for name, own in validation["checkpoints"].items()
    ]
    scores = table(["Checkpoint", "Success" if is_success else "Action error", ""], rows)
    return f"<p>{escape(describe_choice(validation))}</p>{scores}"


def _videos(run: Path, films: Mapping[str, Sequence[Video]]) -> str:
    def take(label: str, film: Video) -> str:
        if not (file := run / film.file).is_file():
            return ""
        ending = f"done, {film.steps} steps" if film.success else "failed"
        return f"<div>{video(file.read_bytes())}<small>{escape(label)}: {ending}</small></div>"

    return tiles(
        f"<figure><figcaption>“{escape(takes[0].instruction)}”</figcaption>"
        f'<div class="takes">{"".join(map(take, films, takes))}</div></figure>'
        for takes in zip(*films.values(), strict=True)
    )


def _groups(results: Mapping[str, Evaluation]) -> str:
    grouped = {label: result for label, result in results.items() if "groups" in result}
    if not grouped:
        return ""
    rows = [
        [escape(name), *(f"{own['groups'][name]:.1%}" for own in grouped.values())]
        for name in next(iter(grouped.values()))["groups"]
    ]
    means = (f"<b>{own['group_mean']:.1%}</b>" for own in grouped.values())
    return table(["Group", *grouped], [*rows, ["<b>Mean of the groups</b>", *means]])


def _tasks(results: Mapping[str, Evaluation], metrics: Sequence[Mapping[str, Any]]) -> str:
    """Of many tasks, those that end with the least success are shown, and the rest folded."""
    if not results:
        return ""
    columns = {label: result["tasks"] for label, result in results.items()}
    last = [*columns.values()][-1]
    for label, result in results.items():
        if "at_end" in result:
            columns[f"{label}, at the end"] = result["at_end"]["tasks"]
    names = list(last)
    curves = {
        name: sparkline([row[key] for row in metrics if (key := f"success/{name}") in row])
        for name in names
    }
    trained = any(curves.values())

    def part(some: Sequence[str]) -> str:
        rows = [
            [
                f"{escape(name)} <small>{escape(last[name].get('group', ''))}</small>",
                *(_cell(own[name]) for own in columns.values()),
                *[curves[name]] * trained,
            ]
            for name in some
        ]
        return table(["Task", *columns, *["Success in training"] * trained], rows)

    if len(names) <= _SHOWN_TASKS:
        return part(names)
    names.sort(key=lambda name: last[name]["success"])
    worst, rest = names[:_SHOWN_TASKS], names[_SHOWN_TASKS:]
    return (
        f"<p>The {len(worst)} of {len(names)} with the least success:</p>{part(worst)}"
        f"<details><summary>The other {len(rest)}</summary>{part(rest)}</details>"
    )


def _cell(result: Evaluation) -> str:
    return f"{rate(result)}<small>{_rewards(result)}</small>"


def _shifts(run: Path, results: Mapping[str, Evaluation]) -> str:
    """The table and the plot, which is saved on its own too."""
    columns = {k: {"none": own, **own["shifts"]} for k, own in results.items() if "shifts" in own}
    if not columns:
        return ""
    plot = bar_chart("Success under each held-out shift", columns)
    write_text(run / "shifts.svg", plot)
    return f'<div class="row">{_rates("Shift", columns)}{plot}</div>'


def _rates(kind: str, columns: Mapping[str, Mapping[str, Evaluation]]) -> str:
    rows = [
        [escape(name), *(rate(own[name]) for own in columns.values())]
        for name in next(iter(columns.values()))
    ]
    return table([kind, *columns], rows)


def _curves(metrics: Sequence[Mapping[str, Any]]) -> str:
    charts = []
    for stage, key, title in _CURVES:
        x, x_label = ("total_episodes", "RL episodes") if stage == "rl" else ("step", "steps")
        rows = [row for row in metrics if row["stage"] == stage and row.get(key) is not None]
        points = [(row[x], row[key]) for row in rows if key != "success" or "taken_over" not in row]
        charts.append(line_chart(title, x_label, points, share=key in _SHARES))
    return tiles(charts)


def _practice(rows: Sequence[Mapping[str, Any]]) -> str:
    charts = []
    for x, x_label in (("total_episodes", "episodes"), ("robot_minutes", "robot minutes")):
        for title, *keys in _PRACTICE:
            lines = [
                (colour(ink), [(row[x], row[key]) for row in rows if key in row])
                for ink, key in zip((1, 0), keys, strict=True)
            ]
            charts.append(lines_chart(title, x_label, lines, share=keys[0] != "task_seconds"))
    names = (
        "deterministic actions, on the validation starts",
        f"the latest {WINDOW} episodes of practice",
    )
    return legend(names) + tiles(charts) if rows else ""


def _signs(metrics: Sequence[Mapping[str, Any]]) -> str:
    charts = []
    for stage in dict.fromkeys(row["stage"] for row in metrics):
        rows = [row for row in metrics if row["stage"] == stage]
        for title, *keys in _SIGNS:
            lines = [
                (colour(ink), [(row["step"], row[key]) for row in rows if row.get(key) is not None])
                for ink, key in zip((1, 0), keys, strict=True)
            ]
            charts += [lines_chart(f"{title}: {stage}", "steps", lines)] if lines[1][1] else []
    return legend(("held-out episodes", "training episodes")) + tiles(charts) if charts else ""


def _time(seconds: Mapping[str, float]) -> str:
    total = sum(seconds.values())
    rows = [
        [
            escape(name),
            duration(spent),
            f'<i class="bar" style="width:{30 * spent / total:.1f}vw"></i> {spent / total:.0%}',
        ]
        for name, spent in sorted(seconds.items(), key=lambda item: -item[1])
    ]
    return table(["Part", "Time", "Share"], rows) if rows else ""


def settings(info: Mapping[str, Any]) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in info["versions"].items())
    config = yaml.safe_dump(info["config"], sort_keys=False, allow_unicode=True)
    return (
        f"<p>{escape(versions)}; commit {escape(info['commit'] or 'unknown')}</p>"
        f"<details><summary>The resolved config</summary><pre>{escape(config)}</pre></details>"
    )
