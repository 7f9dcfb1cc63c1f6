"""What a run may keep in memory, and an estimate of what it will need."""

import math
import shutil
import weakref
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from algos.feature_cache import DatasetCache
from algos.on_policy.config import OnPolicyConfig
from algos.optim import seeded
from algos.supervised.behaviour_cloning import ImitationConfig
from sims.env import Env
from vla import memory
from vla.config import NonNegative, Positive, Tracked
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Policy

_SMALLER_MODEL = "set tuning.dtype=bfloat16, or tuning.mode=lora or frozen"
_SHARDED = ("gradients and moments", "undoing an update", "the KL reference")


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
    policy: Policy, env: Env, config: MemoryConfig, imitation: ImitationConfig, algo: OnPolicyConfig
) -> list[MemoryUse]:
    """What training needs on the policy's device, the weights first, if no episode ends early.

    Features and activations are measured on a decision or two. The simulator is not counted.
    """
    held = sum(tensor.nbytes for tensor in (*policy.parameters(), *policy.buffers()))
    trainable = sum(parameter.nbytes for parameter in policy.trainable().values())
    with seeded(0):  # The difference leaves out what does not grow with the batch.
        one = blank_observation(policy, max((task.instruction for task in env.tasks), key=len))
        single, double = (_measure(policy, Observation.join([one] * rows)) for rows in (1, 2))
    seen, encoded, trace, acting, scoring = (double - single).tolist()
    per_episode = math.ceil(env.max_steps / policy.chunk) + 1
    decisions = algo.episodes * bool(algo.iterations) * per_episode
    rows = max(
        math.ceil(decisions / algo.minibatches), imitation.batch_size * bool(imitation.steps)
    )
    rows = min(rows, config.micro_batch or rows)
    collected = decisions * (1 + algo.max_refills)
    cached = min(collected * encoded, config.cache_bytes)
    on_host = policy.device.type == "cpu"
    again, undo = cached < collected * encoded, bool(algo.kl.undo and algo.iterations)
    uncached = collected - cached / encoded if again else 0
    trains_vision = bool(policy.estimator() and algo.estimator.share)  # Joining frames copies them.
    smaller = f"set memory.micro_batch below {rows}, or tuning.gradient_checkpointing=true"
    learning = MemoryUse("activations", rows * (max(scoring, acting * again) + encoded), smaller)
    rollouts = MemoryUse("acting", env.num_envs * acting, f"set sim.num_envs below {env.num_envs}")
    return [
        MemoryUse("weights", held, _SMALLER_MODEL),
        MemoryUse("gradients and moments", 3 * trainable, _SMALLER_MODEL),
        MemoryUse("undoing an update", 3 * trainable * undo, "set algo.kl.undo=null"),
        MemoryUse("the KL reference", trainable * bool(algo.kl.penalty), "set algo.kl.penalty=0"),
        MemoryUse("cached features", cached, "lower memory.cache_gb"),
        MemoryUse("episodes", collected * trace + uncached * seen * on_host, "lower algo.episodes"),
        MemoryUse(
            "frames for the vision", 2 * collected * seen * trains_vision, "lower algo.episodes"
        ),
        max(learning, rollouts, key=lambda need: need.size),  # They take turns.
    ]


def shared(needs: list[MemoryUse], learners: int) -> list[MemoryUse]:
    """The use of each of `learners` with FSDP. The weights are still loaded whole."""
    return [replace(n, size=n.size / learners) if n.name in _SHARDED else n for n in needs]


def require_room(needs: list[MemoryUse], device: torch.device, resumed: int = 0) -> str:
    """A line that gives the estimate, if there is room. `resumed` bytes of it are held already."""
    total, room = sum(need.size for need in needs), needs[0].size + memory.available(device)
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


def _measure(policy: Policy, observation: Observation) -> Tensor:
    """Bytes: the frames, their encoding, a trace, and the most that acting and scoring hold."""
    with torch.no_grad(), _AllocationTracker(policy) as acting:
        encoded = policy.encode(observation)
        noise = torch.zeros(len(observation), *policy.noise_shape, device=policy.device)
        trace = policy.sample(encoded, noise, explore=True).trace
    with _AllocationTracker(policy) as scoring:
        policy.score(encoded, trace)
    kept = [sum(t.nbytes for t in part.values()) for part in (observation.images, encoded, trace)]
    return torch.tensor([*kept, acting.peak, scoring.peak])


class _AllocationTracker(TorchDispatchMode):
    """Follows the bytes of the tensors that are made inside the block, and are still alive."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._known = {id(p.untyped_storage()) for p in policy.parameters()}
        self._alive = self.peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        for made in result if isinstance(result, tuple | list) else [result]:
            if (
                isinstance(made, Tensor)
                and id(storage := made.untyped_storage()) not in self._known
            ):
                self._known.add(id(storage))
                self._alive += storage.nbytes()
                weakref.finalize(storage, self._forget, id(storage), storage.nbytes())
        self.peak = max(self.peak, self._alive)
        return result

    def _forget(self, key: int, size: int) -> None:
        self._known.remove(key)
        self._alive -= size
