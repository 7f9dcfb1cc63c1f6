"""The Env contract, and the extras that a simulator may offer on top of it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import torch
from torch import Tensor

from vla.config import Tracked
from vla.data.start import Start
from vla.errors import HoneError, suggest
from vla.observation import LabelledScenes, Observation
from vla.policy import PolicyConfig
from vla.referring import ObjectLabels, Sentence
from vla.spec import Spec

MAX_ENVS, MAX_WORKER_ENVS = 65_536, 4096
"""The most envs in one batched scene, and in worker processes."""
MAX_IMAGE_SIZE = 4096
MAX_FRAME_BYTES = 16 * 10**9
"""The most bytes in one observation of the whole batch."""


class TaskInfo(Protocol):
    """What the loops need to know of a task."""

    @property
    def name(self) -> str: ...

    @property
    def instruction(self) -> str: ...

    def wordings(self) -> Sequence[str]:
        """Paraphrases of the instruction, for training."""


@dataclass(frozen=True)
class NamedTask:
    """A task from another project: its name and its instruction."""

    name: str
    instruction: str
    group: str | None = field(default=None, kw_only=True)

    def wordings(self) -> Sequence[str]:
        return (self.instruction,)


@dataclass(frozen=True)
class Step:
    """The result of a chunk of C actions in each of B envs. All is zero where `ran` is false."""

    ran: Tensor
    """bool [B, C]: the action was executed. False once an env has finished."""
    executed: Tensor
    """[B, C, A]: what was really done, after limits and locks."""
    state: Tensor
    """[B, C, S]: the state after each action."""
    reward: Tensor
    """[B, C]."""
    success: Tensor
    """bool [B, C]: the simulator's or the operator's success label."""
    terminated: Tensor
    """bool [B, C]: the episode reached a terminal state, so no value is bootstrapped."""
    truncated: Tensor
    """bool [B, C]: the episode was cut short, by the time limit or by a fault."""
    fault: Tensor
    """bool [B]: the simulation went wrong. The episode must not be learned from."""

    @staticmethod
    def stack(steps: Sequence["Step"]) -> "Step":
        """One Step of a chunk, from a Step without the chunk axis for each of its actions."""
        columns = {
            f.name: torch.stack([getattr(s, f.name) for s in steps], 1) for f in fields(Step)
        }
        return Step(**{**columns, "fault": columns["fault"].any(1)})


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
    graphics_bytes: float = 0
    """The GPU memory that rendering may yet take, beyond what it holds once it is built."""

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


def rows_to_reset(env: Env, starts: Sequence[Start], mask: Tensor | None) -> list[int]:
    """The env that each of `starts` is for, once the arguments of `reset` are validated."""
    rows = list(range(env.num_envs)) if mask is None else mask.nonzero()[:, 0].tolist()
    if len(starts) != len(rows):
        raise HoneError(f"reset needs a start for each of {len(rows)} envs, got {len(starts)}.")
    names = dict.fromkeys(task.name for task in env.tasks)
    for start in starts:
        if start.task not in names:
            raise HoneError(f"There is no task {start.task!r}. {suggest(start.task, names)}")
    return rows


def require_chunk(env: Env, actions: Tensor) -> None:
    """Raise unless `actions` have the shape that `step` takes."""
    count, size = env.num_envs, env.spec.action_size
    if actions.ndim != 3 or actions.shape[::2] != (count, size) or not actions.shape[1]:
        raise HoneError(
            f"step needs actions of shape [{count}, chunk, {size}], got {list(actions.shape)}."
        )


@dataclass
class EnvConfig(Tracked, ABC):
    """The settings of a simulator, which `sim._target_` names. Only `build` is required."""

    labels_objects: ClassVar[bool] = False
    """Whether its scenes label object positions, as grounding the compact backbone needs."""
    usual_policy: ClassVar[str] = "general"
    """If they do not: the `policy=` that is the default in it."""
    small_plain_runs: ClassVar[bool] = False
    """Whether `policy=plain` gets the defaults for few envs, as `policy=general` always does."""
    download_note: ClassVar[str | None] = None
    """What `prefetch` tells the user, if the simulator downloads files that it cannot fetch."""

    @abstractmethod
    def build(self, threads: int) -> Env:
        """Make the Env, which may keep `threads` cores busy."""

    def suited_to(self, policy: PolicyConfig) -> Self:
        """These settings, with any that depend on the policy filled in. Called before `build`."""
        return self

    def env_count(self) -> int | None:
        """`num_envs`, or None if there is no such setting or `build` is left to choose it."""
        count: int | None = vars(self).get("num_envs")
        return count if self._has_num_envs() else None

    def with_envs(self, count: int) -> Self:
        """These settings with `num_envs=count`. Unchanged if there is no such setting."""
        changes: dict[str, Any] = {"num_envs": count}
        return replace(self, **changes) if self._has_num_envs() else self

    def single(self) -> Self:
        """These settings, for one env."""
        return self.with_envs(1)

    def may_have_expert(self) -> bool:
        """False if the Env is known to have no scripted expert. RL then starts from scratch."""
        return True

    def require_trainable(self) -> None:
        """Raise if these settings are held out for evaluation."""

    def require_settings(self, ours: Spec, theirs: Spec, source: str) -> None:
        """Raise with the settings to change, if they make its Spec `ours` differ from `theirs`.

        `source` says whose `theirs` is. Callers go on to compare the two Specs themselves.
        """

    def missing_setup(self) -> list[str]:
        """A message for each package or asset that is not installed yet, with its fix."""
        return []

    def _has_num_envs(self) -> bool:
        return any(own.name == "num_envs" for own in fields(self))


def require_within_limits(
    num_envs: int | None, image_size: int | None, cameras: int, max_envs: int = MAX_ENVS
) -> None:
    """For a config to call before anything is made. None is a default that the simulator picks."""
    if num_envs and num_envs > max_envs:
        raise HoneError(f"num_envs may be at most {max_envs:,}, not {num_envs:,}. Lower it.")
    if image_size and image_size > MAX_IMAGE_SIZE:
        raise HoneError(
            f"image_size may be at most {MAX_IMAGE_SIZE:,}, not {image_size:,}. Lower it."
        )
    if (frames := 3 * (num_envs or 1) * (image_size or 0) ** 2 * cameras) > MAX_FRAME_BYTES:
        raise HoneError(
            f"One frame from each camera of each env would take {frames / 1e9:,.0f} GB, and the "
            f"limit is {MAX_FRAME_BYTES / 1e9:.0f} GB. Lower sim.num_envs or sim.image_size."
        )


@runtime_checkable
class HasExpert(Protocol):
    def expert(self) -> Tensor:
        """[B, A]: what each task's scripted expert would do now."""


