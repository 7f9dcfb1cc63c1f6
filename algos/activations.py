"""Measures what a policy's forward and backward passes hold, on one row and on two."""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from vla.families.family import Family
from vla.observation import Observation
from vla.policy import Policy, Tensors

_PRODUCTS = {torch.ops.aten.mm.default, torch.ops.aten.addmm.default}


class _Moment(NamedTuple):
    """A stretch of a pass, which is the same for a batch of any size."""

    layer: int
    """The module whose weights were last read."""
    gradients: int
    """The bytes of the gradients that are complete."""


@dataclass(frozen=True)
class Pass:
    """The most bytes that each moment of a pass held, for one row and for two.

    A moment's bytes are linear in the rows. The whole pass's peak is not: with few rows it is where
    the largest weight is cast or gets its gradient, and with many where the activations are widest.
    """

    one: dict[_Moment, int]
    two: dict[_Moment, int]

    def peak(self, rows: int, *, with_gradients: bool = False) -> int:
        peaks = [0]
        for moment in self.one.keys() & self.two.keys():
            one, each = self.one[moment], max(self.two[moment] - self.one[moment], 0)
            peaks.append(one + (rows - 1) * each + moment.gradients * with_gradients)
        return max(peaks)

    @property
    def gradients(self) -> int:
        """The bytes of the weights that it gave a gradient."""
        return max((moment.gradients for moment in self.two), default=0)


@dataclass(frozen=True)
class Footprint:
    frames: int
    encoded: int
    trace: int
    """These three are the bytes of one decision."""
    encoding: Pass
    acting: Pass
    learning: Pass
    """`score`, and its backward pass."""


def footprint(policy: Policy, observation: Observation) -> Footprint:
    """From one `observation`. No gradient is kept, so it needs far less room than training."""
    (one, _), (two, kept) = (_run(policy, Observation.join([observation] * n)) for n in (1, 2))
    frames, encoded, trace = (sum(tensor.nbytes for tensor in part.values()) // 2 for part in kept)
    return Footprint(frames, encoded, trace, *map(Pass, one, two))


def _run(policy: Policy, seen: Observation) -> tuple[list[dict[_Moment, int]], list[Tensors]]:
    with torch.no_grad(), _AllocationTracker(policy) as acting:
        encoded = policy.encode(seen)
        encoding = dict(acting.peaks)
        noise = torch.zeros(len(seen), *policy.noise_shape, device=policy.device)
        trace = policy.sample(encoded, noise, explore=True).trace
    with _AllocationTracker(policy) as learning, learning.counting(policy.trainable().values()):
        # A minibatch is a copy of its rows.
        score = policy.score(*({k: v.clone() for k, v in own.items()} for own in (encoded, trace)))
        if (loss := score.log_prob.sum() + score.entropy.sum()).requires_grad:
            del score
            loss.backward()
    return [encoding, acting.peaks, learning.peaks], [seen.images, encoded, trace]


class _AllocationTracker(TorchDispatchMode):
    """Follows the bytes of the tensors that are made inside the block, and are still alive."""

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        self._layers = {
            id(weight.untyped_storage()): number
            for number, module in enumerate(policy.modules())
            for weight in module.parameters(recurse=False)
        }
        self._known = self._layers.keys() | {id(b.untyped_storage()) for b in policy.buffers()}
        self._alive, self._moment = 0, _Moment(0, 0)
        self.peaks: dict[_Moment, int] = {}
        # A CPU would take minutes over a published model. It keeps no results, so zeros will do.
        self._skips_products = isinstance(policy, Family) and policy.device.type == "cpu"

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Nothing here is compiled, and importing the compiler takes a second.

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        for given in _tensors(args):
            if (key := id(given.untyped_storage())) in self._layers:
                self._moment = self._moment._replace(layer=self._layers[key])
        if self._skips_products and func in _PRODUCTS:
            result = args[-1].new_zeros(len(args[-2]), args[-1].shape[1])
        else:
            result = func(*args, **kwargs or {})
        for made in _tensors(result):
            if id(storage := made.untyped_storage()) not in self._known:
                self._known.add(id(storage))
                self._alive += storage.nbytes()
                weakref.finalize(storage, self._forget, id(storage), storage.nbytes())
        self._note()
        return result

    @contextmanager
    def counting(self, parameters: Iterable[Tensor]) -> Iterator[None]:
        """Each of their gradients is counted as soon as it is complete, and then dropped."""
        with ExitStack() as hooks:
            for parameter in parameters:
                hooks.enter_context(parameter.register_post_accumulate_grad_hook(self._drop))
            yield

    def _drop(self, parameter: Tensor) -> None:
        parameter.grad = None
        self._moment = self._moment._replace(gradients=self._moment.gradients + parameter.nbytes)
        self._note()

    def _note(self) -> None:
        self.peaks[self._moment] = max(self.peaks.get(self._moment, 0), self._alive)

    def _forget(self, key: int, size: int) -> None:
        self._known.remove(key)
        self._alive -= size


def _tensors(values: object) -> list[Tensor]:
    listed = values if isinstance(values, tuple | list) else [values]
    return [value for value in listed if isinstance(value, Tensor)]
