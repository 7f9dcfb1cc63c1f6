"""The supervised loop, and behaviour cloning as one use of it."""

import math
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from algos.feature_cache import FeatureCache, Features, Reader
from algos.offline.lazy_frames import with_lazy_frames
from algos.optim import Optimizer, Terms, loss_term, seeded, zeroed
from algos.strategy import Strategy
from vla.config import Fraction, NonNegative, Positive, Texts
from vla.data.columns import returns_to_go
from vla.data.episode import Episode, Source
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Policy, Tensors, join, moved, take

LOG_EVERY = 50
_PIXELS_AT_ONCE = 2**24
"""In bytes. An encoder makes several copies of them, as floats."""
READ_AT_ONCE = 20_000
"""Frames. A dataset with no more is read before training, so that any damage shows at once."""
_PLACES = 32
"""The most bytes that it takes to know where a frame's features are."""
_ROWS = ("first", "last")
Batch = tuple[Features, Tensors]


@dataclass
class FitConfig:
    steps: Annotated[int, NonNegative] = 2000
    """Gradient steps. With 0 the stage is left out."""
    batch_size: Annotated[int, Positive] = 128
    """Examples in a step."""
    lr: Annotated[float, Positive] = 1e-3
    """The peak of a short warm-up and a cosine decay to zero."""

    def eased(self, success: float) -> Self:
        """For a policy that has this success rate to lose. A perfect one takes a tenth of `lr`."""
        return replace(self, lr=self.lr * 0.1**success)


@dataclass
class ImitationConfig(FitConfig):
    demos_per_task: Annotated[int, Positive] = 2
    """Successful episodes taken from the scripted expert, unless `src` gives some."""
    stride: Annotated[int, Positive] = 1
    """Steps from one frame of the expert's to the next. More than 1 saves time and memory."""
    optimizer: Literal["adam", "soap"] = "adam"
    """SOAP's steps cost more and go much further, on a small network."""

    @property
    def soap(self) -> bool:
        return self.optimizer == "soap"


@dataclass
class CoTraining:
    src: Texts
    """A second dataset to imitate beside the demonstrations, such as the robot's own few."""
    share: Annotated[float, Fraction] = 0.25
    """Its share of each batch, however small it is."""


class Objective(nn.Module, ABC):
    """A supervised method: its data and its loss."""

    @abstractmethod
    def draw(self, size: int) -> Any:
        """A batch, by torch's global random numbers."""

    @abstractmethod
    def forward(self, batch: Any) -> Terms: ...

    def split(self, batch: Any, team: Strategy) -> tuple[Sequence[Callable[[], Terms]], Tensors]:
        """This member's share of `batch` in parts that fit, for `Optimizer.accumulate`."""
        assert team.size == 1, (
            "only an objective that can split its batch can have several learners"
        )
        return [partial(self, batch)], {}


class StepLearner(Protocol):
    @property
    def config(self) -> FitConfig: ...

    def update(self, step: int) -> dict[str, float]: ...


class SupervisedLearner:
    def __init__(
        self,
        objective: Objective,
        config: FitConfig,
        seed: int,
        team: Strategy | None = None,
        *,
        soap: bool = False,
    ) -> None:
        self.objective, self.config, self._seed = objective, config, seed
        self._team = team or Strategy()
        self._team.adopt(objective)
        learning = [p for p in objective.parameters() if p.requires_grad]
        self._optimizer = Optimizer({"all": learning}, 1.0, self._team, precondition=soap)

    def update(self, step: int) -> dict[str, float]:
        """One gradient step. Returns each Term's mean, or nothing if it was not finite."""
        config, team = self.config, self._team
        warm = min(1.0, (step + 1) / (0.03 * config.steps))
        rate = config.lr * warm * (1 + math.cos(math.pi * step / config.steps)) / 2
        with seeded(self._seed, step):
            parts, counts = self.objective.split(self.objective.draw(config.batch_size), team)
            # All drew the same batch. The noise that each adds to its share must differ.
            with seeded(self._seed, step, team.rank) if team.rank else nullcontext():
                terms = self._optimizer.accumulate(parts, counts)
        if not self._optimizer.apply(terms, {"all": rate}):
            return {}
        return {name: term.mean.item() for name, term in terms.items()}

    def state_dict(self) -> Tensors:
        return self._optimizer.state_dict()

    def load_state_dict(self, state: Tensors) -> None:
        self._optimizer.load_state_dict(state)


