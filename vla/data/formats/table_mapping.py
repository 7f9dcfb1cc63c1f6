"""Maps a table's columns to state, action, cameras and reward: as given, or else inferred."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from vla.data.dataset import UNKNOWN, PartialSpec, chosen_cameras
from vla.data.formats.table_cameras import camera_columns, camera_of, depth_unit
from vla.data.formats.table_export import ExportHeader
from vla.data.formats.tables import TEXT, EpisodeTable, LazyColumn, under
from vla.data.limits import require_size
from vla.data.mapping_checks import require_measured, require_one_action
from vla.data.reading import Reading
from vla.errors import HoneError, suggest
from vla.spec import Spec, StateField

USUAL_FPS = 20.0
"""That of robosuite and of ManiSkill, unless they are told otherwise."""
_LIBERO = {
    "obs/ee_pos": ("tool_position", "m"),
    "obs/ee_ori": ("tool_axis_angle", "rad"),
    "obs/gripper_states": ("finger_positions", "m"),
}
"""The state of `sim=libero`."""
_ROBOT = re.compile(r"obs/robot\d_(eef_pos|eef_quat|gripper_qpos)")
_INSTRUCTION = re.compile("instruction|mission|language|task|prompt")
_PART = re.compile(r"(.+):([0-9]{1,9})(?:-([0-9]{1,9}))?")
"""Some of a column's dimensions, as in state:0-1."""


@dataclass(frozen=True)
class ColumnMapping:
    state: list[str]
    action: list[str]
    cameras: dict[str, str]
    """Hone's name -> column."""
    single: dict[str, str]
    """The columns of "reward", "success" and the like, as far as there are any."""

    def mapping(self) -> dict[str, str]:
        joined = {"state": ", ".join(self.state) or "nothing", "action": ", ".join(self.action)}
        return joined | {f"camera {k}": v for k, v in self.cameras.items()} | self.single


def map_columns(
    table: EpisodeTable, reading: Reading, header: ExportHeader | None
) -> tuple[ColumnMapping, list[str]]:
    """The mapping, and notes on it."""
    columns, dialect, images = table.columns, table.dialect, camera_columns(table)
    notes: list[str] = []
    if header:
        exported = {name: column for name, column in header.cameras.items() if column in columns}
        images = {k: v for k, v in images.items() if v not in exported.values()}
        images = {k: v for k, v in exported.items() if camera_of(k, v, columns[v]).height} | images
    maps = [name for name in images.values() if columns[name].depth_size(name)]
    if reading.state is not None:
        state = _named(table, reading.state, "state")
    elif header and all(name in columns for name in header.state):
        state = list(header.state)
    elif dialect.state is not None:
        state = _named(table, dialect.state, "state")
    else:
        state = _state(table, len(images) > len(maps), notes)
        require_measured(state)
    action = _named(table, dialect.action if reading.action is None else reading.action, "action")
    if not sum(columns[name].width for name in action):
        raise HoneError("its actions hold no numbers. Name their columns with read.action=")
    if reading.action is None and not dialect.spaces and dialect.action == ("actions",):
        require_one_action({name: columns[name].width for name in action})
    offered = {k: v for k, v in images.items() if reading.depth or v not in maps}
    cameras = chosen_cameras(offered, reading) if reading.frames else {}
    for name in (name for name in cameras.values() if name in maps):
        notes.append(
            f"{name} is depth, read in {depth_unit(name, columns[name], dialect, reading)}."
        )
    single = _single(table, reading)
    used = {*state, *action, *images.values(), *single.values()}
    used.update(name.rpartition(":")[0] for name in (*state, *action))
    group = dialect.observations
    if unused := [name for name in columns if under(name, group) and name not in used]:
        more = f" and {len(unused) - 12} more" * (len(unused) > 12)
        notes.append(f"Not read: {', '.join(unused[:12])}{more}. read.state= chooses the columns.")
    return ColumnMapping(state, action, cameras, single), notes


def layout_of(
    table: EpisodeTable, mapping: ColumnMapping, reading: Reading, header: ExportHeader | None
) -> PartialSpec | Spec:
    """The Spec that Hone wrote, if the chosen columns still fit it."""
    columns, dialect = table.columns, table.dialect
    widths = [sum(columns[name].width for name in part) for part in (mapping.state, mapping.action)]
    require_size(0, max(widths))
    cameras = tuple(camera_of(name, path, columns[path]) for name, path in mapping.cameras.items())
    stated = header.spec.control_hz if header else dialect.fps
    fps = reading.fps or (USUAL_FPS if stated is None else stated)
    if header and (mapping.state, mapping.action) == (list(header.state), ["actions"]):
        spec = header.spec
        if widths == [spec.state_size, spec.action_size] and fps == spec.control_hz:
            return replace(spec, cameras=cameras)
    state = []
    for column in mapping.state:
        # The first dimensions of a column keep its name, and with that their numbers.
        short = re.sub(r":0-[0-9]+$", "", column.removeprefix(f"{dialect.observations}/")), UNKNOWN
        name, unit = _LIBERO.get(column, short) if dialect.libero else short
        state.append(StateField(name, columns[column].width, unit, _dimensions(table, column)))
    if dialect.state_field and tuple(mapping.state) == dialect.state:
        names = tuple(name for field in state for name in field.names)
        state = [
            StateField(dialect.state_field, widths[0], UNKNOWN, names * (len(names) == widths[0]))
        ]
    actions = (
        _dimensions(table, name) or [f"{name}_{i}" for i in range(columns[name].width)]
        for name in mapping.action
    )
    return PartialSpec(cameras, tuple(state), tuple(chain.from_iterable(actions)), fps)


