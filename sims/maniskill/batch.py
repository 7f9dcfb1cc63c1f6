"""The Env contract on one batched scene: thousands of envs on a GPU, or one on the CPU."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from sims.draws import Draws
from sims.env import Env, NamedTask, Step, require_chunk, rows_to_reset
from sims.maniskill import cubes, instructions, upstream
from sims.maniskill.scene import ManiSkillScene
from sims.mapping import listed
from vla.data.start import Start
from vla.errors import HoneError
from vla.observation import LabelledScenes, Observation
from vla.precision import without_tf32

if TYPE_CHECKING:
    from sims.maniskill.env import ManiSkillConfig

_DISTURBS = (
    "Resetting one env of {} moves the others, so a batch of it would give wrong results. Set "
    "sim.backend=cpu."
)


class BatchEnv(Env):
    """A scene steps all of its envs or none. So a frozen env is put back after every chunk.

    Success ends an episode unless its start says `run_on`. The task's own failure always does.
    """

    can_run_on = True
    _privileged_parts = "the task's state observation"

    def __init__(self, config: "ManiSkillConfig", scene: ManiSkillScene) -> None:
        self.scene, self.spec, self.device = scene, scene.spec, scene.device
        self.num_envs, self.max_steps = scene.num_envs, scene.max_steps
        self._config = config
        self._instructions = self._task_instructions()
        self.tasks = [NamedTask(config.task, self._instructions[0])]
        self._seeds = [0] * self.num_envs
        self._all = torch.ones(self.num_envs, dtype=torch.bool, device=self.device)
        self._running, self._run_on = ~self._all, ~self._all
        self._steps = torch.zeros_like(self._all, dtype=torch.long)
        self._state, self._saved = scene.state(), scene.save()
        self._privileged, self._moved = self._read_privileged(), False

    @without_tf32()
    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        rows = rows_to_reset(self, starts, mask)
        mask = self._all if mask is None else mask.to(self.device)
        for start in starts:
            self._require_offered(start)
        if not starts:
            return
        self.privileged()  # The others' contacts cannot be read after the scene's reset.
        seeds = [_seed_of(start) for start in starts]
        self.scene.reset(rows, seeds, exact=self._config.exact)
        state, saved = self.scene.state(), self.scene.save()
        self._resume(dict(zip(rows, starts, strict=True)), state, saved)
        self._state = torch.where(mask[:, None], state, self._state)
        # A scene that is rebuilt, which only a batch of one can be, may have other bodies.
        self._saved = torch.where(mask[:, None], saved, self._saved) if self.num_envs > 1 else saved
        self._privileged = torch.where(mask[:, None], self._read_privileged(), self._privileged)
        run_on = torch.tensor([start.run_on for start in starts], device=self.device)
        self._running = self._running | mask
        self._run_on = self._run_on.masked_scatter(mask, run_on)
        self._steps = self._steps * ~mask
        own = self._task_instructions()
        for row, seed, start in zip(rows, seeds, starts, strict=True):
            self._seeds[row] = seed
            self._instructions[row] = own[row] if start.instruction is None else start.instruction

    @without_tf32()
    def step(self, actions: Tensor) -> Step:
        require_chunk(self, actions)
        chunk = actions.detach().to(self.device, torch.float32)
        steps = [self._step_once(action) for action in chunk.unbind(1)]
        if not self._running.all():
            self.scene.restore(self._saved, ~self._running)
        return Step.stack(steps)

    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        mask = self._all if mask is None else mask.to(self.device)
        return Observation(
            self.scene.render(mask) if images else {},
            self._state[mask],
            [self._instructions[row] for row in mask.nonzero()[:, 0].tolist()],
        )

    def privileged(self) -> Tensor:
        if self._moved:
            now = self._read_privileged()
            self._privileged = torch.where(self._running[:, None], now, self._privileged)
            self._moved = False
        return self._privileged.clone()

    def snapshots(self) -> list[tuple[float, ...]]:
        """The seed, which decides what the scene's state leaves out; the state; and the scene's."""
        rows = torch.cat([self._state, self.scene.save()], 1).tolist()
        return [
            (*divmod(float(seed), 2**16), *row) for seed, row in zip(self._seeds, rows, strict=True)
        ]

    def view(self, mask: Tensor, size: int) -> Tensor:
        return self.scene.view(mask.to(self.device), size)

    def mapping(self) -> dict[str, str]:
        """The printed mapping of its cameras, state and success."""
        size = self._privileged.shape[1]
        return {
            "cameras": listed(f"{ours} = {theirs}" for ours, theirs in self.scene.cameras.items()),
            "state": listed(f"{field.name} ({field.size})" for field in self.spec.state),
            "privileged": f"{self._privileged_parts} ({size} in all)",
            "success": "info.success" if self.scene.has_success else "none",
            "instruction": f'"{self.tasks[0].instruction}"',
            "left out": listed(self.scene.unused()),
        }

    def close(self) -> None:
        self.scene.task.close()

    def _step_once(self, action: Tensor) -> Step:
        """A Step without the chunk axis."""
        ran = self._running
        moving = ran & action.isfinite().all(-1)
        self._freeze(~moving)
        action = self.scene.actions.limit(torch.where(moving[:, None], action, 0.0))
        state, reward, success, failure = self._state, action.new_zeros(len(ran)), moving, moving
        if moving.any():
            reward, success, failure = self.scene.step(action)
            state, self._moved = self.scene.state(), True
        self._steps = self._steps + ran

        stable = moving & state.isfinite().all(-1) & reward.isfinite()
        self._running = stable  # One that has blown up goes back to where it was last saved.
        self._state = torch.where(stable[:, None], state, self._state)
        terminated = stable & (failure | (success & ~self._run_on))
        truncated = ran & ~terminated & (~stable | (self._steps >= self.max_steps))
        self._freeze(terminated | truncated)
        return Step(
            ran=ran,
            executed=action * moving[:, None],
            state=self._state * ran[:, None],
            reward=torch.where(stable, reward, 0.0),
            success=stable & success,
            terminated=terminated,
            truncated=truncated,
            fault=ran & ~stable,
        )

    def _freeze(self, mask: Tensor) -> None:
        """Note where the running envs of `mask` are, and stop them."""
        if (mask := mask & self._running).any():
            self.privileged()
            self._saved = torch.where(mask[:, None], self.scene.save(), self._saved)
            self._running = self._running & ~mask

    def _resume(self, starts: dict[int, Start], state: Tensor, saved: Tensor) -> None:
        """Move the envs that begin from snapshots, and write those into `state` and `saved`."""
        snapshots = {row: s.snapshot[2:] for row, s in starts.items() if s.snapshot is not None}
        if not snapshots:
            return
        sizes = [state.shape[1], saved.shape[1]]
        if any(len(snapshot) != sum(sizes) for snapshot in snapshots.values()):
            self._running = self._running.index_fill(0, self._steps.new_tensor(list(starts)), False)
            raise _foreign_snapshot()
        rows = self._steps.new_tensor(list(snapshots))
        state[rows], saved[rows] = state.new_tensor(list(snapshots.values())).split(sizes, 1)
        self.scene.restore(saved, (~self._all).index_fill(0, rows, True))

    def _read_privileged(self) -> Tensor:
        return self.scene.true_state().nan_to_num().clamp(-10, 10)

    def _task_instructions(self) -> list[str]:
        config, task = self._config, self.scene.task
        if config.instruction is None and hasattr(task, "get_language_instruction"):
            own = task.get_language_instruction()
            return [own] * self.num_envs if isinstance(own, str) else list(own)
        return [config.instruction or instructions.instruction(config.task)] * self.num_envs

    def _require_offered(self, start: Start) -> None:
        for key, value in (("layout", start.layout), ("official", start.official)):
            if value is not None:
                raise HoneError(f"ManiSkill's tasks begin from seeds. Leave out Start.{key}.")
        if (snapshot := start.snapshot) is not None:
            halves = len(snapshot) > 2 and all(0 <= half < 2**16 for half in snapshot[:2])
            if not (halves and torch.tensor(snapshot).isfinite().all()):
                raise _foreign_snapshot()


class CubeEnv(BatchEnv):
    """A task that has a script: an expert, labelled scenes, and gaps for the value function."""

    _privileged_parts = "gaps between tool, cube and goal, then the task's state observation"

    def __init__(
        self, config: "ManiSkillConfig", scene: ManiSkillScene, script: cubes.CubeScript
    ) -> None:
        self._script = script
        super().__init__(config, scene)

    def expert(self) -> Tensor:
        motion, opening = self._script.expert(self._script.read(self.scene.task))
        turn = motion.new_zeros(self.num_envs, self.spec.action_size - 4)
        most = motion.abs().amax(-1, keepdim=True) / self.spec.action.high[0]
        return torch.cat([motion / most.clamp(min=1), turn, opening.float()[:, None]], -1)

    @without_tf32()
    def scenes(self, starts: Sequence[Start]) -> LabelledScenes:
        mask = torch.arange(self.num_envs, device=self.device) < len(starts)
        self.scene.reset(rows_to_reset(self, starts, mask), list(map(_seed_of, starts)))
        seeds = [start.seed for start in starts] + [0] * (self.num_envs - len(starts))
        self._script.pose(self.scene.task, Draws((seed, 1) for seed in seeds))
        self.scene.read()
        self._running, self._state, self._saved = ~self._all, self.scene.state(), self.scene.save()
        world = self._script.read(self.scene.task)
        objects = torch.stack([world.cube, world.goal], 1)
        images, pixels = self.scene.render(mask), self.scene.project(objects)
        for places in pixels.values():
            places[:, 1] = places[:, 1] if self._script.shows_goal else 2.0
        return LabelledScenes(
            images,
            self._state[mask],
            (objects - world.tool[:, None])[mask, None],
            {name: places[mask, None] for name, places in pixels.items()},
        )

    def _read_privileged(self) -> Tensor:
        world = self._script.read(self.scene.task)
        gaps = torch.cat([world.cube - world.tool, world.goal - world.cube], -1).nan_to_num()
        magnified = [(10 * gaps).clamp(-10, 10), (50 * gaps).tanh()]
        return torch.cat([*magnified, super()._read_privileged()], -1)


def open_batch(config: "ManiSkillConfig", num_envs: int, *, gpu: bool) -> BatchEnv:
    """The Env, once its task has stepped, reset and drawn. On the CPU, `num_envs` must be 1."""
    task, max_steps = upstream.make(config, num_envs, gpu=gpu)
    with upstream.explained(config, gpu=gpu):
        scene = ManiSkillScene(config, task, max_steps)
        limits = torch.tensor([scene.spec.action.low, scene.spec.action.high], device=scene.device)
        scene.step(limits.mean(0).expand(num_envs, -1))
        others = scene.save()[1:]
        scene.reset([0], [0])
        if num_envs > 1 and not torch.allclose(scene.save()[1:], others, atol=1e-3):
            raise HoneError(_DISTURBS.format(config.task))
        script = cubes.script_for(config.task, task)
        env = CubeEnv(config, scene, script) if script else BatchEnv(config, scene)
        env.observe()
    return env


def _seed_of(start: Start) -> int:
    """ManiSkill's seeds have 32 bits, and a seed that fits is kept.

    The odd factor keeps the top four bits of different purposes apart, so that a run's training
    and evaluation still share no start.
    """
    if start.snapshot is not None:
        return int(start.snapshot[0]) * 2**16 + int(start.snapshot[1])
    return (start.seed ^ (start.seed >> 32) * 0x9E3779B1) % 2**32


def _foreign_snapshot() -> HoneError:
    return HoneError(
        "Start.snapshot is not one of this task with these settings. Take one with snapshots()."
    )