def fit(learner: StepLearner, first: int = 0) -> Iterator[tuple[int, dict[str, float]]]:
    """The loop. Every LOG_EVERY steps it yields the steps done, and the means since last time."""
    steps = learner.config.steps
    for begin in range(first, steps, LOG_EVERY):
        end = min(begin + LOG_EVERY, steps)
        logs = [log for step in range(begin, end) if (log := learner.update(step))]
        means = {name: sum(log[name] for log in logs) / len(logs) for name in (logs or [{}])[0]}
        yield end, {**means, "skipped": end - begin - len(logs)}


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

    @staticmethod
    def of(
        policy: Policy,
        episodes: Iterable[Episode],
        cache: FeatureCache | None = None,
        micro_batch: int | None = None,
        gamma: float | None = None,
        endings: Iterator[str] | None = None,
    ) -> "Examples":
        """The frozen part of the policy runs once on each, as far as `cache` has room.

        That is here, but for a large Corpus: there it is when an episode is first drawn from.
        `endings` are words to add to each example's instruction.
        """
        cache, steps = cache or FeatureCache(), 0
        readers: list[Reader] = []
        parts: list[Features] = []
        labels, actions = [], []
        for number, (episode, read) in enumerate(with_lazy_frames(episodes)):
            if count := len(_steps(episode)):
                labels.append(_labels(episode, number, steps, gamma))
                actions.append(torch.tensor(episode.actions))
                steps += len(episode)
                held = sum(own.nbytes for own in (actions[-1], *labels[-1].values()))
                cache.reserve(held + _PLACES * count)
                words = list(islice(endings, count)) if endings else None
                if read:
                    readers.append(partial(_encoded, read, words, cache, micro_batch))
                else:
                    parts += _encoded(partial(replace, episode), words, cache, micro_batch, policy)
        if not labels:
            raise HoneError("The demonstrations have no frames, so there is nothing to imitate.")
        counts = [len(own["step"]) for own in labels]
        if readers and sum(counts) > READ_AT_ONCE:
            features = Features.on_demand(readers, counts)
        else:
            features = Features.join(parts or [own for read in readers for own in read(policy)])
        known, done = moved(join(labels), policy.device), torch.cat(actions).to(policy.device)
        return Examples(features, known, done, policy.chunk + policy.unexecuted, micro_batch)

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
        return self.features[rows], labels | chunks

    def batches(self, policy: Policy) -> Iterator[tuple[Tensors, Tensors]]:
        """All of them in order: what is encoded, and the labels."""
        for rows in torch.arange(len(self)).split(self.micro_batch or 512):
            features, labels = self[rows]
            yield features.read(policy), labels


class BehaviourCloning(Objective):
    """At each frame of `episodes`, predict the chunk of actions that followed it."""

    def __init__(self, policy: Policy, episodes: Sequence[Episode] | Examples) -> None:
        super().__init__()
        examples = episodes if isinstance(episodes, Examples) else Examples.of(policy, episodes)
        self.policy, self._examples = policy, examples

    def draw(self, size: int) -> Batch:
        return self._examples[self._rows(size)]

    def split(self, batch: Batch, team: Strategy) -> tuple[list[Callable[[], Terms]], Tensors]:
        features, labels = batch
        everyone = torch.arange(len(features))
        shares = everyone.tensor_split(team.size)
        pieces = team.own(everyone, list(map(len, shares)), self._examples.micro_batch)
        mine = shares[team.rank]

        def part(rows: Tensor) -> Terms:
            some = mine[rows] if len(rows) else everyone[:1]
            terms: Terms = self((features[some], take(labels, some)))
            return terms if len(rows) else zeroed(terms)

        counts = {"loss": take(labels, mine)["valid"].float().sum()}
        return [partial(part, rows) for rows in pieces], counts

    def forward(self, batch: Batch) -> Terms:
        features, labels = batch
        loss = self.policy.imitation_loss(features.read(self.policy), labels["actions"])
        return {"loss": loss_term(loss, labels["valid"].float())}

    def _rows(self, size: int) -> Tensor:
        return torch.randint(len(self._examples), (size,))


class MixedBehaviourCloning(BehaviourCloning):
    """Several sets of examples, each with a fixed share of a batch, however small it is."""

    def __init__(self, policy: Policy, parts: Sequence[tuple[Examples, float]]) -> None:
        first, *rest = (examples for examples, _ in parts)
        super().__init__(policy, sum(rest, first))
        self._weights = torch.cat(
            [torch.full((len(own),), share / len(own)) for own, share in parts]
        )

    def _rows(self, size: int) -> Tensor:
        return torch.multinomial(self._weights, size, replacement=True)


def behaviour_cloning(policy: Policy, parts: Sequence[tuple[Examples, float]]) -> BehaviourCloning:
    return (
        MixedBehaviourCloning(policy, parts)
        if len(parts) > 1
        else BehaviourCloning(policy, parts[0][0])
    )


def _shared(frames: np.ndarray) -> Tensor:
    """With no copy, where torch allows that."""
    return torch.from_numpy(np.require(frames, requirements=("C", "W")))


def _steps(episode: Episode) -> Tensor:
    """Those that have a frame and an action."""
    steps = torch.tensor(episode.frame_steps)
    return steps[steps < len(episode)]


def _encoded(
    read: Callable[[], Episode],
    endings: Sequence[str] | None,
    cache: FeatureCache,
    micro_batch: int | None,
    policy: Policy,
) -> Iterator[Features]:
    steps = _steps(episode := read())
    words = episode.instructions_at(steps.tolist())
    observation = Observation(
        {name: _shared(frames[: len(steps)]) for name, frames in episode.frames.items()},
        torch.tensor(episode.states)[steps],
        [text + end for text, end in zip(words, endings, strict=True)] if endings else words,
    )
    pixels = sum(image[0].nbytes for image in observation.images.values())
    most = min(micro_batch or len(steps), _PIXELS_AT_ONCE // max(pixels, 1) + 1)
    for rows in torch.arange(len(steps)).split(most):
        yield cache.add(observation[rows], policy)


def _labels(episode: Episode, number: int, earlier: int, gamma: float | None) -> Tensors:
    """`earlier` are the actions of the episodes before it."""
    steps = _steps(episode)
    # Where an operator did every step, it is a demonstration, which may be bad, and no takeover.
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
