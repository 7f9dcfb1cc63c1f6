"""A run is a list of stages. The checkpoint records which have finished, so a run can resume."""

from collections.abc import Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass

from algos.cluster.config import Regroup
from algos.retry import Lost, Retries
from algos.runners.run import Checkpointable, Run
from algos.tracking.progress import say


@dataclass(frozen=True)
class Stage:
    name: str
    """Stored in checkpoints and in metrics.jsonl."""
    work: Callable[[], object]
    """What it returns is stored as JSON, in `TrainState.finished`."""
    timer: str | None = None
    """The entry of the summary's `seconds` that its time is added to."""


def run_stages(run: Run, model: Checkpointable, stages: Callable[[], Iterable[Stage]]) -> None:
    """Do each stage that has not finished, and save `model` after it.

    `stages` first loads the last checkpoint. It is called again whenever a learner is lost.
    """
    retries = Retries(
        "Learners",
        "If they ran out of memory, lower memory.micro_batch or set cluster.strategy=fsdp.",
    )
    while True:
        try:
            for stage in stages():
                if run.pending(stage.name):
                    with run.clock(stage.timer) if stage.timer else nullcontext():
                        result = stage.work()
                    run.finish(model, stage.name, result)
            return
        except Regroup:
            say("A node is back. The learners return to it, from the checkpoint just saved.")
            run.rewind()
        except Lost as error:
            say(f"A learner was lost ({error}). Going on from the last checkpoint.")
            run.rewind()
            retries.failed(progress=(len(run.state.finished), run.state.step))
