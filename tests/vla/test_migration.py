"""Files of format version 1 in today's code. `tests/test_stored.py` resumes whole runs."""

import dataclasses
import inspect
import json
import re
import shutil

import pytest
import yaml

from algos.jobs.train_sim import TrainSimConfig, require_resumable
from algos.tracking.folder import RunFolder, read_metrics
from scripts import train_sim
from sims.gyms.env import GymnasiumConfig
from tests import interface
from tests.commands import ROOT, snapshot
from tests.scripts.test_trust import rewrite
from tests.toys import point_policy
from vla import checkpoint, migration
from vla.config import TARGET, build, resolve
from vla.errors import HoneError
from vla.registry import CLASSES, RENAMED_KEYS

V1, V2 = ROOT / "tests/stored/v1", ROOT / "tests/stored/v2"
PROMISED = json.loads((V2 / "targets.json").read_text())
"""Each stable name of version 2, with the import path that version 1 stored."""


@dataclasses.dataclass
class OwnGym(GymnasiumConfig):
    pass


def configure(*words):
    return train_sim.configure(train_sim.parse(words)[0])


def upgraded(config):
    return migration.upgrade_run({"version": 1, "config": config})["config"]


@pytest.mark.parametrize("name", PROMISED | CLASSES)
def test_a_stable_name_and_its_version_1_path_give_the_same_class(name):
    cls = resolve(object, {TARGET: name}, "")
    assert f"{cls.__module__}.{cls.__qualname__}" == CLASSES[name]
    assert upgraded({"any": [{TARGET: PROMISED.get(name, name)}]}) == {"any": [{TARGET: name}]}


def test_every_shipped_option_and_public_subclass_has_a_stable_name():
    classes = [own for own in interface.public().values() if dataclasses.is_dataclass(own)]
    bases = tuple(cls for cls in classes if inspect.isabstract(cls))
    paths = {
        f"{cls.__module__}.{cls.__qualname__}"
        for cls in classes
        if issubclass(cls, bases) and not inspect.isabstract(cls)
    }
    for file in ROOT.glob("configs/*/*.yaml"):
        paths |= {*re.findall(rf"{TARGET}: ([\w.]+)", file.read_text("utf-8"))}
    assert len(paths) > 40
    assert paths - {*CLASSES.values()} == set()


def test_new_files_hold_stable_names_and_a_users_import_paths(tmp_path):
    checkpoint.save(point_policy(), file := tmp_path / "policy")
    RunFolder(str(tmp_path / "run"), "train-sim", TrainSimConfig("run")).close()
    header = file.read_bytes().replace(b"\\", b"")
    assert b'"policy/modular"' in header
    assert b'"tests.toys.StateConfig"' in header
    for name in ("run.json", "config.yaml"):
        text = (tmp_path / "run" / name).read_text()
        assert "task/pick_place" in text
        assert not re.search(r"\b(vla|sims|algos)\.", text)


def test_an_old_config_yaml_gives_each_value_to_the_new_key(tmp_path):
    old = yaml.safe_load((V1 / "practice/config.yaml").read_text())
    old["algo"] |= {"updates": 3.0, "guided": 0.7, "average": 0.2, "restraint": 0.4}
    old["algo"] |= {"endless": True, "sharpness": 5.0, "conservatism": 0.6, "wariness": 0.8}
    old["algo"] |= {"entropy": -0.9, "critics": {"members": 6, "judges": 5}}
    (file := tmp_path / "copy.yaml").write_text(yaml.safe_dump(old))
    algo = configure(f"experiment={file}", "algo.lr=0.1").algo
    assert (algo.utd_ratio, algo.demo_ratio, algo.actor_ema, algo.residual_l2) == (3, 0.7, 0.2, 0.4)
    assert (algo.bc_coef, algo.bootstrap_terminal, algo.target_entropy) == (0.3, True, -0.9)
    assert (algo.iql_beta, algo.cql_alpha, algo.h2o_beta, algo.lr) == (5, 0.6, 0.8, 0.1)
    assert (algo.critics.count, algo.critics.target_subset) == (6, 5)


def test_the_on_policy_entropy_bonus_keeps_its_key():
    old = json.loads((V1 / "run/run.json").read_text())["config"]
    old["algo"]["entropy"] = 0.25
    assert build(TrainSimConfig, upgraded(old)).algo.entropy == 0.25


