"""Behaviour cloning (BC): predict the chunk of actions that followed each frame."""

import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Annotated, Literal

import numpy as np
import torch
from torch import Tensor

from algos.feature_cache import EpisodeEncoder, FeatureCache, Features
from algos.optim import Terms, loss_term, zeroed
from algos.strategy import Strategy
from algos.supervised.augmentation import Augmentation
from algos.supervised.dataset_split import with_lazy_frames
from algos.supervised.trainer import FitConfig, SupervisedObjective
from vla.config import IF_SET, Fraction, NonNegative, Positive, Texts
from vla.data.columns import returns_to_go
from vla.data.episode import Episode, Source
from vla.data.observations import observable_steps, observations_at
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import EARLIER, Policy, Tensors, join, moved, take

_PIXELS_AT_ONCE = 2**24
"""In bytes. An encoder makes several copies of them, as floats."""
READ_AT_ONCE = 20_000
"""Frames. A dataset with no more is read before training, so that any damage shows at once."""
_PLACES = 32
"""The most bytes that it takes to know where a frame's features are."""
_ROWS = ("first", "last")
Batch = tuple[Features, Tensors]
Variation = Callable[[Observation], Observation]


@dataclass
class CloningSettings(FitConfig):
    augmentation: Augmentation | None = field(default=None, kw_only=True)
    """Crops and colour jitter. It is on for a new policy with a pretrained ResNet, on a dataset."""
    ema: Annotated[float, Fraction] = field(default=0.0, kw_only=True)
    """End on an exponential moving average of the weights, over about this share of the steps."""
    weights: tuple[Annotated[float, Positive], ...] = field(default=(), kw_only=True)
    """A weight for each `src`: its share of a batch, however small it is. By default every frame
    counts the same."""


@dataclass
class ImitationConfig(CloningSettings):
    demos_per_task: Annotated[int, Positive] = 2
    """Successful episodes taken from the scripted expert, unless `src` gives some."""
    stride: Annotated[int, Positive] = 1
    """Steps from one frame of the expert's to the next. More than 1 saves time and memory."""
    optimizer: Literal["adam", "soap"] = "adam"
    """The optimiser. On a small network, SOAP's steps cost more than Adam's and gain far more."""
    recoveries: Annotated[int, NonNegative] = field(default=0, kw_only=True, metadata=IF_SET)
    """Short episodes for each task, in which the scripted expert takes over after random
    disturbances. They are half of each batch."""

    @property
    def soap(self) -> bool:
        return self.optimizer == "soap"


@dataclass
class CoTraining:
    src: Texts
    """A second dataset to imitate beside the demonstrations, such as the robot's own few."""
    share: Annotated[float, Fraction] = 0.25
    """Its share of each batch, however small it is."""


