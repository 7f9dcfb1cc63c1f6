"""Train a policy in simulation: ground its vision, imitate a few demonstrations, then RL.

    hone train-sim seed=1
    hone train-sim experiment=grpo out=runs/mine

The same command on the same `out` resumes. By default, `out` is runs/EXPERIMENT-seedSEED.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("train-sim")

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from algos.jobs.train_sim import TrainSimConfig, train_sim
from vla import checkpoint
from vla.config import build
from vla.errors import HoneError
from vla.files import to_json
from vla.policy import PolicyConfig

from . import cli, settings
from .suited import suited


def main(arguments: Sequence[str]) -> int:
    line = settings.parse("train_sim", arguments)
    data = compose(line)
    name = Path(line.choices.get("experiment") or line.choices.get("algo", "ppo")).stem
    policy = line.choices.get("policy")
    if policy != "compact" and policy in line.options["policy"]:
        name = f"{policy}-{name}"
    data.setdefault("out", f"runs/{name}-seed{data.get('seed', 0)}")
    if line.help:
        return settings.show(__doc__, TrainSimConfig, line, data)
    print(to_json(train_sim(build(TrainSimConfig, data), cli.BEGAN)))
    return 0


def compose(line: settings.CommandLine) -> dict[str, Any]:
    """The settings, with the defaults that suit their policy."""
    data = settings.compose(TrainSimConfig, line)
    try:
        policy = build(PolicyConfig, data["policy"], "policy")  # type: ignore[type-abstract]
        if source := data.get("checkpoint"):
            policy = checkpoint.read(str(source), tensors=False).config
    except HoneError:  # The job will raise it. Help is given all the same.
        return data
    under = suited(policy, has_demonstrations=bool(data.get("src")))
    return settings.compose(TrainSimConfig, line, under) if under else data
