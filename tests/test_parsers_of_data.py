"""However a dataset or one of Hone's own files is damaged, it is read or refused in words."""

import json
import shutil
from contextlib import contextmanager
from dataclasses import replace

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import load_file, save

from algos.off_policy.replay import ReplayBuffer
from algos.reports import markup
from algos.supervised.trainer import FitConfig
from algos.tracking.folder import RunFolder
from tests import bags
from tests.commands import ROOT
from tests.damage import altered, read_or_refused, spliced
from tests.episodes import SPEC, made_up
from vla import checkpoint
from vla.config import build
from vla.critics.prompted.template import filled, template
from vla.data.formats import minari_writer
from vla.data.formats.bags import messages, storage
from vla.data.formats.opening import open_dataset
from vla.data.formats.writing import ExportOptions
from vla.data.reading import Reading
from vla.data.selection import Filter, select_episodes
from vla.errors import HoneError
from vla.files import read_yaml

V1 = ROOT / "tests" / "stored" / "v1"
FEWER = settings(max_examples=settings().max_examples // 2)
TABLE = "lerobot/meta/episodes/chunk-000/file-000.parquet"
MAPPING = """state: [/joint_states]
action: [/arm/commands]
cameras: {front: /image}
fps: 10
instruction: lift it
bag: {joints: [b, a], gap_seconds: 1, episode_seconds: 2}
"""
MESSAGES = {
    "joints": bags.joints(1, a=1, b=2),
    "trajectory": bags.trajectory(["a", "b"], {0.1: [1, 2], 0.2: [3, 4]}),
    "array": bags.array(1, 2),
    "image": bags.image(1, np.zeros((2, 2, 3), np.uint8)),
}
ROWS, FLAGS = np.zeros((3, 2)), np.array([False, False, True])
ENV = json.dumps({"env_kwargs": {"control_freq": 20, "horizon": 3}, "lang": "lift it"})
LAYOUTS = {
    "robomimic": {
        "data": {
            "@env_args": ENV,
            "@total": 3,
            "demo_0": {"@success": True, "actions": ROWS, "dones": FLAGS, "obs": {"pos": ROWS}},
        },
        "mask": {"valid": np.array([b"demo_0"])},
    },
    "maniskill": {"traj_0": {"actions": ROWS, "obs": np.zeros((4, 2)), "success": FLAGS}},
    "d4rl": {"actions": ROWS, "observations": ROWS, "rewards": FLAGS, "terminals": FLAGS},
}


def episodes(path, reading=None):
    with open_dataset(path, reading) as dataset:
        return (
            select_episodes([dataset], Filter()),
            [*dataset.episodes()],
            dataset.spec,
            dataset.describe(),
        )


def replay(path):
    buffer = ReplayBuffer(path)
    return [buffer.episode(number) for number, own in enumerate(buffer.entries) if own.rows]


def run(path):
    with RunFolder(str(path), "fit", FitConfig()) as folder:
        steps = [row.get("step") for row in folder.metrics()]
        return folder.info["id"], markup._JINJA.globals["w"].settings(folder.info), steps


FILES = {
    "lerobot/meta/info.json": episodes,
    "lerobot/meta/stats.json": episodes,
    "lerobot/meta/hone.json": episodes,
    "lerobot/meta/hone.jsonl": episodes,
    "lerobot2/meta/episodes.jsonl": episodes,
    "lerobot2/meta/tasks.jsonl": episodes,
    "minari/data/metadata.json": episodes,
    "bag/metadata.yaml": episodes,
    "episodes/dataset.json": episodes,
    "replay/replay.json": replay,
    "replay/episodes.jsonl": replay,
    "run/run.json": run,
    "run/metrics.jsonl": run,
}
HEADERS = {
    "episodes/episodes/000000.safetensors": episodes,
    "policy/latest.safetensors": checkpoint.read,
}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("samples")
    copies = {"lerobot": "lerobot", "lerobot2": "lerobot", "episodes": "episodes"}
    for name, source in (copies | {"replay": "practice/replay"}).items():
        shutil.copytree(V1 / source, root / name)
    shutil.copytree(V1 / "run" / "checkpoints", root / "policy")
    wanted = [name for name in pq.read_schema(root / TABLE).names if "stats/" not in name]
    pq.write_table(pq.read_table(root / TABLE, columns=wanted), root / TABLE)

    meta = root / "lerobot2" / "meta"
    info = json.loads((meta / "info.json").read_text()) | {"codebase_version": "v2.1"}
    info["features"] = {k: v for k, v in info["features"].items() if v["dtype"] != "video"}
    shutil.rmtree(meta)
    meta.mkdir()
    (meta / "info.json").write_text(json.dumps(info))
    (meta / "episodes.jsonl").write_text('{"episode_index": 0, "length": 3, "tasks": ["go"]}\n')
    (meta / "tasks.jsonl").write_text('{"task_index": 0, "task": "go"}\n')

    (root / "minari").mkdir()
    spec = replace(SPEC, cameras=())
    minari_writer.write(
        [("train", made_up(0, 3, spec))], root / "minari", ExportOptions(spec, "a-v0", 0.5)
    )

    rows = bags.arm(seconds=0.3)
    rows += [(t, "/arm/commands", bags.array(t, 1)) for t, _, _ in rows]
    rows += [(t, "/image", bags.image(bags.WALL + t, 1)) for t, _, _ in rows[:4]]
    bags.write(root / "bag", rows)
    bags.write(root / "sqlite", rows, "SQLITE3")

    with RunFolder(str(root / "run"), "fit", FitConfig()) as folder:
        folder.log({"stage": "fit", "step": 1, "loss": 0.5})
    return root


@contextmanager
def swapped(root, name, content):
    """Yields the sample's folder, in which for a while the file holds `content`."""
    original = (root / name).read_bytes()
    (root / name).write_bytes(content)
    try:
        yield root / name.partition("/")[0]
    finally:
        (root / name).write_bytes(original)


def damaged(data, text, load=json.loads, dump=json.dumps):
    return dump(altered(data, load(text))) if data.draw(st.integers(0, 3)) else spliced(data, text)


def scratched(data, content):
    """With a few bytes written over, and perhaps cut off."""
    at = data.draw(st.integers(0, len(content) - 1))
    new = data.draw(st.sampled_from([b"\0", b"\1", b"\x80", b"\xff", b"\0" * 8, b"\xff" * 8]))
    rest = content[at + len(new) :] if data.draw(st.integers(0, 7)) else b""
    return content[:at] + new + rest


def fill(group, tree):
    """A key that begins with @ is an attribute. What HDF5 has no type for is written as text."""
    for key, value in tree.items():
        name = str(key) or "_"
        if name in group:
            continue
        if isinstance(value, dict) and name[0] != "@":
            fill(group.create_group(name), value)
            continue
        place = group.attrs if name[0] == "@" else group
        try:
            place[name.lstrip("@")] = value
        except (TypeError, ValueError):
            place[name.lstrip("@")] = str(value)


def test_the_samples_themselves_are_read(root):
    for name, read in (FILES | HEADERS).items():
        assert read(root / name.partition("/")[0])
    assert episodes(root / "sqlite", build(Reading, yaml.safe_load(MAPPING)))
    for layout in LAYOUTS.values():
        with h5py.File(root / "demos.hdf5", "w") as file:
            fill(file, layout)
        assert episodes(root / "demos.hdf5")


@pytest.mark.parametrize("name", FILES)
@FEWER
@given(data=st.data())
def test_a_file_of_metadata(root, name, data):
    text = (root / name).read_text()
    if name.endswith(".jsonl"):
        first, _, rest = text.partition("\n")
        text = f"{damaged(data, first)}\n{rest}"
    elif name.endswith(".yaml"):
        text = damaged(data, text, yaml.safe_load, lambda own: yaml.dump(own, sort_keys=False))
    else:
        text = damaged(data, text)
    with swapped(root, name, text.encode()) as folder:
        read_or_refused(FILES[name], folder)


@pytest.mark.parametrize("name", HEADERS)
@FEWER
@given(data=st.data())
def test_the_header_of_a_file_of_tensors(root, name, data):
    with safe_open(root / name, "np") as file:
        header = damaged(data, file.metadata()["hone"])
    with swapped(root, name, save(load_file(root / name), {"hone": header})) as folder:
        read_or_refused(HEADERS[name], folder)


@FEWER
@given(data=st.data())
def test_lerobots_table_of_episodes(root, data):
    columns = pq.read_table(root / TABLE).to_pydict()
    column = data.draw(st.sampled_from([*columns]))
    value = altered(data, columns[column][0])
    try:
        columns[column] = pa.array([value])
        pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    except (pa.ArrowException, OverflowError):  # Of a value that Parquet has no type for.
        del columns[column]
        pq.write_table(pa.table(columns), sink := pa.BufferOutputStream())
    with swapped(root, TABLE, sink.getvalue().to_pybytes()) as folder:
        read_or_refused(episodes, folder)


@pytest.mark.parametrize("name", LAYOUTS)
@FEWER
@given(data=st.data())
def test_a_layout_of_hdf5(root, name, data):
    tree = altered(data, LAYOUTS[name])
    with h5py.File(root / "demos.hdf5", "w") as file:
        fill(file, tree if isinstance(tree, dict) else {"data": tree})
    read_or_refused(episodes, root / "demos.hdf5")


@pytest.mark.parametrize("name", ["bag/bag.mcap", "sqlite/sqlite.db3"])
@FEWER
@given(data=st.data())
def test_the_storage_of_a_bag(root, name, data):
    with swapped(root, name, scratched(data, (root / name).read_bytes())) as folder:
        read_or_refused(episodes, folder)


@pytest.mark.parametrize("name", MESSAGES)
@FEWER
@given(data=st.data())
def test_a_message_of_a_bag(name, data):
    kind = MESSAGES[name].__msgtype__
    content = scratched(data, bytes(bags.TYPES.serialize_cdr(MESSAGES[name], kind)))
    decode = messages.frame if kind in messages.IMAGES else messages.numbers
    read_or_refused(lambda: decode(kind, storage.parse(content, kind)))


@FEWER
@given(data=st.data())
def test_a_mapping_file(root, data):
    text = damaged(data, MAPPING, yaml.safe_load, lambda own: yaml.dump(own, sort_keys=False))
    (file := root / "arm.yaml").write_text(text, "utf-8")
    read_or_refused(lambda: episodes(root / "bag", build(Reading, read_yaml(file))))


@FEWER
@given(data=st.data(), text=st.sampled_from(["0,10-19,40-", "[0, 2]", "9" * 18]))
def test_a_range_of_episodes(root, data, text):
    with open_dataset(root / "episodes") as dataset:
        read_or_refused(lambda: select_episodes([dataset], Filter(episodes=spliced(data, text))))


@FEWER
@given(data=st.data(), text=st.sampled_from(["{first} {last}: {instruction}?", "<image><image>{}"]))
def test_a_prompt(root, data, text):
    (file := root / "prompt.txt").write_text(text := spliced(data, text), "utf-8")

    def ask(prompt):
        return filled(template(prompt, "prompt", "first", "last"), "{go}", first=[], last=[])

    for prompt in (text, str(file), spliced(data, "prompt.txt"), f"~{text}"):
        read_or_refused(ask, prompt)


@pytest.mark.parametrize("prompt", ["~\0", "a\0.txt"])
def test_a_prompt_that_no_path_could_be_is_text(prompt):
    assert template(prompt, "prompt") == prompt


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("replay/episodes.jsonl", "rows", -1),
        ("replay/episodes.jsonl", "rows", 10**30),
        ("run/run.json", "id", None),
        ("run/run.json", "commit", 3),
        ("run/run.json", "versions", []),
    ],
)
def test_an_impossible_value_is_called_damage(root, name, key, value):
    first, _ = json.JSONDecoder().raw_decode((root / name).read_text())
    content = json.dumps(first | {key: value}).encode() + b"\n"
    with (
        swapped(root, name, content) as folder,
        pytest.raises(HoneError, match=r"damaged.*Restore"),
    ):
        FILES[name](folder)


def test_a_step_beyond_any_integer_is_refused(root):
    line = json.loads((root / (name := "lerobot/meta/hone.jsonl")).read_text())
    line["facts"]["frame_steps"] = [10**30]
    with (
        swapped(root, name, json.dumps(line).encode()) as folder,
        pytest.raises(HoneError, match=r"episode 0: .* Repair it"),
    ):
        episodes(folder)