@dataclass(frozen=True)
class Examples:
    """Each frame of some episodes, with the chunk of actions that followed it."""

    features: Features
    labels: Tensors
    """[N] each: the numbers of the "episode" and its "step"; a hash of its "task"; whether an
    operator "helped" there; with a discount, the "return"; and the rows of `actions` that are the
    "first" to follow it and the "last" of its episode."""
    actions: Tensor
    """The episodes', end to end. As chunks they would take `horizon` times the memory."""
    horizon: int
    micro_batch: int | None = None
    lead: int = 0
    """As the policy's."""

    @staticmethod
    def of(
        policy: Policy,
        episodes: Iterable[Episode],
        cache: FeatureCache | None = None,
        micro_batch: int | None = None,
        gamma: float | None = None,
        endings: Iterator[str] | None = None,
        vary: Callable[[int], Variation] | None = None,
    ) -> "Examples":
        """The frozen part of the policy runs once on each, as far as `cache` has room.

        That is here, but for a large DatasetSplit: there it is when an episode is first drawn from.
        `endings` are words to add to each example's instruction. `vary` gives, for an episode's
        number, what changes its observations.
        """
        cache, steps = cache or FeatureCache(), 0
        readers: list[EpisodeEncoder] = []
        parts: list[Features] = []
        labels, actions = [], []
        for number, (episode, read) in enumerate(with_lazy_frames(episodes)):
            if count := len(_steps(episode, policy.spec.history)):
                labels.append(_labels(episode, number, steps, gamma, policy.spec.history))
                actions.append(torch.tensor(episode.actions))
                steps += len(episode)
                held = sum(own.nbytes for own in (actions[-1], *labels[-1].values()))
                cache.reserve(held + _PLACES * count)
                words = list(islice(endings, count)) if endings else None
                encode = partial(
                    _encoded, words, vary(number) if vary else None, cache, micro_batch
                )
                if read:
                    readers.append(partial(encode, read))
                else:
                    parts += encode(partial(replace, episode), policy)
        if not labels:
            raise HoneError("The demonstrations have no frames, so there is nothing to imitate.")
        counts = [len(own["step"]) for own in labels]
        if policy.spec.history > 1 and max(counts) == 1 < steps / len(counts):
            raise HoneError(
                f"This policy reads a history of {policy.spec.history} consecutive frames, and the "
                "demonstrations have none. Record a frame at every step, with imitation.stride=1."
            )
        if readers and sum(counts) > READ_AT_ONCE:
            features = Features.on_demand(readers, counts)
        else:
            features = Features.join(parts or [own for read in readers for own in read(policy)])
        known, done = moved(join(labels), policy.device), torch.cat(actions).to(policy.device)
        horizon = policy.chunk + policy.unexecuted
        return Examples(features, known, done, horizon, micro_batch, policy.lead)

    @staticmethod
    def augmented(
        policy: Policy,
        episodes: Iterable[Episode],
        cache: FeatureCache,
        micro_batch: int | None,
        augmentation: Augmentation | None,
        seed: int,
    ) -> "Examples":
        """As `of`, with as many variants of each frame as `augmentation` asks for."""
        if not (augmentation and policy.spec.cameras):
            return Examples.of(policy, episodes, cache, micro_batch)

        def variants(copy: int) -> Examples:
            def vary(number: int) -> Variation:
                key = np.random.SeedSequence((seed, copy, number)).generate_state(1).item()
                return partial(augmentation, generator=torch.Generator().manual_seed(key))

            return Examples.of(policy, episodes, cache, micro_batch, vary=vary)

        first = variants(0)
        return sum(map(variants, range(1, augmentation.copies(len(first)))), first)

    def __len__(self) -> int:
        return len(self.features)

    def __add__(self, other: "Examples") -> "Examples":
        later = other.labels | {key: other.labels[key] + len(self.actions) for key in _ROWS}
        later["episode"] = later["episode"] + self.labels["episode"][-1] + 1
        return replace(
            self,
            features=Features.join([self.features, other.features]),
            labels=join([self.labels, later]),
            actions=torch.cat([self.actions, other.actions]),
        )

    def __getitem__(self, rows: Tensor) -> Batch:
        """Their labels have the "actions" [B, T, A] too, and which of those are "valid" [B, T]."""
        labels = take(self.labels, rows)
        first, last = (labels[key][:, None] for key in _ROWS)
        time = first + torch.arange(self.horizon, device=first.device)
        chunks = {"actions": self.actions[time.minimum(last)], "valid": time <= last}
        if self.lead:
            before = torch.arange(-self.lead, 0, device=first.device)
            chunks[EARLIER] = self.actions[first + before.maximum(-labels["step"][:, None])]
        return self.features[rows], labels | chunks

    def batches(self, policy: Policy) -> Iterator[tuple[Tensors, Tensors]]:
        """All of them in order: what is encoded, and the labels."""
        for rows in torch.arange(len(self)).split(self.micro_batch or 512):
            features, labels = self[rows]
            yield features.read(policy), labels


