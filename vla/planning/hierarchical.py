"""A planner and the frozen policy that it instructs, as one Policy.

A turn is one chunk: the planner names a sub-task, and the policy acts on it. What is sampled and
scored is the sub-task's tokens, so on-policy RL trains the planner alone, with one value a turn.
Neither part has a memory.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from vla.backbones.compact import CompactBackbone
from vla.errors import HoneError
from vla.modular import ModularPolicy
from vla.observation import Observation
from vla.planning.planner import PADDING, Choice, Planner, PlannerConfig
from vla.planning.tagger import Plan, tokens_of
from vla.policy import BlackBox, Policy, PolicyConfig, Sample, Score, Tensors, nest, unnest
from vla.rotations import Rotations
from vla.spec import Spec
from vla.transfer import send


@dataclass
class HierarchicalConfig(PolicyConfig):
    policy: PolicyConfig
    """The low-level policy."""
    subtasks: tuple[str, ...]
    """The instructions that it has been trained on. The planner gives it no others."""
    vocabulary: tuple[str, ...]
    """The words that the planner can read."""
    keywords: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """For each sub-task, the words that no instruction in training asked for it without."""
    planner: PlannerConfig = field(default_factory=PlannerConfig)
    objects: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The objects that each sub-task names."""

    def __post_init__(self) -> None:
        if not self.subtasks or len(set(self.subtasks)) < len(self.subtasks):
            raise HoneError("subtasks needs at least one sub-task, and none twice.")
        if self.objects and (lacking := set(self.subtasks) - set(self.objects)):
            raise HoneError(f"objects needs those of every sub-task, and lacks {min(lacking)!r}.")

    @property
    def starts_programs(self) -> bool:  # type: ignore[override]
        return self.policy.starts_programs

    def build(self, spec: Spec) -> "HierarchicalPolicy":
        return HierarchicalPolicy(self, self.policy.build(spec))

    def fetch(self) -> list[str]:
        return self.policy.fetch()


