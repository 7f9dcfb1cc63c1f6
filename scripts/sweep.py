"""`train-sim -m`: each run in a process of its own, and one report that compares them."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from types import FrameType
from typing import Any

from algos.reports import comparison_page as report
from algos.reports.comparison import RunRecord, read_run
from algos.tracking.progress import say
from algos.tracking.signals import Stopped, handled_by
from vla.errors import HoneError
from vla.files import read_text, to_json, write_text

_CHILD = """\
import sys
sys.path[:] = {path!r}
from {package} import cli
sys.exit(cli.main(print_error=lambda text: (print(text), print(text, file=sys.stderr))))
"""
_PR_SET_PDEATHSIG = 1


@dataclass(frozen=True)
class Planned:
    out: Path
    arguments: list[str]
    """The arguments of train-sim for this run alone."""
    setting: str
    seed: int

    @property
    def failure(self) -> Path:
        """The file that says why it last failed. It is beside the run, which may have no folder."""
        return self.out.with_name(f"{self.out.name}.failed.txt")


def run(out: Path, plans: Sequence[Planned], only: int | None) -> int:
    """Run them all, or only one. The exit status is 0, or 1 if a run failed."""
    fresh, failures = [p for p in (out, *out.parents) if not os.path.exists(p)], []
    summary = _report(out, plans)
    for number, plan in enumerate(plans):
        if only not in (None, number) or (plan.out / "summary.json").exists():
            continue
        say(f"Run {number + 1} of {len(plans)}: {plan.out}")
        plan.failure.unlink(missing_ok=True)
        try:
            if failure := _attempt(plan.arguments):
                write_text(plan.failure, failure + "\n")
                failures.append(failure)
        finally:
            summary = _report(out, plans)
    if fresh and len(failures) == len(plans) and not any(plan.out.exists() for plan in plans):
        _remove(out, plans, fresh)
        raise HoneError(f"No run of the sweep could begin. {failures[0]}")
    if failures:
        say(f"{len(failures)} of the runs failed. The same command tries them again.")
    say(f"Report: {out / report.REPORT}")
    print(to_json(summary))
    return int(bool(failures))


def _attempt(arguments: Sequence[str]) -> str | None:
    """Why the run failed, if it did. A signal is passed on, so that it saves, and then raised."""
    received: list[int] = []
    code = _CHILD.format(path=sys.path, package=__package__)
    with subprocess.Popen(
        [sys.executable, "-c", code, "train-sim", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        process_group=0,  # Or Ctrl-C would reach it twice, which means not to save.
        preexec_fn=_stop_with_parent(),
    ) as child:

        def forward(number: int, frame: FrameType | None) -> None:
            received.append(number)
            child.send_signal(number)

        with handled_by(forward):
            output = child.communicate()[0].decode(errors="replace")
    if received:
        raise Stopped(received[0])
    if (status := child.returncode) == 2 and "hone: " in output:
        return output.partition("hone: ")[2].strip()
    if status < 0:
        hint = " That often means too little memory." * (status == -signal.SIGKILL)
        return f"It was ended by signal {-status}.{hint}"
    return f"It ended with exit status {status}. The cause is in its log." if status else None


def _stop_with_parent() -> Any:
    """A preexec_fn that has Linux stop the run, so that it saves, if the sweep is killed."""
    if sys.platform != "linux":
        return None
    prctl = ctypes.CDLL(None).prctl
    return lambda: prctl(_PR_SET_PDEATHSIG, int(signal.SIGTERM))


def _report(out: Path, plans: Sequence[Planned]) -> dict[str, Any]:
    with report.locked_folder(out):
        return report.write_comparison(out, [_entry(plan) for plan in plans])


def _entry(plan: Planned) -> RunRecord:
    try:
        entry = read_run(plan.out) if (plan.out / "run.json").exists() else RunRecord(plan.out)
    except HoneError as error:  # One damaged folder must not cost the others their report.
        entry = RunRecord(plan.out, failure=str(error))
    entry.setting, entry.seed = plan.setting, plan.seed
    with suppress(HoneError):
        entry.failure = read_text(plan.failure).strip()
    return entry


def _remove(out: Path, plans: Sequence[Planned], made: Sequence[Path]) -> None:
    """Bad input leaves nothing behind."""
    own = [out / name for name in (report.REPORT, report.SUMMARY, report.LOCK)]
    with suppress(OSError):
        for file in (*own, *(plan.failure for plan in plans)):
            file.unlink()
        for folder in made:
            folder.rmdir()
