"""What a run may keep in memory, and an estimate of what it will need."""

import math
import shutil
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Annotated

import torch

from algos.activations import footprint
from algos.feature_cache import DatasetCache
from algos.on_policy.config import OnPolicyConfig
from algos.optim import seeded
from algos.strategy import LARGE_BACKUP
from algos.supervised.behaviour_cloning import ImitationConfig
from sims.env import Env
from vla import memory
from vla.config import NonNegative, Positive, Tracked
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Policy

_SMALLER_MODEL = "set tuning.dtype=bfloat16, or tuning.mode=lora or frozen"
_CUDA_CONTEXT = 0.8 * memory.GB
"""An allowance for the driver and its kernels. The check goes by the memory that is really free."""


@dataclass
class MemoryConfig(Tracked):
    """A resumed run may change these. They alter only rounding, and imitation's random draws."""

    cache_gb: Annotated[float, NonNegative] = 4.0
    """GB for caching the frozen encoder's features of an iteration's images. Images beyond that are
    encoded again in every epoch."""
    dataset_gb: Annotated[float, NonNegative] = 1.0
    """GB for a dataset's labels and encoded images. The rest go to a file in the run folder."""
    micro_batch: Annotated[int | None, Positive] = None
    """Most examples in one forward pass of training. Gradients are accumulated over the passes."""

    @property
    def cache_bytes(self) -> float:
        return self.cache_gb * memory.GB

    def dataset_cache(self, folder: Path, share: float = 1.0) -> DatasetCache:
        """For that `share` of a run's data."""
        return DatasetCache(share * self.cache_bytes, share * self.dataset_gb * memory.GB, folder)


@dataclass(frozen=True)
class MemoryUse:
    name: str
    size: float
    """In bytes."""
    advice: str
    """How to lower it."""
    held: bool = False
    """Whether it is taken already when the estimate is made."""


def place(policy: Policy, device: torch.device) -> Policy:
    """Move `policy` to a GPU, if that has room for its weights and the host for their moments."""
    if device.type != "cpu":
        trainable = sum(parameter.nbytes for parameter in policy.trainable().values())
        weights, host = sum(p.nbytes for p in policy.parameters()), torch.device("cpu")
        room, on_host = memory.available(device), weights + memory.available(host)
        for what, needed, free in (
            (f"The weights need {{}} on {device}", weights, room),
            ("Saving needs {} of the host's memory", 3 * trainable, on_host),
        ):
            if needed > free:
                sizes = f"{what.format(memory.size(needed))}, and {memory.size(free)} is free"
                raise HoneError(f"{sizes}. Use a larger machine, or {_SMALLER_MODEL}.")
    return policy.to(device)


