"""How near the main job's RL phase comes to the limit that its parts set.

python benchmarks/limit.py [RUN [SETTING ...]] [--against CHECKOUT]

RUN is the folder of a finished default run; without it, one is trained first. With --against, the
parts of that other checkout of Hone are timed too, in turn with the rest.
"""

import argparse
import json
import os
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from _shared import report, trained

from scripts import cli
from scripts.arguments import overridden

cli.share_cores()  # As a command does, before torch is imported.

import _parts  # noqa: E402

from algos.cluster.local import usable_cores  # noqa: E402
from algos.tracking.folder import read_metrics  # noqa: E402

ROUNDS = 3


def whole_rate(run: Path, settings: list[str]) -> float:
    """Env steps a second of train-sim's own RL phase on all cores, by its own log."""
    steps = seconds = 0.0
    for name, count in _parts.STRETCHES.items():
        with TemporaryDirectory() as out, redirect_stdout(StringIO()), redirect_stderr(StringIO()):
            arguments = [
                f"checkpoint={run / 'checkpoints' / name}.safetensors",
                f"algo.iterations={_parts.WARMUP + count}",
                f"algo.critic.warmup={_parts.WARMUP}",
                "algo.optimizer=adam",  # The settings with which `_parts` records its work.
                "evaluation.episodes=1",
                "evaluation.videos=0",
                "save_seconds=3",  # Sooner than by default, or a stretch would end with none.
                f"out={out}",
                *settings,
            ]
            cli.main(["train-sim", *overridden(arguments)], sys.exit)
            rows = read_metrics(Path(out) / "metrics.jsonl")[_parts.WARMUP - 1 :]
        steps += sum(row["env_steps"] for row in rows[1:])
        seconds += rows[-1]["seconds"] - rows[0]["seconds"]
    return steps / seconds


def costs_in(checkout: Path, run: Path) -> dict[str, float]:
    """`_parts.costs` with another checkout's code, on the work that its own iterations give."""
    variables = os.environ | {"PYTHONPATH": str(checkout)}
    variables.pop("PYOPENGL_PLATFORM", None)
    done = subprocess.run(
        [sys.executable, _parts.__file__, run], env=variables, stdout=subprocess.PIPE, check=False
    )
    figures: dict[str, float] = {} if done.returncode else json.loads(done.stdout.splitlines()[-1])
    if str(figures.pop("code", None)) != str(checkout):
        sys.exit(f"The parts of {checkout} could not be timed.")
    return figures


def rates(rounds: list[dict[str, float]]) -> dict[str, float]:
    """Each part's env steps a second on one core."""
    return {part: 1 / median(own[part] for own in rounds) for part in _parts.PARTS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", nargs="?")
    parser.add_argument("settings", nargs="*", help="further ones for train-sim, such as cluster=")
    parser.add_argument("--against", type=lambda path: Path(path).resolve())
    options = parser.parse_args()
    if options.run and not (Path(options.run) / "checkpoints" / "final.safetensors").is_file():
        parser.error(f"{options.run} is not the folder of a finished run.")
    if options.against and not (options.against / "sims" / "tabletop.py").is_file():
        parser.error(f"{options.against} is not a checkout of Hone.")

    ours, theirs, whole = [], [], []
    with trained(options.run) as run:
        workloads = _parts.main_job(run)
        for number in range(1, ROUNDS + 1):
            ours.append(_parts.costs(workloads))
            whole.append(whole_rate(run, options.settings))
            if options.against:
                theirs.append(costs_in(options.against, run))
            spent = ", ".join(f"{part} {1e6 * cost:.0f} µs" for part, cost in ours[-1].items())
            print(f"Round {number}: {spent}; whole, {whole[-1]:.0f} steps a second", flush=True)

    limits = [usable_cores() / sum(own.values()) for own in ours]
    figures = {
        "share": median(whole) / median(limits),
        "steps_per_second": median(whole),
        "limit": median(limits),
        "parts_per_second": rates(ours),
        "rounds": {"steps_per_second": whole, "limit": limits},
    }
    report(figures | ({"against_parts_per_second": rates(theirs)} if theirs else {}))


if __name__ == "__main__":
    main()
