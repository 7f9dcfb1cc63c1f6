"""Is memory flat over a long run?

    python benchmarks/soak.py RUN                  # in one process
    python benchmarks/soak.py RUN cluster=async    # the driver, the workers and Ray itself

RL runs for 30 minutes from RUN's BC policy. Memory is the proportional set size of every process.
"""

import argparse
import time
from contextlib import suppress
from pathlib import Path
from statistics import linear_regression, median
from tempfile import TemporaryDirectory

import psutil
from _network import Host, network
from _shared import bc_checkpoint, report, rl_rows

_SAMPLES = 180


def held(host: Host) -> float:
    """In MB."""
    total = 0
    for process in host.processes():
        with suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("run", help="a finished run of the default job")
    parser.add_argument("settings", nargs="*", help="further ones for train-sim")
    parser.add_argument("--minutes", type=float, default=30)
    options = parser.parse_args()
    with network() as (host,), TemporaryDirectory() as folder:
        endless = [bc_checkpoint(options.run), "algo.iterations=100000", "evaluation.episodes=60"]
        process = host.train([*endless, *options.settings, f"out={folder}/run"])
        while len(rl_rows(Path(folder, "run"))) < 5:  # Until the policy itself has been updated.
            if process.poll() is not None:
                raise SystemExit(process.returncode)
            time.sleep(1)
        minutes, sizes, began = [], [], time.monotonic()
        for _ in range(_SAMPLES):
            time.sleep(60 * options.minutes / _SAMPLES)
            if process.poll() is not None:
                raise SystemExit(process.returncode)
            minutes.append((time.monotonic() - began) / 60)
            sizes.append(held(host))
        process.terminate()
        process.wait()
        rows = rl_rows(Path(folder, "run"))
    sixth, half = _SAMPLES // 6, _SAMPLES // 2
    report(
        {
            "settings": options.settings,
            "minutes": minutes[-1],
            "iterations": len(rows),
            "mb_by_sixths": [median(sizes[i : i + sixth]) for i in range(0, _SAMPLES, sixth)],
            "mb_a_minute_in_second_half": linear_regression(minutes[half:], sizes[half:]).slope,
        }
    )


if __name__ == "__main__":
    main()
