"""Record episodes of the scripted expert or of a checkpoint."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count, islice
from typing import Annotated

from algos.cluster.local import ClusterConfig
from algos.evaluation import Evaluation, describe, tally
from algos.rollout.actors import ActorProtocol, ExpertActor, ResidualActor, actor_for
from algos.rollout.episodes import Keep, retry_faults, roll_out
from algos.rollout.recording import Record, encoding
from algos.rollout.starts import Purpose, RoundRobin
from algos.runners.loading import load_policy, sim_for
from algos.tracking import progress
from algos.tracking.folder import RunFolder
from sims.env import Env, EnvConfig
from sims.mujoco.env import MujocoConfig
from vla.agents.residual import Residual
from vla.config import NonNegative, Positive, Seed
from vla.data.episode import Episode
from vla.data.limits import MAX_EPISODES, step_bytes
from vla.data.start import Start
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.files import write_json
from vla.policy import Policy, PolicyConfig
from vla.words import counted

_BATCH_BYTES = 2**28
"""Of the frames that are in memory at one time."""
_SPARE_SEEDS = 2**27
"""Flips a start's seed to one of the same purpose that no dataset is long enough to reach."""


@dataclass
class CollectConfig:
    out: str
    """The dataset's folder. The same command resumes; with more `episodes`, it adds to it."""
    episodes: Annotated[int, Positive] = 60
    """How many episodes to record. Failures are kept too, and labelled."""
    checkpoint: str | None = None
    """A run folder or a checkpoint file. Without one, the scripted expert acts."""
    explore: bool = False
    """Whether the checkpoint acts with its exploration noise."""
    seed: Annotated[int, Seed] = 0
    """Random seed of the starts, which never overlap those of an evaluation."""
    policy: PolicyConfig | None = field(default=None, kw_only=True)
    """In place of a checkpoint, a policy that needs no training, such as policy=remote."""
    sim: EnvConfig = field(default_factory=MujocoConfig)
    """The simulator. On the command line it defaults to the one the checkpoint was trained in."""
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    probe: Annotated[int, NonNegative] = 0
    """For a residual policy: its base acts alone for up to this many first steps."""
    record: Record = "lossless"
    """How frames are stored. Video is several times smaller."""
    reword: bool = False
    """Give each episode a paraphrase of its task's instruction, as RL does."""
    run_on: bool = False
    """Continue after a success until the time limit, if the simulator can."""

    def __post_init__(self) -> None:
        if self.probe and not self.checkpoint:
            raise HoneError("probe= needs the checkpoint= of a residual.")
        if self.explore and not self.checkpoint:
            raise HoneError("explore=true needs a checkpoint=. The scripted expert has no noise.")


def collect(config: CollectConfig) -> Evaluation:
    """Returns the success of all the episodes in the folder."""
    config = replace(config, sim=sim_for(config.sim, config.checkpoint, config.policy))
    threads, device = config.cluster.claim()
    with (
        RunFolder(config.out, "collect", config, ("cluster", "episodes")) as folder,
        config.sim.build(threads) as env,
    ):
        actor: ActorProtocol
        if config.checkpoint or config.policy:
            policy = load_policy(config.checkpoint, config.policy, env.spec, device)
            actor = _actor(policy, env, config)
        else:
            actor = ExpertActor(env)
        store = EpisodeStore.create(folder.path, env.spec, encoding(config.record))
        kept = (store.read(number, cameras=()) for number in range(len(store)))
        outcomes = [(e.task, bool(e.success)) for e in kept]
        picker = RoundRobin(env.tasks, Purpose.DEMONSTRATION, config.seed, reword=config.reword)
        size = (env.max_steps + 1) * step_bytes(env.spec.cameras)
        batch = min(env.num_envs, max(1, _BATCH_BYTES // max(size, 1)))
        (folder.path / "summary.json").unlink(missing_ok=True)
        faults, total = 0, max(config.episodes, len(store) + store.missing)
        numbers = _episode_numbers(store)
        with progress.bar("collect", total, len(store)) as advance:
            while batch_numbers := list(islice(numbers, min(batch, total - len(store)))):
                starts = [
                    replace(picker.pick(n, 1)[0], run_on=config.run_on) for n in batch_numbers
                ]
                episodes, lost = _roll_out(env, actor, starts)
                faults += lost
                for number, start, episode in zip(batch_numbers, starts, episodes, strict=True):
                    if number < store.next_number:
                        store.put(number, episode)
                        store = EpisodeStore(folder.path)
                    else:
                        store.append(episode)
                    outcomes.append((start.task, bool(episode.success)))
                advance(len(store), f"{sum(success for _, success in outcomes)} successes")
        result = tally(*zip(*outcomes, strict=True))
        if faults:
            result["faults"] = faults
        write_json(folder.path / "summary.json", result)
    progress.say(f"{folder.path}: success in {describe(result)}")
    return result


def _episode_numbers(store: EpisodeStore) -> Iterator[int]:
    """The numbers of the episodes whose files are lost, and then new ones. Each picks a start."""
    there = {int(file.stem) for file in store.files}
    gaps = (number for number in range(store.next_number) if number not in there)
    # Where it counts its episodes, further gaps are of those that were removed on purpose.
    lost = list(islice(gaps, MAX_EPISODES if store.expected is None else store.missing))
    if lacking := store.missing or len(lost):
        progress.say(
            f"{store.folder} has lost {counted(lacking, 'episode')}, to be recorded again."
        )
    return chain(lost, count(store.next_number))


def _actor(policy: Policy, env: Env, config: CollectConfig) -> ActorProtocol:
    if not config.probe:
        return actor_for(policy, env, explore=config.explore)
    if not isinstance(policy, Residual):
        raise HoneError(f"probe= is for a residual, and {config.checkpoint} is none. Leave it out.")
    return ResidualActor(policy, env, explore=config.explore, probe=config.probe)


def _roll_out(env: Env, actor: ActorProtocol, starts: list[Start]) -> tuple[list[Episode], int]:
    """An episode for each start, and how many were dropped for a fault on the way.

    Such a start is retried once, and then replaced by one with another seed.
    """
    spare = [replace(start, seed=start.seed ^ _SPARE_SEEDS) for start in starts]
    attempt = partial(roll_out, env, actor, keep=Keep(frames="all"))
    indices, rollout, faults = retry_faults(attempt, [starts, starts, spare])
    episodes = dict(zip(indices, rollout.episodes(), strict=True))
    if lost := [start for index, start in enumerate(starts) if index not in episodes]:
        raise HoneError(
            f"{lost[0].task} ended in a fault three times running. Check the simulator with "
            "hone check-sim. The episodes so far are kept."
        )
    return [episodes[index] for index in range(len(starts))], faults
