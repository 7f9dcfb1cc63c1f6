"""The Env contract, and the extras that a simulator may offer on top of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from vla.data.start import Start
from vla.observation import LabelledScenes, Observation
from vla.spec import Spec


class TaskInfo(Protocol):
    """What the loops need to know of a task."""

    @property
    def name(self) -> str: ...

    @property
    def instruction(self) -> str: ...

    def wordings(self) -> Sequence[str]:
        """Ways to say the instruction, for training."""
        ...


@dataclass(frozen=True)
class Step:
    """What came of a chunk of C actions in each of B envs. All is zero where `ran` is false."""

    ran: Tensor
    """bool [B, C]: the action was executed. False once an env has finished."""
    executed: Tensor
    """[B, C, A]: what was really done, after limits and locks."""
    state: Tensor
    """[B, C, S]: the state after each action."""
    reward: Tensor
    """[B, C]."""
    success: Tensor
    """bool [B, C]: the simulator's or the operator's verdict."""
    terminated: Tensor
    """bool [B, C]: the episode ended, and nothing would have followed."""
    truncated: Tensor
    """bool [B, C]: the episode was cut short, by the time limit or by a fault."""
    fault: Tensor
    """bool [B]: the simulation went wrong. The episode must not be learned from."""


class Env(ABC):
    """A batch of B environments; a real robot is a batch of one.

    An env is frozen until it is reset, and freezes again when its episode ends, so its last
    observation can still be read. Nothing resets by itself. Tensors are on `device`, and belong
    to the caller: a later call never overwrites them. A `mask` is bool [B], and None means all.
    """

    spec: Spec
    tasks: Sequence[TaskInfo]
    num_envs: int
    max_steps: int
    """No episode is longer than this."""
    device: torch.device

    @abstractmethod
    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        """Begin `starts`, in order, in the envs of `mask`. The others are untouched."""

    @abstractmethod
    def step(self, actions: Tensor) -> Step:
        """Execute `actions` [B, C, A], in the Spec's units, in every env that is not frozen."""

    @abstractmethod
    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        """One row for each env of `mask`. Frames are rendered here and nowhere else."""

    def privileged(self) -> Tensor:
        """[B, P]: what only the simulator knows, for value functions. P may be 0."""
        return torch.zeros(self.num_envs, 0, device=self.device)

    def close(self) -> None:  # noqa: B027
        """Release threads, contexts and connections."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass
class EnvConfig(ABC):
    """The settings of a simulator. A subclass is what `sim._target_` names."""

    @abstractmethod
    def build(self, threads: int) -> Env:
        """Make the Env, which may keep `threads` cores busy."""


@runtime_checkable
class HasExpert(Protocol):
    def expert(self) -> Tensor:
        """[B, A]: what each task's scripted expert would do now."""
        ...


@runtime_checkable
class HasScenes(Protocol):
    def scenes(self, starts: Sequence[Start]) -> LabelledScenes:
        """A posed still for each start, labelled for every task. It ends all running episodes."""
        ...


@runtime_checkable
class HasViewer(Protocol):
    def view(self, mask: Tensor, size: int) -> Tensor:
        """RGB uint8 [n, size, size, 3]: the envs of `mask`, drawn for people to watch."""
        ...
