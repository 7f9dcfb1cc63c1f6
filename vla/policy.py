"""The Policy contract.

Axes: B observations, C actions in a chunk, A dimensions of an action, H features.
"""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn

from vla.config import Tracked
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.observation import LabelledFrames, LabelledScenes, Observation
from vla.rotations import Rotations
from vla.spec import Spec
from vla.transfer import constant, send
from vla.user_arrays import from_arrays

Tensors = dict[str, Tensor]
"""Named tensors that share their first axis, so that rows can be stored, joined and shuffled."""
EARLIER = "earlier"
"""In imitation, what is encoded may have the `lead` actions before the present under this name."""
REFUSED = "refused"
"""What is encoded may have [B] under this name: 1 where the policy must hold still."""


@dataclass(frozen=True)
class Sample:
    actions: Tensor
    """[B, C, A]."""
    trace: Tensors
    """What `score` needs to compute this sample's log-probability again."""
    log_prob: Tensor
    """[B, C, A]. The sum over C and A is the whole chunk's log-probability."""
    subtasks: Sequence[str] = ()
    """From a policy with a planner: the sub-task that each row's actions are for."""
    features: Tensor | None = None
    """`Score.features`. Given these, an on-policy update does not score the sample beforehand."""


@dataclass(frozen=True)
class Score:
    log_prob: Tensor
    """[B, C, A]."""
    entropy: Tensor
    """[B, C, A]."""
    features: Tensor
    """[B, H]: the policy's features of the observation, for a value function to read."""


class Grounder(nn.Module, ABC):
    """The part of a policy that grounding pretrains: it finds objects in still scenes."""

    def prepare(self, scenes: LabelledScenes) -> LabelledScenes:
        """Run whatever is frozen, once. The other methods are given the result."""
        return scenes

    def vocabulary(self) -> Sequence[str]:
        """The whole words that its text encoder knows, if it can list them."""
        return ()

    @abstractmethod
    def fit_statistics(self, scenes: LabelledScenes) -> None: ...

    @abstractmethod
    def errors(self, scenes: LabelledScenes, instructions: Sequence[str]) -> tuple[Tensor, Tensor]:
        """The loss, and the error in metres, for each scene, instruction and object: [B, Q, K]."""


class StateEstimator(nn.Module, ABC):
    """The part of a policy that learns to estimate the simulator's state from an observation."""

    size: int
    """P, the dimensions of the privileged state."""

    @abstractmethod
    def inputs(self, observation: Observation) -> Tensors:
        """All that it reads. None of it depends on what `errors` trains."""

    @abstractmethod
    def fit_statistics(self, frames: LabelledFrames) -> None: ...

    @abstractmethod
    def errors(self, inputs: Tensors, privileged: Tensor) -> Tensor:
        """[B, P]: the estimate less the truth, in standard deviations within a task."""


