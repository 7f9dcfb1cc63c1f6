"""The settings of train-offline."""

from dataclasses import dataclass, field
from typing import Annotated

from algos.cluster.config import RayConfig
from algos.cluster.local import ClusterConfig
from algos.config import AlgoConfig
from algos.memory import MemoryConfig
from algos.off_policy.config import OffPolicyConfig
from algos.offline.config import AdvantageConfig, CloningConfig
from algos.runners.config import EvaluationConfig
from algos.supervised.grounding import GroundingConfig
from algos.supervised.trainer import FitConfig
from algos.tracking.wandb_log import WandbConfig
from algos.validation import ValidationConfig
from sims.env import EnvConfig
from vla.config import Bound, NonNegative, Seed, Texts, Tracked
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.modular import ModularConfig
from vla.policy import PolicyConfig


@dataclass
class TrainOfflineConfig(Tracked):
    out: str
    """The run folder. The same settings on the same folder resume."""
    src: Texts
    """A dataset in any format that Hone reads, or a run that has recorded."""
    seed: Annotated[int, Seed] = 0
    """Decides the first weights, the episodes that are held out, and every start."""
    checkpoint: str | None = None
    """A trained policy to start from."""
    read: Reading = field(default_factory=Reading)
    valid: Annotated[float | None, Bound(lambda x: 0 <= x < 1, "from 0, and below 1")] = None
    """The share of the episodes to hold out. By default the dataset's own, or else a tenth."""
    sim: EnvConfig | None = None
    """To ground in, to evaluate in, and for further rounds. A `checkpoint` brings its own."""
    policy: PolicyConfig = field(default_factory=ModularConfig)
    """With no tabletop to ground it in, the general backbone takes the compact one's place."""
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    imitation: FitConfig = field(default_factory=FitConfig)
    """The behaviour cloning that every method begins with."""
    self_imitation: Annotated[float, Bound(lambda x: 0 <= x < 1, "from 0, and below 1")] = 0.5
    """A `checkpoint` that imitates in a simulator also imitates its own successes, or it would
    forget all but the demonstrations. They have this share of a batch, times its success rate.
    That rate also lowers `imitation.lr`, to a tenth at 100%. With 0 there is neither."""
    algo: AlgoConfig = field(default_factory=CloningConfig)
    snapshots: Annotated[int, NonNegative] = 4
    """Checkpoints to keep along each stage, from which the final one is chosen."""
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    validation: ValidationConfig = field(default_factory=ValidationConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    save_seconds: Annotated[float, NonNegative] = 10.0
    """Seconds between checkpoints, and so about the most work that a kill can lose."""

    def __post_init__(self) -> None:
        algo = self.algo
        offline_rl = isinstance(algo, OffPolicyConfig) and algo.offline_updates
        if not (offline_rl or isinstance(algo, CloningConfig | AdvantageConfig)):
            raise HoneError(
                "That algo learns only from its own rollouts, in train-sim. Choose "
                "algo=imitation, successes, awr, recap, iql or calql."
            )
        if isinstance(algo, AdvantageConfig) and algo.more_rounds and not self.sim:
            raise HoneError(
                "algo.more_rounds needs a sim= to collect in. For a robot's episodes, run this "
                "command again on them, with checkpoint=."
            )
        if isinstance(self.cluster, RayConfig):
            raise HoneError("train-offline runs on one machine. Leave out cluster=.")
