"""`sim=household`: a new scene and a new instruction for every start, in MuJoCo."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from sims.env import Env, EnvConfig, NamedTask, Step, require_within_limits, rows_to_reset
from sims.household import generator
from sims.household.catalog import FLOORS, MAIN_COLOURS
from sims.household.generator import TASKS, Problem, Split, TaskName
from sims.household.scene import PHOTO, HouseholdScene
from sims.household.task import MOVED, PutOnPlace
from sims.mujoco.env import MujocoConfig
from sims.mujoco.physics import MujocoPhysics
from sims.mujoco.render import SceneRenderer
from sims.robots.arm import Arm
from sims.tabletop import TabletopEnv
from vla.config import Positive
from vla.data.start import Start
from vla.errors import HoneError
from vla.frames import resize_frame
from vla.observation import Observation
from vla.referring import COLOURS, ObjectLabels, Sentence, text_of
from vla.spec import Camera

PHOTO_CAMERA = Camera(PHOTO, 272, 512)
_SAMPLES = 2
"""Along each side of one of the photo's pixels."""
_HOME = (0.0, -0.33, 0.0, -2.52, 0.0, 2.19, -0.7854)
"""Out of the photo's way, with the fingers closing along x, across the objects' length."""
_PATTERNS: dict[TaskName, str] = {
    "name": "put the OBJECT on the PLACE",
    "colour": "put the COLOUR OBJECT on the PLACE",
    "size": "put the SIZE OBJECT on the PLACE",
    "position": "put the OBJECT on the SIDE on the PLACE",
    "landmark": "put the OBJECT next to the LANDMARK on the PLACE",
    "negation": "put the OBJECT that is not COLOUR on the PLACE",
    "avoid": "put the OBJECT on the PLACE, but do not touch the OTHER",
    "absent": "put the MISSING OBJECT on the PLACE",
}


@dataclass
class HouseholdConfig(EnvConfig):
    usual_policy = "open_vocabulary"

    tasks: tuple[TaskName, ...] = TASKS[:-1]
    """How an instruction picks its object out. In `absent` nothing fits, and success is to hold
    still."""
    split: Split = "train"
    """Which objects and words it has. The other two are held out, for evaluation."""
    test_splits: bool = True
    """Also evaluate on held-out words, on held-out objects, and where nothing fits."""
    num_envs: Annotated[int, Positive] = 128
    """Number of parallel environments."""
    image_size: Annotated[int, Positive] = 64
    """Height and width of the front and the wrist camera's frames, in pixels."""
    max_steps: Annotated[int, Positive] = 60
    """The time limit, in actions."""

    def __post_init__(self) -> None:
        require_within_limits(self.num_envs, max(self.image_size, PHOTO_CAMERA.height), 3)
        if not self.tasks or len(set(self.tasks)) < len(self.tasks):
            raise HoneError(f"tasks needs at least one task, and none twice; got {self.tasks}.")

    def build(self, threads: int = 1) -> "HouseholdEnv":
        return HouseholdEnv(self, min(threads, self.num_envs))

    def require_trainable(self) -> None:
        if self.split != "train":
            raise HoneError(f"sim.split={self.split} is held out for evaluate. Leave it out.")

    def splits(self) -> dict[str, EnvConfig]:
        if self.split != "train" or not self.test_splits:
            return {}
        return {
            "unseen_words": replace(self, split="unseen_words"),
            "unseen_objects": replace(self, split="unseen_objects"),
            "absent": replace(self, tasks=("absent",)),
        }