class BehaviourCloning(SupervisedObjective):
    """At each frame of `episodes`, predict the chunk of actions that followed it."""

    def __init__(self, policy: Policy, episodes: Sequence[Episode] | Examples) -> None:
        super().__init__()
        examples = episodes if isinstance(episodes, Examples) else Examples.of(policy, episodes)
        self.policy, self._examples = policy, examples

    def draw(self, size: int) -> Batch:
        return self._examples[self._rows(size)]

    def split(self, batch: Batch, strategy: Strategy) -> tuple[list[Callable[[], Terms]], Tensors]:
        features, labels = batch
        everyone = torch.arange(len(features))
        shares = everyone.tensor_split(strategy.size)
        pieces = strategy.own(everyone, list(map(len, shares)), self._examples.micro_batch)
        mine = shares[strategy.rank]

        def part(rows: Tensor) -> Terms:
            some = mine[rows] if len(rows) else everyone[:1]
            terms: Terms = self((features[some], take(labels, some)))
            return terms if len(rows) else zeroed(terms)

        counts = {"loss": take(labels, mine)["valid"].float().sum()}
        return [partial(part, rows) for rows in pieces], counts

    def forward(self, batch: Batch) -> Terms:
        features, labels = batch
        loss = imitation_loss(self.policy, features.read(self.policy), labels)
        return {"loss": loss_term(loss, labels["valid"].float())}

    def _rows(self, size: int) -> Tensor:
        return torch.randint(len(self._examples), (size,))


class MixedBehaviourCloning(BehaviourCloning):
    """Several sets of examples, each with a fixed share of a batch, however small it is."""

    def __init__(self, policy: Policy, parts: Sequence[tuple[Examples, float]]) -> None:
        first, *rest = (examples for examples, _ in parts)
        super().__init__(policy, sum(rest, first))
        self._shares = torch.tensor([float(share) for _, share in parts])
        self._sizes = torch.tensor([len(own) for own, _ in parts])

    def _rows(self, size: int) -> Tensor:
        parts = torch.multinomial(self._shares, size, replacement=True)
        within = torch.randint(2**62, (size,)) % self._sizes[parts]
        return (self._sizes.cumsum(0) - self._sizes)[parts] + within


def imitation_loss(policy: Policy, encoded: Tensors, labels: Tensors) -> Tensor:
    """[B, T], for a batch of `Examples`."""
    earlier = {EARLIER: labels[EARLIER]} if policy.lead else {}
    return policy.imitation_loss(encoded | earlier, labels["actions"])


def behaviour_cloning(policy: Policy, parts: Sequence[tuple[Examples, float]]) -> BehaviourCloning:
    if len(parts) > 1:
        return MixedBehaviourCloning(policy, parts)
    return BehaviourCloning(policy, parts[0][0])


def _steps(episode: Episode, history: int) -> Tensor:
    """Those that have an observation and an action."""
    steps = torch.tensor(observable_steps(episode, history))
    return steps[steps < len(episode)]


def _encoded(
    endings: Sequence[str] | None,
    vary: Variation | None,
    cache: FeatureCache,
    micro_batch: int | None,
    read: Callable[[], Episode],
    policy: Policy,
) -> Iterator[Features]:
    history = policy.spec.history
    steps = _steps(episode := read(), history).numpy()
    pixels = history * sum(frames[0].nbytes for frames in episode.frames.values())
    most = min(micro_batch or len(steps), _PIXELS_AT_ONCE // max(pixels, 1) + 1)
    for first in range(0, len(steps), most):
        seen = observations_at(episode, steps[first : first + most], history)
        if endings:
            pairs = zip(seen.instructions, endings[first : first + most], strict=True)
            seen = replace(seen, instructions=[text + end for text, end in pairs])
        yield cache.add(vary(seen) if vary else seen, policy)


def _labels(
    episode: Episode, number: int, earlier: int, gamma: float | None, history: int
) -> Tensors:
    """`earlier` are the actions of the episodes before it."""
    steps = _steps(episode, history)
    # If an operator did every step, it is a demonstration, which may be bad, and no intervention.
    helped = episode.sources == Source.OPERATOR
    labels = {
        "episode": torch.full_like(steps, number),
        "step": steps,
        "first": earlier + steps,
        "last": torch.full_like(steps, earlier + len(episode) - 1),
        "task": torch.full_like(steps, zlib.crc32(episode.task.encode(errors="replace"))),
        "helped": torch.tensor(helped & ~helped.all())[steps],
    }
    if gamma is not None:
        rewards = np.zeros(len(episode), np.float32) if episode.rewards is None else episode.rewards
        labels["return"] = torch.from_numpy(returns_to_go(rewards, gamma))[steps]
    return labels
