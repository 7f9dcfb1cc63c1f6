"""A twin's `report.html`: its renders over the real pictures, with the errors."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

import cv2
import numpy as np

from algos.tracking.report import page, tiles

_FADE = """<style>.over { position: relative } .over img { width: 100%; display: block }
.over img + img { position: absolute; inset: 0; opacity: var(--twin, .5) }</style>
<label>The picture <input type="range" max="1" step="0.05" value="0.5"
aria-label="Share of the twin"
oninput="document.body.style.setProperty('--twin', this.value)"> the twin</label>"""


def picture(pixels: Any, style: str = "") -> str:
    data = base64.b64encode(cv2.imencode(".jpg", np.asarray(pixels)[..., ::-1])[1].tobytes())
    return f'<img alt="" style="{style}" src="data:image/jpeg;base64,{data.decode()}">'


def video(film: bytes, words: str) -> str:
    data = base64.b64encode(film).decode()
    return (
        f'<figure><video src="data:video/mp4;base64,{data}" autoplay loop muted playsinline '
        f"controls></video><figcaption>“{escape(words)}”</figcaption></figure>"
    )


def overlay(name: str, real: Any, drawn: Any, words: str) -> str:
    return (
        f'<figure><div class="over">{picture(real)}{picture(drawn)}</div>'
        f"<figcaption>{escape(name)}<br><small>{escape(words)}</small></figcaption></figure>"
    )


def grid(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table of text, or nothing if it has no rows."""
    body = "".join(
        f"<tr>{''.join(f'<td>{escape(str(cell))}</td>' for cell in row)}</tr>" for row in rows
    )
    return body and f"<table><tr>{''.join(f'<th>{own}</th>' for own in heads)}</tr>{body}</table>"


def headline(facts: Mapping[str, str]) -> str:
    cells = (f"<div>{escape(key)}<big>{escape(value)}</big></div>" for key, value in facts.items())
    return f'<div class="row">{"".join(cells)}</div>'


def twin_page(name: str, summary: Mapping[str, Any], overlays: Sequence[str]) -> str:
    objects, cameras, used = summary["objects"], summary["cameras"], len(summary["pictures"])
    facts = {
        "Pictures": f"{used} of {used + len(summary['left_out'])}",
        "The board's corners": f"{summary['reprojection_px']:.2f} px",
        "Objects": str(len(objects)),
    }
    sections = {
        "Notes": "".join(f"<p>{escape(note)}</p>" for note in summary["notes"]),
        "Objects": grid(
            ("Name", "Size (mm)", "Place (m)", "Convex pieces", "Outline off by (mm)"),
            (
                (
                    key,
                    " \N{MULTIPLICATION SIGN} ".join(f"{1e3 * side:.0f}" for side in own["size"]),
                    "{:.3f}, {:.3f}".format(*own["position"]),
                    own["hulls"],
                    _figure(own["outline_mm"]),
                )
                for key, own in objects.items()
            ),
        ),
        "The robot's cameras": grid(
            ("Name", "On the", "Place (m)", "Corners off by (px)", "Poses disagree by (mm)"),
            (
                (
                    key,
                    own["mount"],
                    "{:.3f}, {:.3f}, {:.3f}".format(*own["position"]),
                    f"{own['reprojection_px']:.2f}",
                    _figure(own.get("hand_eye_mm")),
                )
                for key, own in cameras.items()
            ),
        ),
        "The twin over each picture": _FADE + tiles(overlays),
    }
    return page(name, headline(facts), sections)


def _figure(value: float | None) -> str:
    return "" if value is None or value != value else f"{value:.1f}"