def estimate(
    policy: Policy,
    env: Env,
    config: MemoryConfig,
    imitation: ImitationConfig,
    algo: OnPolicyConfig,
    *,
    shards: int = 1,
    device: torch.device | None = None,
) -> list[MemoryUse]:
    """What training needs at its peak on `device`, or the policy's own, if no episode ends early.

    Features and activations are measured on a decision or two. With FSDP, it is what each of the
    `shards` learners needs. On a CPU, the interpreter and the simulator are not counted.
    """
    on_host = (device or policy.device).type == "cpu"
    with seeded(0):
        longest = max((task.instruction for task in env.tasks), key=len)
        each = footprint(policy, blank_observation(policy, longest))
    weights = sum(tensor.nbytes for tensor in (*policy.parameters(), *policy.buffers()))
    trainable = sum(parameter.nbytes for parameter in policy.trainable().values())
    # A weight that RL's loss does not reach gets no gradient, and no moments.
    learned = trainable if imitation.steps else each.learning.gradients
    episodes, steps = algo.episodes * bool(algo.iterations), math.ceil(env.max_steps / policy.chunk)
    collected = episodes * (steps + (algo.needs_bootstrap != "never")) * (1 + algo.max_refills)
    cached = min(collected, config.cache_bytes // max(each.encoded, 1))
    kept = collected * each.trace + (collected - cached) * each.frames * on_host
    undo = (trainable + 2 * each.learning.gradients) * bool(algo.kl.undo and episodes) / shards
    undo *= on_host or shards > 1 or undo <= LARGE_BACKUP
    reference = trainable * bool(algo.kl.penalty) / shards
    # Joining frames copies them.
    frames = 2 * collected * each.frames * bool(policy.estimator() and algo.estimator.share)

    batch = math.ceil(episodes * steps / algo.minibatches)
    batch = max(batch, imitation.batch_size * bool(imitation.steps))
    rows = min(batch, config.micro_batch or batch)
    if rows < batch:  # Every gradient is there from the micro-batch before.
        activations = each.learning.peak(rows)
    else:  # Gradients take the place of activations as the backward pass goes on.
        activations = each.learning.peak(rows, with_gradients=True) - each.learning.gradients
    if cached < collected:
        activations = max(activations, each.encoding.peak(rows) + rows * each.frames)
    smaller = f"set memory.micro_batch below {rows}, or tuning.gradient_checkpointing=true"
    updating = [
        MemoryUse("undoing an update", undo, "set algo.kl.undo=null"),
        MemoryUse("activations", activations, smaller),
    ]
    summed = learned * (shards > 1 and rows < batch)  # FSDP sums micro-batches' gradients whole.
    fewer = f"set sim.num_envs below {env.num_envs}"
    acting = each.acting.peak(env.num_envs) + env.num_envs * each.frames
    return [
        MemoryUse("weights", weights, _SMALLER_MODEL, held=True),
        MemoryUse("the CUDA context", _CUDA_CONTEXT * (not on_host), "it is fixed", held=True),
        MemoryUse("the simulator's graphics", env.graphics_bytes * (not on_host), fewer),
        MemoryUse("gradients and moments", 3 * learned / shards + summed, _SMALLER_MODEL),
        MemoryUse("the KL reference", reference, "set algo.kl.penalty=0"),
        MemoryUse("the value function", _value_bytes(policy, algo, collected), "use algo=grpo"),
        MemoryUse("cached features", cached * each.encoded, "lower memory.cache_gb"),
        MemoryUse("episodes", kept, "lower algo.episodes"),
        MemoryUse("frames for the vision", frames, "lower algo.episodes"),
        # Rollouts and updates take turns.
        *(updating if undo + activations >= acting else [MemoryUse("acting", acting, fewer)]),
    ]


def _value_bytes(policy: Policy, algo: OnPolicyConfig, decisions: int) -> int:
    """Its weights, with their gradients and moments, and each decision's features and its input."""
    widths = (policy.width, *algo.critic.hidden, 1)
    weights = sum((inputs + 1) * outputs for inputs, outputs in pairwise(widths))
    numbers = 4 * weights + 2 * decisions * policy.width
    return torch.float32.itemsize * numbers * bool(algo.needs_values and decisions)


def require_room(needs: list[MemoryUse], device: torch.device, resumed: int = 0) -> str:
    """A line that gives the estimate, if there is room. `resumed` bytes of it are held already."""
    total = sum(need.size for need in needs)
    room = sum(need.size for need in needs if need.held) + memory.available(device)
    room += resumed * (device.type == "cpu")
    large = sorted((n for n in needs if n.size >= total / 20), key=lambda need: -need.size)
    line = f"Training needs about {memory.size(total)} of the {memory.size(room)} free on {device}"
    if total > room:
        lines = "".join(f"\n  {memory.size(n.size):>9}  {n.name}: {n.advice}" for n in large)
        raise HoneError(f"{line}, and will not fit. Make one of these smaller:{lines}")
    return f"{line}: {', '.join(f'{need.name} {memory.size(need.size)}' for need in large)}"


def require_disk(
    episodes: Iterable[Episode], policy: Policy, limits: MemoryConfig, run: Path
) -> None:
    """Raise if what a `DatasetCache` would keep of their frames does not fit on the run's disk."""
    count, one = sum(map(len, episodes)), blank_observation(policy, "do it")
    with torch.no_grad():
        encoded = max(sum(tensor.nbytes for tensor in policy.encode(one).values()), 1)
    smaller = min(encoded, one.state.nbytes + sum(image.nbytes for image in one.images.values()))
    cached = min(count, limits.cache_bytes // encoded)
    needed = cached * encoded + (count - cached) * smaller - limits.dataset_gb * memory.GB
    if needed > (free := shutil.disk_usage(run).free):
        raise HoneError(
            f"The dataset's {count:,} frames need {memory.size(needed)} of disk while it trains, "
            f"and {memory.size(free)} is free in {run}. Choose another out=, or set "
            "read.image_size or read.cameras."
        )


def blank_observation(policy: Policy, instruction: str) -> Observation:
    """One grey observation, to measure on."""
    return Observation.blank(policy.spec, instruction).to(policy.device)
