"""Initialising many episodes in one call of a task, each from its own seed.

ManiSkill draws a whole batch's layouts from one generator, so an episode would depend on its
neighbours. Here each row of a draw comes from the generator of its own env instead.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_Draw = tuple[str, tuple[int, ...]] | None
"""A function's name and the shape of one env's row. None is a draw that has no row for each env."""
_NUMPY_SIZE_AT = {"normal": 2, "uniform": 2, "randint": 2, "random": 0, "random_sample": 0}
TRIALS = 16
"""Episodes that are initialised alone, to see whether the task always makes the same draws."""


class EpisodeInitializer:
    """A task whose draws cannot be split by env, as with rejection sampling, takes one a call."""

    def __init__(self) -> None:
        self.batches = True
        self._usual: list[_Draw] | None = None
        self._trials = 0

    def __call__(
        self, task: Any, initialize: Callable[[Tensor], None], seeds: Sequence[tuple[int, int]]
    ) -> None:
        """`seeds` are each env and its seed, in rising order of env."""
        device, whole = torch.device(task.device), task.scene._reset_mask
        with torch.random.fork_rng([device.index or 0] if device.type == "cuda" else []):
            for done, one in enumerate(seeds):
                if self.batches and self._trials >= TRIALS and len(seeds) - done > 1:
                    with suppress(Exception):  # A fault of the task's own is raised again below.
                        if _initialize(task, initialize, seeds[done:]) == self._usual:
                            break
                    self.batches = False
                draws = _initialize(task, initialize, [one])
                self.batches &= None not in draws and self._usual in (None, draws)
                self._usual, self._trials = draws, self._trials + 1
        task.scene._reset_mask = whole


def _initialize(
    task: Any, initialize: Callable[[Tensor], None], seeds: Sequence[tuple[int, int]]
) -> list[_Draw]:
    """One call of the task. Returns the draws that it made."""
    rows = torch.tensor([row for row, _ in seeds], device=task.device)
    task.scene._reset_mask = rows.new_zeros(task.num_envs, dtype=torch.bool).index_fill(0, rows, 1)
    states = [task._batched_episode_rng.rngs[row] for row, _ in seeds]
    for state, (row, seed) in zip(states, seeds, strict=True):
        state.seed(seed)
        task._episode_seed[row] = seed
    shared = [torch.default_generator]
    shared += [torch.cuda.default_generators[rows.device.index]] if rows.is_cuda else []
    for generator in shared:
        generator.manual_seed(seeds[0][1])
    before = [generator.get_state() for generator in shared]
    alone = len(seeds) == 1  # Then every draw, split or not, is as in ManiSkill's own reset.
    own = shared[:1] if alone else [torch.Generator().manual_seed(seed) for _, seed in seeds]

    draws: list[_Draw] = []
    task._episode_rng = _NumpyDraws(states, draws)
    try:
        with _TorchDraws(own, draws):
            initialize(rows)
    finally:
        task._episode_rng = states[-1]
    unseen = not all(map(torch.equal, before, (generator.get_state() for generator in shared)))
    return [*draws, None] if unseen and not alone else draws


class _TorchDraws(TorchFunctionMode):
    def __init__(self, generators: Sequence[torch.Generator], draws: list[_Draw]) -> None:
        super().__init__()
        self._generators, self._draws = generators, draws

    def __torch_function__(
        self, func: Any, types: Any, args: Any = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        options = dict(kwargs or {})
        if func not in (torch.rand, torch.randn, torch.randint) or options.get("generator"):
            return func(*args, **options)
        if "size" in options:
            bounds, size = args, options.pop("size")
        elif isinstance(args[-1], Sequence):
            *bounds, size = args
        else:
            bounds, size = (), args
        if tuple(size[:1]) != (len(self._generators),):
            self._draws.append(None)
            return func(*args, **kwargs or {})
        self._draws.append((func.__name__, tuple(size[1:])))
        device = torch.empty(0, device=options.get("device")).device
        draw = partial(func, *bounds, **options | {"size": (1, *size[1:]), "device": "cpu"})
        return torch.cat([draw(generator=own) for own in self._generators]).to(device)


class _NumpyDraws:
    """In place of a task's `_episode_rng`."""

    def __init__(self, states: Sequence[np.random.RandomState], draws: list[_Draw]) -> None:
        self._states, self._draws = states, draws

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def draw(*args: Any, **kwargs: Any) -> Any:
            at = _NUMPY_SIZE_AT.get(name)
            size = None if at is None else args[at] if len(args) == at + 1 else kwargs.get("size")
            shape = () if size is None else tuple(np.atleast_1d(size).tolist())
            if shape[:1] != (len(self._states),):
                self._draws.append(None)
                return getattr(self._states[0], name)(*args, **kwargs)
            self._draws.append((name, shape[1:]))
            options = kwargs | {"size": (1, *shape[1:])}
            return np.concatenate([getattr(s, name)(*args[:at], **options) for s in self._states])

        return draw
