"""Maps a table's columns to state, action, cameras and reward: as given, or else inferred."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from vla.data.dataset import UNKNOWN, PartialSpec, chosen_cameras, require_size
from vla.data.formats.table_export import ExportHeader
from vla.data.formats.tables import TEXT, EpisodeTable, LazyColumn, under
from vla.data.mapping_checks import require_measured, require_one_action
from vla.data.reading import Reading
from vla.errors import HoneError, suggest
from vla.spec import Camera, Spec, StateField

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
    columns, images = table.columns, _image_columns(table)
    notes: list[str] = []
    if header:
        exported = {name: column for name, column in header.cameras.items() if column in columns}
        images = {k: v for k, v in images.items() if v not in exported.values()}
        images = {k: v for k, v in exported.items() if columns[v].image_size(v)} | images
    if reading.state is not None:
        state = _named(table, reading.state, "state")
    elif header and all(name in columns for name in header.state):
        state = list(header.state)
    else:
        state = _state(table, bool(images), notes)
        require_measured(state)
    action = _named(table, ("actions",) if reading.action is None else reading.action, "action")
    if not sum(columns[name].width for name in action):
        raise HoneError("its actions hold no numbers. Name their columns with read.action=")
    if reading.action is None and not table.dialect.spaces:
        require_one_action({name: columns[name].width for name in action})
    cameras = chosen_cameras(images, reading) if reading.frames else {}
    single = _single(table, reading)
    used = {*state, *action, *images.values(), *single.values()}
    group = table.dialect.observations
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
    cameras = tuple(
        Camera(name, *columns[column].image_size(column) or (0, 0))
        for name, column in mapping.cameras.items()
    )
    stated = header.spec.control_hz if header else dialect.fps
    fps = reading.fps or (USUAL_FPS if stated is None else stated)
    if header and (mapping.state, mapping.action) == (list(header.state), ["actions"]):
        spec = header.spec
        if widths == [spec.state_size, spec.action_size] and fps == spec.control_hz:
            return replace(spec, cameras=cameras)
    state = []
    for column in mapping.state:
        short = column.removeprefix(f"{dialect.observations}/"), UNKNOWN
        name, unit = _LIBERO.get(column, short) if dialect.libero else short
        state.append(StateField(name, columns[column].width, unit))
    actions = (f"{name}_{i}" for name in mapping.action for i in range(columns[name].width))
    return PartialSpec(cameras, tuple(state), tuple(actions), fps)


def _image_columns(table: EpisodeTable) -> dict[str, str]:
    """obs/agentview_image is "agentview", and obs/sensor_data/base_camera/rgb "base_camera"."""
    found: dict[str, str] = {}
    for name, column in table.columns.items():
        if column.image_size(name) and not name.startswith(("next_", "extras/", "infos/extras/")):
            short = re.sub(r"[_/](rgb|image)$", "", name).rpartition("/")[2]
            short = "image" if short == table.dialect.observations else short
            found[name.replace("/", "_") if short in found else short] = name
    return found


def _state(table: EpisodeTable, has_images: bool, notes: list[str]) -> list[str]:
    def vectors(group: str) -> list[str]:
        return [
            name
            for name, column in table.columns.items()
            if under(name, group)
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
    observed = [name for name in texts if under(name, table.dialect.observations)]
    found = {
        "reward": given("reward") or first(["rewards"]),
        "success": given("success") or first(successes + ["rewards"] * table.dialect.sparse),
        "terminated": first(["terminations", "terminals", "terminated"]),
        "truncated": first(["truncations", "timeouts", "truncated"]),
        "instruction": next(iter([*filter(_INSTRUCTION.search, texts), *observed]), None),
        "timestamp": first(["timestamp", "timestamps"]),
    }
    if not found["terminated"]:
        found["done"] = first(["dones"])
    for group in ("", "infos/"):
        # Together, these three are Hone's. Alone, "source" could mean anything.
        if all(first([group + name]) for name in ("source", "policy_version", "intervention")):
            found |= {"source": f"{group}source", "policy version": f"{group}policy_version"}
    return {part: column for part, column in found.items() if column}


def _scalar(column: LazyColumn | None) -> bool:
    return column is not None and column.numeric and column.width == 1
