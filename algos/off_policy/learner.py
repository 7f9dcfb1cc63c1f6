"""The off-policy learner. What it makes of an episode depends on its last lesson alone.

So it holds nothing that could be lost: another takes over from that lesson and the replay buffer.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from algos.off_policy.actor_critic import ActorCritic, follow
from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.replay import ReplayBuffer
from algos.off_policy.sampler import ReplaySampler
from algos.optim import Optimizer, seeded
from vla.agents.agent import AgentShape
from vla.errors import HoneError
from vla.policy import Tensors, nest, unnest
from vla.pretrained.borrowed import borrowed

_MAX_GRAD_NORM = 1.0
_TEMPERATURE_RATE = 3e-3
_ARRIVAL_SECONDS = 60
"""For an episode to show on a network's file system."""


@dataclass(frozen=True)
class LearnerArgs:
    """What a learner is made from, wherever it runs."""

    config: OffPolicyConfig
    shape: AgentShape
    replay: Path
    seed: int
    memory_bytes: float
    has_twin_data: bool = False
    """Whether the replay buffer has a twin's episodes."""


@dataclass(frozen=True)
class LearnerState:
    episodes: int
    """How many of the replay buffer's have been learned from, demonstrations included."""
    state: Tensors
    """The weights to act with, under "acting/". After the first lesson, the learner's own too."""
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def weights(self) -> Tensors:
        return unnest("acting", self.state)


class OffPolicyLearner:
    def __init__(self, brief: LearnerArgs, lesson: LearnerState, device: torch.device) -> None:
        config, self._brief, self._device = brief.config, brief, device
        self._sampler = ReplaySampler(ReplayBuffer(brief.replay), config, brief.memory_bytes)
        with seeded(brief.seed):
            agent = config.agent.build(brief.shape).eval()
            agent.load_weights(lesson.weights)
            self.objective = ActorCritic(agent, config, seeded=brief.has_twin_data).to(device)
            self._acting = config.agent.build(brief.shape).to(device)
            self._acting.load_weights(lesson.weights)
        gripper = agent.gripper.parameters() if agent.gripper else ()
        worth = self.objective.worth.parameters() if self.objective.worth else ()
        groups = {
            "agent": list(agent.actor.parameters()),
            "critics": [
                *self.objective.critics.parameters(),
                *agent.encoder_parameters(),
                *gripper,
                *worth,
            ],
            "temperature": [self.objective.log_temperature],
        }
        self._rates = dict(
            zip(groups, (config.lr, config.critics.lr, _TEMPERATURE_RATE), strict=True)
        )
        if own := self.objective.discriminators:
            groups["discriminators"] = list(own.parameters())
            self._rates["discriminators"] = config.critics.lr
        self._optimizer = Optimizer(groups, _MAX_GRAD_NORM)
        self._updates = 0
        if learned := unnest("learning", lesson.state):
            self.objective.load_state_dict(self.objective.state_dict() | learned)
        if "updates" in lesson.state:
            self._optimizer.load_state_dict(unnest("optimizer", lesson.state))
            self._updates = int(lesson.state["updates"])
        self._await(lesson.episodes)
        while self._sampler.count < lesson.episodes:
            self._sampler.advance()

    def learn(self, episodes: int) -> LearnerState:
        """Take in the replay buffer up to that many episodes, and do the updates that are due."""
        config, sampler = self._brief.config, self._sampler
        self._await(episodes)
        sampler.revise()
        while sampler.count < episodes:
            sampler.advance()
        practised = sum(e.kept and not e.demonstration for e in sampler.replay.entries[:episodes])
        due = int(config.utd_ratio * len(sampler.online))
        due += config.offline_updates * bool(len(sampler.demos))
        return self._study(due, (episodes,), trust=config.offline or practised > config.warmup)

    def train_offline(self, updates: int) -> LearnerState:
        """Go on to that many updates in all, on the episodes that it has."""
        return self._study(updates, (self._sampler.count, updates), trust=True)

    def _study(self, due: int, key: tuple[int, ...], *, trust: bool) -> LearnerState:
        config, sampler, began = self._brief.config, self._sampler, time.perf_counter()
        figures: defaultdict[str, list[Tensor]] = defaultdict(list)
        with seeded(self._brief.seed, *key):
            while self._updates < due:
                for name, figure in self._update(trust=trust).items():
                    figures[name].append(figure)
        metrics = {name: torch.stack(own).mean().item() for name, own in figures.items()}
        metrics["skipped"] = sum(map(float, figures["skipped"]))
        if config.target_entropy is not None:
            metrics["temperature"] = self.objective.log_temperature.exp().item()
        metrics |= {"updates": self._updates, "transitions": len(sampler.online)}
        metrics["seconds/update"] = time.perf_counter() - began
        return LearnerState(sampler.count, self._state(), metrics)

    def close(self) -> None:
        """It holds nothing open."""

    def _update(self, *, trust: bool) -> Tensors:
        config, objective = self._brief.config, self.objective
        self._updates += 1
        act = not config.critics.count or self._updates % config.actor_every == 0
        act &= trust or bool(config.bc_coef)
        batch = self._sampler.draw().to(self._device)
        terms = self._optimizer.accumulate([partial(objective, batch, act=act, trust=trust)], {})
        if not self._optimizer.apply(terms, self._rates):
            return {"skipped": torch.ones(())}
        objective.follow()
        if act:
            follow(self._acting, objective.agent, config.actor_ema)
        return {name: term.mean for name, term in terms.items()}

    def _state(self) -> Tensors:
        lent = borrowed(self.objective)
        learned = {k: v for k, v in self.objective.state_dict().items() if k not in lent}
        state = nest("acting", self._acting.weights()) | nest("learning", learned)
        state |= nest("optimizer", self._optimizer.state_dict())
        state["updates"] = torch.tensor(self._updates)
        return {name: tensor.detach().to("cpu", copy=True) for name, tensor in state.items()}

    def _await(self, episodes: int) -> None:
        replay, deadline = self._sampler.replay, time.monotonic() + _ARRIVAL_SECONDS
        replay.refresh()
        while len(replay) < episodes:
            if time.monotonic() > deadline:
                raise HoneError(
                    f"The learner finds {len(replay)} of the {episodes} episodes in "
                    f"{replay.folder}. Put out= on a file system that the nodes share."
                )
            time.sleep(0.1)
            replay.refresh()
