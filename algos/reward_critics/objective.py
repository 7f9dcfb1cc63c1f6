"""Teaching a critic, as an Objective of the supervised loop.

One loss serves every kind of label: Bradley and Terry's, on which of two frames is further along.
A teacher says 0 or 1, a clock R / (R + R') of what remains at each, and a wrong instruction 1/2.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from algos.optim import Terms, summed
from algos.reward_critics.datasets import CriticDataset
from algos.reward_critics.labels import LabelledClip
from algos.supervised.trainer import Objective
from vla import memory
from vla.critics.network import CriticNetwork
from vla.critics.trained import batches
from vla.errors import HoneError
from vla.policy import Tensors, join, moved, take

_LEFT_AT_THE_END = 0.02
"""Of a clock, so that its logarithm is finite."""
_TOLD = 0.25
"""The share of the examples that is shown a reference."""
_NEAR_MISS = 4.0
"""How much more often the last two frames before a success are drawn than other negatives."""
_AT_ONCE = 16
_WRONG_STREAM = 8


@dataclass(frozen=True)
class PreferencePairs:
    """P pairs of frames, each of one training take."""

    places: Tensor
    """[P, 3]: the take, and its two frames."""
    second: Tensor
    """[P]: the chance that the second is further along."""


@dataclass(frozen=True)
class PairBatch:
    rows: Tensor
    """The first frames of P pairs, their second frames, and frames to be called done or not."""
    second: Tensor
    """[P]."""
    done: Tensor
    told: Tensor
    """The places in `rows` that are shown a reference."""
    references: Tensor
    """[told, K]: the rows of each one's."""


