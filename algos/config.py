"""What `algo=` chooses between."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from vla.config import Tracked
from vla.errors import HoneError


@dataclass
class AlgoConfig(Tracked, ABC):
    """The settings of the on-policy loop, of the off-policy one, or of an offline method.

    It must stay abstract: that is how `build` knows to give keys with no `_target_` to the default.
    """

    @property
    @abstractmethod
    def rounds(self) -> int:
        """How many times at most the loop collects and learns."""


def require_instance(key: str, value: object, base: type) -> None:
    """Check an optional extension that was given from Python."""
    if not (value is None or isinstance(value, base)):
        raise HoneError(
            f"{key} must be an instance of a dataclass that subclasses {base.__name__}, "
            f"not {value!r}."
        )
