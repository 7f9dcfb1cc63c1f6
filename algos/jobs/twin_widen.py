"""Widen a robot's demonstrations to new layouts in its twin."""

from dataclasses import dataclass
from typing import Annotated, Any

from algos.jobs.twin_gap import FromRobot
from algos.rollout.episodes import Keep, roll_out
from algos.rollout.starts import Purpose, RoundRobin
from algos.tracking import progress
from algos.tracking.folder import RunFolder
from algos.twin.recorded import read_recorded
from algos.twin.widening import PathFollower
from vla.config import Positive, Seed
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.files import write_json

_BATCH, _TRIES = 64, 20
"""Starts at a time, and the most for each episode that is wanted."""


@dataclass(kw_only=True)
class WidenConfig(FromRobot):
    out: str
    """The dataset's folder. The same command resumes; with more `episodes`, it adds to it."""
    episodes: Annotated[int, Positive] = 200
    """Number of successful episodes to generate."""
    seed: Annotated[int, Seed] = 0
    """Seed of the layouts, none of which is an evaluation start."""


def widen(config: WidenConfig) -> dict[str, Any]:
    threads = config.cluster.claim()[0]
    with RunFolder(config.out, "widen", config, ("cluster", "episodes")) as folder:
        demos = read_recorded(config.src, config.sim, config.read, threads, failures=False)
        with config.sim.build(threads) as env:
            shown = {demo.start.task for demo in demos}
            tasks = [task for task in env.tasks if task.name in shown]
            for name in {task.name for task in env.tasks} - shown:
                progress.say(f"No demonstration is of {name}, so it is left out.")
            picker = RoundRobin(tasks, Purpose.DEMONSTRATION, config.seed)
            store, zero = EpisodeStore.create(folder.path, env.spec), picker.pick(0, 1)[0].seed
            last = store.read(len(store) - 1, ()).start if len(store) else None
            tried = last.seed - zero + 1 if last else 0
            with progress.bar("widen", config.episodes, len(store)) as advance:
                while len(store) < config.episodes:
                    if tried >= _TRIES * (len(store) + 10):
                        raise HoneError(
                            f"Only {len(store)} of {tried} warped demonstrations succeed. See with "
                            "hone replay whether the twin repeats them, and run identify-twin. "
                            "A slow robot needs a higher max_steps in its task."
                        )
                    starts = picker.pick(tried, _BATCH)
                    rollout = roll_out(env, PathFollower(env, demos), starts, Keep(frames="all"))
                    for episode in rollout.episodes():
                        if len(store) < config.episodes:
                            tried += 1
                            if episode.success:
                                store.append(episode)
                    advance(len(store), f"of {tried} tries")
        summary = {"episodes": len(store), "tries": tried, "demonstrations": len(demos)}
        write_json(folder.path / "summary.json", summary)
    progress.say(f"{folder.path}: {len(store)} successes in {tried} tries, from {len(demos)} demos")
    return summary
