"""Event files, as TensorBoard's own reader sees them."""

import sys
import time
from types import SimpleNamespace

import pytest
from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator
from tensorboard.util.tensor_util import make_ndarray

from algos.runners.run import Run
from algos.tracking.folder import RunFolder
from algos.tracking.wandb_log import WandbConfig
from scripts import cli
from tests.commands import TOY, metrics
from tests.toys import point_policy
from vla import checkpoint


def curves(reader):
    reader.Reload()
    return {
        tag: [
            (event.step, make_ndarray(event.tensor_proto).item()) for event in reader.Tensors(tag)
        ]
        for tag in reader.Tags()["tensors"]
    }


def reader_of(run):
    return EventAccumulator(str(run / "tensorboard"), {"tensors": 0}, {"scalars": 0})


class Saver:
    def save(self, path, notes, beside):
        checkpoint.save(point_policy(), path, notes)

    def resume(self):
        return {}


def work(out, losses, *, saved_at=None, tensorboard=True):
    settings = SimpleNamespace(wandb=WandbConfig(), tensorboard=tensorboard, save_seconds=1e9)
    with (
        RunFolder(str(out), "test", WandbConfig()) as folder,
        Run(folder, settings, time.monotonic()) as run,
        run.progress(Saver(), "rl", 9, "") as log,
    ):
        for step, loss in enumerate(losses, run.state.step + 1):
            if step == saved_at:
                run.save_soon()
            log(step, {"loss": loss})


def test_work_that_a_resumed_run_repeats_is_shown_once(tmp_path):
    work(tmp_path, [9, 8, 7, 6, 5], saved_at=2)
    left_open = reader_of(tmp_path)
    assert curves(left_open) == {"rl/loss": [(1, 9), (2, 8), (3, 7), (4, 6), (5, 5)]}
    work(tmp_path, [1])
    for reader in (left_open, reader_of(tmp_path)):
        assert curves(reader) == {"rl/loss": [(1, 9), (2, 8), (3, 1)]}


def test_a_run_that_is_resumed_with_it_gets_its_earlier_curves(tmp_path):
    work(tmp_path, [9, 8], saved_at=2, tensorboard=False)
    assert not (tmp_path / "tensorboard").exists()
    work(tmp_path, [7])
    assert curves(reader_of(tmp_path)) == {"rl/loss": [(1, 9), (2, 8), (3, 7)]}


def test_each_stage_has_its_metrics_on_its_own_steps(tmp_path):
    assert cli.main(["train-sim", *TOY, "tensorboard=true", f"out={tmp_path}"]) == 0
    found = curves(reader_of(tmp_path))
    for stage, name in (("imitation", "loss"), ("rl", "success")):
        rows = [row for row in metrics(tmp_path) if row["stage"] == stage and name in row]
        assert len(rows) > 1
        assert found[f"{stage}/{name}"] == [(row["step"], pytest.approx(row[name])) for row in rows]
    assert len(found["evaluation/before"]) == len(found["evaluation/after"]) == 1


def test_without_its_extra_it_says_how_to_get_it(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    assert cli.main(["train-sim", *TOY, "tensorboard=true", f"out={tmp_path / 'run'}"]) == 2
    assert 'pip install ".[tensorboard]"' in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
