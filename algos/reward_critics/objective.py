"""The reward critic's loss, as an Objective of the supervised trainer.

One Bradley-Terry loss, on which of two frames is further along, serves every kind of label. The
target is a teacher's 0 or 1, R / (R + R') of the remaining time, or 1/2 for a wrong instruction.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from algos.optim import Terms, loss_term
from algos.reward_critics.datasets import CriticDataset
from algos.reward_critics.labels import LabelledClip
from algos.supervised.trainer import SupervisedObjective
from vla import memory
from vla.critics.network import CriticNetwork
from vla.critics.trained import batches
from vla.errors import HoneError
from vla.policy import Tensors, join, moved, take

_MIN_REMAINING = 0.02
"""Added to the remaining progress, so that its logarithm is finite."""
_CONDITIONED = 0.25
"""The fraction of the examples that are conditioned on a reference episode."""
_NEAR_MISS = 4.0
"""How much more often the last two frames before a success are drawn than other negatives."""
_CLIPS_PER_BATCH = 16
_WRONG_STREAM = 8


@dataclass(frozen=True)
class PreferencePairs:
    """P pairs of frames, each from one training clip."""

    indices: Tensor
    """[P, 3]: the indices of the clip and of its two frames."""
    second: Tensor
    """[P]: the probability that the second is further along."""


@dataclass(frozen=True)
class PairBatch:
    rows: Tensor
    """Table rows: the first frames of P pairs, their second frames, and frames to classify."""
    second: Tensor
    """[P]: the target probability that the second frame is further along."""
    done: Tensor
    conditioned: Tensor
    """The indices in `rows` that are conditioned on a reference."""
    references: Tensor
    """[conditioned, K]: the table rows of each one's reference."""


