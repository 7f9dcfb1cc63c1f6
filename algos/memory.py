"""What a run may keep in memory, and an estimate of what it will need."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from algos.imitation import ImitationConfig
from algos.on_policy.config import OnPolicyConfig
from algos.optim import seeded
from sims.env import Env
from vla import memory
from vla.config import NonNegative, Positive
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Policy, Tensors, take

_SMALLER_MODEL = "set tuning.dtype=bfloat16, or tuning.mode=lora or frozen"


@dataclass
class MemoryConfig:
    """These change a result by rounding and by imitation's noise alone, so a resumed run may."""

    cache_gb: Annotated[float, NonNegative] = 4.0
    """For what the frozen part made of an iteration's frames. Any more is encoded in every pass."""
    micro_batch: Annotated[int | None, Positive] = None
    """The most examples in one forward pass of training. Their gradients are added up."""

    @property
    def cache_bytes(self) -> float:
        return self.cache_gb * memory.GB


@dataclass(frozen=True)
class Need:
    name: str
    size: float
    """In bytes."""
    advice: str
    """How to lower it."""


def estimate(
    policy: Policy, env: Env, config: MemoryConfig, imitation: ImitationConfig, algo: OnPolicyConfig
) -> list[Need]:
    """What training needs on the policy's device, the weights first, if no episode ends early.

    Features and activations are measured on one decision. The simulator is not counted.
    """
    held = sum(tensor.nbytes for tensor in (*policy.parameters(), *policy.buffers()))
    learns = sum(parameter.nbytes for parameter in policy.trainable().values())
    seen, encoded, trace, activations = _one_decision(policy, env)
    decisions = algo.episodes * (math.ceil(env.max_steps / policy.chunk) + 1)
    rows = max(
        math.ceil(decisions / algo.minibatches), imitation.batch_size * bool(imitation.steps)
    )
    rows = min(rows, config.micro_batch or rows)
    played = decisions * (1 + algo.max_refills)
    cached = min(played * encoded, config.cache_bytes)
    on_host = policy.device.type == "cpu"
    uncached = played - cached / max(encoded, 1)
    return [
        Need("weights", held, _SMALLER_MODEL),
        Need("gradients and moments", 3 * learns, _SMALLER_MODEL),
        Need("undoing an update", 3 * learns * bool(algo.kl.undo), "set algo.kl.undo=null"),
        Need("the KL reference", learns * bool(algo.kl.penalty), "set algo.kl.penalty=0"),
        Need("saving", 6 * learns * on_host, _SMALLER_MODEL),
        Need("cached features", cached, "lower memory.cache_gb"),
        Need("episodes", played * trace + uncached * seen * on_host, "lower algo.episodes"),
        Need(
            "activations",
            rows * (activations + encoded),
            f"set memory.micro_batch below {rows}, or tuning.gradient_checkpointing=true",
        ),
    ]


def require_room(needs: list[Need], device: torch.device) -> str:
    """A line that gives the estimate. It raises if that is more than the device has."""
    total, room = sum(need.size for need in needs), needs[0].size + memory.available(device)
    large = sorted((n for n in needs if n.size >= total / 20), key=lambda need: -need.size)
    line = f"Training needs about {memory.size(total)} of the {memory.size(room)} free on {device}"
    if total > room:
        lines = "".join(f"\n  {memory.size(n.size):>9}  {n.name}: {n.advice}" for n in large)
        raise HoneError(f"{line}, and will not fit. Make one of these smaller:{lines}")
    return f"{line}: {', '.join(f'{need.name} {memory.size(need.size)}' for need in large)}"


def _one_decision(policy: Policy, env: Env) -> tuple[int, int, int, int]:
    """The bytes of its observation, encoding and trace, and of what scoring it holds on to."""
    images = {
        camera.name: torch.full((1, camera.height, camera.width, 3), 128, dtype=torch.uint8)
        for camera in policy.spec.cameras
    }
    longest = max((task.instruction for task in env.tasks), key=len)
    observation = Observation(images, torch.zeros(1, policy.spec.state_size), [longest])
    with seeded(0):
        with torch.no_grad():
            encoded = policy.encode(observation.to(policy.device))
            noise = torch.zeros(1, *policy.noise_shape, device=policy.device)
            trace = policy.sample(encoded, noise, explore=True).trace
        # The difference leaves out what does not grow with the batch, such as the weights.
        one, two = (_saved(policy, encoded, trace, rows) for rows in (1, 2))
    seen, features, traced = (sum(t.nbytes for t in p.values()) for p in (images, encoded, trace))
    return seen, features, traced, two - one


def _saved(policy: Policy, encoded: Tensors, trace: Tensors, rows: int) -> int:
    """The bytes that autograd keeps for the backward pass."""
    storages: dict[int, torch.UntypedStorage] = {}

    def note(tensor: Tensor) -> None:
        storages[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage()

    same = torch.zeros(rows, dtype=torch.long)
    with torch.autograd.graph.saved_tensors_hooks(note, lambda kept: kept):
        policy.score(take(encoded, same), take(trace, same))
    return sum(storage.nbytes() for storage in storages.values())
