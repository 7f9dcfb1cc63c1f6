"""A batched Env over worker processes, each of which hosts some single environments."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from sims import mapping
from sims.env import Env, NamedTask, Step, require_chunk, rows_to_reset
from sims.workers.driver import Description
from sims.workers.host import OUTCOME_COLUMNS
from sims.workers.pool import Launch, SimWorkerPool, WorkersConfig
from sims.workers.resets import BackgroundResets
from vla.config import build
from vla.data.start import Start
from vla.errors import HoneError, suggest
from vla.observation import LabelledScenes, Observation


@dataclass(frozen=True)
class BenchmarkTask(NamedTask):
    official_starts: int


@dataclass
class _Episode:
    """What the parent knows of the latest episode of one env."""

    start: Start
    instruction: str
    running: bool = True
    hosted: bool = True
    """False once its worker has failed."""
    fault: bool = False
    actions: list[NDArray[np.float32]] = field(default_factory=list)


class WorkerEnv(Env):
    """It has each optional protocol of `sims.env` only if its driver offers it.

    When a worker crashes or hangs, its running episodes end at the next step, truncated and as
    faults. Until then their frames are black. The other workers' episodes go on untouched.
    """

    def __init__(self, launch: Launch, config: WorkersConfig, num_envs: int, threads: int) -> None:
        self.num_envs, self.device = num_envs, torch.device("cpu")
        self._episodes: dict[int, _Episode] = {}
        self.pool = SimWorkerPool(launch, config, num_envs, threads, self._on_loss)
        steps = launch.reset_steps if config.reset_steps is None else config.reset_steps
        self._resets = BackgroundResets(self.pool, steps)
        self._about = about = build(Description, self.pool.about["description"], "the simulator")
        self.spec, self.max_steps = about.spec, max(task.max_steps for task in about.tasks)
        self._described = {task.name: task for task in about.tasks}
        self.tasks = [
            BenchmarkTask(task.name, task.instruction, task.official_starts, group=task.group)
            if task.official_starts
            else NamedTask(task.name, task.instruction, group=task.group)
            for task in about.tasks
        ]
        self._state = np.zeros((num_envs, self.spec.state_size), np.float32)
        self._privileged = np.zeros((num_envs, about.privileged_size), np.float32)
        # On the instance, so that isinstance finds a protocol only where it is real.
        public = {"snapshot": "snapshots", "scene": "scenes"}
        for name in (public.get(name, name) for name in self.pool.about["offers"]):
            setattr(self, name, getattr(self, f"_{name}"))
        if about.can_run_on:
            self.can_run_on = True
        if (mappings := [task.mapping for task in about.tasks])[0]:
            print(mapping.describe(list(self._described), mappings), file=sys.stderr)
        for note in dict.fromkeys(about.notes):
            print(note, file=sys.stderr)

    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        begun = dict(zip(rows_to_reset(self, starts, mask), starts, strict=True))
        for start in starts:
            self._require_offered(start)
        results = self._resets.claim(begun)
        for row, start in begun.items():
            self._episodes[row] = _Episode(start, self._described[start.task].instruction)
            self._state[row], self._privileged[row] = 0, 0
        try:
            left = {row: [asdict(start)] for row, start in begun.items() if row not in results}
            results |= self.pool.ask("reset", left)
        except HoneError:
            for row in begun:
                del self._episodes[row]
            raise
        for row, result in results.items():
            self._state[row], self._privileged[row] = result["state"], result["privileged"]
            self._episodes[row].instruction = result["instruction"] or self._instruction(row)
        for row, start in begun.items():
            if start.instruction is not None:
                self._episodes[row].instruction = start.instruction

    def reset_ahead(self, starts: Sequence[Start], idle: Sequence[int]) -> list[int]:
        """As `sims.env.ResetsAhead`."""
        new = self._resets.assign(starts, idle)
        try:
            for row, start in new.items():
                self._require_offered(start)
                self._episodes.pop(row, None)
        except HoneError:
            self._resets.cancel()
            raise
        return self._resets.due(others_run=len(idle) < self.num_envs)

    def step(self, actions: Tensor) -> Step:
        require_chunk(self, actions)
        self._resets.send()
        self._resets.stepped(actions.shape[1])
        chunks = actions.detach().float().cpu().numpy().copy()
        running = {row: episode for row, episode in self._episodes.items() if episode.running}
        results = self.pool.ask("step", {row: [chunks[row]] for row in self._hosted(running)})

        sizes = [self.spec.action_size, self.spec.state_size, len(OUTCOME_COLUMNS)]
        table = np.zeros((*chunks.shape[:2], sum(sizes)), np.float32)
        ran = np.zeros(chunks.shape[:2], bool)
        executed, state, outcomes = np.split(table, np.cumsum(sizes[:2]), -1)
        reward, success, terminated, truncated, fault = np.moveaxis(outcomes, -1, 0)
        for row, episode in running.items():
            if result := results.get(row):
                count = len(result["table"])
                table[row, :count], self._privileged[row] = result["table"], result["privileged"]
                self._state[row] = state[row, count - 1]
            else:
                count = 1
                state[row, 0], truncated[row, 0], fault[row, 0] = self._state[row], True, True
            ran[row, :count] = True
            episode.actions.append(chunks[row, :count])
            episode.running = not (terminated[row, count - 1] or truncated[row, count - 1])
            episode.fault = bool(fault[row, count - 1])
            if result and not episode.running:
                self.pool.progressed(row)
        return Step(
            ran=torch.tensor(ran),
            executed=torch.tensor(executed),
            state=torch.tensor(state),
            reward=torch.tensor(reward),
            success=torch.tensor(success > 0),
            terminated=torch.tensor(terminated > 0),
            truncated=torch.tensor(truncated > 0),
            fault=torch.tensor(fault.any(1)),
        )

    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        rows, frames = self._rows(mask), {}
        if images and self.spec.cameras:
            drawn = self._query("render", rows)
            for camera in self.spec.cameras:
                own = {row: result[camera.name] for row, result in drawn.items()}
                frames[camera.name] = _gather(own, rows, camera.shape, np.dtype(camera.dtype).type)
        if images:
            self._resets.send()
        state = torch.from_numpy(self._state[rows])
        return Observation(frames, state, [self._instruction(row) for row in rows])

    def privileged(self) -> Tensor:
        return torch.tensor(self._privileged)

    def close(self) -> None:
        self.pool.close()

    def _expert(self) -> Tensor:
        running = [row for row, episode in self._episodes.items() if episode.running]
        actions = self.pool.ask("expert", dict.fromkeys(self._hosted(running), ()))
        return _gather(actions, self._rows(None), (self.spec.action_size,), np.float32)

    def _snapshots(self) -> list[tuple[float, ...]]:
        """Empty for an env that has no episode, or has lost it."""
        taken = self._query("snapshot", rows := self._rows(None))
        return [tuple(taken[row].tolist()) if row in taken else () for row in rows]

    def _view(self, mask: Tensor, size: int) -> Tensor:
        rows = self._rows(mask)
        return _gather(self._query("view", rows, size), rows, (size, size, 3), np.uint8)

    def _scenes(self, starts: Sequence[Start]) -> LabelledScenes:
        rows = rows_to_reset(self, starts, torch.arange(self.num_envs) < len(starts))
        self._episodes.clear()
        self._resets.cancel()
        posed: dict[int, Any] = {}
        while left := {row: [asdict(starts[row])] for row in rows if row not in posed}:
            posed |= (results := self.pool.ask("scene", left))
            for row in results:
                self.pool.progressed(row)

        def stack(parts: Sequence[Any]) -> Any:
            if isinstance(parts[0], dict):
                return {key: stack([part[key] for part in parts]) for key in parts[0]}
            return torch.from_numpy(np.stack(parts))

        return LabelledScenes(**stack([posed[row] for row in rows]))

    def _query(self, method: str, rows: Sequence[int], *arguments: object) -> dict[int, Any]:
        """Ask something of envs, running or frozen. Only those that end as faults may not answer.

        An episode that ended normally before its worker failed has been counted already, so it is
        replayed from its start, to give the true last frame.
        """
        results = self.pool.ask(method, dict.fromkeys(self._hosted(rows), arguments))
        known = {row: self._episodes[row] for row in rows if row in self._episodes}
        while lost := {
            row: episode
            for row, episode in known.items()
            if not (row in results or episode.running or episode.fault)
        }:
            for episode in lost.values():
                episode.hosted = True
            self.pool.ask("reset", {row: [asdict(e.start)] for row, e in lost.items()})
            chunks = {row: [np.concatenate(lost[row].actions)] for row in self._hosted(lost)}
            self.pool.ask("step", chunks)
            results |= self.pool.ask(method, dict.fromkeys(self._hosted(lost), arguments))
        return results

    def _on_loss(self, rows: range) -> int:
        episodes = [self._episodes[row] for row in self._hosted(rows)]
        for episode in episodes:
            episode.hosted = False
        return sum(episode.running for episode in episodes)

    def _hosted(self, rows: Iterable[int]) -> list[int]:
        return [row for row in rows if row in self._episodes and self._episodes[row].hosted]

    def _rows(self, mask: Tensor | None) -> list[int]:
        return list(range(self.num_envs)) if mask is None else mask.nonzero()[:, 0].tolist()

    def _instruction(self, row: int) -> str:
        return (self._episodes.get(row) or self.tasks[0]).instruction

    def _require_offered(self, start: Start) -> None:
        if start.task not in self._described:
            known = suggest(start.task, self._described)
            raise HoneError(f"There is no task {start.task!r}. {known}")
        if start.layout is not None and not self._about.layouts:
            raise HoneError("This simulator cannot begin from a layout. Leave out Start.layout.")
        if start.snapshot is not None and not hasattr(self, "snapshots"):
            raise HoneError("This simulator has no snapshots. Leave out Start.snapshot.")
        count = self._described[start.task].official_starts
        if start.official is not None and not 0 <= start.official < count:
            raise HoneError(
                f"The task {start.task} has {count} official starts, "
                f"so Start.official cannot be {start.official}."
            )


def _gather(
    results: Mapping[int, NDArray[Any]], rows: Sequence[int], shape: tuple[int, ...], dtype: type
) -> Tensor:
    """The results of `rows` side by side, with zeros for those that have none."""
    batch: NDArray[Any] = np.zeros((len(rows), *shape), dtype)
    for place, row in enumerate(rows):
        batch[place] = results.get(row, 0)
    return torch.from_numpy(batch)
