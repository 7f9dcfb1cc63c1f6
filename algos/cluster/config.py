"""The settings of a run on Ray, and which slot each of its workers gets. This needs no Ray."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal

import torch

from algos.cluster.local import ClusterConfig
from algos.retry import Lost
from sims.env import EnvConfig
from vla.config import NonNegative, Positive
from vla.errors import HoneError, suggest
from vla.words import counted

Resources = dict[str, float]
"""As Ray names them: "CPU" and "GPU"."""
_MOST_SLOTS = 8
"""Of a node with no GPU, by default. More would cut the batch of envs too fine."""
_DEVICES = ("auto", "cpu", "cuda")


class WeightsLost(Lost):
    """The weights went with their learner's node, so no other worker could do better."""


class Regroup(Lost):
    """Nothing is lost: all has just been saved, so that learners can return to a node."""


def no_node(role: str) -> HoneError:
    return HoneError(
        f"Every node that could hold a {role} is lost. "
        "The same command resumes, on whatever the cluster has then."
    )


@dataclass
class RayConfig(ClusterConfig):
    """The cluster is cut into slots: a GPU with its share of the cores, or else cores alone."""

    threads: Annotated[int | None, Positive] = None
    """Cores in a slot. By default, a GPU's share of its node; with no GPU, an eighth of a node."""
    device: str = "auto"
    """cpu or cuda. auto gives each slot a GPU if the cluster has any."""
    placement: Literal["collocated", "disaggregated", "hybrid"] = "collocated"
    """collocated: all roles share every slot. disaggregated: each role has its own. hybrid:
    simulators and inference have their own, and the learners borrow those."""
    address: str | None = None
    """A running Ray: auto, or HOST:PORT. By default RAY_ADDRESS, or else a private one here."""
    slots: Annotated[int | None, Positive] = None
    """Slots to reserve, each a GPU with its cores, or cores alone. By default, all there are."""
    simulators: Annotated[int | None, Positive] = None
    """Workers that share out `sim.num_envs`. Counts that are left out follow from `slots`."""
    inference: Annotated[int | None, Positive] = None
    """Workers that run the policy for the simulators. Collocated simulators run it themselves."""
    rewards: Annotated[int, NonNegative] = 0
    """Workers that run the reward model. With 0, the simulator workers compute rewards."""
    learners: Annotated[int | None, Positive] = None
    """Data-parallel learner workers. Without GPUs, one by default."""
    groups: Annotated[int, Positive] = 1
    """Batches of envs in each simulator worker. One steps while the others wait for inference."""
    staleness: Annotated[int, NonNegative] = 0
    """Updates by which the rollout policy may lag the learner. Above 0, the two overlap."""
    strategy: Literal["ddp", "fsdp"] = "ddp"
    """ddp copies the weights, gradients and optimiser state to each learner; fsdp shards them."""
    offload: bool | None = None
    """Move the idle one of learner and rollout policy to the CPU. By default, on a shared GPU
    while the other's measured peak would not fit beside it."""
    simulator_gpus: bool = True
    """Whether simulators with slots of their own need a GPU in them, where slots have one."""
    wait_seconds: Annotated[float, Positive] = 30.0
    """Seconds to wait for slots that are missing or busy. Raise it for an autoscaling cluster."""
    stall_seconds: Annotated[float, Positive] = 1800.0
    """Seconds without progress, such as a forward pass, after which a worker is replaced."""

    def __post_init__(self) -> None:
        if self.device not in _DEVICES:
            raise HoneError(f"Ray picks each worker's GPU. {suggest(self.device, _DEVICES)}")
        if self.placement == "collocated" and (self.inference or self.groups > 1):
            raise HoneError(
                "Collocated simulators run the policy themselves, so inference and groups do not "
                "apply. Leave them out, or use cluster=hybrid."
            )
        if self.offload and self.staleness:
            raise HoneError("With staleness, roles do not take turns. Leave out offload.")
        if self.address and "://" in self.address:
            raise HoneError(
                "address must be auto or the head's HOST:PORT, from a node of the cluster. "
                "From any other machine, use `ray job submit`."
            )

    def claim(self) -> tuple[int, torch.device]:
        raise HoneError("Only train-sim and train-real run on Ray. Leave out cluster=.")

    def here(self) -> ClusterConfig:
        """`threads` and `device` are a slot's, so the driver takes the defaults."""
        return ClusterConfig()


@dataclass(frozen=True)
class WorkerPlan:
    slots: list[Resources]
    simulators: list[int]
    """Each worker's slot."""
    inference: list[int]
    rewards: list[int]
    learners: list[int]

    @property
    def gpus(self) -> bool:
        return any("GPU" in slot for slot in self.slots)

    @property
    def takes_turns(self) -> bool:
        """Whether a learner shares its slot with a worker that holds the policy too."""
        return bool(set(self.learners) & set(self.inference or self.simulators))

    def __str__(self) -> str:
        roles = ("simulators", "inference", "rewards", "learners")
        counts = ", ".join(f"{role} {n}" for role in roles if (n := len(getattr(self, role))))
        return f"{counts}, on {amounts(self.slots)}"


