"""What programs may rely on. `python -m tests.interface` adds today's to the stored list."""

import importlib
import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress

from scripts import cli
from tests.commands import ROOT

STORED = ROOT / "tests" / "stored" / "interface.json"


def today():
    """For each public name its arguments, for each command its keys, for each group its options."""
    found = {}
    table = (ROOT / "docs/api.md").read_text("utf-8")
    for module, names in re.findall(r"^\| `(.+?)` \| (.+?) \|", table, re.M):
        for name in re.findall(r"\w+", names):
            own, words = getattr(importlib.import_module(module), name), set()
            with suppress(TypeError, ValueError):
                words |= {*inspect.signature(own).parameters}
            found[f"{module}.{name}"] = words
    for command in cli.COMMANDS:
        with redirect_stdout(said := io.StringIO()):
            assert cli.main([command, "--help"]) == 0
        found[f"hone {command}"] = {*re.findall(r"^  ([\w.]+)=", said.getvalue(), re.M)}
    for file in ROOT.glob("configs/*/*.yaml"):
        found.setdefault(f"{file.parent.name}=", set()).add(file.stem)
    return found


def promised():
    return {name: {*words.split()} for name, words in json.loads(STORED.read_text()).items()}


if __name__ == "__main__":
    old, new = promised() if STORED.exists() else {}, today()
    both = {name: old.get(name, set()) | new.get(name, set()) for name in sorted(old | new)}
    lines = {name: " ".join(sorted(words)) for name, words in both.items()}
    STORED.write_text(json.dumps(lines, indent=0) + "\n")
