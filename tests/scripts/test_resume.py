"""However a run is stopped, the same command ends it as if it had not been."""

import itertools
import shutil
import signal
from pathlib import Path

import pytest

from algos.tracking.folder import RunFolder
from tests.commands import TINY, TOY, assert_same_run, hone, metrics, start, wait_for
from vla import checkpoint


class Crash(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.heavy
def test_kill_9_in_every_stage(tiny_run, tmp_path):
    arguments = (*TINY, "save_seconds=0", f"out={tmp_path}")
    for stage, step in [("grounding", 100), ("imitation", 150), ("rl", 3), ("rl", 6)]:
        with start("train-sim", *arguments) as process:
            wait_for(process, tmp_path, stage, step)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert "Resuming" in hone("train-sim", *arguments).stderr
    assert_same_run(tmp_path, tiny_run)


@pytest.mark.parametrize("algo", ["ppo", pytest.param("grpo", marks=pytest.mark.heavy)])
@pytest.mark.parametrize("save_seconds", [0, pytest.param(1000, marks=pytest.mark.heavy)])
@pytest.mark.long
def test_a_crash_at_every_write(call, monkeypatch, algo, save_seconds):
    """It leaves what a kill would: half of the file or line that was being written."""
    command = ("train-sim", *TOY, f"algo={algo}", f"save_seconds={save_seconds}")
    assert call(*command, "out=unbroken").summary
    replace, log = Path.replace, RunFolder.log

    def crashing_replace(partial, path):
        if next(writes) == doomed:
            leftovers[partial] = partial.read_bytes()[:20]
            raise Crash
        return replace(partial, path)

    def crashing_log(folder, row):
        size = log(folder, row)
        if next(writes) == doomed:
            leftovers[folder.metrics_path] = folder.metrics_path.read_bytes()[:-9]
            raise Crash
        return size

    monkeypatch.setattr(Path, "replace", crashing_replace)
    monkeypatch.setattr(RunFolder, "log", crashing_log)
    for doomed in itertools.count():
        writes, leftovers = itertools.count(), {}
        try:
            call(*command, f"out={doomed}")
            break
        except Crash:
            for file, data in leftovers.items():
                file.write_bytes(data)
        assert call(*command, f"out={doomed}").summary
        assert_same_run(Path(str(doomed)), Path("unbroken"))
        assert not list(Path(str(doomed)).rglob("*.partial"))
    assert doomed > 12


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", [pytest.param(signal.SIGINT, marks=pytest.mark.heavy), signal.SIGTERM]
)
@pytest.mark.long
def test_a_signal_saves_all_that_was_done_and_exits(call, number):
    arguments = (*TOY, "algo.iterations=60", "save_seconds=1000")
    with start("train-sim", *arguments, "out=run") as process:
        wait_for(process, Path("run"), "rl", 2)
        process.send_signal(signal.SIGSTOP)
        assert "Another process is running" in call("train-sim", *arguments, "out=run").refusal
        process.send_signal(number)
        process.send_signal(signal.SIGCONT)
        _, err = process.communicate()
    assert process.returncode == 128 + number
    assert "Traceback" not in err
    assert checkpoint.read("run").notes["ledger"]["step"] == metrics(Path("run"))[-1]["step"] < 60
    for out in ("run", "unbroken"):
        assert call("train-sim", *arguments, f"out={out}").summary
    assert_same_run(Path("run"), Path("unbroken"))


def test_a_damaged_save_is_reported_and_not_trained_over(call, tiny_run):
    shutil.copytree(tiny_run, "run")
    Path("run/summary.json").unlink()
    (latest := Path("run/checkpoints/latest.safetensors")).write_bytes(b"cut")
    assert "latest.safetensors is cut off" in call("train-sim", *TINY, "out=run").refusal
    assert latest.read_bytes() == b"cut"
