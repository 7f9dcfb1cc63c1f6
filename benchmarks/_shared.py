"""What the benchmarks have in common. Importing it makes them measure this clone's code."""

import argparse
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(1, str(ROOT))

from scripts.arguments import overridden  # noqa: E402


def add_seed_options(parser: argparse.ArgumentParser) -> None:
    """The options of a benchmark that starts from each seed's BC policy."""
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--keep", metavar="FOLDER", help="keep the runs, in FOLDER/seedN")
    parser.add_argument("--bases", metavar="FOLDER", help="use the BC policies of FOLDER/seedN")


def script(command: str, checkout: Path = ROOT) -> list[str]:
    """The command line that starts one of Hone's commands, such as train-sim, from a clone."""
    return [sys.executable, str(checkout / "scripts" / f"{command.replace('-', '_')}.py")]


def hone(command: str, *arguments: str, cwd: Path | None = None) -> dict[str, Any]:
    """What the command prints, as JSON. If it fails, the benchmark ends with its status."""
    done = subprocess.run(
        [*script(command), *overridden(arguments)], cwd=cwd, stdout=subprocess.PIPE
    )
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout)


def train(
    arguments: Sequence[str], out: Path, job: str = "train-sim", checkout: Path = ROOT
) -> dict[str, Any]:
    """Run the job as a user would. Its summary, with the whole process's time and peak memory."""
    if out.exists():
        sys.exit(f"{out} exists, and a resumed run cannot be timed. Remove it, or choose another.")
    command = [*script(job, checkout), *overridden([*arguments, f"out={out}"])]
    began = time.monotonic()
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, process.returncode = time.monotonic() - began, os.waitstatus_to_exitcode(status)
    if process.returncode:
        sys.exit(process.returncode)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return json.loads((out / "summary.json").read_text()) | {
        "command_seconds": seconds,
        "peak_gb": peak / 1e9,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
    }


def train_until(is_over: Callable[[], bool], arguments: Sequence[str], out: Path) -> None:
    """Run train-sim, or resume it, and stop it once `is_over`, which is asked every second."""
    if is_over():
        return
    command = [*script("train-sim"), *overridden([*arguments, f"out={out}"])]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and not is_over():
            time.sleep(1)
        if process.poll():
            sys.exit(process.returncode)
        process.terminate()


@contextmanager
def trained(run: str | None) -> Iterator[Path]:
    """The folder `run`; without one, that of a new default run, which lasts for the block."""
    if run:
        yield Path(run)
        return
    with TemporaryDirectory() as folder:
        train([], Path(folder) / "run")
        yield Path(folder) / "run"


def report(figures: Mapping[str, object]) -> None:
    """Print the last line: the figures, and what they were measured on."""
    from algos.cluster.local import usable_cores
    from algos.tracking.folder import versions

    processor = platform.machine()
    with suppress(OSError, IndexError):
        about = Path("/proc/cpuinfo").read_text().split("model name")[1]
        processor = about.splitlines()[0].strip("\t: ")
    machine = {"processor": processor, "cores": usable_cores(), **versions()}
    print(json.dumps({**figures, "machine": machine}))


def bc_checkpoint(run: str | Path) -> str:
    """The argument that starts RL from the BC policy of `run`."""
    return f"checkpoint={Path(run, 'checkpoints', 'imitation.safetensors').absolute()}"


def seed_base(bases: str | None, seed: int) -> list[str]:
    """The arguments that --bases gives the run of `seed`."""
    return [bc_checkpoint(Path(bases, f"seed{seed}"))] if bases else []


def overall(evaluation: Mapping[str, Any]) -> dict[str, Any]:
    """Without the figures of each task."""
    return {key: value for key, value in evaluation.items() if key != "tasks"}


def interval(evaluation: Mapping[str, Any]) -> dict[str, float]:
    """Its success, and the ends of the 95% interval."""
    return {key: evaluation[key] for key in ("success", "low", "high")}


def rl_rows(run: Path) -> list[dict[str, Any]]:
    """The metrics of each RL iteration that `run` has logged so far."""
    from algos.tracking.folder import read_metrics

    return [row for row in read_metrics(run / "metrics.jsonl") if row["stage"] == "rl"]


def first_at(curve: Mapping[int, float], level: float) -> int | None:
    """The first count of episodes at which success has reached `level`, if it ever did."""
    return next((episodes for episodes, success in curve.items() if success >= level), None)
