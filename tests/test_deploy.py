"""What can be checked of deploy/ with no Slurm and no Docker engine."""

import os
import re
import shutil
import signal
import subprocess
import time
import tomllib
from dataclasses import replace

import pytest

from algos.cluster.config import plan
from algos.cluster.local import ClusterConfig
from scripts import train_sim
from tests.commands import ROOT, needed
from vla.files import read_yaml

SCRIPT, DOCKERFILE = ROOT / "deploy" / "slurm.sbatch", ROOT / "deploy" / "Dockerfile"
PROGRAMS = {
    "scontrol": 'echo "$@" >scontrol',
    "squeue": 'echo "${STATE:-RUNNING}"',
    "hone": """
if [ "$2" = --check ]; then echo '{"ray": false}'; exit "${CHECK:-0}"; fi
trap 'sleep 0.1; touch saved; exit 143' TERM
printf '%s\\0' "$@" >arguments
[ -z "$STATUS" ] || exit "$STATUS"
while :; do sleep 0.02; done""",
}
"""They stand in for Slurm and for the driver, so that only the script's own decisions are tried."""


def shellcheck(*arguments, text=None):
    command = [needed(shutil.which("shellcheck"), "shellcheck"), *arguments]
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


def test_the_shell_code_is_sound():
    shellcheck(SCRIPT)
    joined = DOCKERFILE.read_text().replace("\\\n", "")
    commands = re.findall(r"^RUN (?:--\S+ )*(.+)", joined, re.M)
    assert commands
    shellcheck("--shell=sh", "-", text="\n".join(commands))


def test_the_image_is_built_from_what_the_wheel_needs():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    given = dict(re.findall(r"^ARG (\w+)=(.+)", DOCKERFILE.read_text(), re.M))
    assert set(given["EXTRAS"].split(",")) <= project["project"]["optional-dependencies"].keys()
    assert f"TORCH={given['TORCH']}\n" in (ROOT / "scripts" / "setup.sh").read_text()
    kept = re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.M)
    folders = project["tool"]["setuptools"]["package-dir"].values()
    assert set(kept) == {"pyproject.toml", project["project"]["readme"], *folders}


def test_ray_accepts_the_runtime_env():
    from ray.runtime_env import RuntimeEnv

    assert RuntimeEnv(**read_yaml(ROOT / "deploy" / "runtime_env.yaml")).env_vars()


def test_the_preset_is_the_recipe_with_a_learner_and_a_simulator_on_each_of_8_gpus():
    def configure(*words):
        return train_sim.configure(train_sim.parse(["out=x", *words])[0])

    preset = configure("experiment=pi05_libero_8gpu")
    recipe = configure("experiment=pi05_flow_sde_libero", "policy.tuning.dtype=bfloat16")
    assert replace(preset, cluster=ClusterConfig()) == recipe
    placed = plan(preset.cluster, [{"CPU": 96, "GPU": 8}])
    assert placed.slots == [{"CPU": 12, "GPU": 1}] * 8
    assert placed.learners == placed.simulators == list(range(8))
    assert configure("experiment=pi05_libero_8gpu", "cluster=local").cluster == ClusterConfig()


@pytest.fixture
def job(tmp_path):
    (programs := tmp_path / "bin").mkdir()
    for name, code in PROGRAMS.items():
        (programs / name).write_text(f"#!/bin/sh\n{code}\n")
        (programs / name).chmod(0o755)
    usual = {"PATH": f"{programs}:{os.defpath}", "SLURM_JOB_ID": "7", "SLURM_JOB_NUM_NODES": "1"}

    def job(*words, number=None, **variables):
        """Its exit status, and what it asked of scontrol."""
        with subprocess.Popen([SCRIPT, *words], cwd=tmp_path, env=usual | variables) as script:
            while number and not (tmp_path / "arguments").exists() and script.poll() is None:
                time.sleep(0.01)
            if number:
                script.send_signal(number)
        asked = tmp_path / "scontrol"
        return script.returncode, asked.read_text().strip() if asked.exists() else None

    return job


def test_arguments_arrive_as_they_were_given(job, tmp_path):
    words = ["-m", "seed=range(0,3)", 'out=Zoë\'s "$HOME" [*]; `id`\n\\']
    assert job(*words, STATUS="0", SLURM_ARRAY_JOB_ID="5", SLURM_ARRAY_TASK_ID="2") == (0, None)
    assert (tmp_path / "arguments").read_text().split("\0") == ["train-sim", *words, "member=2", ""]


@pytest.mark.parametrize(
    ("number", "variables", "asked"),
    [
        (signal.SIGUSR1, {}, "requeue 7"),
        (signal.SIGUSR1, {"SLURM_ARRAY_JOB_ID": "5", "SLURM_ARRAY_TASK_ID": "2"}, "requeue 5_2"),
        (signal.SIGUSR1, {"SLURM_RESTART_COUNT": "20"}, None),
        (signal.SIGTERM, {"STATE": "COMPLETING"}, None),
    ],
    ids=["time limit", "in an array", "too often", "cancelled"],
)
def test_the_driver_saves_on_a_signal(job, tmp_path, number, variables, asked):
    assert job(number=number, **variables) == (143, asked)
    assert (tmp_path / "saved").exists()


@pytest.mark.parametrize(
    ("variables", "outcome"),
    [
        ({"CHECK": "2"}, (2, None)),
        ({"STATUS": "2"}, (2, None)),
        ({"SLURM_JOB_NUM_NODES": "2"}, (2, None)),
        ({"STATUS": "137"}, (137, "requeue 7")),
    ],
    ids=["bad settings", "bad input", "idle nodes", "killed"],
)
def test_only_what_may_go_better_is_requeued(job, variables, outcome):
    assert job(**variables) == outcome