@runtime_checkable
class HasScenes(Protocol):
    def scenes(self, starts: Sequence[Start]) -> LabelledScenes:
        """A static scene for each start, labelled for every task. It ends all running episodes."""


@runtime_checkable
class HasReferringLabels(Protocol):
    """An Env that can teach a policy which words name which objects."""

    def objects(self, mask: Tensor) -> ObjectLabels:
        """The envs of `mask`, as they are now."""

    def sentences(self, count: int, seed: int) -> list[Sentence]:
        """Instructions such as it gives, with what each of their words does."""


@runtime_checkable
class HasSnapshots(Protocol):
    def snapshots(self) -> list[tuple[float, ...]]:
        """Each env's state, as a `Start.snapshot` of the same task. The step count restarts."""


@runtime_checkable
class HasStages(Protocol):
    """An Env whose tasks may have stages. A task without has completed none."""

    has_stages: bool
    """Whether any of its tasks has."""

    def completed(self) -> Tensor:
        """long [B]: the stages that each env has completed now. It can fall again."""

    def stage_history(self) -> Tensor:
        """long [B, max_steps + 1]: `completed` at each step so far, and then the latest again."""


@runtime_checkable
class ResetsAhead(Protocol):
    """An Env whose slow resets can run in the background, while its other envs step."""

    def reset_ahead(self, starts: Sequence[Start], idle: Sequence[int]) -> list[int]:
        """Prepare the first of `starts`, all that are left to begin, in the `idle` envs.

        Call it before each step. It returns the envs to `reset` now, in rising order, with the
        first of `starts`. The last observation of an idle env may be gone after it.
        """


@runtime_checkable
class CanContinue(Protocol):
    def continuing(self, start: Start) -> Start:
        """`start`, for the first env's next reset: the arm goes home, and the objects stay."""


@runtime_checkable
class CanRunOn(Protocol):
    """An Env whose benchmark reports success at the end of an episode too."""

    can_run_on: bool
    """Whether it supports `Start.run_on`, which continues an episode after a success."""


@runtime_checkable
class HasOperator(Protocol):
    """A batch of one, in which an operator can intervene without going through the actor."""

    def taken_over(self) -> Tensor:
        """bool [1, C]: the actions of the last `step` that an intervention replaced."""


@runtime_checkable
class MayLackLabels(Protocol):
    def unjudged(self) -> Tensor:
        """bool [B]: the episode has ended with no success label, so it is not a known failure."""


@runtime_checkable
class HasOfficialStarts(Protocol):
    """A task that a benchmark evaluates from a fixed list of starts."""

    @property
    def official_starts(self) -> int:
        """How many there are. `Start.official` counts them from 0."""


@runtime_checkable
class HasGroup(Protocol):
    """A task that a benchmark may score in a group with others, such as those of one difficulty."""

    @property
    def group(self) -> str | None: ...


def group_of(task: TaskInfo) -> str | None:
    return task.group if isinstance(task, HasGroup) else None


@runtime_checkable
class HasStageInstructions(Protocol):
    """A task that an Env with stages can start part of the way through, by `Start.exercise`."""

    @property
    def stage_instructions(self) -> Sequence[str]: ...


def stages_of(task: TaskInfo) -> tuple[str, ...]:
    return tuple(task.stage_instructions) if isinstance(task, HasStageInstructions) else ()


@runtime_checkable
class HasUnseenParaphrases(Protocol):
    def unseen_wordings(self) -> Sequence[str]:
        """Held-out paraphrases of a task's instruction: none is among its `wordings`."""


@runtime_checkable
class HasShifts(Protocol):
    def shifted(self) -> dict[str, EnvConfig]:
        """An EnvConfig's own Spec and tasks, under each held-out distribution shift, by name."""


@runtime_checkable
class HasGroundingSim(Protocol):
    def grounding_sim(self) -> EnvConfig:
        """The simulator whose labelled scenes ground a policy's vision, for this EnvConfig."""


@runtime_checkable
class HasSplits(Protocol):
    def splits(self) -> dict[str, EnvConfig]:
        """An EnvConfig's test splits, by name: other tasks, which every evaluation reports too."""


@runtime_checkable
class HasViewer(Protocol):
    def view(self, mask: Tensor, size: int) -> Tensor:
        """RGB uint8 [n, size, size, 3]: the envs of `mask`, drawn for people to watch."""
