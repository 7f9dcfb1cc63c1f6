"""benchmarks/gpu.py, as far as a CPU can take it."""

import importlib
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from tests.commands import ROOT


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    handler = signal.getsignal(signal.SIGTERM)
    yield importlib.import_module("gpu")
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture
def command(gpu, monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gpu.py", *arguments])
        status, out = gpu.main(), capsys.readouterr().out
        return status, out, json.loads(out.splitlines()[-1])

    return run


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Linux's GL")
@pytest.mark.long
def test_a_path_is_checked_and_timed_and_a_missing_one_gets_its_fix(gpu, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "genesis", None)
    status, out, found = command("--cpu", "--only", "genesis", "egl", "--sizes", "3")
    assert (status, found["failed"]) == (0, []), out
    assert 'pip install ".[genesis]"' in found["not_installed"]["genesis"]
    assert found["paths"]["egl"]["conformance"]["status"] == "passed"
    timed = found["paths"]["egl"]["3 envs"]
    assert min(timed["steps_per_second"], timed["frames_per_second"], timed["expert"]["low"]) > 0

    software = gpu.parse_speed(json.dumps(timed | {"opengl": "llvmpipe (LLVM 15)"}), gpu=True)
    clumsy = gpu.parse_speed(json.dumps(timed | {"expert": timed["expert"] | {"high": 0.5}}), False)
    assert (software["status"], clumsy["status"]) == ("failed", "failed")


@pytest.mark.slow
@pytest.mark.long
@pytest.mark.skipif(sys.platform != "linux", reason="Linux's GL and /proc")
def test_a_family_runs_with_few_packages_and_a_missing_one_is_named(tmp_path):
    absent = ("hydra", "omegaconf", "numba", "cv2", "av", "httpx2", "gymnasium", "jinja2")
    absent += ("transformers", "tokenizers", "accelerate", "peft", "PIL", "huggingface_hub")
    hide = f"import sys; sys.modules.update(dict.fromkeys({absent}))"
    (tmp_path / "sitecustomize.py").write_text(hide)
    command = [sys.executable, "benchmarks/gpu.py", "--cpu", "--only", "oft", "act", "egl"]
    variables = os.environ | {"PYTHONPATH": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    found = json.loads(done.stdout.splitlines()[-1])
    assert "transformers, tokenizers, accelerate, peft" in found["not_installed"]["oft"]
    assert "hydra" in found["not_installed"]["egl"]
    act = found["paths"]["act"]["PPO"]
    assert (act["status"], act["policy_steps"]) == ("passed", 1)
    assert min(act["peak_gb"], act["estimate_gb"], *act["arithmetic_share"].values()) > 0
    whole = act["iteration_seconds"].pop("iteration")
    assert 0.5 * whole < sum(act["iteration_seconds"].values()) <= whole
    assert act["log_prob_gap_max"] < 1e-3


def test_a_part_that_has_no_time_left_is_skipped(gpu, monkeypatch):
    monkeypatch.setattr(gpu, "_LEAST_SECONDS", 0.1)
    hang = gpu.Part("hangs", ["-S", "-c", "import time; time.sleep(600)"], gpu.parse_tests)
    for left in (0, 0.3):
        assert gpu.run_before(time.monotonic() + left, hang, 60)["status"] == "skipped"


def test_without_a_gpu_it_says_so_and_runs_nothing(command, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, out, found = command()
    assert (status, found["paths"]) == (2, {})
    assert "--cpu" in out


def test_a_hang_and_a_crash_do_not_stop_the_rest(gpu, command, monkeypatch, tmp_path):
    hang = f"import os, time; open({str(tmp_path / 'pid')!r}, 'w').write(str(os.getpid())); "
    scripts = {
        "hangs": hang + "time.sleep(600)",
        "crashes": "raise SystemExit('no driver')",
        "crashes late": "print('1 passed'); raise SystemExit(3)",
        "fails": "print('1 failed, 2 passed')",
        "skips": "print('3 skipped, 9 deselected')",
        "passes": "print('3 passed, 9 deselected')",
    }
    parts = [gpu.Part(name, ["-S", "-c", code], gpu.parse_tests) for name, code in scripts.items()]
    monkeypatch.setattr(gpu, "parts", lambda *_: parts)
    status, out, found = command("--cpu", "--only", "tests", "--limit", "3")
    statuses = [own["status"] for own in found["paths"]["tests"].values()]
    assert (status, statuses) == (1, [*["failed"] * 4, "skipped", "passed"])
    assert "not done in 3 s" in out
    assert "no driver" in out
    assert not Path("/proc", (tmp_path / "pid").read_text()).exists()