def plan(config: RayConfig, nodes: Sequence[Resources]) -> WorkerPlan:
    """The workers that `config` asks of `nodes`. `shortfall` says whether they fit."""
    gpu_nodes = [node for node in nodes if node.get("GPU") and node.get("CPU")]
    gpus = config.device == "cuda" or (config.device == "auto" and bool(gpu_nodes))
    cpu_sims = gpus and not config.simulator_gpus and config.placement != "collocated"
    if gpus:  # Simulators with no GPU get half of the cores.
        cores = min((n["CPU"] // (n["GPU"] * (1 + cpu_sims)) for n in gpu_nodes), default=1)
    else:
        cores = min((n["CPU"] / _MOST_SLOTS for n in nodes if n.get("CPU")), default=1)
    plain: Resources = {"CPU": config.threads or max(1, math.ceil(cores))}
    slot = plain | ({"GPU": 1} if gpus else {})
    count = config.slots or max(1, sum(_room(node, slot) for node in nodes))

    if config.placement == "collocated":
        learners = config.learners or (count if gpus else 1)
        simulators = config.simulators or count
        roles = [list(range(n)) for n in (simulators, 0, config.rewards, learners)]
        return _checked(config, WorkerPlan([slot] * max(map(len, roles)), *roles))

    apart = config.placement == "disaggregated"
    left = count - config.rewards * apart
    learners = config.learners or (max(1, left // (2 if cpu_sims else 4)) if gpus else 1)
    left -= learners * apart
    rest = left - config.simulators if config.simulators else left // 2
    inference = config.inference or max(1, left if cpu_sims else rest)
    simulators = config.simulators or max(1, inference if cpu_sims else left - inference)
    # Where there are fewer slots than roles, lone workers move in together.
    first = 0 if count == 1 and simulators == inference == 1 and not cpu_sims else simulators
    last = first + inference
    inference_slots = list(range(first, last))
    if apart and (learners > 1 or count > last - first * cpu_sims):
        learner_slots = list(range(last, last + learners))
    else:  # Inference's slots first, since those hold the model.
        lent = inference_slots + ([] if cpu_sims else list(range(first)))
        wanted = config.learners or (len(lent) if gpus and not apart else 1)
        learner_slots = (lent + list(range(last, last + wanted)))[:wanted]
    last = max(last, max(learner_slots) + 1)
    reward_slots = [
        last + i if apart else inference_slots[i % inference] for i in range(config.rewards)
    ]
    last += config.rewards * apart
    slots = [plain if cpu_sims else slot] * first + [slot] * (last - first)
    roles = [list(range(simulators)), inference_slots, reward_slots, learner_slots]
    return _checked(config, WorkerPlan(slots, *roles))


def shortfall(slots: Sequence[Resources], nodes: Sequence[Resources]) -> str:
    """What `nodes` lack to hold `slots`, as a sentence. Empty if they fit."""
    free, unplaced = [dict(node) for node in nodes], []
    for slot in sorted(slots, key=lambda slot: -slot.get("GPU", 0)):
        if home := next((node for node in free if _room(node, slot)), None):
            home.update({name: home[name] - amount for name, amount in slot.items()})
        else:
            unplaced.append(slot)
    if not unplaced:
        return ""
    return (
        f"The run needs {amounts(slots)}, and finds {amounts(nodes)} on "
        f"{counted(len(nodes), 'node')}. There is no room for {len(unplaced)} of its "
        f"{counted(len(slots), 'slot')}, of {amounts(unplaced[:1])} each."
    )


def amounts(parts: Sequence[Resources]) -> str:
    cores, gpus = (sum(part.get(name, 0) for part in parts) for name in ("CPU", "GPU"))
    return counted(cores, "core") + (f" and {counted(gpus, 'GPU')}" if gpus else "")


def portions(total: int, parts: int) -> list[int]:
    """`total` in `parts` that differ by one at most."""
    return [total // parts + (part < total % parts) for part in range(parts)]


def collocated(config: RayConfig) -> RayConfig:
    """As off-policy RL runs: one learner, and simulators that run the policy and the reward."""
    return replace(config, placement="collocated", inference=None, rewards=0, groups=1, learners=1)


def divided(sim: EnvConfig, parts: int) -> list[EnvConfig]:
    """`sim` with its envs shared out. One that leaves their number open is built whole by each."""
    if not (total := sim.env_count()):
        return [sim] * parts
    if total < parts:
        raise HoneError(
            f"sim.num_envs is {total} over the whole cluster, which has {parts} batches to fill. "
            "Raise it, or lower cluster.simulators or cluster.groups."
        )
    return [sim.with_envs(n) for n in portions(total, parts)]


def _checked(config: RayConfig, result: WorkerPlan) -> WorkerPlan:
    needed = sum("GPU" in slot for slot in result.slots) or len(result.slots)
    if config.slots and needed > config.slots:
        raise HoneError(
            f"These workers ({result}) need {needed} slots, and cluster.slots is "
            f"{config.slots}. Raise it, or ask for fewer."
        )
    return result


def _room(node: Resources, slot: Resources) -> int:
    return int(min(node.get(name, 0) // amount for name, amount in slot.items()))
