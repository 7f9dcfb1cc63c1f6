"""Episodes to imitate: the scripted expert's, or a user's."""

from collections.abc import Sequence
from dataclasses import replace

from torch import Tensor

from algos.actor import Expert, Replay
from algos.play import Keep, play
from algos.starts import Purpose, RoundRobin
from sims.env import Env, HasSnapshots
from vla.data.episode import Episode
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.spec import Spec

_ROUNDS = 10
"""An expert that has not given enough successes after this many times as many tries is broken."""


def from_expert(env: Env, per_task: int, seed: int) -> list[Episode]:
    """Each task's first `per_task` successes, with every frame."""
    picker, count = RoundRobin(env.tasks, Purpose.DEMONSTRATION, seed), per_task * len(env.tasks)
    found: dict[str, list[Episode]] = {task.name: [] for task in env.tasks}
    for attempt in range(_ROUNDS):
        starts = [s for s in picker.pick(attempt * count, count) if len(found[s.task]) < per_task]
        episodes = play(env, Expert(env), starts, Keep(frames="all")).episodes()
        for start, episode in zip(starts, episodes, strict=True):
            found[start.task] += [episode] if episode.success else []
        if not (short := [name for name, own in found.items() if len(own) < per_task]):
            return [episode for own in found.values() for episode in own[:per_task]]
    raise HoneError(
        f"The scripted expert of {short[0]} succeeded {len(found[short[0]])} times in "
        f"{_ROUNDS * per_task}, and {per_task} are needed. Raise the task's max_steps, mend its "
        "expert, or give demonstrations with src=."
    )


def moments(env: Env, episodes: Sequence[Episode]) -> dict[str, list[tuple[float, ...]]]:
    """By task, a snapshot before each action of those `episodes` that succeed when replayed."""
    fix = "Set starts.along_demonstrations=0"
    if not isinstance(env, HasSnapshots):
        raise HoneError(f"{type(env).__name__} cannot begin from a snapshot. {fix}.")
    names = {task.name for task in env.tasks}
    known = [episode for episode in episodes if episode.start and episode.start.task in names]
    starts = [episode.start for episode in known if episode.start]
    taken: list[list[tuple[float, ...]]] = [[] for _ in known]

    def watch(mask: Tensor, episode: Tensor) -> None:
        snapshots = env.snapshots()
        for row in mask.nonzero()[:, 0].tolist():
            taken[int(episode[row])].append(snapshots[row])

    rollout = play(env, Replay(env, known), starts, watch=watch)
    found: dict[str, list[tuple[float, ...]]] = {}
    for start, own, success in zip(starts, taken, rollout.outcome["success"].tolist(), strict=True):
        if success:
            found.setdefault(start.task, []).extend(own[:-1])
    if not found:
        raise HoneError(
            f"None of the {len(episodes)} demonstrations succeeds when its actions are replayed "
            f"from its start. {fix}, or collect some in this simulator."
        )
    return found


def from_store(src: str, spec: Spec) -> list[Episode]:
    """The episodes in the folder `src` that are not known to have failed."""
    store = EpisodeStore(src)
    spec.require(store.spec, user="the policy", source=f"the dataset {src}")
    cameras = [camera.name for camera in spec.cameras]
    episodes = [
        replace(episode, frames={k: v for k, v in episode.frames.items() if k in cameras})
        for episode in store
        if episode.success is not False
    ]
    if not episodes:
        raise HoneError(f"None of the {len(store)} episodes in {src} is a success. Collect more.")
    return episodes
