"""Lets `python scripts/NAME.py` run in a clone, whether or not Hone is installed."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import NoReturn

ROOT = Path(__file__).resolve().parents[1]


def run(command: str) -> NoReturn:
    sys.path[0] = str(ROOT)  # In place of scripts/, whose files would hide packages of their names.
    if not all(importlib.util.find_spec(name) for name in ("torch", "mujoco", "hydra", "av")):
        python = ROOT / ".venv" / "bin" / "python"
        if not python.exists() or Path(sys.prefix).resolve() == python.parents[1].resolve():
            sys.exit(f"hone: its dependencies are not installed. In {ROOT}, run: make setup")
        os.execv(python, [str(python), *sys.argv])
    sys.exit(importlib.import_module("scripts.cli").main([command, *sys.argv[1:]]))