class HierarchicalPolicy(Policy):
    """Log-probabilities are [B, C, L]: the first action has the L tokens', and the rest are 0."""

    config: HierarchicalConfig

    def __init__(self, config: HierarchicalConfig, policy: Policy) -> None:
        super().__init__()
        if isinstance(policy, BlackBox):
            raise HoneError("A planner reads its policy's features, and a black box has none.")
        self.config, self.spec, self.chunk = config, policy.spec, policy.chunk
        self.policy = policy.requires_grad_(False)
        self.planner = Planner(
            config.planner, config.subtasks, config.vocabulary, policy.compact_width, config.objects
        )
        self.width = self.planner.width
        self.noise_shape = (1 + math.prod(policy.noise_shape),)

    def plan(self, instruction: str) -> list[str]:
        """The sub-tasks that it reads in `instruction`, in order."""
        return [self.config.subtasks[number] for number in self._plan(instruction)]

    @torch.no_grad()
    def turn(
        self, images: Mapping[str, ArrayLike], state: ArrayLike, instruction: str
    ) -> tuple[NDArray[np.float32], str]:
        """What `act` returns, and the sub-task that those actions are for."""
        encoded = self.encode(self.observe(images, state, instruction))
        noise = torch.randn(1, *self.noise_shape, device=self.device)
        sample = self.sample(encoded, noise, explore=False)
        return sample.actions[0].cpu().numpy(), sample.subtasks[0]

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        """The "plan" [B, N], and what the policy encodes under each of its sub-tasks."""
        read = {text: self._plan(text) for text in dict.fromkeys(observation.instructions)}
        plans = [read[text] for text in observation.instructions]
        count, places = max(map(len, plans)), self.config.planner.max_subtasks
        texts = [self.config.subtasks[own[n % len(own)]] for own in plans for n in range(count)]
        encoded = encode_each(self.policy, observation, texts)
        encoded = nest("policy", encoded) | {"features": self.policy.compact_features(encoded)}
        order = torch.arange(places, device=self.device).clamp(max=count - 1)
        plan = torch.tensor([[*own, *[PADDING] * (places - len(own))] for own in plans])
        padded = {key: x.unflatten(0, (-1, count))[:, order] for key, x in encoded.items()}
        return padded | {"plan": send(plan, self.device)}

    def choice(self, encoded: Tensors, *, explore: bool = False) -> Choice:
        count = int((encoded["plan"] != PADDING).sum(1).max())
        plan, features = encoded["plan"][:, :count], encoded["features"][:, :count]
        choice: Choice = self.planner(plan, features, explore=explore)
        return choice

    def sample(self, encoded: Tensors, noise: Tensor, *, explore: bool) -> Sample:
        """Only the planner explores."""
        choice, quantile = self.choice(encoded, explore=explore), torch.special.ndtr(noise[:, 0])
        rows = torch.arange(len(noise), device=noise.device)
        place = choice.at_quantile(quantile) if explore else choice.likeliest()
        told = {key: x[rows, place] for key, x in unnest("policy", encoded).items()}
        own_noise = noise[:, 1:].reshape(len(noise), *self.policy.noise_shape)
        actions = self.policy.sample(told, own_noise, explore=False).actions
        subtasks = [self.config.subtasks[n] for n in encoded["plan"][rows, place].tolist()]
        return Sample(actions, {"place": place}, self._chunked(choice.score(place)[0]), subtasks)

    def score(self, encoded: Tensors, trace: Tensors) -> Score:
        choice = self.choice(encoded, explore=True)
        log_prob, entropy = map(self._chunked, choice.score(trace["place"]))
        return Score(log_prob, entropy, choice.features)

    def value_features(self, encoded: Tensors) -> Tensor:
        return self.choice(encoded).features

    def imitation_loss(self, encoded: Tensors, actions: Tensor) -> Tensor:
        raise HoneError(
            "A planner imitates sub-tasks, and not actions. Leave out src= to go on with its "
            "RL, or train a new one with train-sim planner=default."
        )

    @property
    def action_rotations(self) -> Rotations | None:
        return self.policy.action_rotations

    def action_error(self, actions: Tensor, truth: Tensor) -> Tensor:
        return self.policy.action_error(actions, truth)

    def _plan(self, instruction: str) -> Plan:
        plan, most = self.planner.tagger.plan(instruction), self.config.planner.max_subtasks
        if len(plan) > most:
            raise HoneError(
                f"The planner finds {len(plan)} sub-tasks in {instruction[:200]!r}, and takes at "
                f"most {most}. Shorten it, or train one with a larger planner.model.max_subtasks."
            )
        tokens = tokens_of(instruction)
        for text in (self.config.subtasks[number] for number in plan):
            if lacking := [own for own in self.config.keywords.get(text, ()) if own not in tokens]:
                raise HoneError(
                    f"The planner has no sub-task for part of {instruction[:200]!r}: the nearest, "
                    f"{text!r}, needs the word {lacking[0]!r}. Ask for those it was trained on."
                )
        return plan

    def _chunked(self, per_token: Tensor) -> Tensor:
        return functional.pad(per_token[:, None], (0, 0, 0, self.chunk - 1))


def encode_each(policy: Policy, observation: Observation, instructions: Sequence[str]) -> Tensors:
    """`policy.encode`, with a row for each instruction. Each observation has as many, in turn."""
    rows = torch.arange(len(observation)).repeat_interleave(len(instructions) // len(observation))
    is_compact = isinstance(policy, ModularPolicy) and type(policy.backbone) is CompactBackbone
    if not is_compact or policy.spec.history > 1 or policy.depth or policy.offsets:
        return policy.encode(replace(observation[rows], instructions=list(instructions)))
    assert isinstance(policy, ModularPolicy)
    assert isinstance(policy.backbone, CompactBackbone)
    found = policy.backbone.locator.each(observation, instructions)  # It convolves each frame once.
    return found | {"state": policy.state_norm(observation.state)[send(rows, policy.device)]}
