"""From a command line with `-m` to one for each run, by Hydra's grammar of sweeps.

Text stays literal, commas and all, unless it is written as `choice(a,b)`.
"""

import hashlib
import json
import math
import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import islice, product
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Glob, QuotedString, RangeSweep
from hydra.errors import HydraException

from vla.errors import HoneError

from .settings import CommandLine, SweepError

_MAX_RUNS = 1000
_MAX_NAME_BYTES = 120


@dataclass(frozen=True)
class Member:
    line: CommandLine
    swept: dict[str, str]
    """This run's value for each swept key."""

    @property
    def setting(self) -> str:
        return " ".join(f"{key}={value}" for key, value in self.swept.items() if key != "seed")

    def folder(self, seed: int) -> str:
        """Named by its values and not its index, so that a sweep can be extended."""
        name = ",".join(f"{key}={value}" for key, value in self.swept.items() if key != "seed")
        safe = re.sub(r"[^\w=,.+-]", "_", name).encode()[:_MAX_NAME_BYTES].decode(errors="ignore")
        if safe != name:
            safe += f"-{hashlib.sha256(os.fsencode(name)).hexdigest()[:6]}"
        return f"{safe},seed={seed}".lstrip(",")


def members(line: CommandLine, compose: Callable[[CommandLine], object]) -> list[Member]:
    """Every combination, with the seeds of a setting in a row. `compose` knows the keys' types."""
    axes = {group: _options(line, group) for group in line.choices}
    axes = {group: own for group, own in axes.items() if own != [line.choices[group]]}
    for key, text in line.values.items():
        if key != "out" and re.fullmatch(r"choice\(.*\)", text, re.S):
            axes[key] = _values(key, text)
    while True:
        try:
            compose(_with(line, {key: own[0] for key, own in axes.items()}))
            break
        except SweepError as sweep:
            if sweep.key in axes:
                raise
            axes[sweep.key] = _values(sweep.key, line.values[sweep.key])
    if (count := math.prod(map(len, axes.values()))) > _MAX_RUNS:
        raise HoneError(f"That is {count:,} runs. A sweep may have up to {_MAX_RUNS:,}.")
    # Not in the order given, which would then decide the folders' names.
    keys = sorted(axes, key=lambda key: (key == "seed", key not in line.choices, key))
    picks = [dict(zip(keys, own, strict=True)) for own in product(*(axes[key] for key in keys))]
    return [Member(_with(line, swept), swept) for swept in picks]


def _with(line: CommandLine, swept: Mapping[str, str]) -> CommandLine:
    choices, values = (
        {key: swept.get(key, text) for key, text in own.items()}
        for own in (line.choices, line.values)
    )
    return replace(line, choices=choices, values=values)


def _options(line: CommandLine, group: str) -> list[str]:
    text = line.choices[group]
    if os.path.isfile(os.path.expanduser(text)):
        return [text]
    if re.fullmatch(r"(choice|glob|sort|shuffle)\(.*\)", text, re.S):
        return _values(group, text, line.options[group])
    return list(dict.fromkeys(part.strip() for part in text.split(",")))


def _values(key: str, text: str, options: list[str] | None = None) -> list[str]:
    """shuffle() is ignored: every task of a job array must see the same order."""
    try:
        sweep = OverridesParser.create().parse_override(f"x={text}").value()
    except HydraException:
        sweep = None
    found: list[Any]
    if isinstance(sweep, ChoiceSweep):
        found = sweep.list
    elif isinstance(sweep, RangeSweep) and sweep.step:
        found = list(islice(sweep.range(), _MAX_RUNS + 1))
    elif isinstance(sweep, Glob) and options is not None:
        found = sweep.filter(options)
    else:
        raise HoneError(
            f"Cannot sweep {key}={text}. List its values, as in 1,2 or range(0,3), or for text, "
            "choice('a b',c)."
        )
    if not found:
        raise HoneError(f"{key}={text} has no values. Give it at least one.")
    if len(found) > _MAX_RUNS:
        raise HoneError(f"{key}={text} has too many values. A sweep may have {_MAX_RUNS:,} runs.")
    plain = (value.text if isinstance(value, QuotedString) else value for value in found)
    return list(dict.fromkeys(v if isinstance(v, str) else _as_override(v) for v in plain))


def _as_override(value: Any) -> str:
    """The text that Hydra parses back to `value`."""
    if isinstance(value, list):
        return f"[{','.join(map(_as_override, value))}]"
    if isinstance(value, dict):
        pairs = (f"{_as_override(key)}:{_as_override(item)}" for key, item in value.items())
        return "{" + ",".join(pairs) + "}"
    if isinstance(value, QuotedString):
        return value.with_quotes()
    if isinstance(value, str):
        return re.sub(r"([\\()\[\]{}:=, \t])", r"\\\1", value)
    return json.dumps(value)
