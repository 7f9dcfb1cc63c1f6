"""Check that a simulator keeps the Env contract. It exits with 1 if a check fails.

hone check-sim sim=mujoco sheet=frames.png
hone check-sim sim._target_=mine.MySim checks=[seeding,gripper]

It builds at most 3 envs, unless sim.num_envs is on the command line.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("check-sim")

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Annotated

from algos.cluster.local import ClusterConfig
from sims.conformance.suite import CHECKS, Report, Suite, require_names, sheet
from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from vla import config
from vla.errors import HoneError
from vla.files import to_json, user_path, write_bytes

from . import settings

_ENVS = 3


@dataclass
class CheckSimConfig:
    checks: tuple[str, ...] = CHECKS
    """The checks to report. Any that they depend on run too."""
    task: str | None = None
    """The task to run the checks on. By default, the first."""
    tolerance: Annotated[float | None, config.NonNegative] = None
    """The most that two replays may differ. By default 1e-5 on a CPU and 1e-3 on a GPU."""
    sheet: str | None = None
    """A .png file in which to write the frames that the checks rendered."""
    sim: EnvConfig = field(default_factory=MujocoConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    def __post_init__(self) -> None:
        if not self.checks:
            raise HoneError(f"checks needs at least one of: {', '.join(CHECKS)}.")
        require_names(self.checks)
        if self.sheet and not self.sheet.lower().endswith(".png"):
            raise HoneError(f"sheet must name a .png file, not {self.sheet!r}.")


def check_sim(job: CheckSimConfig) -> Report:
    results = []
    with job.sim.build(job.cluster.claim()[0]) as env:
        suite = Suite(env, task=job.task, tolerance=job.tolerance)
        if job.sheet and not env.spec.cameras:
            raise HoneError("This simulator has no camera. Leave out sheet=.")
        for name in job.checks:
            results.append(suite.run(name))
            print(results[-1], flush=True)
        if job.sheet and suite.run("shapes").status == "passed":
            write_bytes(user_path(job.sheet), sheet(suite.pictures()))
    return Report(tuple(results))


def main(arguments: Sequence[str]) -> int:
    line = settings.parse("check_sim", arguments)
    data = settings.compose(CheckSimConfig, line)
    sim = config.resolve(EnvConfig, data["sim"], "sim")
    if "num_envs" in config.field_types(sim) and "sim.num_envs" not in line.values:
        asked = data["sim"].get("num_envs", config.default(sim, "num_envs"))
        data["sim"]["num_envs"] = min(asked, _ENVS) if isinstance(asked, int) else _ENVS
    if line.help:
        return settings.show(__doc__, CheckSimConfig, line, data)
    report = check_sim(config.build(CheckSimConfig, data))
    summary = {status: report.named(status) for status in ("passed", "failed", "skipped")}
    print(to_json({**summary, "checks": [asdict(result) for result in report.results]}))
    return int(bool(summary["failed"]))