class HouseholdEnv(Env):
    """Its camera `overview` shows the episode's first moment, for the whole episode."""

    def __init__(self, config: HouseholdConfig, threads: int) -> None:
        self.num_envs = count = config.num_envs
        self.tasks = [NamedTask(name, _PATTERNS[name]) for name in config.tasks]
        self.max_steps, self._split = config.max_steps, config.split
        self.device = MujocoPhysics.device
        self._task = PutOnPlace(count, config.max_steps)
        inner = MujocoConfig([self._task], Arm(home=_HOME), count, image_size=config.image_size)
        self._scene = HouseholdScene(inner)
        self._physics = MujocoPhysics(self._scene, count, threads)
        self.tabletop = TabletopEnv(inner, self._physics)
        """What moves the arm and the objects. Its `reading` is their true state."""
        fine = Camera(PHOTO, _SAMPLES * PHOTO_CAMERA.height, _SAMPLES * PHOTO_CAMERA.width)
        self._photographer = SceneRenderer(self._scene, count, threads, [fine])
        self.spec = replace(self.tabletop.spec, cameras=(*self.tabletop.spec.cameras, PHOTO_CAMERA))
        self.problems = [generator.draw("name", self._split, 0)] * count
        self._photos = torch.zeros(count, *PHOTO_CAMERA.shape, dtype=torch.uint8)
        self._poses = torch.zeros(count, len(self._task.props), 7)
        self._tool = torch.zeros(count, 3)
        self._stirred = torch.zeros(count, dtype=torch.bool)

    def reset(self, starts: Sequence[Start], mask: Tensor | None = None) -> None:
        if not (numbers := rows_to_reset(self, starts, mask)):
            return
        rows, problems = torch.tensor(numbers), list(map(self._problem, starts))
        fields = self._scene.fields_for([problem.items for problem in problems])
        self._physics.set_fields(rows, fields)
        self._photographer.vary(rows, fields)
        self._poses[rows] = self._task.begin(rows, problems)
        patterns, inner = set(_PATTERNS.values()), []
        for row, start, problem in zip(numbers, starts, problems, strict=True):
            self.problems[row] = problem
            given = start.instruction not in {None, *patterns}
            words = start.instruction if given else text_of(problem.sentence)
            layout = tuple(map(tuple, self._poses[row].tolist()))
            inner.append(replace(start, task=self._task.name, instruction=words, layout=layout))
        self.tabletop.reset(inner, mask)
        self._tool[rows] = self.tabletop.reading.world.tool_position[rows]
        self._stirred[rows] = False
        self._photograph(numbers, starts)

    def step(self, actions: Tensor) -> Step:
        step = self.tabletop.step(actions)
        away = (step.state[..., :3] - self._tool[:, None]).norm(dim=-1) > MOVED
        self._stirred |= (away & step.ran).any(1)
        held_still = step.truncated & ~(self._task.possible | self._stirred | step.fault)[:, None]
        return replace(
            step,
            reward=step.reward + held_still,
            success=step.success | held_still,
            terminated=step.terminated | held_still,
            truncated=step.truncated & ~held_still,
        )

    def observe(self, mask: Tensor | None = None, *, images: bool = True) -> Observation:
        seen = self.tabletop.observe(mask, images=images)
        if images:
            seen.images[PHOTO] = self._photos.clone() if mask is None else self._photos[mask]
        return seen

    def privileged(self) -> Tensor:
        return torch.cat([self.tabletop.privileged(), 50 * self._task.sizes[:, 0] - 1], -1)

    def expert(self) -> Tensor:
        return self.tabletop.expert()

    def objects(self, mask: Tensor) -> ObjectLabels:
        rows, world = mask.nonzero()[:, 0].tolist(), self.tabletop.reading.world
        scenes = [self.problems[row].items for row in rows]
        return ObjectLabels(
            [[item.kind for item in items] for items in scenes],
            torch.tensor(
                [[COLOURS.index(i.colour or MAIN_COLOURS[i.kind]) for i in own] for own in scenes]
            ),
            torch.tensor([[item.kind not in FLOORS for item in items] for items in scenes]),
            world.position[mask],
            self._task.sizes[mask],
            self._scene.boxes(scenes, self._poses[mask], PHOTO_CAMERA),
            {name: own[mask] for name, own in self._physics.project(world.position).items()},
        )

    def sentences(self, count: int, seed: int) -> list[Sentence]:
        """Of every task, since one that is not trained on must still be understood."""
        return [
            generator.sentence(TASKS[n % len(TASKS)], self._split, f"{seed}/{n}")
            for n in range(count)
        ]

    def view(self, mask: Tensor, size: int) -> Tensor:
        return self.tabletop.view(mask, size)

    def close(self) -> None:
        self._photographer.close()
        self.tabletop.close()

    def _problem(self, start: Start) -> Problem:
        if start.layout or start.snapshot:
            raise HoneError(
                "A household scene follows from its seed. Leave out layout and snapshot."
            )
        return generator.draw(TASKS[TASKS.index(start.task)], self._split, start.seed)

    def _photograph(self, rows: list[int], starts: Sequence[Start]) -> None:
        """Each scene is drawn once, however many envs begin in it."""
        firsts: dict[tuple[str, int], int] = {}
        sources = [
            firsts.setdefault((s.task, s.seed), r) for r, s in zip(rows, starts, strict=True)
        ]
        for part in torch.tensor(list(firsts.values())).split(16):
            mask = torch.zeros_like(self._stirred).index_fill(0, part, value=True)
            frames = self._photographer.render(mask, self._physics.state())[PHOTO].numpy()
            smooth = [resize_frame(frame, PHOTO_CAMERA) for frame in frames]
            self._photos[part] = torch.from_numpy(np.stack(smooth))
        self._photos[rows] = self._photos[sources]
