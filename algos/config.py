"""What `algo=` chooses between."""

from abc import ABC, abstractmethod
from dataclasses import dataclass


@dataclass
class AlgoConfig(ABC):
    """The settings of the on-policy loop, of the off-policy one, or of an offline method.

    It must stay abstract: that is how `build` knows to give keys with no `_target_` to the default.
    """

    @property
    @abstractmethod
    def rounds(self) -> int:
        """How many times at most the loop collects and learns."""
