"""Rejects an inferred state or action mapping that is ambiguous, and names the key to set."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from vla.data import names
from vla.data.dataset import Dataset
from vla.errors import HoneError
from vla.spec import Spec

_MIN_STEPS = 8
"""In fewer, two columns may be equal by coincidence."""


def require_measured(columns: Sequence[str]) -> None:
    """Raise if one of the `columns` that would be joined into the state is named as a command."""
    # ManiSkill gives its policies the targets of their controllers, as observations.
    commands = [c for c in columns if names.is_command(c) and "agent/controller/" not in c]
    if commands:
        rest = ",".join(column for column in columns if column not in commands)
        raise HoneError(
            f"{commands[0]} may be a command, which a policy would learn to copy, and not a "
            f"measurement. Name the state's columns, as in read.state=[{rest}]"
        )


def require_one_action(widths: dict[str, int]) -> None:
    """Raise if two of the columns that would be joined into the action may be alternatives."""
    if pair := names.alternative_columns(widths):
        raise HoneError(
            f"{pair[0]} and {pair[1]} may be two forms of one action. Name those that the robot "
            f"takes with read.action=[...], from: {', '.join(widths)}"
        )


def require_action_apart(dataset: Dataset) -> None:
    """Raise if an inferred state contains the same step's action, which would leak the label."""
    if isinstance(dataset.layout, Spec) or dataset.reading.state is not None:
        return
    episode = None
    with suppress(HoneError):  # It is reported when the episode is read.
        episode = dataset.read(0, frames=False)
    if episode is None or len(episode) < _MIN_STEPS:
        return
    states = episode.states[: len(episode)]
    moving = {column.tobytes() for column in episode.actions.T if len(np.unique(column)) > 2}
    wider = states.shape[1] > episode.actions.shape[1]
    if wider and len(moving) > 1 and moving <= {column.tobytes() for column in states.T}:
        owners = [field.name for field in dataset.layout.state for _ in range(field.size)]
        copies = (owners[at] for at, column in enumerate(states.T) if column.tobytes() in moving)
        raise HoneError(
            f"{dataset.path} has each step's action within that step's state, in "
            f"{', '.join([*dict.fromkeys(copies)][:8])}, and a policy would learn to copy it. "
            f"Choose with read.state= from: {dataset.mapping['state']}."
        )
