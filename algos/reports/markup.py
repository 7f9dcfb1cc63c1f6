"""Renders the Jinja templates in `templates/`. Every value is escaped, unless it is Markup."""

import base64
import math
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import yaml
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from numpy.typing import NDArray

from algos.tracking.progress import duration
from vla.files import to_json, write_text
from vla.words import counted

_PALETTE = ("#2a78d6", "#e8801a", "#1d9e75", "#d6408b", "#8a63d2", "#b59a00", "#18a8c4", "#8c5a3c")


def colour(series: int) -> str:
    """Beyond the palette, hues are the golden angle apart."""
    return _PALETTE[series] if series < 8 else f"hsl({137.5 * series % 360:.0f} 55% 50%)"


def render(template: str, **values: Any) -> Markup:
    """A template that extends base.html needs `name`, its title."""
    return Markup(_JINJA.get_template(template).render(values))


def write_page(folder: Path, template: str, **values: Any) -> Path:
    """Write the folder's report.html. Its title is the folder's name, unless `name` is given."""
    values.setdefault("name", folder.resolve().name)
    write_text(file := folder / "report.html", render(template, **values))
    return file


def _format(value: float | None, spec: str = "") -> str:
    return "" if value is None or math.isnan(value) else format(value, spec)


def _points(points: Iterable[Sequence[float]]) -> str:
    return " ".join(f"{x:.1f},{y:.1f}" for x, y in points)


def _data_uri(data: bytes, mime: str) -> str:
    return f"data:{mime};base64,{base64.b64encode(data).decode()}"


def _image_uri(rgb: NDArray[Any], kind: str) -> str:
    return _data_uri(cv2.imencode(f".{kind}", rgb[..., ::-1])[1].tobytes(), f"image/{kind}")


_JINJA = Environment(
    loader=PackageLoader("algos.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_JINJA.filters.update(fmt=_format, points=_points, data_uri=_data_uri, image_uri=_image_uri)
_JINJA.filters.update(counted=counted, duration=duration, json=to_json)
_JINJA.filters["yaml"] = partial(yaml.safe_dump, sort_keys=False, allow_unicode=True)
_JINJA.globals.update(colour=colour, zip=zip)
_JINJA.globals["w"] = _JINJA.get_template("widgets.html").module
