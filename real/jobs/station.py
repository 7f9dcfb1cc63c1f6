"""What the jobs on a robot share: their settings, the robot as an Env, and rounds of episodes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from algos.ahead import InferenceConfig
from algos.evaluation import Evaluation, tally
from algos.operators.operator import OperatorConfig
from algos.recording import Record, encoding
from algos.tracking import progress
from algos.tracking.video import Film, write_film
from real.body import Body
from real.env import Phase, RobotEnv, Rules
from real.nodes import Node, Supervisor, plan
from real.pilot import Pilot
from real.rehearsal.arm import tabletop
from real.rehearsal.hands import stick_of
from real.rig import Rig
from real.ros2 import require_ros
from real.task import TaskConfig
from real.teleop import Stick
from sims.env import EnvConfig, NamedTask, TaskInfo
from sims.tabletop import TabletopConfig
from vla.config import Positive, dump
from vla.data.start import Start
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.spec import Spec

FREE = ("robot", "teleop", "console", "namespace", "domain", "inference", "unattended", "nodes")
"""The settings that a resumed run may change, so long as the Spec stays."""


@dataclass(kw_only=True)
class RobotJob(Rig):
    task: TaskConfig = field(default_factory=TaskConfig)
    inference: InferenceConfig = field(default_factory=InferenceConfig)
    unattended: Annotated[float | None, Positive] = None
    """When it needs a person, wait this many seconds, and then stop. By default, for ever."""
    nodes: bool = True
    """Start the safety node, the console and any simulated robot. A launch file starts its own."""
    if TYPE_CHECKING:  # Each job has these among its own.
        sim: EnvConfig
        operator: OperatorConfig | None
        record: Record | None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.operator:
            stick_of(self)
        if self.simulate:
            tabletop(self.sim, self.robot)
        if self.simulate == bool(words := self.task.instructions):
            raise HoneError(
                "A rehearsal has the instructions of its tasks=. Leave out task.instructions."
                if self.simulate
                else 'Say what the robot is to do, as in task.instructions="put the cup down".'
            )
        if len({*words}) < len(words) or not all(map(str.strip, words)):
            raise HoneError("task.instructions has one that is empty, or is there twice.")
        keys = isinstance(self.teleop, Stick) and self.teleop.source == "console"
        if keys and self.nodes and not self.console.enabled:
            raise HoneError("The keyboard is the console's. Enable that, or choose a teleop=.")

    def plan(self) -> list[Node]:
        require_ros()
        simulation = {"sim": dump(self.sim, EnvConfig), "operator": dump(self.operator)}
        return plan(self.rig, simulation if self.simulate else {})

    def rules(self) -> Rules:
        tasks: Sequence[TaskInfo] = [NamedTask(words, words) for words in self.task.instructions]
        seconds, wait = 10.0, self.task.verdict_seconds
        if self.simulate and isinstance(self.sim, TabletopConfig):
            tasks = self.sim.tasks
            seconds = max(task.max_steps for task in self.sim.tasks) / self.sim.control_hz
        steps = max(round((self.task.seconds or seconds) * self.robot.control_hz), 1)
        return Rules(tasks, steps, 2.0 * (not self.operator) if wait is None else wait)


@contextmanager
def station(job: RobotJob, like: Spec | None) -> Iterator[RobotEnv]:
    """The robot, with its nodes running. Nothing is started unless it fits the Spec `like`."""
    body = fitted(job, like)
    planned = job.plan()
    from real.ros2.link import RosLink

    with ExitStack() as stack:
        others = stack.enter_context(closing(Supervisor(planned if job.nodes else [])))
        link = RosLink(job.rig, [camera.name for camera in body.spec.cameras])
        pilot = Pilot(job.rig, body, link, job.unattended, others.check)
        yield stack.enter_context(RobotEnv(body, link, pilot, job.rules()))


def fitted(rig: Rig, like: Spec | None) -> Body:
    body = Body(rig.robot, like)
    if like:
        like.require(body.spec, user="the policy", source="the robot")
    return body


def store_for(job: RobotJob, folder: Path, env: RobotEnv) -> EpisodeStore:
    return EpisodeStore.create(folder, env.spec, encoding(job.record))


def rounds(
    env: RobotEnv,
    phase: Phase,
    store: EpisodeStore,
    play: Callable[[Start], object],
    start: Callable[[int], Start],
    episodes: int | None,
) -> Evaluation:
    """Play until `store` has that many, or for ever. One that was cut short is played again."""
    kept = (store.read(number, ()) for number in range(len(store)))
    verdicts = [(episode.task, bool(episode.success)) for episode in kept]
    with ExitStack() as stack:
        stack.enter_context(env.phase(phase, store))
        advance = episodes and stack.enter_context(progress.bar(phase, episodes, len(store)))
        for number in range(len(store), episodes) if episodes else count(len(store)):
            while len(store) <= number:
                play(start(number))
            verdicts.append((start(number).task, bool(store.read(number, ()).success)))
            if advance:
                advance(number + 1, f"{sum(success for _, success in verdicts)} successes")
    return tally(*zip(*verdicts, strict=True))


def films(store: EpisodeStore, most: int, run: Path, label: str) -> list[Film]:
    """Of episodes that have been played already, from the first camera."""
    made = []
    for camera in store.spec.cameras[:1]:
        for number in range(min(most, len(store))):
            episode = store.read(number, [camera.name])
            frames, file = list(episode.frames[camera.name]), f"videos/{label}_{number}.mp4"
            made.append(write_film(run, file, episode, frames, store.spec.control_hz))
    return made