def with_parts(table: EpisodeTable, reading: Reading) -> EpisodeTable:
    """With a column for each part of one, such as state:0-1, that the state or the action names."""
    columns, dialect = dict(table.columns), table.dialect
    given = (*(reading.state or dialect.state or ()), *(reading.action or ()))
    for found in filter(None, map(_PART.fullmatch, given)):
        first, last = int(found[2]), int(found[3] or found[2])
        for prefix in ("", f"{dialect.observations}/", "next_", f"next_{dialect.observations}/"):
            if (whole := columns.get(prefix + found[1])) is None:
                continue
            if not first <= last < whole.width:
                raise HoneError(f"there is no {found[0]}: its dimensions are 0-{whole.width - 1}")
            columns[prefix + found[0]] = whole.dimensions(first, last + 1)
    return replace(table, columns=columns)


def subtask_column(table: EpisodeTable) -> str | None:
    """The column of each step's sub-task, if this episode has one."""
    named = (name for name in ("subtask", "infos/subtask") if name in table.columns)
    return next((name for name in named if table.columns[name].dtype == TEXT), None)


def _dimensions(table: EpisodeTable, column: str) -> tuple[str, ...]:
    """Their names, if the format has any."""
    if (part := _PART.fullmatch(column)) and part[1] in table.columns:
        return _dimensions(table, part[1])[int(part[2]) : int(part[3] or part[2]) + 1]
    names = table.dialect.names.get(column, ())
    return names if len(names) == table.columns[column].width else ()


def _state(table: EpisodeTable, has_images: bool, notes: list[str]) -> list[str]:
    def vectors(group: str) -> list[str]:
        return [
            name
            for name, column in table.columns.items()
            if under(name, group)
            and not _PART.fullmatch(name)
            and column.numeric
            and column.width
            and not column.image_size(name)
            if len(column.shape) <= 2 or name == group
        ]

    observed = vectors(table.dialect.observations)
    if table.dialect.libero and set(_LIBERO) <= set(observed):
        return list(_LIBERO)
    if robot := [name for name in observed if _ROBOT.fullmatch(name)]:
        return robot + ["obs/object"] * ("obs/object" in observed and not has_images)
    if not (observed or has_images) and (simulator := vectors("states") or vectors("env_states")):
        notes.append(
            "It has no observations, so the state is the simulator's own, which no robot could "
            "measure. Replay it in its simulator to get observations and frames."
        )
        return simulator
    return observed


def _named(table: EpisodeTable, names: Sequence[str], key: str) -> list[str]:
    """Each name is a column or a group of them. An observation needs no "obs/" before it."""
    numeric = [name for name, column in table.columns.items() if column.numeric]
    chosen = []
    for name in names:
        for path in (name, f"{table.dialect.observations}/{name}"):
            if found := [column for column in numeric if under(column, path)]:
                break
        else:
            raise HoneError(
                f"read.{key}: there is no column of numbers {name!r}. {suggest(name, numeric)}"
            )
        chosen += found
    return chosen


def _single(table: EpisodeTable, reading: Reading) -> dict[str, str]:
    columns = table.columns

    def first(names: Iterable[str]) -> str | None:
        return next((name for name in names if _scalar(columns.get(name))), None)

    def given(key: str) -> str | None:
        if (name := getattr(reading, key)) is None:
            return None
        if len(found := _named(table, [name], key)) > 1 or not first(found):
            raise HoneError(f"read.{key}: {name!r} has more than one number a step. Name another")
        return found[0]

    successes = ["success", "infos/success", "infos/is_success", "infos/goal_achieved"]
    texts = [name for name, column in columns.items() if column.dtype == TEXT and len(column)]
    subtask = subtask_column(table)
    texts = [name for name in texts if name != subtask]
    observed = [name for name in texts if under(name, table.dialect.observations)]
    found = {
        "reward": given("reward") or first(["rewards"]),
        "success": given("success") or first(successes + ["rewards"] * table.dialect.sparse),
        "terminated": first(["terminations", "terminals", "terminated"]),
        "truncated": first(["truncations", "timeouts", "truncated"]),
        "instruction": next(iter([*filter(_INSTRUCTION.search, texts), *observed]), None),
        "subtask": subtask,
        "timestamp": first(["timestamp", "timestamps"]),
    }
    for part, usual in table.dialect.roles.items():
        if part == "instruction":
            found[part] = next((name for name in usual if name in texts), found[part])
        else:
            found[part] = found[part] or first(usual)
    if not found["terminated"]:
        found["done"] = first(["dones"])
    for group in ("", "infos/"):
        # Together, these three are Hone's. Alone, "source" could mean anything.
        if all(first([group + name]) for name in ("source", "policy_version", "intervention")):
            found |= {"source": f"{group}source", "policy version": f"{group}policy_version"}
    return {part: column for part, column in found.items() if column}


def _scalar(column: LazyColumn | None) -> bool:
    return column is not None and column.numeric and column.width == 1
