"""Episodes to imitate: the scripted expert's, or a user's."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from algos.actor import Expert, Replay
from algos.memory import blank
from algos.off_policy.collector import whole
from algos.off_policy.config import OffPolicyConfig
from algos.offline.corpus import Corpus
from algos.play import Keep, play
from algos.starts import Purpose, RoundRobin
from algos.tracking.progress import say
from algos.twin.fitting import require_settings
from sims.env import Env, HasSnapshots, TaskInfo
from sims.twin.env import TwinConfig
from vla import memory
from vla.data.dataset import Dataset
from vla.data.episode import Episode
from vla.data.formats.opening import open_dataset
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.policy import Policy
from vla.spec import Spec

_ROUNDS = 10
"""An expert that has not given enough successes after this many times as many tries is broken."""


def from_expert(env: Env, per_task: int, seed: int, stride: int = 1) -> list[Episode]:
    """Each task's first `per_task` successes, with a frame every `stride` steps."""
    picker, count = RoundRobin(env.tasks, Purpose.DEMONSTRATION, seed), per_task * len(env.tasks)
    found: dict[str, list[Episode]] = {task.name: [] for task in env.tasks}
    keep, size = Keep(frames="all", stride=stride), 5 * env.num_envs
    for attempt in range(_ROUNDS):
        starts = [s for s in picker.pick(attempt * count, count) if len(found[s.task]) < per_task]
        for first in range(0, len(starts), size):  # Joining a rollout's frames copies them.
            for episode in play(env, Expert(env), starts[first : first + size], keep).episodes():
                found[episode.task] += [episode] if episode.success else []
        if not (short := [name for name, own in found.items() if len(own) < per_task]):
            return [episode for own in found.values() for episode in own[:per_task]]
    raise HoneError(
        f"The scripted expert of {short[0]} succeeded {len(found[short[0]])} times in "
        f"{_ROUNDS * per_task}, and {per_task} are needed. Raise the task's max_steps, mend its "
        "expert, or give demonstrations with src=."
    )


def paraphrases(episodes: Sequence[Episode], tasks: Sequence[TaskInfo]) -> list[Sequence[str]]:
    """Each task's wordings. Any other instruction of an episode is a task of its own."""
    groups = [list(dict.fromkeys([task.instruction, *task.wordings()])) for task in tasks]
    known = {text for group in groups for text in group}
    others = dict.fromkeys(e.instruction for e in episodes if e.instruction not in known)
    return [*groups, *([text] for text in others)]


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


def from_store(
    src: str,
    spec: Spec,
    reading: Reading | None = None,
    *,
    failures: bool = False,
    twin: TwinConfig | None = None,
) -> list[Episode]:
    """The episodes of the dataset `src`. Those known to have failed only with `failures`.

    If `spec` is that of a `twin`, a refusal names the settings that would make it fit.
    """
    with open_dataset(src, reading) as dataset:
        if dataset.mapping or dataset.notes:
            say(dataset.describe())
        if twin and dataset.exact:
            require_settings(twin, spec, dataset.spec, f"the dataset {dataset.path}")
        require_fit(dataset, spec)
        verdicts = dataset.episodes(frames=False)
        numbers = [n for n, episode in verdicts if failures or episode.success is not False]
        episodes = list(Corpus(((dataset, numbers),), spec))
    if dataset.skipped:
        say(dataset.skips())
    if not episodes:
        raise HoneError(f"None of the {len(dataset)} episodes in {src} is a success. Collect more.")
    return episodes


def require_fit(dataset: Dataset, spec: Spec) -> None:
    """Raise unless a policy of `spec` can learn from it, as far as the dataset tells."""
    found, source = dataset.spec, f"the dataset {dataset.path}"
    if dataset.exact or found == spec:
        return spec.require(found, user="the policy", source=source)
    trusted = replace(
        found,
        state=spec.state if found.state_size == spec.state_size else found.state,
        action=spec.action if found.action_size == spec.action_size else found.action,
    )
    if lines := spec.mismatches(trusted):
        if found.action_size != spec.action_size:
            lines = [line for line in lines if not line.startswith("action.")]
            lines.append(f"action: needs {list(spec.action.names)}, got {list(found.action.names)}")
        raise HoneError(
            f"Spec mismatch: {source} does not fit the policy.\n"
            + "".join(f"  {line}\n" for line in lines)
            + "Choose its columns with read.state, read.action and read.cameras, and resize with "
            "read.image_size; or train a policy for it with train-offline."
        )
    limits = spec.action.low, spec.action.high, found.action.low, found.action.high
    beyond = [
        name
        for name, low, high, least, most in zip(spec.action.names, *limits, strict=True)
        if max(low - least, most - high) > (high - low) / 10
    ]
    say(
        f"{dataset.path} does not tell its units, so they are taken to be the policy's."
        + f" Its {', '.join(beyond)} seem to go beyond the robot's limits: check." * bool(beyond)
    )


def require_replayable(corpus: Corpus, algo: OffPolicyConfig) -> None:
    """Raise unless off-policy RL can learn from it."""
    whole(next(iter(corpus)))
    for episode in corpus.episodes(frames=False):
        if episode.rewards is not None and (misfit := algo.misfit(episode.rewards)):
            raise HoneError(misfit)


def require_room(dataset: Dataset, policy: Policy, cache_bytes: float) -> None:
    """Raise if the frames whose features the cache has no room for would not fit in memory."""
    count = sum(len(episode) for _, episode in dataset.episodes(frames=False))
    one = blank(policy, "do it")
    with torch.no_grad():
        encoded = max(sum(tensor.nbytes for tensor in policy.encode(one).values()), 1)
    pixels = sum(image.nbytes for image in one.images.values())
    cached = min(count, cache_bytes // encoded)
    needed = cached * encoded + (count - cached) * pixels
    if needed > (free := memory.available(torch.device("cpu"))):
        raise HoneError(
            f"The {count:,} frames of {dataset.path} need {memory.size(needed)} of memory, and "
            f"{memory.size(free)} is free. Set read.image_size or read.cameras, or train on a "
            "part of it that import-dataset has picked."
        )
