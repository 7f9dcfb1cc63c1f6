"""Compare runs of train-sim in one report. They need not have finished.

    hone compare runs/ppo-seed* runs/grpo-seed* out=runs/ppo-and-grpo

Runs that differ only in their seed count as one setting. A sweep's folder stands for its runs.
By default, `out` is runs/comparison.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("compare")

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from algos.jobs.train_sim import TrainSimConfig
from algos.reports.comparison import label_settings, read_run
from algos.reports.comparison_page import REPORT, is_comparison, locked_folder, write_comparison
from algos.tracking.progress import say
from vla.config import build, dump
from vla.errors import HoneError
from vla.files import to_json, user_path


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        print(__doc__)
        return 0
    out = Path("runs/comparison")
    paths: dict[Path, Path] = {}
    for word in arguments:
        if word == "out=":
            raise HoneError("out= has no value. Give it one, or leave it out.")
        if word.startswith("out="):
            out = user_path(word.removeprefix("out="))
        else:
            paths |= {run.resolve(): run for run in _runs(user_path(word))}
    if not paths:
        raise HoneError("Name the runs to compare, as in: hone compare runs/ppo-seed*")
    entries = [read_run(path) for path in paths.values()]
    for entry in entries:
        with suppress(HoneError):  # Keys that are newer than the run take their defaults.
            entry.config = dump(build(TrainSimConfig, entry.config), TrainSimConfig)
    label_settings(entries)
    with locked_folder(out):
        summary = write_comparison(out, entries)
    say(f"Report: {out / REPORT}")
    print(to_json(summary))
    return 0


def _runs(path: Path) -> list[Path]:
    if is_comparison(path):
        return sorted(index.parent for index in path.glob("*/run.json"))
    return [path]
