"""The dataset card (README.md) that Hone writes, with its sources' licences and notices."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import yaml

from vla import hub
from vla.data.dataset import UNKNOWN, Dataset
from vla.data.limits import path_within
from vla.data.selection import EpisodeSelection
from vla.data.statistics import DatasetStats
from vla.errors import HoneError
from vla.files import read_bytes, read_text
from vla.words import counted

DOC_FILES = CARD, LICENSE, NOTICE = "README.md", "LICENSE", "NOTICE"
"""In a dataset's folder. Beside one that is a file, they follow its name: demos.hdf5.LICENSE."""
FORMATS = {
    "hone": "Hone episodes",
    "lerobot": "LeRobot v3.0",
    "minari": "Minari",
    "hdf5": "robomimic HDF5",
    "flat": "flat HDF5",
}
_NAMES = {LICENSE: r"(licen[cs]e|copying)([-.].*)?", NOTICE: r"notice(\..*)?"}
_ROWS = 200
_COLUMNS = {
    "hone": "Each file in `episodes/` has `actions`, `states`, `rewards` and the frames.",
    "lerobot": "The columns are `action`, `observation.state` and the rest in `meta/info.json`.",
    "minari": "An episode has `actions`, `observations`, `rewards`, and the rest in `infos`.",
    "hdf5": "Each `data/demo_N` has `actions`, `rewards`, and each field and camera in `obs/`.",
    "flat": "The arrays are `actions`, `observations`, `rewards`, and the rest in `infos/`.",
}
_OUTCOME = (
    "Each step also has its reward, its return-to-go, terminated and truncated, success (set on "
    "the last step), intervention (an operator acted), its source (0 policy, 1 scripted expert, 2 "
    "operator, 3 unknown) and the policy's version. What is unknown reads as 0, false, or a "
    "version of -1."
)


class Attribution:
    """The licences and notices that lie in the sources' own folders."""

    def __init__(self, sources: Sequence[Path], licence: Path | None = None) -> None:
        self.licensed: list[bool] = []
        """For each source, whether a licence came with it."""
        self.given = licence is not None
        found: dict[str, dict[bytes, list[str]]] = {LICENSE: {}, NOTICE: {}}
        for source in sources:
            for kind, texts in found.items():
                for file in _doc_files(source, _NAMES[kind]):
                    texts.setdefault(read_bytes(file), []).append(hub.title(source))
            self.licensed.append(bool(_doc_files(source, _NAMES[LICENSE])))
        if licence:
            found[LICENSE].setdefault(read_bytes(licence), ["this dataset"])
        self.files = {kind: _joined(texts) for kind, texts in found.items() if texts}
        """What to write, by name."""
        first, *others = {_hub_licence(source) for source in sources}
        self.hub_licence = None if others else first
        """Its short name, if the cards of all the sources give the same."""


def write(
    name: str,
    kind: str,
    stats: DatasetStats,
    selections: Sequence[EpisodeSelection],
    attribution: Attribution,
    settings: Sequence[str],
    warnings: Sequence[str],
) -> str:
    """The card's text. `kind` is a key of FORMATS, and `warnings` list what it lacks."""
    licence = attribution.hub_licence
    front: dict[str, object] = {"license": licence} if licence else {}
    front |= {"pretty_name": name, "task_categories": ["robotics"], "tags": ["hone"]}
    if kind == "lerobot":
        files = {"config_name": "default", "data_files": "data/*/*.parquet"}
        front |= {"tags": ["LeRobot", "hone"], "configs": [files]}
    valid = sum(len(selection.valid) for selection in selections)
    contents = stats.overview()
    contents["Split"] = f"{len(stats.lengths) - valid:,} train, {valid:,} valid"
    tasks = [
        (task or "(none)", counts.total(), counts["succeeded"], counts["failed"])
        for task, counts in stats.tasks.items()
    ]
    skipped = [
        _redact(why, selection.dataset)
        for selection in selections
        for _, why in sorted(selection.dataset.skipped.items())
    ]
    sections = {
        "Contents": table(("Property", "Value"), contents.items()),
        "Tasks": table(("Instruction", "Episodes", "Succeeded", "Failed"), tasks),
        "Columns": f"{_COLUMNS[kind]} {_columns(stats)}" + f"\n\n{_OUTCOME}" * (kind != "hone"),
        "Findings": _list(stats.findings()),
        "What the format does not hold": _list(warnings),
        "Sources": _sources(selections, attribution),
        "Filters and settings": _list(settings),
        "Episodes that could not be read": _list(skipped),
    }
    return (
        f"---\n{yaml.safe_dump(front, sort_keys=False)}---\n\n# {escape(name)}\n\n"
        f"A robot dataset that Hone wrote. Its format is {FORMATS[kind]}.\n"
        + "".join(f"\n## {title}\n\n{body}\n" for title, body in sections.items() if body)
    )


