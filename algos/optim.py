"""Loss terms, and the gradient step that every training loop shares."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated

import numpy as np
import torch
from torch import Tensor, nn

from algos.soap import Soap
from algos.strategy import Strategy, full_tensor, is_sharded, local_tensor, sharded_like
from vla.config import Bound, NonNegative, Positive
from vla.errors import HoneError
from vla.policy import Tensors
from vla.transfer import constant

WARMUP = 30
"""SOAP's learning-rate warm-up in steps, for weights that are trained already."""
MAX_SKIPS = 20
"""Non-finite steps in a row after which training stops."""


@dataclass(frozen=True)
class Term:
    """One term of a loss, as a sum and a count, so that micro-batches and learners add up."""

    total: Tensor
    count: Tensor
    weight: float = 1.0
    """Its coefficient in the loss. With 0 it is only logged."""

    @property
    def mean(self) -> Tensor:
        return self.total / self.count.clamp(min=1e-12)


Terms = dict[str, Term]


def loss_term(values: Tensor, weights: Tensor | None = None, weight: float = 1.0) -> Term:
    """The mean of `values` by `weights`, with the coefficient `weight`. Weights of 0 mask NaN."""
    if weights is None:
        return Term(values.sum(), values.new_full((), values.numel()), weight)
    weights = weights.expand_as(values)
    return Term((torch.where(weights > 0, values, 0) * weights).sum(), weights.sum(), weight)


def means(terms: Sequence[Term]) -> float:
    """The mean of their means."""
    totals, counts = (
        torch.stack(x) for x in zip(*((t.total, t.count) for t in terms), strict=True)
    )
    return (totals / counts.clamp(min=1e-12)).mean().item()


def require_shape(value: object, shape: Sequence[int], what: str) -> Tensor:
    """`value`, which a user's code returned. A wrong shape could broadcast in silence."""
    if not isinstance(value, Tensor) or value.shape != tuple(shape):
        got = f"one of {list(value.shape)}" if isinstance(value, Tensor) else f"{value!r:.80}"
        raise HoneError(
            f"{what} must be a tensor of shape {list(shape)}, not {got}. See docs/algorithms.md."
        )
    return value


def zeroed(terms: Terms) -> Terms:
    """`terms` times 0. A learner with no rows must still join the backward pass."""
    return {name: Term(0 * term.total, 0 * term.count, term.weight) for name, term in terms.items()}


def reduce_terms(parts: Sequence[Terms], strategy: Strategy) -> Terms:
    """The Terms of a whole batch, without their graph, from each learner's `parts` of it."""
    table = [
        [x.detach() for term in part.values() for x in (term.total, term.count)] for part in parts
    ]
    sums = strategy.sum(torch.stack([torch.stack(row) for row in table]).sum(0)).view(-1, 2)
    return {
        name: Term(total, count, term.weight)
        for (name, term), (total, count) in zip(parts[0].items(), sums, strict=True)
    }


_Beta = Annotated[float, Bound(lambda x: 0 <= x < 1, "0 or more, and below 1")]


@dataclass
class AdamConfig:
    betas: tuple[_Beta, _Beta] = (0.9, 0.99)
    """Decay rates of the gradient's first and second moments."""
    eps: Annotated[float, Positive] = 1e-8
    """Added to the root of the second moment."""
    weight_decay: Annotated[float, NonNegative] = 0.0
    """Decoupled weight decay, as in AdamW."""
    bfloat16: tuple[str, ...] = ()
    """Patterns of the names of policy weights that are rounded to bfloat16 after each step. That
    loses most small steps, as in a published run that kept no float32 copy of them."""

    def rounded(self, weights: Tensors) -> list[Tensor]:
        names: set[str] = set()
        for pattern in self.bfloat16:
            if not (found := {name for name in weights if fnmatchcase(name, pattern)}):
                raise HoneError(
                    f"algo.adam.bfloat16: no trainable weight matches {pattern!r}. Their names "
                    f"are like {next(iter(weights))}. To round none, set algo.adam.bfloat16=[]."
                )
            names |= found
        return [weight for name, weight in weights.items() if name in names]


