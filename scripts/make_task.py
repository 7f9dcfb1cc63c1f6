"""Turn a sentence into a staged task: a YAML file for train-sim, and an image of its goal.

  hone make-task "open the drawer, and put the red cube in it"
  hone make-task "stand the jar on the coaster" scene=twins/desk out=tasks/jar.yaml
  hone make-task "no, the block" task=tasks/jar.yaml train=true

train=true       Then run train-sim experiment=staged on it. The same command resumes.
train.KEY=VALUE  The same, with that argument of train-sim's, as in train.out=runs/mine
"""

if __name__ == "__main__":
    import _clone

    _clone.run("make-task")

import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from algos.jobs.make_task import MakeTaskConfig, make_task
from algos.jobs.train_sim import TrainSimConfig, train_sim
from vla.config import build, field_types
from vla.errors import HoneError
from vla.files import read_yaml, to_json

from . import cli, settings
from . import train_sim as training
from .arguments import key_of, overridden, values_of

_TRAIN = "train."


def main(arguments: Sequence[str]) -> int:
    sentences = [word for word in arguments if _is_sentence(word)]
    rest = [word for word in arguments if word not in sentences] if arguments else ["--help"]
    passed = [word.lstrip("+") for word in rest if word.lstrip("+").startswith(_TRAIN)]
    line = settings.parse("make_task", [word for word in rest if word.lstrip("+") not in passed])
    if (train := line.values.pop("train", "true" if passed else "false")) not in ("true", "false"):
        raise HoneError(f"train must be true or false, not {train!r}.")
    sentences += values_of("sentence", rest)
    line.values.pop("sentence", None)
    data = settings.compose(MakeTaskConfig, line)
    if line.help:
        return settings.show(__doc__, MakeTaskConfig, line, data)
    if len(sentences) > 1:
        raise HoneError('Put the sentence in quotes, as in: hone make-task "lift the red cube"')
    config = build(MakeTaskConfig, data | {"sentence": next(iter(sentences), None)})
    shared = [f"{key}={own}" for key, own in line.values.items() if key.startswith("cluster.")]
    passed = overridden([*shared, *(word.removeprefix(_TRAIN) for word in passed)])
    if values_of("tasks", passed):
        raise HoneError("The task to train on is the sentence's. Leave out train.tasks=.")
    if train == "true":  # A wrong key shows now, and not after the model has answered.
        _training(None, [word for word in passed if not word.startswith("sim")])
    summary = make_task(config)
    if train == "true":
        job = _training(Path(summary["task"]), passed)
        summary |= {"run": job.out, "training": train_sim(job, cli.BEGAN)}
    print(to_json(summary))
    return 0


def _is_sentence(word: str) -> bool:
    """It may hold an =, so anything with a space is one unless it begins with a key of ours."""
    key = key_of(word)
    if len(word.split()) < 2:
        return not (key or word.startswith("-"))
    keys = (*field_types(MakeTaskConfig), "train")
    return not key or " " in key or key.partition(".")[0] not in keys


def _training(task: Path | None, arguments: Sequence[str]) -> TrainSimConfig:
    """By default its folder is named for the file's content, so a corrected task has a new one."""
    own = ["experiment=staged", f"tasks={task or 'drawer_chain'}"]
    job = training.configure(training.parse(overridden([*own, *arguments]))[0])
    if not task or values_of("out", arguments):
        return job
    mark = zlib.crc32(to_json(read_yaml(task)).encode()) >> 16
    return replace(job, out=f"runs/{task.stem}-{mark:04x}-seed{job.seed}")