def _columns(stats: DatasetStats) -> str:
    action = stats.spec.action
    units = {
        "action": action.units,
        "state": [field.unit for field in stats.spec.state for _ in range(field.size)],
    }
    rows = [
        (f"{part} {i}", name, units[part][i], f"{column.low[i]:.5g}", f"{column.high[i]:.5g}")
        for part, column in stats.columns.items()
        for i, name in enumerate(column.names)
    ]
    meaning = "The sources do not say what the actions mean."
    if action.space != UNKNOWN:
        meaning = (
            f"Actions are {'relative' if action.relative else 'absolute'}, in "
            f"{action.space.replace('_', '-')} space and the frame {escape(action.frame)}. "
            f"Gripper: {action.gripper.replace('_', ' ')}."
        )
    if columns := action.gripper_columns:
        meaning += f" Gripper dimensions: {escape(', '.join(action.names[i] for i in columns))}."
    if stats.spec.cameras != stats.spec.rgb_cameras:
        meaning += " Depth is in 16-bit millimetres, and 0 is no reading."
    return f"{meaning}\n\n{table(('Dimension', 'Name', 'Unit', 'Min', 'Max'), rows)}"


def _sources(selections: Sequence[EpisodeSelection], attribution: Attribution) -> str:
    parts = []
    for selection, licensed in zip(selections, attribution.licensed, strict=True):
        dataset = selection.dataset
        licence = f"Its licence is in {LICENSE}." if licensed else "No licence file came with it."
        lines = [f"Read as {part}: {column}" for part, column in dataset.mapping.items()]
        parts += [
            f"**{escape(_title(dataset))}** ({escape(dataset.format)}): "
            f"{len(selection.numbers):,} of {counted(len(dataset), 'episode')}. {licence}",
            _list(_redact(line, dataset) for line in (*lines, *dataset.notes)),
        ]
    given = [f"The licence that was given for the whole is in {LICENSE}."] * attribution.given
    return "\n\n".join(filter(None, parts + given))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(escape(str(cell)) for cell in row)} |" for row in (headings, *rows)]
    more = f"\n\nThere are {len(lines) - 1 - _ROWS:,} more." * (len(lines) - 1 > _ROWS)
    return "\n".join([lines[0], "|---" * len(headings) + "|", *lines[1 : _ROWS + 1]]) + more


def _list(lines: Iterable[str]) -> str:
    return "\n".join(f"- {escape(line)}" for line in lines)


def escape(text: str) -> str:
    """On one line, and with nothing that Markdown or a browser would act on."""
    text = "".join(c if c.isprintable() else " " for c in text)
    text = re.sub(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])|^#|:(?=//)", r"\\\g<0>", text)
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _title(dataset: Dataset) -> str:
    """With the run's name, for the episodes that it recorded."""
    path = Path(os.path.abspath(dataset.path))
    in_run = (path.parent / "run.json").is_file()
    return f"{path.parent.name}/{path.name}" if in_run else hub.title(path)


def _redact(text: str, dataset: Dataset) -> str:
    """`text` without the folders above `dataset`, which would reveal its owner's paths."""
    paths = Path(os.path.abspath(dataset.path)), dataset.path.resolve()
    for above in sorted({str(path.parent) for path in paths} - {"/"}, key=len, reverse=True):
        text = text.replace(above + os.sep, "")
    if len(dataset.path.parts) > 1:  # A relative folder, such as data/, may recur within it.
        text = text.replace(str(dataset.path), dataset.path.name)
    return re.sub(r"(?<![^\s'\"(])/(?:home|Users|root)/[^\s'\",]*/", "", text)


def _doc_files(source: Path, pattern: str) -> list[Path]:
    """The files of such a name that go with `source`. A link that leads elsewhere is ignored."""
    folder = source if source.is_dir() else source.parent
    found: list[Path] = []
    with suppress(OSError):
        names = sorted(os.listdir(folder))
        for prefix in ("",) if source.is_dir() else (f"{re.escape(source.name)}\\.", ""):
            for name in filter(re.compile(prefix + pattern, re.IGNORECASE).fullmatch, names):
                with suppress(HoneError):
                    found += filter(Path.is_file, [path_within(folder, name)])
            if found:
                break
    return found


def _joined(texts: dict[bytes, list[str]]) -> bytes:
    if len(texts) == 1:
        return next(iter(texts))
    return b"\n\n".join(
        f"==== For {', '.join(names)} ====\n\n".encode(errors="backslashreplace") + text
        for text, names in texts.items()
    )


def _hub_licence(source: Path) -> str | None:
    for file in _doc_files(source, re.escape(CARD)):
        with suppress(HoneError):
            front = re.match(r"---\n(.*?\n)---", read_text(file), re.DOTALL)
            if front and (found := re.search(r"(?m)^license: *['\"]?([\w.-]+)['\"]? *$", front[1])):
                return found[1]
    return None