class RewardCriticObjective(Objective):
    def __init__(
        self,
        network: CriticNetwork,
        material: CriticDataset,
        wrong: float,
        seed: int,
        preferences: PreferencePairs | None = None,
    ) -> None:
        """The frozen part runs once, here. Row N + n is frame n under a wrong instruction."""
        super().__init__()
        self.network, self._preferences = network, preferences
        self._table, labels = _tabulate(network, material, bool(wrong), seed)
        self._labels, self._count = labels, len(labels["take"])
        self._wrong = wrong * (labels["wrong_task"] >= 0)
        sizes = labels["take"].bincount()
        self._firsts, self._sizes = sizes.cumsum(0) - sizes, sizes
        timed, done = labels["clock"].isfinite(), labels["done"]
        self._timed = timed & (sizes[labels["take"]] > 1)
        soon = torch.stack([(done == 1).roll(-ahead) for ahead in (1, 2, 3)]).any(0)
        self._negatives = (done == 0) * (1 + (_NEAR_MISS - 1) * (soon & timed))
        if network.config.progress and not (preferences or self._timed.any()):
            raise HoneError("No success has two frames, so there is no progress to learn.")
        if not self._negatives.any():
            raise HoneError("No frame shows the task undone. Add failures, or longer episodes.")
        network.sight.fit_statistics(take(self._table, torch.arange(self._count)))

    def draw(self, size: int) -> PairBatch:
        count, labels = self._count, self._labels
        first, second, target = self._pairs(size * self.network.config.progress)
        wrong = torch.rand(len(first)) < self._wrong[first]
        positives = _drawn(labels["done"] == 1, size // 2)
        mistaken = torch.rand(len(positives)) < self._wrong[positives]
        negatives = _drawn(self._negatives, size // 2)
        rows = torch.cat([first, second, positives, negatives])
        shifted = torch.cat([wrong, wrong, mistaken, torch.zeros_like(mistaken)])
        luck = torch.rand(len(first))
        told = torch.cat([luck, luck, torch.rand(2 * len(positives))]) < _TOLD
        return PairBatch(
            rows + count * shifted,
            torch.where(wrong, 0.5, target),
            torch.cat([~mistaken, torch.zeros_like(mistaken)]).float(),
            *self._references(rows, shifted, told),
        )

    def forward(self, batch: PairBatch) -> Terms:
        network, pairs = self.network, len(batch.second)
        wanted, places = torch.cat([batch.rows, batch.references.flatten()]).unique(
            return_inverse=True
        )
        encoded = network.sight.augment(moved(take(self._table, wanted), network.device))
        embedded = network.embed(encoded).index_select(0, places.to(network.device))
        own, shown = embedded[: len(batch.rows)], embedded[len(batch.rows) :]
        if len(told := batch.told.to(own.device)):
            hints = network.attend_to_reference(
                own[told], shown.unflatten(0, batch.references.shape)
            )
            own = own.index_add(0, told, hints)
        remains, logits = network(own)
        terms = {"done": summed(order_loss(logits[2 * pairs :], batch.done), weight=0.25)}
        if pairs:
            gains = remains[:pairs] - remains[pairs : 2 * pairs]
            terms["order"] = summed(order_loss(gains, batch.second))
        return terms

    def _pairs(self, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Half are neighbours. Each is as likely as its reverse."""
        if self._preferences:
            picked = torch.randint(len(self._preferences.second), (size,))
            number, one, other = self._preferences.places[picked].unbind(1)
            return (
                self._firsts[number] + one,
                self._firsts[number] + other,
                self._preferences.second[picked],
            )
        first = _drawn(self._timed, size)
        begin, length = (own[self._labels["take"][first]] for own in (self._firsts, self._sizes))
        near = (first - begin + 2 * torch.randint(2, (size,)) - 1).clamp(min=0).minimum(length - 1)
        anywhere = (torch.rand(size) * length).long()
        second = begin + torch.where(torch.rand(size) < 0.5, near, anywhere)
        return first, second, order_target(*self._labels["clock"][torch.stack([first, second])])

    def _references(self, rows: Tensor, wrong: Tensor, told: Tensor) -> tuple[Tensor, Tensor]:
        """One success of each task serves a whole batch, but for its own frames."""
        labels, frames = self._labels, self.network.config.reference_frames
        successes = self._timed[self._firsts].nonzero()[:, 0]
        successes = successes[torch.randperm(len(successes))]
        chosen = torch.full(
            (int(labels["task"].max().maximum(labels["wrong_task"].max())) + 1,), -1
        )
        chosen.scatter_reduce_(
            0, labels["task"][self._firsts[successes]], torch.arange(len(successes)), "amax"
        )
        place = chosen[torch.where(wrong, labels["wrong_task"][rows], labels["task"][rows])]
        number = torch.cat([successes, torch.tensor([-1])])[place]
        places = (told & (place >= 0) & (number != labels["take"][rows]) & bool(frames)).nonzero()[
            :, 0
        ]
        along = torch.linspace(0, 1, frames) * (self._sizes[number[places], None] - 1)
        return places, self._firsts[number[places], None] + along.round().long()


def order_target(before: Tensor, after: Tensor) -> Tensor:
    """The label of two frames by their clocks. It is 1 / (2 - c), for VLAC's signed progress c."""
    left, then = (1 + _LEFT_AT_THE_END - clock for clock in (before, after))
    return left / (left + then)


def order_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy less the target's own entropy, so that a perfect answer costs nothing."""
    target = target.to(logits)
    floor = -torch.xlogy(target, target) - torch.xlogy(1 - target, 1 - target)
    return binary_cross_entropy_with_logits(logits, target, reduction="none") - floor


def batched(takes: Iterator[LabelledClip]) -> Iterator[list[LabelledClip]]:
    while some := list(islice(takes, _AT_ONCE)):
        yield some


def _drawn(weights: Tensor, size: int) -> Tensor:
    return torch.multinomial(weights.float(), size, True) if size else torch.zeros(0).long()


def _tabulate(
    network: CriticNetwork, material: CriticDataset, wrong: bool, seed: int
) -> tuple[Tensors, Tensors]:
    random, tasks = (
        np.random.default_rng((seed, _WRONG_STREAM)),
        {t: n for n, t in enumerate(material.paraphrases)},
    )
    halves: tuple[list[Tensors], list[Tensors]] = [], []
    labels: list[Tensors] = []
    room = memory.available(cpu := torch.device("cpu")) // 3  # They are joined, and picked from.
    for takes in batched(material.clips("train")):
        others = [
            material.wrong(t, random) if wrong and t.success is not False else None for t in takes
        ]
        words = [o[1] if o else t.clip.instruction for t, o in zip(takes, others, strict=True)]
        clips, asked = [own.clip for own in takes], words if wrong and len(tasks) > 1 else None
        for shown in batches(network.spec.cameras, clips, network.device, asked):
            for half, part in zip(halves, network.sight.encode(*shown), strict=False):
                half.append(moved(part, cpu))
                room -= sum(tensor.nbytes for tensor in part.values())
        if room < 0:
            raise HoneError(
                f"The frames of {len(labels)} of the {len(material.splits['train'])} episodes "
                "fill the memory. Raise seconds, lower read.image_size, or train on fewer."
            )
        for own, other in zip(takes, others, strict=True):
            whole = {
                "take": len(labels),
                "task": tasks[own.task],
                "wrong_task": tasks[other[0]] if other else -1,
            }
            clock = np.full_like(own.done, np.nan) if own.clock is None else own.clock
            labels.append({k: torch.full((len(clock),), v) for k, v in whole.items()})
            labels[-1] |= {"clock": torch.from_numpy(clock), "done": torch.from_numpy(own.done)}
    return join([*halves[0], *halves[1]]), join(labels)
