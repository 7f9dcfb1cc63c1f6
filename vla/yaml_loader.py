"""PyYAML's safe loader, with limits, and without the readings of YAML 1.1 that nobody means."""

import re
from typing import Any

import yaml

from vla.errors import HoneError

MAX_BYTES, MAX_DEPTH, MAX_NODES = 2**21, 32, 50_000
"""Limits on one file, with its aliases expanded. A node is a key, value, list or mapping."""
_STR, _INT, _FLOAT, _MERGE = (f"tag:yaml.org,2002:{n}" for n in ("str", "int", "float", "merge"))


class Loader(yaml.SafeLoader):
    """Keys are text as it was written, 010 is ten, and 1:30 is no number."""

    def __init__(
        self, data: bytes, name: str, *, all_text: bool, max_nodes: int, without: str
    ) -> None:
        super().__init__(data)  # Which decodes all of it into `buffer`.
        self._file, self._all_text, self._max_nodes = name, all_text, max_nodes
        self._nodes = self._characters = self._depth = 0
        text = re.sub(without, "", self.buffer) if without else self.buffer
        # Text copied from a web page has no-break spaces where YAML needs plain ones.
        self.buffer = re.sub(
            r"(?m)(^|[\r\ufeff:,-])[ \xa0]+", lambda m: m[0].replace("\xa0", " "), text
        )

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        if kind is yaml.ScalarNode and (self._all_text or (tag in (_INT, _FLOAT) and ":" in value)):
            return _STR
        return tag

    def construct_decimal(self, node: yaml.ScalarNode) -> int:
        digits = node.value.replace("_", "")
        return int(digits) if digits.lstrip("+-").isdecimal() else self.construct_yaml_int(node)

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            node: Any = super().compose_node(parent, index)
            if node.end_mark is None:
                raise HoneError(
                    f"{self._file}, line {line}: the alias *{event.anchor} lies within what it "
                    "refers to. Write the value out."
                )
            self._count_copy(node, self._depth + 1, line)
            return node
        self._depth += 1
        self._count(getattr(event, "value", ""), self._depth, line)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(node, yaml.MappingNode):
            seen: set[str] = set()
            node.value = [(self._key(key, seen), value) for key, value in node.value]
        return node

    def _key(self, key: yaml.Node, seen: set[str]) -> yaml.Node:
        if not isinstance(key, yaml.ScalarNode):
            return key
        if key.value in seen:
            line = key.start_mark.line + 1
            raise HoneError(f"{self._file}, line {line}, repeats {key.value!r}. Keep one of them.")
        seen.add(key.value)
        return key if key.tag == _MERGE else yaml.ScalarNode(_STR, key.value, key.start_mark)

    def _count_copy(self, node: yaml.Node, depth: int, line: int) -> None:
        scalar = isinstance(node, yaml.ScalarNode)
        self._count(node.value if scalar else "", depth, line)
        for item in () if scalar else node.value:
            for part in item if isinstance(item, tuple) else (item,):
                self._count_copy(part, depth + 1, line)

    def _count(self, text: str, depth: int, line: int) -> None:
        self._nodes += 1
        self._characters += len(text)
        if depth > MAX_DEPTH:
            raise HoneError(
                f"{self._file}, line {line}, is nested over {MAX_DEPTH} deep. Flatten it."
            )
        if self._nodes > self._max_nodes or self._characters > MAX_BYTES:
            raise HoneError(
                f"{self._file} is too big by line {line}. With any aliases written out, it may "
                f"have {self._max_nodes:,} keys and values, of {MAX_BYTES >> 20} MB in all."
            )


Loader.add_constructor(_INT, Loader.construct_decimal)
