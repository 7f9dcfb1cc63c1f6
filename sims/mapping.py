"""The printed summary of how an adapter maps a simulator's parts to cameras, state and success."""

import re
from collections.abc import Iterable, Mapping, Sequence

_WIDTH = 100


def listed(items: Iterable[str]) -> str:
    return ", ".join(items) or "none"


def describe(tasks: Sequence[str], mappings: Sequence[Mapping[str, str]]) -> str:
    """One block, given each task's mapping from a role, such as "state", to what fills it."""
    title = tasks[0] if len(tasks) == 1 else f"{tasks[0]} and {len(tasks) - 1} more"
    lines = [f"Hone reads {title} as:"]
    for role, first in mappings[0].items():
        varies = any(own.get(role) != first for own in mappings)
        lines.append(f"  {role:<12}")
        for item in re.split("(?<=,) ", f"{first} (differs by task)" if varies else first):
            if len(lines[-1]) + len(item) >= _WIDTH and lines[-1].endswith(","):
                lines.append(" " * 14)
            lines[-1] += f" {item}"
    return "\n".join(lines)
