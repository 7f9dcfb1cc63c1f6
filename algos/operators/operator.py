"""The Operator contract: whoever may take the robot over, and the actor that lets them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from torch import Tensor

from algos.rollout.actors import ChunkQueue, PendingDecision
from sims.env import Env
from vla.data.episode import Source
from vla.data.start import Start
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Tensors


class Operator(ABC):
    """Of one robot, which is the first env of its Env."""

    def begin(self, start: Start, spent: int) -> None:  # noqa: B027
        """An episode begins. Takeovers have come to `spent` steps so far in the run."""

    @abstractmethod
    def act(self, proposed: Tensor) -> Tensor | None:
        """The action [A] to execute in place of the policy's, or None to let that pass.

        It is asked once at every control step, and must not wait. Both actions are in the frame
        and the units of the Env's Spec: a device converts its own.
        """

    def close(self) -> None:  # noqa: B027
        """Release the device."""


@dataclass
class OperatorConfig(ABC):
    """The settings of an operator. A subclass is what `operator._target_` names."""

    @abstractmethod
    def build(self, env: Env) -> Operator: ...


class InterventionWrapper:
    """An actor of the first env, with an operator beside it. It notes who did what, and on what."""

    source, together, chunk = Source.POLICY, False, 1

    def __init__(self, actor: ChunkQueue, operator: Operator | None, spent: int) -> None:
        self._actor, self._operator, self._spent = actor, operator, spent
        self.sources: list[Source] = []
        """For each step."""
        self.traces: list[tuple[int, Tensors]] = []
        """Of each decision, with its step."""

    def begin(self, rows: Tensor, starts: Sequence[Start]) -> None:
        self._actor.begin(rows, starts)
        if self._operator:
            self._operator.begin(starts[0], self._spent)

    def due(self) -> Tensor:
        return self._actor.due()

    def decide(self, rows: Tensor, observation: Observation) -> PendingDecision:
        decision = self._actor.decide(rows, observation)()
        self.traces.append((len(self.sources), decision.sample.trace))
        return lambda: decision

    def take(self, count: int) -> Tensor:
        actions = self._actor.take(count).clone()
        instead = self._operator.act(actions[0, 0].clone()) if self._operator else None
        self.sources.append(Source.POLICY if instead is None else Source.OPERATOR)
        if instead is not None:
            if not isinstance(instead, Tensor) or instead.shape != actions.shape[2:]:
                raise HoneError(
                    f"{type(self._operator).__name__}.act must return None or a tensor of "
                    f"{actions.shape[2]} numbers, not {instead!r}."
                )
            actions[0, 0] = instead
            self._actor.intervened(instead[None])
        return actions

    def intervened(self, executed: Tensor) -> None:
        """By an operator whose device reaches the robot by itself."""
        self.sources[-1] = Source.OPERATOR
        self._actor.intervened(executed)