class Optimizer:
    """Adam over named groups of parameters, each with its learning rate and gradient clip."""

    def __init__(
        self,
        groups: Mapping[str, Iterable[Tensor]],
        max_grad_norm: float,
        strategy: Strategy | None = None,
        *,
        precondition: bool = False,
        warmup: int = 1,
        settings: AdamConfig | None = None,
        rounded: Sequence[Tensor] = (),
    ) -> None:
        """With `precondition` it is SOAP, whose learning rate rises over `warmup` steps."""
        listed = {name: list(group) for name, group in groups.items()}
        self._groups = [{"name": name, "params": group} for name, group in listed.items()]
        if precondition and any(is_sharded(p) for group in listed.values() for p in group):
            raise HoneError(
                "SOAP needs whole weights. Use cluster.strategy=ddp, or optimizer=adam."
            )
        own, self._rounded = settings or AdamConfig(), rounded
        adam = partial(
            torch.optim.AdamW,
            betas=own.betas,
            eps=own.eps,
            weight_decay=own.weight_decay,
            fused=True,
        )
        self._adam = Soap(self._groups, warmup=warmup) if precondition else adam(self._groups)
        self._max_grad_norm, self._strategy = max_grad_norm, strategy or Strategy()
        self._skips = 0

    def accumulate(self, parts: Sequence[Callable[[], Terms]], counts: Tensors) -> Terms:
        """Take the gradient of a batch, given this learner's `parts` of it, and return its Terms.

        Each part's graph is freed before the next, so the `counts` of all these parts must be
        known beforehand, for each Term that has a weight. A batch of one part needs none.
        """
        self._adam.zero_grad()
        if counts:
            totals = self._strategy.sum(torch.stack(list(counts.values())))
            counts = dict(zip(counts, totals, strict=True))
        done: list[Terms] = []

        def loss(part: Callable[[], Terms]) -> Tensor:
            terms = part()
            done.append({n: Term(t.total.detach(), t.count, t.weight) for n, t in terms.items()})
            used = {name: term for name, term in terms.items() if term.weight}
            totals = torch.stack([term.total for term in used.values()])
            sizes = torch.stack([counts.get(name, term.count) for name, term in used.items()])
            weights = constant([term.weight for term in used.values()], totals)
            return (weights * (totals / sizes.clamp(min=1e-12))).sum()

        for number, part in enumerate(parts, 1):
            self._strategy.backward(partial(loss, part), last=number == len(parts))
        return reduce_terms(done, self._strategy)

    def apply(self, terms: Terms, rates: Mapping[str, float]) -> bool:
        """Step at the learning `rates`. If a loss or gradient is not finite, skip: False."""
        checked = [term.total for term in terms.values() if term.weight]
        for group in self._adam.param_groups:
            group["lr"] = rates[group["name"]]
            if learning := [p for p in group["params"] if p.grad is not None]:
                norm = torch.nn.utils.clip_grad_norm_(learning, self._max_grad_norm)
                checked.append(full_tensor(norm))
        if torch.stack(checked).isfinite().all():
            self._adam.step()
            for weight in (local_tensor(p) for p in self._rounded if p.grad is not None):
                weight.copy_(weight.bfloat16())
            self._skips = 0
            return True
        self._skips += 1
        if self._skips >= MAX_SKIPS:
            raise HoneError(
                f"The loss was not finite {MAX_SKIPS} times in a row; none of those steps was "
                "applied. Check the rewards and the data for NaN, or lower the learning rate."
            )
        return False

    def state_dict(self) -> Tensors:
        state = self._adam.state_dict()["state"]
        moments = {
            f"{i}.{key}": value for i, entries in state.items() for key, value in entries.items()
        }
        return {**moments, "skips": torch.tensor(self._skips)}

    def load_state_dict(self, tensors: Tensors) -> None:
        self._adam.state.clear()  # Or the device would hold two sets of moments.
        state: dict[int, Tensors] = {}
        parameters = [p for group in self._adam.param_groups for p in group["params"]]
        for name, value in tensors.items():
            if name != "skips":
                index, key = name.split(".")
                if int(index) >= len(parameters):
                    raise HoneError(
                        "This run began with more trainable weights, so its optimiser cannot "
                        "resume. Start a new run from it, with checkpoint= and another out=."
                    )
                like = parameters[int(index)]
                copy = value.clone() if key == "step" else sharded_like(like, value)
                state.setdefault(int(index), {})[key] = copy
        self._adam.load_state_dict({**self._adam.state_dict(), "state": state})
        self._skips = int(tensors["skips"])


@contextmanager
def unfrozen(module: nn.Module) -> Iterator[None]:
    """Make a module trainable inside the block. Everywhere else it is frozen."""
    module.requires_grad_(True).train()
    try:
        yield
    finally:
        module.requires_grad_(False).eval().zero_grad()


@contextmanager
def seeded(*key: int) -> Iterator[None]:
    """Torch's random numbers inside the block depend on `key` alone.

    Every update runs in such a block, so a resumed run needs no saved generator.
    """
    gpus = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    with torch.random.fork_rng(range(gpus)):
        # For each kind of device that is not in use, torch.manual_seed formats a whole traceback.
        generators = torch if torch.cuda.is_available() else torch.default_generator
        generators.manual_seed(int(np.random.SeedSequence(key).generate_state(1, np.uint64)[0]))
        yield
