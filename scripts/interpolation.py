"""A limit on what the ${key} of config files may grow to. OmegaConf has none."""

import re
from typing import Any

from vla.errors import HoneError
from vla.yaml_loader import MAX_BYTES, MAX_DEPTH, MAX_NODES

_MAX_REFERENCES = 2000
_REFERENCE = re.compile(r"\$\{\s*(?:[\w.]+:\s*)?(\.*)([\w.\[\]-]*[\w\]])\s*[,}]")
"""The dots of a relative one, and the key. A resolver's first argument may be a key too."""


def require_bounded(data: dict[str, Any]) -> None:
    """Follow each reference as resolving would, but only count."""
    references = nodes = characters = 0
    pending: list[tuple[Any, tuple[str, ...], int]] = [(data, (), 0)]
    while pending:
        node, path, depth = pending.pop()
        nodes += 1
        if isinstance(node, str):
            characters, references = characters + len(node), references + node.count("${")
        if depth > 2 * MAX_DEPTH:
            raise HoneError(f"{'.'.join(path)} refers to itself by ${{...}}. Write its value out.")
        if references > _MAX_REFERENCES or nodes > MAX_NODES or characters > MAX_BYTES:
            raise HoneError(
                f"The ${{...}} of the config files grow too big, at {'.'.join(path)}. They may be "
                f"followed {_MAX_REFERENCES:,} times, to {MAX_BYTES >> 20} MB. Write values out."
            )
        pending += [(item, (*path, key), depth + 1) for key, item in _parts(node).items()]
        for dots, key in _REFERENCE.findall(node) if isinstance(node, str) else ():
            start = path[: -len(dots)] if dots else ()
            pending.append((*_found(data, (*start, *re.findall(r"[\w-]+", key))), depth + 1))


def _parts(node: object) -> dict[str, Any]:
    if isinstance(node, list):
        return {str(index): item for index, item in enumerate(node)}
    return node if isinstance(node, dict) else {}


def _found(node: Any, path: tuple[str, ...]) -> tuple[Any, tuple[str, ...]]:
    """What is at `path`, or the text on the way there, which may be a reference itself."""
    for depth, key in enumerate(path):
        if isinstance(node, str):
            return node, path[:depth]
        node = _parts(node).get(key)
    return node, path