class RewardCriticObjective(SupervisedObjective):
    def __init__(
        self,
        network: CriticNetwork,
        dataset: CriticDataset,
        wrong: float,
        seed: int,
        preferences: PreferencePairs | None = None,
    ) -> None:
        """The frozen part runs once, here. Row N + n is frame n under a wrong instruction."""
        super().__init__()
        self.network, self._preferences = network, preferences
        self._table, labels = _tabulate(network, dataset, bool(wrong), seed)
        self._labels, self._count = labels, len(labels["clip"])
        self._wrong = wrong * (labels["wrong_task"] >= 0)
        sizes = labels["clip"].bincount()
        self._firsts, self._sizes = sizes.cumsum(0) - sizes, sizes
        timed, done = labels["progress"].isfinite(), labels["done"]
        self._timed = timed & (sizes[labels["clip"]] > 1)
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
        positives = _sample(labels["done"] == 1, size // 2)
        mistaken = torch.rand(len(positives)) < self._wrong[positives]
        negatives = _sample(self._negatives, size // 2)
        rows = torch.cat([first, second, positives, negatives])
        shifted = torch.cat([wrong, wrong, mistaken, torch.zeros_like(mistaken)])
        u = torch.rand(len(first))
        conditioned = torch.cat([u, u, torch.rand(2 * len(positives))]) < _CONDITIONED
        return PairBatch(
            rows + count * shifted,
            torch.where(wrong, 0.5, target),
            torch.cat([~mistaken, torch.zeros_like(mistaken)]).float(),
            *self._references(rows, shifted, conditioned),
        )

    def forward(self, batch: PairBatch) -> Terms:
        network, pairs = self.network, len(batch.second)
        wanted, places = torch.cat([batch.rows, batch.references.flatten()]).unique(
            return_inverse=True
        )
        encoded = network.sight.augment(moved(take(self._table, wanted), network.device))
        embedded = network.embed(encoded).index_select(0, places.to(network.device))
        features, reference = embedded[: len(batch.rows)], embedded[len(batch.rows) :]
        if len(conditioned := batch.conditioned.to(features.device)):
            reference = reference.unflatten(0, batch.references.shape)
            context = network.attend_to_reference(features[conditioned], reference)
            features = features.index_add(0, conditioned, context)
        remaining, logits = network(features)
        terms = {"done": loss_term(order_loss(logits[2 * pairs :], batch.done), weight=0.25)}
        if pairs:
            gains = remaining[:pairs] - remaining[pairs : 2 * pairs]
            terms["order"] = loss_term(order_loss(gains, batch.second))
        return terms

    def _pairs(self, size: int) -> tuple[Tensor, Tensor, Tensor]:
        """Half are neighbours. Each is as likely as its reverse."""
        if self._preferences:
            picked = torch.randint(len(self._preferences.second), (size,))
            number, one, other = self._preferences.indices[picked].unbind(1)
            begin = self._firsts[number]
            return begin + one, begin + other, self._preferences.second[picked]
        first = _sample(self._timed, size)
        begin, length = (x[self._labels["clip"][first]] for x in (self._firsts, self._sizes))
        near = (first - begin + 2 * torch.randint(2, (size,)) - 1).clamp(min=0).minimum(length - 1)
        anywhere = (torch.rand(size) * length).long()
        second = begin + torch.where(torch.rand(size) < 0.5, near, anywhere)
        return first, second, order_target(*self._labels["progress"][torch.stack([first, second])])

    def _references(self, rows: Tensor, wrong: Tensor, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """One success of each task is the whole batch's reference, except for its own frames."""
        labels, frames = self._labels, self.network.config.reference_frames
        successes = self._timed[self._firsts].nonzero()[:, 0]
        successes = successes[torch.randperm(len(successes))]
        tasks = int(labels["task"].max().maximum(labels["wrong_task"].max())) + 1
        chosen = torch.full((tasks,), -1)
        chosen.scatter_reduce_(
            0, labels["task"][self._firsts[successes]], torch.arange(len(successes)), "amax"
        )
        place = chosen[torch.where(wrong, labels["wrong_task"][rows], labels["task"][rows])]
        number = torch.cat([successes, torch.tensor([-1])])[place]
        usable = wanted & (place >= 0) & (number != labels["clip"][rows]) & bool(frames)
        places = usable.nonzero()[:, 0]
        along = torch.linspace(0, 1, frames) * (self._sizes[number[places], None] - 1)
        return places, self._firsts[number[places], None] + along.round().long()


def order_target(before: Tensor, after: Tensor) -> Tensor:
    """The target for two progress labels. It is 1 / (2 - c), for VLAC's signed progress c."""
    left, then = (1 + _MIN_REMAINING - progress for progress in (before, after))
    return left / (left + then)


def order_loss(logits: Tensor, target: Tensor) -> Tensor:
    """Cross-entropy less the target's own entropy, so that a perfect answer costs nothing."""
    target = target.to(logits)
    floor = -torch.xlogy(target, target) - torch.xlogy(1 - target, 1 - target)
    return binary_cross_entropy_with_logits(logits, target, reduction="none") - floor


def batched(clips: Iterator[LabelledClip]) -> Iterator[list[LabelledClip]]:
    while batch := list(islice(clips, _CLIPS_PER_BATCH)):
        yield batch


def _sample(weights: Tensor, size: int) -> Tensor:
    return torch.multinomial(weights.float(), size, True) if size else torch.zeros(0).long()


def _tabulate(
    network: CriticNetwork, dataset: CriticDataset, wrong: bool, seed: int
) -> tuple[Tensors, Tensors]:
    random = np.random.default_rng((seed, _WRONG_STREAM))
    tasks = {task: number for number, task in enumerate(dataset.paraphrases)}
    halves: tuple[list[Tensors], list[Tensors]] = [], []
    labels: list[Tensors] = []
    free = memory.available(cpu := torch.device("cpu")) // 3  # They are joined, and picked from.
    for batch in batched(dataset.clips("train")):
        others = [
            dataset.other_task(t, random) if wrong and t.success is not False else None
            for t in batch
        ]
        words = [o[1] if o else t.clip.instruction for t, o in zip(batch, others, strict=True)]
        clips, asked = [item.clip for item in batch], words if wrong and len(tasks) > 1 else None
        for inputs in batches(network.spec.cameras, clips, network.device, asked):
            for half, part in zip(halves, network.sight.encode(*inputs), strict=False):
                half.append(moved(part, cpu))
                free -= sum(tensor.nbytes for tensor in part.values())
        if free < 0:
            raise HoneError(
                f"The frames of {len(labels)} of the {len(dataset.splits['train'])} episodes "
                "fill the memory. Raise seconds, lower read.image_size, or train on fewer."
            )
        for item, other in zip(batch, others, strict=True):
            ids = {
                "clip": len(labels),
                "task": tasks[item.task],
                "wrong_task": tasks[other[0]] if other else -1,
            }
            progress = np.full_like(item.done, np.nan) if item.progress is None else item.progress
            labels.append({k: torch.full((len(progress),), v) for k, v in ids.items()})
            labels[-1] |= {"progress": torch.tensor(progress), "done": torch.tensor(item.done)}
    return join([*halves[0], *halves[1]]), join(labels)
