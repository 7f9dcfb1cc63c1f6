"""Ten times the envs: do the time for an env step and the memory for an env grow?

    python benchmarks/growth.py RUN [SETTING ...]

Each size is a train-sim of its own from RUN's BC policy, with an episode for each env.
"""

import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from _shared import bc_checkpoint, report, rl_rows, train

SIZES, FEW, ROUNDS = (256, 2560), 8, 3
_SHORT = ("algo.critic.warmup=1", "evaluation.episodes=1", "evaluation.videos=0")


def measure(envs: int, arguments: list[str]) -> tuple[float, float]:
    """Seconds for an env step after the first iteration, and the peak memory in GB."""
    sized = (f"sim.num_envs={envs}", f"algo.episodes={envs}")
    iterations = f"algo.iterations={2 if envs == SIZES[-1] else 4}"
    with TemporaryDirectory() as folder:
        out = Path(folder, "run")
        peak = train([*arguments, *_SHORT, *sized, iterations], out)["peak_gb"]
        first, *rest = rl_rows(out)
    return (rest[-1]["seconds"] - first["seconds"]) / sum(row["env_steps"] for row in rest), peak


def main() -> None:
    if len(sys.argv) < 2 or sys.argv[1].startswith("-"):
        sys.exit(__doc__)
    arguments = [bc_checkpoint(sys.argv[1]), *sys.argv[2:]]
    fixed = measure(FEW, arguments)[1]  # Python, torch and the models.
    rounds = [{envs: measure(envs, arguments) for envs in SIZES} for _ in range(ROUNDS)]
    figures = {}
    for envs in SIZES:
        seconds, peak = map(median, zip(*(own[envs] for own in rounds), strict=True))
        figures[str(envs)] = {
            "step_microseconds": 1e6 * seconds,
            "peak_gb": peak,
            "kb_for_each_further_env": 1e6 * (peak - fixed) / (envs - FEW),
        }
    report({**figures, "fixed_gb": fixed})


if __name__ == "__main__":
    main()
