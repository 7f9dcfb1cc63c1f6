"""What programs may rely on. `python -m tests.interface` adds today's to the stored list."""

import functools
import importlib
import inspect
import io
import json
import re
from contextlib import redirect_stdout, suppress

from scripts import cli
from tests.commands import ROOT
from tests.public_api import PUBLIC

STORED = ROOT / "tests" / "stored" / "interface.json"
PACKAGES = ("vla", "sims", "algos", "real")


def public():
    return {
        f"{module}.{name}": getattr(importlib.import_module(module), name)
        for module, names in PUBLIC.items()
        for name in names
    }


def today():
    """The arguments of each public name and method, each command's keys, each group's options."""
    found = {}
    for name, own in public().items():
        found[name] = arguments(own)
        found |= {f"{name}.{key}": arguments(it) for key, it in members(own).items()}
    for command in cli.COMMANDS:
        with redirect_stdout(said := io.StringIO()):
            assert cli.main([command, "--help"]) == 0
        found[f"hone {command}"] = {*re.findall(r"^  ([\w.]+)=", said.getvalue(), re.M)}
    return found | groups()


@functools.cache
def groups():
    found = {}
    for file in ROOT.glob("configs/*/*.yaml"):
        found.setdefault(f"{file.parent.name}=", set()).add(file.stem)
    return found


def arguments(own):
    with suppress(TypeError, ValueError):
        return {*inspect.signature(own).parameters} - {"self", "_unset"}
    return set()


def members(own):
    """A class's methods and properties that the manual shows, or that a subclass must define."""
    ours = [cls for cls in getattr(own, "__mro__", ()) if cls.__module__.split(".")[0] in PACKAGES]
    return {
        key: getattr(own, key)
        for cls in ours
        for key, it in vars(cls).items()
        if not key.startswith("_") and (inspect.isroutine(it) or isinstance(it, property))
        if getattr(getattr(own, key), "__isabstractmethod__", False) or is_shown(own, key)
    }


def is_shown(cls, name):
    """In a config class, a bare name is a key, and `build` matters only where it is abstract."""
    pattern = rf"\b{cls.__name__}\.{name}\b"
    if not cls.__name__.endswith("Config"):
        pattern += rf"|(\.|def |`){name}\(|`{name}`"
    return bool(re.search(pattern, manual()))


@functools.cache
def manual():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    return "\n".join(page.read_text("utf-8") for page in pages if page.parent.name != "reference")


def promised():
    return {name: {*words.split()} for name, words in json.loads(STORED.read_text()).items()}


if __name__ == "__main__":
    old, new = promised() if STORED.exists() else {}, today()
    both = {name: old.get(name, set()) | new.get(name, set()) for name in sorted(old | new)}
    lines = {name: " ".join(sorted(words)) for name, words in both.items()}
    STORED.write_text(json.dumps(lines, indent=0) + "\n")