class Policy(nn.Module, ABC):
    """Observations in, chunks of actions out, both in the units of `spec`.

    Imitation and RL change the parameters that require gradients, and `encode` uses none of them.
    A state estimator is part of `encode`, and learns only between one rollout and the next.
    """

    config: "PolicyConfig"
    spec: Spec
    chunk: int
    """C, the actions in a chunk."""
    width: int
    """H, the number of features."""
    noise_shape: tuple[int, ...]
    """The shape of the standard normal noise that one sample uses."""
    unexecuted: int = 0
    """Actions that it predicts beyond the chunk. Imitation trains those too."""
    lead: int = 0
    """Actions before the present that it predicts, as Diffusion Policy does."""
    is_flow: bool = False
    """Whether it acts by a flow or a diffusion that starts from `noise[:, 0]`, [B, >= C, >= A]."""
    may_refuse: bool = False
    """Whether it can hold still in place of following an instruction, as `refusals` explains."""

    @abstractmethod
    def encode(self, observation: Observation) -> Tensors:
        """Run the frozen part, if there is one. The result stays valid while the policy learns.

        An axis of tokens may be longer in another batch. To join them, zeros are added at its end.
        """

    @abstractmethod
    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        """Sample a chunk from `noise` [B, *noise_shape]. Without `explore`, add no exploration."""

    @abstractmethod
    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        """Log-probabilities of earlier samples under the current weights, with gradients."""

    @abstractmethod
    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        """[B, T]: the loss for each demonstrated action [B, T, A]. T is C + `unexecuted`."""

    def value_features(self, encoded: Tensors) -> Tensor:
        """`Score.features`, without an earlier sample."""
        batch = len(next(iter(encoded.values())))
        noise = torch.zeros(batch, *self.noise_shape, device=self.device)
        return self.score(encoded, self.sample(encoded, noise, explore=False).trace).features

    def compact_features(self, encoded: Tensors) -> Tensor:
        """[B, `compact_width`], for an off-policy agent, which learns faster from fewer."""
        return self.value_features(encoded)

    @property
    def compact_width(self) -> int:
        return self.width

    def continuation(
        self, encoded: Tensors, noise: Tensor, planned: Tensor, weights: Tensor
    ) -> Tensor:
        """A deterministic chunk [B, C, A] that continues smoothly from the last one.

        `planned` [B, K, A] is what is left of that, and `weights` [K] how closely to keep to each.
        """
        actions, count = self.sample(encoded, noise, explore=False).actions, len(weights)
        faded = self.blend(actions[:, :count], planned.to(actions), weights.to(actions)[:, None])
        return torch.cat([faded, actions[:, count:]], 1)

    def blend(self, start: Tensor, end: Tensor, weights: Tensor) -> Tensor:
        """`torch.lerp` between actions [..., A]. A rotation goes the short way round."""
        if (rotations := self.action_rotations) is None or not rotations.found:
            return torch.lerp(start, end, weights)
        limits = constant([self.spec.action.low, self.spec.action.high], start)
        blended = torch.lerp(start, rotations.unwrap(end, start), weights)
        return rotations.limit(blended, *limits)

    @property
    def action_rotations(self) -> Rotations | None:
        """The rotations that it has detected among its action dimensions."""
        return None

    def action_error(self, actions: Tensor, truth: Tensor) -> Tensor:
        """[..., A]: how far apart they are, where a range is [-1, 1], and the short way round."""
        low, high = constant([self.spec.action.low, self.spec.action.high], actions)
        return (2 * (actions - truth) / (high - low)).abs()

    def fit_demonstrations(self, episodes: Sequence[Episode]) -> None:
        """Set the normalisation from demonstrations, of which there may be none."""
        if episodes:
            self.fit_statistics(
                torch.from_numpy(np.concatenate([episode.states for episode in episodes])),
                torch.from_numpy(np.concatenate([episode.actions for episode in episodes])),
            )

    def fit_statistics(self, states: Tensor, actions: Tensor) -> None:
        """Set the normalisation from demonstrations' `states` [N, S] and `actions` [M, A]."""

    def fit_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """Give a new policy the paraphrases of each task that it will be trained on.

        That follows `fit_demonstrations`. It raises if it cannot tell the tasks apart.
        """

    def check_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        """Raise unless a policy that is already trained can tell these tasks apart."""

    @property
    def accepts_blank(self) -> bool:
        """Whether it has learned from demonstrations that had no instruction."""
        return False

    def read_ahead(self, instructions: Sequence[str]) -> None:
        """These instructions will be used. A policy may embed and cache them now, in bulk."""

    def refusals(self, observation: Observation) -> Sequence[str | None]:
        """For each observation: why it holds still, if it will not follow the instruction."""
        return [None] * len(observation)

    def grounder(self) -> Grounder | None:
        return None

    def estimator(self) -> StateEstimator | None:
        return None

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def trainable(self) -> Tensors:
        return {name: p for name, p in self.named_parameters() if p.requires_grad}

    def changing(self) -> Tensors:
        """All that on-policy RL changes: what is trainable, and the state estimator."""
        estimator = self.estimator()
        extra = set(estimator.parameters()) if estimator else set()
        return {name: p for name, p in self.named_parameters() if p.requires_grad or p in extra}

    @torch.no_grad()
    def act(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, instruction: str
    ) -> NDArray[np.float32]:
        """The next C actions [C, A] for one observation in plain arrays.

        `images` maps each camera's name to RGB uint8 [H, W, 3], or to depth in metres [H, W]. A
        frame that is larger than in training is resized. `state` is [S]. If `spec.history` is
        above 1, each has a first axis of that many consecutive steps, oldest first.

        A policy that refuses the instruction holds still, and gives its `refusal` as a warning.
        """
        observation = self.observe(images, state, instruction)
        if reason := self.refusals(observation)[0]:
            warnings.warn(f"{reason} The policy holds still.", stacklevel=3)
        noise = torch.randn(1, *self.noise_shape, device=self.device)
        return self.sample(self.encode(observation), noise, explore=False).actions[0].cpu().numpy()

    def refusal(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, instruction: str
    ) -> str | None:
        """Why `act` would hold still, such as that nothing in view fits the words. Or else None."""
        return self.refusals(self.observe(images, state, instruction))[0]

    def held_still(self, actions: Tensor, encoded: Tensors) -> Tensor:
        """`actions` [B, C, A], but for the rows in which the instruction was refused."""
        if REFUSED not in encoded:
            return actions
        still = constant(self.spec.action.idle, actions)
        return torch.where(refused(encoded)[:, None, None], still, actions)

    def observe(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, instruction: str
    ) -> Observation:
        """The arguments of `act`, checked, as a batch of one on its device."""
        blank = self.accepts_blank and isinstance(instruction, str) and not instruction.strip()
        seen = from_arrays(self.spec, images, state, "none" if blank else instruction)
        return (replace(seen, instructions=[""]) if blank else seen).to(self.device)


