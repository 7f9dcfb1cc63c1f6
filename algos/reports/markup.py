"""What every HTML page is made of. Pictures and videos go inside it, so that it is one file."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import cv2
from numpy.typing import NDArray

from algos.reports.charts import colour
from vla.files import write_text

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --soft: #777; --accent: #2a78d6 }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 1120px; margin: 2em auto; padding: 0 1em }
h1, td, figcaption { overflow-wrap: anywhere } h2 { margin-top: 1.8em } figure { margin: 0 }
small { color: var(--soft); font-size: 13px } big { display: block; font-size: 2.4em }
.row { display: flex; flex-wrap: wrap; gap: 1em 3.5em }
.grid { stroke: var(--line) } .whole { white-space: nowrap } p.row { row-gap: .2em }
.tiles { display: grid; gap: 1.5em; grid-template-columns: repeat(auto-fill, minmax(310px, 1fr)) }
.wide { grid-template-columns: repeat(auto-fit, minmax(310px, 1fr)) }
.wide polyline { stroke-width: 1.2 } .wide svg text { font-size: 11px }
.takes { display: flex; gap: 6px } .takes div { flex: 1 } video { width: 100%; display: block }
svg text { font-size: 13px; fill: var(--soft) }
polyline { fill: none; stroke-width: 2; stroke-linejoin: round }
table { border-collapse: collapse } pre { overflow-x: auto } svg { max-width: 100% }
th, td { text-align: left; padding: .3em 2em .3em 0; border-bottom: 1px solid var(--line) }
.bar { display: inline-block; height: .7em; background: var(--accent) }
"""


def page(name: str, lead: str, sections: Mapping[str, str]) -> str:
    """`name` is text, and the rest is HTML. A section that is empty is left out."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<link rel="icon" href="data:,"><title>{escape(name)} · Hone</title>'
        f"<style>{_STYLE}</style><h1>{escape(name)}</h1>{lead}\n"
        + "".join(f"<h2>{title}</h2>{body}\n" for title, body in sections.items() if body)
        + "</html>\n"
    )


def write_page(folder: Path, lead: str, sections: Mapping[str, str]) -> Path:
    """A `page` as the folder's report.html, under the folder's name."""
    write_text(file := folder / "report.html", page(folder.resolve().name, lead, sections))
    return file


def headline(facts: Mapping[str, str]) -> str:
    """A row of large figures, each under its title. Both are text."""
    cells = (f"<div>{escape(key)}<big>{escape(value)}</big></div>" for key, value in facts.items())
    return f'<div class="row">{"".join(cells)}</div>'


def picture(pixels: NDArray[Any], kind: str = "jpeg") -> str:
    """Of RGB `pixels`, as wide as its place."""
    data = base64.b64encode(cv2.imencode(f".{kind}", pixels[..., ::-1])[1].tobytes()).decode()
    return f'<img style="width:100%" alt="" src="data:image/{kind};base64,{data}">'


def video(mp4: bytes, *, autoplay: bool = True) -> str:
    source = f"data:video/mp4;base64,{base64.b64encode(mp4).decode()}"
    return f'<video src="{source}" {"autoplay " * autoplay}loop muted playsinline controls></video>'


def bullets(lines: Iterable[str]) -> str:
    """A list of text, or nothing if there are no lines."""
    items = "".join(f"<li>{escape(line)}</li>" for line in lines)
    return items and f"<ul>{items}</ul>"


def legend(names: Sequence[str]) -> str:
    dots = (f'<span><b style="color:{colour(n)}">●</b> {x}</span>' for n, x in enumerate(names))
    return f'<p class="row">{"".join(dots)}</p>'


def tiles(figures: Iterable[str]) -> str:
    return f'<div class="tiles">{body}</div>' if (body := "".join(figures)) else ""


def table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """`headings` are text. The cells of `rows` are HTML already."""
    head = "".join(f"<th>{escape(heading)}</th>" for heading in headings)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<table><tr>{head}</tr>{body}</table>"
