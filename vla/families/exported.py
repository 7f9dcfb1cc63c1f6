"""hone.json, in which an export keeps the settings that its family's layout has no place for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from vla.config import build
from vla.files import check_format, write_json
from vla.pretrained.source import read_mapping

NAME, FORMAT, VERSION = "hone.json", "hone-export", 1


def write(folder: Path, settings: Mapping[str, Any]) -> None:
    write_json(folder / NAME, {"format": FORMAT, "version": VERSION, "policy": settings})


def read(folder: Path) -> dict[str, Any]:
    """The settings, of which a model that Hone did not export has none."""
    if not (file := folder / NAME).exists():
        return {}
    header = check_format(read_mapping(file), FORMAT, VERSION, file)
    return build(dict[str, Any], header.get("policy"), f"{file}: policy")
