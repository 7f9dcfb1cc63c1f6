"""Train a policy in simulation: pretrain its vision, clone a few demonstrations, then RL.

    hone train-sim seed=1
    hone train-sim experiment=grpo out=runs/mine
    hone train-sim -m seed=0,1,2 algo.lr=4e-4,8e-4

The same command on the same `out` resumes. By default, `out` is runs/EXPERIMENT-seedSEED.

  -m, --multirun  Sweep: a run for each combination, and a report that compares them, all in `out`
  member=N        With -m, only the run of that number, from 0, as for a job array
  --check         Check the settings, and list the runs without starting any
"""

if __name__ == "__main__":
    import _clone

    _clone.run("train-sim")

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from algos.cluster.config import RayConfig
from algos.defaults import Data, sim_defaults, usual_policy
from algos.jobs.train_sim import TrainSimConfig, require_resumable, train_sim
from algos.reports import comparison_page
from vla.config import TARGET, build, merge
from vla.errors import HoneError
from vla.files import to_json, user_path

from . import cli, multirun, settings, sweep
from .options import CRITIC_EXPERIMENTS, OFFLINE, ROBOT_EXPERIMENTS, refuse

_FLAGS = ("-m", "--multirun", "--check")
_RAY_UPLOADS = "/runtime_resources/working_dir_files/"
"""In the path of the copy of `--working-dir` that a Ray job runs in."""


def main(arguments: Sequence[str]) -> int:
    line, sweeps = parse(arguments)
    only = line.values.pop("member", None)
    if only is not None and not sweeps:
        raise HoneError("member= picks one run of a sweep. Add -m, or leave it out.")
    if line.help:
        line = multirun.members(line, compose)[0].line if sweeps else line
        data = settings.with_out(_name(line), compose(line))
        return settings.show(__doc__, TrainSimConfig, line, data)
    if not sweeps:
        config = configure(line)
        if "--check" in arguments:
            return _check([config])
        print(to_json(train_sim(config, cli.BEGAN)))
        return 0
    out, plans, configs = plan(line)
    if only is not None and not (only.isdecimal() and int(only) < len(plans)):
        raise HoneError(f"member must be from 0 to {len(plans) - 1} in this sweep, not {only}.")
    comparison_page.require_free(out)
    if "--check" in arguments:
        return _check(configs)
    for config in configs:
        require_resumable(config)
    return sweep.run(out, plans, None if only is None else int(only))


def parse(arguments: Sequence[str]) -> tuple[settings.CommandLine, bool]:
    """The command line, and whether it asks for a sweep."""
    line = settings.parse("train_sim", [word for word in arguments if word not in _FLAGS])
    refuse(line, "train-offline", **OFFLINE)
    refuse(line, "train-critic", experiment=CRITIC_EXPERIMENTS)
    refuse(line, "train-real", experiment=ROBOT_EXPERIMENTS)
    return line, "-m" in arguments or "--multirun" in arguments


def configure(line: settings.CommandLine) -> TrainSimConfig:
    config = build(TrainSimConfig, settings.with_out(_name(line), compose(line)))
    if _RAY_UPLOADS in str(user_path(config.out).resolve()):
        raise HoneError(
            "Ray deletes a job's working directory, and the run would go with it. "
            "Give out= as an absolute path on a file system that the nodes share."
        )
    return config


def plan(line: settings.CommandLine) -> tuple[Path, list[sweep.Planned], list[TrainSimConfig]]:
    """A sweep's folder, and its runs with their configs, all checked."""
    members = multirun.members(line, compose)
    fixed = {group: own for group, own in line.choices.items() if group not in members[0].swept}
    usual = f"runs/{_name(replace(line, choices=fixed))}-sweep"
    usual = "runs/sweep" if {"experiment", "algo"} & members[0].swept.keys() else usual
    named = line.values.get("out") or compose(members[0].line).get("out")
    out = user_path(build(str, named or usual, "out"))
    plans, configs = [], []
    for member in members:
        try:
            config = configure(replace(member.line, values=member.line.values | {"out": str(out)}))
        except HoneError as error:
            swept = " ".join(f"{key}={value}" for key, value in member.swept.items())
            raise HoneError(f"With {swept}: {error}" if swept else str(error)) from error
        folder = out / member.folder(config.seed)
        arguments = [*member.line.arguments(), f"out={folder}"]
        plans.append(sweep.Planned(folder, arguments, member.setting, config.seed))
        configs.append(replace(config, out=str(folder)))
    return out, plans, configs


def _check(configs: Sequence[TrainSimConfig]) -> int:
    for config in configs:
        require_resumable(config)
    ray = any(isinstance(config.cluster, RayConfig) for config in configs)
    print(to_json({"ray": ray, "runs": [config.out for config in configs]}))
    return 0


def _name(line: settings.CommandLine) -> str:
    name = Path(line.choices.get("experiment") or line.choices.get("algo", "ppo")).stem
    policy = line.choices.get("policy")
    return f"{policy}-{name}" if policy != "compact" and policy in line.options["policy"] else name


def compose(
    line: settings.CommandLine,
    cls: type = TrainSimConfig,
    defaults: Callable[[Data], Data] = sim_defaults,
) -> Data:
    """The settings, over the `defaults` for their policy and simulator.

    Only composing tells which those two are, so it composes again if there are such defaults.
    """
    if usual := _usual_policy(line):
        line = replace(line, choices={**line.choices, "policy": usual})
    data = settings.compose(cls, line)
    under = defaults(merge({"policy": {TARGET: "policy/modular"}}, data))  # The policy is chosen.
    return settings.compose(cls, line, under) if under else data


def _usual_policy(line: settings.CommandLine) -> str | None:
    """Decided before the values are applied, since the policy decides which keys there are."""
    if "policy" in line.choices or {"checkpoint", f"policy.{TARGET}"} & line.values.keys():
        return None
    sim = {key: value for key, value in line.values.items() if key == f"sim.{TARGET}"}
    if not (line.choices or sim):
        return None
    try:
        data = settings.compose(TrainSimConfig, replace(line, values=sim))
    except HoneError:  # The job raises it.
        return None
    keys = [key.split(".")[2] for key in line.values if key.startswith("policy.backbone.")]
    return usual_policy(merge({"policy": {"backbone": dict.fromkeys(keys)}}, data))
