"""`make-task`: a sentence and a scene become a staged task, tried out by its scripted expert."""

import re
import zlib
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from algos.cluster.local import ClusterConfig
from algos.task_making.objects import words_in
from algos.task_making.task_file import TaskFile, was_last_said
from algos.task_making.trial import EPISODES, Trial, try_out
from algos.tracking.progress import say
from sims.tasks.task import LayoutError
from vla.backbones.compact import CompactConfig
from vla.backbones.text import sentence_encoder
from vla.config import dump
from vla.errors import HoneError, require_extra
from vla.files import user_path, write_bytes
from vla.language.config import LanguageModelConfig
from vla.language.model import LanguageModel

_LONGEST = 500
"""Characters in a sentence."""


@dataclass
class MakeTaskConfig:
    sentence: str | None = None
    """What the robot should do, or with `task`, what to change. It needs no key."""
    scene: str | None = None
    """A built-in scene, tabletop (the default) or pushing, or the folder of a twin."""
    task: str | None = None
    """A task's file, to correct by the sentence, or with none, to try out and draw again."""
    out: str | None = None
    """The YAML file to write, with its PNG beside it. By default `task`, or one in tasks/."""
    overwrite: bool = False
    """Replace another task at `out`. A replaced file is always kept, as NAME.before.yaml."""
    llm: LanguageModelConfig = field(default_factory=LanguageModelConfig)
    """The language model."""
    cluster: ClusterConfig = field(default_factory=ClusterConfig)

    def __post_init__(self) -> None:
        if self.task and self.scene:
            raise HoneError("A task's file names its own scene. Leave out scene=.")
        if self.out and not self.out.lower().endswith((".yaml", ".yml")):
            raise HoneError(f"out must be a file that ends in .yaml, not {self.out}.")
        if self.sentence is None and self.task:
            return
        self.sentence = " ".join(re.sub("[\u200b\ufeff\xad]", "", self.sentence or "").split())
        if not words_in(self.sentence):
            raise HoneError('Say what to do, as in: hone make-task "put the red cube in the tray"')
        if not self.sentence.isprintable():
            raise HoneError("The sentence has control characters, or is not UTF-8. Type it again.")
        if len(self.sentence) > _LONGEST:
            raise HoneError(f"The sentence is over {_LONGEST} characters. Shorten it.")

    @property
    def file(self) -> Path:
        if given := self.out or self.task:
            return user_path(given)
        name = "_".join(w for w in words_in(self.sentence or "") if w not in ("the", "a"))[:40]
        mark = zlib.crc32(f"{self.scene or 'tabletop'} {self.sentence}".encode())
        return Path("tasks", f"{name.rstrip('_')}-{mark >> 16:04x}.yaml")


def make_task(config: MakeTaskConfig, model: LanguageModel | None = None) -> dict[str, Any]:
    """Write the task's file and its image, and return a summary. If it raises, neither changes.

    `model` is one that is loaded already, in place of `config.llm`.
    """
    threads, out, sentence = config.cluster.claim()[0], config.file, config.sentence
    image = out.with_suffix(".png")
    source = user_path(config.task) if config.task else None
    base = TaskFile.read(source) if source else TaskFile.empty(config.scene or "tabletop")
    in_place = bool(source and out.exists() and out.samefile(source))
    if not (sentence or in_place):
        raise HoneError("With no sentence, no new file is written. Leave out out=.")
    if not sentence:
        return _finish(base, try_out(base.config(), threads), out, image)
    if not config.overwrite and (made := _made_before(config, base)):
        say(f"{out} is already of this sentence. To ask the model again, add overwrite=true.")
        return _finish(made, try_out(made.config(), threads), out, image)
    taken = [path for path in (out, image) if path.exists()]
    if taken and not (in_place or config.overwrite):
        raise HoneError(f"{taken[0]} exists. Give another out=, or overwrite=true.")
    made, trial = _from_sentence(config, base, model, threads)
    if backup := made.write(out, sentence):
        say(f"The earlier file is kept as {backup}.")
    return _finish(made, trial, out, image)


def _made_before(config: MakeTaskConfig, base: TaskFile) -> TaskFile | None:
    """What the same command has written, so that running it again resumes its training."""
    if not (config.file.is_file() and was_last_said(config.file, config.sentence or "")):
        return None
    old = TaskFile.read(config.file)
    scenes = {(own.sim.get("twin"), own.entry.get("scene")) for own in (old, base)}
    return old if len(scenes) == 1 else None


def _from_sentence(
    config: MakeTaskConfig, base: TaskFile, model: LanguageModel | None, threads: int
) -> tuple[TaskFile, Trial]:
    require_extra("language", "pydantic")
    from algos.task_making.reader import Meaning, SentenceReader

    sentence, scene = config.sentence or "", base.scene()
    earlier = Meaning(base.task().stages, base.task().avoid) if config.task else None
    say("Asking the language model.")
    meaning = SentenceReader(model or config.llm.build(), *scene).read(sentence, earlier)
    if meaning == earlier:
        raise HoneError("That sentence changes no stage. Say it another way, or edit the file.")
    # A policy could not be told a sentence that its encoder cannot read.
    unfit = earlier or sentence_encoder(CompactConfig.text_model).unreadable(sentence)
    stated = base.stating(meaning.stages, meaning.avoid, "" if unfit else sentence)
    say("It reads as:")
    for number, stage in enumerate(meaning.stages, 1):
        say(f"  {number}. {stage.instruction}")
    for name in meaning.avoid:
        say(f"  never touching the {name.replace('_', ' ')}")
    given = base.task().initially if earlier else ()
    named = {name for s in (*given, *meaning.stages) for name in (s.object, s.target) if name}
    *crowded, emptiest = stated.with_distractors({*named, *meaning.avoid})
    for candidate in crowded:
        with suppress(LayoutError):
            return candidate, try_out(candidate.config(), threads)
    return emptiest, try_out(emptiest.config(), threads)


def _finish(made: TaskFile, trial: Trial, out: Path, image: Path) -> dict[str, Any]:
    write_bytes(image, trial.png())
    task = made.task()
    say(f"The scripted expert solves {trial.success:.0%} of {EPISODES} starts.")
    say(f"The task is in {out}. Confirm its start and its goal in {image}.")
    return {
        "task": str(out),
        "image": str(image),
        "instruction": task.instruction,
        "stages": [dump(stage, type(stage)) for stage in task.stages],
        "avoid": list(task.avoid),
        "expert_success": trial.success,
    }
