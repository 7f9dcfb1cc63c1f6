"""The Backbone contract: observations to features [B, H], by a frozen part and a trained part."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from torch import Tensor, nn

from vla.buffers import OptionalBuffers
from vla.config import Tracked
from vla.observation import Observation
from vla.policy import Grounder, StateEstimator, Tensors
from vla.spec import Spec


class InstructionEncoder(OptionalBuffers, ABC):
    """A part of a backbone that embeds instructions."""

    @abstractmethod
    def check(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """As `Policy.check_instructions`."""


class Backbone(nn.Module, ABC):
    width: int
    """H, the number of features."""
    may_refuse: bool = False
    """As the policy's. It then encodes `vla.policy.REFUSED`."""

    @abstractmethod
    def encode(self, observation: Observation) -> Tensors:
        """The frozen part. If nothing is frozen, it passes the pixels and tokens on."""

    @abstractmethod
    def forward(self, encoded: Tensors) -> Tensor:
        """The trained part. `encoded` also has the standardised state, as "state"."""

    def with_penalty(self, encoded: Tensors) -> tuple[Tensor, Tensor | None]:
        """`forward`, and any regulariser [B] that imitation adds to its loss."""
        return self(encoded), None

    def compact(self, encoded: Tensors) -> Tensor:
        """As `Policy.compact_features`."""
        return self(encoded)

    @property
    def compact_width(self) -> int:
        return self.width

    def augment(self, encoded: Tensors) -> Tensors:
        """Data augmentation: a random variant of `encoded` with the same actions. For imitation."""
        return encoded

    def fit_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """As `Policy.fit_instructions`."""

    def check_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """As `Policy.check_instructions`."""
        for part in self.children():
            if isinstance(part, InstructionEncoder):
                part.check(paraphrases)

    def read_ahead(self, instructions: Sequence[str]) -> None:
        """As `Policy.read_ahead`."""

    def refusals(self, observation: Observation) -> Sequence[str | None]:
        """As `Policy.refusals`."""
        return [None] * len(observation)

    def grounder(self) -> Grounder | None:
        return None

    def estimator(self) -> StateEstimator | None:
        return None


@dataclass
class BackboneConfig(Tracked, ABC):
    @abstractmethod
    def build(self, spec: Spec) -> Backbone: ...

    def suited_to(self, privileged_size: int) -> Self:
        """As `PolicyConfig.suited_to`."""
        return self

    def fetch(self) -> list[str]:
        """As `PolicyConfig.fetch`."""
        return []
