"""The settings of the main job."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

from algos.cluster.local import ClusterConfig
from algos.curriculum import StartsConfig
from algos.grounding import GroundingConfig
from algos.imitation import ImitationConfig
from algos.memory import MemoryConfig
from algos.on_policy.config import OnPolicyConfig
from algos.tracking.wandb_log import WandbConfig
from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from sims.tabletop import TabletopConfig
from vla.config import NonNegative, Positive, Seed
from vla.critics.reward import EnvReward, RewardConfig
from vla.errors import HoneError
from vla.files import read_json
from vla.modular import ModularConfig
from vla.policy import PolicyConfig

_FORMER_GROUNDING = {"steps": 2000, "batch_size": 48, "lr": 5e-3}
"""The defaults of the runs whose settings have no `grounding.optimizer`."""


@dataclass
class EvaluationConfig:
    episodes: Annotated[int, Positive] = 600
    """Held-out starts, the same ones before and after RL."""
    videos: Annotated[int, NonNegative] = 6
    """How many of the first of them to film."""
    shift_episodes: Annotated[int, NonNegative] = 0
    """Starts for each held-out shift, as in `evaluate shifts=true`, before and after RL."""


@dataclass
class TrainSimConfig:
    out: str
    """The run folder. The same settings on the same folder resume."""
    seed: Annotated[int, Seed] = 0
    """Decides the first weights, the demonstrations, and every start."""
    src: str | None = None
    """A folder of episodes to imitate, in place of the scripted expert's."""
    checkpoint: str | None = None
    """A trained policy to start from. It is not grounded again, and imitates only `src`."""
    sim: EnvConfig = field(default_factory=MujocoConfig)
    """On the command line, a `checkpoint` brings the one that it was trained in."""
    policy: PolicyConfig = field(default_factory=ModularConfig)
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    imitation: ImitationConfig = field(default_factory=ImitationConfig)
    algo: OnPolicyConfig = field(default_factory=OnPolicyConfig)
    reward: RewardConfig = field(default_factory=EnvReward)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    save_seconds: Annotated[float, NonNegative] = 10.0
    """About the most work that a kill can lose."""
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    starts: StartsConfig = field(default_factory=StartsConfig)

    def __post_init__(self) -> None:
        if isinstance(self.sim, TabletopConfig) and self.sim.shift:
            raise HoneError(
                "sim.shift is held out for evaluate. To train on more, use randomization=."
            )


def as_begun(config: TrainSimConfig) -> TrainSimConfig:
    """`config`, with the defaults that its run began under, so that the same command resumes."""
    try:
        stored = dict(read_json(Path(config.out).expanduser() / "run.json")["config"]["grounding"])
    except (HoneError, LookupError, TypeError, ValueError):  # The run folder will say what it is.
        return config
    if "optimizer" in stored:
        return config
    now, usual = vars(config.grounding), vars(GroundingConfig())
    kept = {
        key: stored[key]
        for key, former in _FORMER_GROUNDING.items()
        if now[key] == usual[key] and stored.get(key) == former
    }
    return replace(config, grounding=replace(config.grounding, optimizer="auto", **kept))
