"""A twin's `report.html`: its renders over the real pictures, with the errors."""

import math
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from typing import Any

from algos.reports.markup import headline, page, picture, table, tiles

_FADE = """<style>.over { position: relative } .over img { display: block }
.over img + img { position: absolute; inset: 0; opacity: var(--twin, .5) }</style>
<label>The picture <input type="range" max="1" step="0.05" value="0.5"
aria-label="Share of the twin"
oninput="document.body.style.setProperty('--twin', this.value)"> the twin</label>"""


def overlay(name: str, real: Any, drawn: Any, words: str) -> str:
    return (
        f'<figure><div class="over">{picture(real)}{picture(drawn)}</div>'
        f"<figcaption>{escape(name)}<br><small>{escape(words)}</small></figcaption></figure>"
    )


def grid(heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """A table of text, or nothing if it has no rows."""
    cells = [[escape(str(cell)) for cell in row] for row in rows]
    return table(heads, cells) if cells else ""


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
    return "" if value is None or math.isnan(value) else f"{value:.1f}"
