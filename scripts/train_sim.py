"""Train a policy in simulation: ground its vision, imitate a few demonstrations, then RL.

    hone train-sim seed=1
    hone train-sim experiment=grpo out=runs/mine

The same command on the same `out` resumes. By default, `out` is runs/EXPERIMENT-seedSEED.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("train-sim")

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from algos.jobs.train_sim import TrainSimConfig, train_sim
from sims.env import EnvConfig
from sims.gyms.env import GymnasiumConfig
from vla import checkpoint
from vla.backbones.compact import CompactConfig
from vla.config import build, with_target
from vla.errors import HoneError
from vla.files import to_json
from vla.modular import ModularConfig
from vla.policy import PolicyConfig

from . import cli, settings
from .suited import suited, suited_to_sim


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
    """The settings, with the defaults that suit their policy and their simulator."""
    if _has_no_scenes(line):
        line = replace(line, choices={**line.choices, "policy": "plain"})
    data = settings.compose(TrainSimConfig, line)
    try:
        sim = _sim(data)
        policy = build(PolicyConfig, data["policy"], "policy")  # type: ignore[type-abstract]
        if source := data.get("checkpoint"):
            policy = checkpoint.read(str(source), tensors=False).config
    except HoneError:  # The job will raise it. Help is given all the same.
        return data
    under = suited(policy, has_demonstrations=bool(data.get("src")))
    under = under or suited_to_sim(sim, policy, data)
    return settings.compose(TrainSimConfig, line, under) if under else data


def _has_no_scenes(line: settings.CommandLine) -> bool:
    """Whether the policy was left as the compact one, in a simulator that cannot ground it."""
    if "policy" in line.choices or "checkpoint" in line.values or not line.choices:
        return False
    try:
        chosen = settings.compose(TrainSimConfig, replace(line, values={}))
        policy = build(PolicyConfig, chosen["policy"], "policy")  # type: ignore[type-abstract]
        compact = isinstance(policy, ModularConfig) and isinstance(policy.backbone, CompactConfig)
        return compact and isinstance(_sim(chosen), GymnasiumConfig)
    except HoneError:
        return False


def _sim(data: dict[str, Any]) -> EnvConfig:
    sim = with_target(TrainSimConfig, "sim", data.get("sim", {}))
    return build(EnvConfig, sim, "sim")  # type: ignore[type-abstract]