class BlackBox(Policy):
    """A policy that offers actions alone. All of it is the frozen part, and it cannot learn."""

    width, noise_shape = 0, (0,)
    remembers: bool = False
    """Whether it keeps each row's history. From `begin` on, it is then given the same rows."""

    def begin(self, seed: int) -> None:
        """Episodes begin. It forgets what it has seen, and any noise of its own follows `seed`."""

    def require_fit(self, offered: Spec) -> None:
        """Called before rollouts in an Env of that Spec. Raise if comparing Specs is not enough."""

    @abstractmethod
    def actions(self, observation: Observation) -> Tensor:
        """[B, C, A]."""

    @property
    def device(self) -> torch.device:
        return torch.device("cpu")

    def encode(self, observation: Observation) -> Tensors:
        return {"actions": self.actions(observation)}

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        return Sample(encoded["actions"], {}, torch.zeros_like(encoded["actions"]))

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        raise self.cannot_learn()

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        raise self.cannot_learn()

    def cannot_learn(self) -> HoneError:
        return HoneError(
            f"{type(self).__name__} offers actions alone, so it cannot be trained. "
            "Record it with `hone collect`, and have another policy imitate that with src=."
        )


@dataclass
class PolicyConfig(Tracked, ABC):
    """The settings of a policy. A subclass is what `policy._target_` names."""

    pretrained: ClassVar[bool] = False
    """Whether what `build` gives can act without being trained first."""
    starts_programs: ClassVar[bool] = False
    """Whether `build` runs a program that the settings name. No checkpoint may ask for that."""

    @abstractmethod
    def build(self, spec: Spec) -> Policy:
        """A new policy for `spec`, with this object as its `config`."""

    def suited_to(self, privileged_size: int) -> Self:
        """These settings, given the size of the privileged state that can supervise the vision."""
        return self

    def fetch(self) -> list[str]:
        """Download what `build` would, and load no large model. Returns the paths."""
        return []


def refused(encoded: Tensors) -> Tensor:
    """bool [B], whatever the history."""
    return encoded[REFUSED].view(len(encoded[REFUSED]), -1)[:, -1] > 0


def take(tensors: Tensors, rows: Tensor) -> Tensors:
    return {name: tensor[send(rows, tensor.device)] for name, tensor in tensors.items()}


def moved(tensors: Tensors, device: torch.device) -> Tensors:
    return {name: send(tensor, device) for name, tensor in tensors.items()}


def join(parts: Sequence[Tensors]) -> Tensors:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def nest(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    return {f"{prefix}/{name}": tensor for name, tensor in tensors.items()}


def unnest(prefix: str, tensors: Mapping[str, Tensor]) -> Tensors:
    start = f"{prefix}/"
    return {name.removeprefix(start): t for name, t in tensors.items() if name.startswith(start)}
