"""Several cores for a small network: whole tasks on a pool, with one thread for each operation.

Torch's own threads meet after every operation. A small network has thousands of those a second, so
they gain little, and wait for milliseconds each time that another process has one of the cores.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from itertools import chain, islice
from typing import Any, TypeVar

import torch
from torch import Tensor

T = TypeVar("T")
Branch = Callable[[Tensor], Sequence[Tensor]]
_POOL: ContextVar[ThreadPoolExecutor | None] = ContextVar("pool", default=None)


@contextmanager
def task_threads(cores: int) -> Iterator[None]:
    """Inside the block, this thread's `run_tasks` has that many cores, and torch has one."""
    before, alone = torch.get_num_threads(), partial(torch.set_num_threads, 1)
    with ThreadPoolExecutor(max(cores - 1, 1), "task", alone) as pool:
        token = _POOL.set(pool if cores > 1 else None)
        alone()
        try:
            yield
        finally:
            _POOL.reset(token)
            torch.set_num_threads(before)


def run_tasks(tasks: Sequence[Callable[[], T]]) -> list[T]:
    """Their results. They must be independent, and draw no random numbers.

    This thread takes any task that no other has begun, so it never waits for one to get a core.
    """
    if (pool := _POOL.get()) is None:
        return [task() for task in tasks]
    with_grad = torch.is_grad_enabled()

    def elsewhere(number: int) -> T:
        with torch.set_grad_enabled(with_grad):
            return tasks[number]()

    futures = {n: pool.submit(elsewhere, n) for n in range(len(tasks) - 1, 0, -1)}
    here = {n: task() for n, task in enumerate(tasks) if not n or futures[n].cancel()}
    return [here[n] if n in here else futures[n].result() for n in range(len(tasks))]


def run_branches(branches: Sequence[Branch], inputs: Sequence[Tensor]) -> list[Sequence[Tensor]]:
    """`run_tasks` for parts of a network that share no weights, in the backward pass too."""
    learns = torch.is_grad_enabled() and all(own.requires_grad for own in inputs)
    if _POOL.get() is None or not learns:
        return _each(branches, inputs)
    sizes: list[int] = []
    flat = iter(_Branches.apply(branches, sizes, *inputs))
    return [[*islice(flat, size)] for size in sizes]


def _each(branches: Sequence[Branch], inputs: Sequence[Tensor]) -> list[Sequence[Tensor]]:
    return run_tasks([partial(branch, own) for branch, own in zip(branches, inputs, strict=True)])


class _Branches(torch.autograd.Function):
    """Autograd would go back through one branch after another, so each has a graph of its own."""

    @staticmethod
    def forward(ctx: Any, branches: Sequence[Branch], sizes: list[int], *inputs: Tensor) -> Any:
        ctx.inputs = [own.detach().requires_grad_() for own in inputs]
        with torch.enable_grad():
            ctx.outputs = _each(branches, ctx.inputs)
        sizes += map(len, ctx.outputs)
        return tuple(own.detach() for own in chain(*ctx.outputs))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        flat, back = iter(gradients), torch.autograd.backward
        run_tasks([partial(back, own, [*islice(flat, len(own))]) for own in ctx.outputs])
        return None, None, *(own.grad for own in ctx.inputs)