@pytest.mark.parametrize(("old", "new"), RENAMED_KEYS.items())
def test_an_old_key_in_a_command_or_a_hand_written_file_is_refused_with_the_new(old, new, tmp_path):
    where = "algo.critics" if old in ("members", "judges") else "algo"
    keys = {"critics": {old: 1}} if where != "algo" else {old: 1}
    (file := tmp_path / "mine.yaml").write_text(yaml.safe_dump({"algo": keys}))
    for word in (f"{where}.{old}=1", f"experiment={file}"):
        with pytest.raises(HoneError, match=f"{where}.{old} was renamed. Write {where}.{new} "):
            configure("algo=residual", word)


def test_renamed_metrics_keep_the_byte_offsets_that_checkpoints_hold(tmp_path):
    old = dict.fromkeys(["worth", "doubt", "optimism", "trust"], 0.5)
    new = dict.fromkeys(["value_loss", "cql_loss", "h2o_penalty", "importance_weight"], 0.5)
    row = read_metrics(V1 / "practice/metrics.jsonl")[-1]
    rows = [row | old, row, {"held_out_promise": 1, "held_out_excess": 2}]
    (file := tmp_path / "metrics.jsonl").write_text("\n".join([*map(json.dumps, rows), '{"tor']))
    lengths = [*map(len, file.read_bytes().split(b"\n"))]
    for _ in range(2):  # A kill may come before run.json is upgraded.
        migration.upgrade_metrics(file)
        assert read_metrics(file) == [row | new, row, {"q_gap": 1, "q_overestimate": 2}]
        assert [*map(len, file.read_bytes().split(b"\n"))] == lengths


def test_a_run_is_upgraded_only_when_it_goes_on(tmp_path):
    shutil.copytree(V1 / "practice", run := tmp_path / "run")
    with (run / "metrics.jsonl").open("a") as file:
        file.write(json.dumps({"stage": "rl", "step": 4, "seconds": 1, "doubt": 7}) + "\n")
    config = configure(f"experiment={run / 'config.yaml'}", f"out={run}")
    for name in ("summary.json", ".lock"):
        (run / name).touch()
    before = snapshot(run)
    RunFolder(str(run), "train-sim", config).close()
    assert snapshot(run) == before
    (run / "summary.json").unlink()
    RunFolder(str(run), "train-sim", config).close()
    info = json.loads((run / "run.json").read_text())
    assert (info["version"], info["config"]["algo"]["bc_coef"]) == (2, 0.3)
    assert read_metrics(run / "metrics.jsonl")[-1]["cql_loss"] == 7


def test_a_run_from_before_soap_resumes_with_adam_more_than_once(tmp_path):
    info = json.loads((V1 / "run/run.json").read_text())
    info["config"]["grounding"] |= {"steps": 2000, "batch_size": 48, "lr": 5e-3}
    (tmp_path / "run.json").write_text(json.dumps(info))
    unsaid = {key: info["config"]["grounding"][key] for key in ("scenes", "queries")}

    def command(**grounding):
        settings = {"out": str(tmp_path), "grounding": unsaid | grounding}
        return build(TrainSimConfig, info["config"] | settings)

    spelled_out = command(optimizer="adam", steps=2000, batch_size=48, lr=5e-3)
    for _ in range(2):
        require_resumable(command())
        require_resumable(spelled_out)
        with pytest.raises(HoneError, match=r"grounding.steps: was 2000, is now 7"):
            require_resumable(command(steps=7))
        RunFolder(str(tmp_path), "train-sim", spelled_out).close()


@pytest.mark.parametrize(
    "target", [PROMISED["sim/gymnasium"], PROMISED["sim/libero"], f"{__name__}.OwnGym"]
)
def test_what_was_stored_without_a_renderer_keeps_the_simulators_own(target, tmp_path):
    sim = {TARGET: target}
    checkpoint.save(point_policy(), new := tmp_path / "new", {"sim": sim})
    rewrite(new, old := tmp_path / "old", lambda header: header.update(version=1))
    chosen = f"sim.{TARGET}={target}"
    assert configure(f"checkpoint={new}").sim.renderer == "auto"
    assert configure(f"checkpoint={old}").sim.renderer == "own"
    assert configure(f"checkpoint={old}", chosen).sim.renderer == "own"
    assert configure(f"checkpoint={old}", "sim=genesis").sim.renderer == "mujoco"

    (file := tmp_path / "sim.yaml").write_text(yaml.safe_dump(sim))
    (run := tmp_path / "run").mkdir()
    info = json.loads((V1 / "run/run.json").read_text())
    info["config"]["sim"] = sim
    assert configure(f"sim={file}", f"out={run}").sim.renderer == "auto"
    (run / "run.json").write_text(json.dumps(info))
    assert configure(f"sim={file}", f"out={run}").sim.renderer == "own"
