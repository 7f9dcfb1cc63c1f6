"""The off-policy learner. Its updates depend only on its last state and the replay buffer.

So if it dies, another resumes from those two and nothing is lost.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from algos.off_policy.actor_critic import ActorCritic, polyak_update
from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.replay import ReplayBuffer
from algos.off_policy.sampler import ReplaySampler, Transitions
from algos.optim import Optimizer, seeded
from vla.agents.agent import AgentShape
from vla.errors import HoneError
from vla.policy import Tensors, nest, unnest
from vla.pretrained.borrowed import borrowed

_MAX_GRAD_NORM = 1.0
_TEMPERATURE_LR = 3e-3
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
    """Episodes of the replay buffer that were trained on, demonstrations included."""
    state: Tensors
    """The weights to act with, under "acting/". Once trained, the learner's own state too."""
    metrics: dict[str, float] = field(default_factory=dict)

    @property
    def weights(self) -> Tensors:
        return unnest("acting", self.state)


class OffPolicyLearner:
    def __init__(self, args: LearnerArgs, initial: LearnerState, device: torch.device) -> None:
        config, self._args, self._device = args.config, args, device
        self._sampler = ReplaySampler(ReplayBuffer(args.replay), config, args.memory_bytes)
        with seeded(args.seed):
            agent = config.agent.build(args.shape).eval()
            agent.load_weights(initial.weights)
            self.networks = ActorCritic(agent, config, has_twin_data=args.has_twin_data).to(device)
            self._ema_agent = config.agent.build(args.shape).to(device)
            self._ema_agent.load_weights(initial.weights)
        gripper = agent.gripper.parameters() if agent.gripper else ()
        v = self.networks.worth.parameters() if self.networks.worth else ()
        critics = [*self.networks.critics.parameters(), *agent.encoder_parameters(), *gripper, *v]
        groups = {
            "agent": list(agent.actor.parameters()),
            "critics": critics,
            "temperature": [self.networks.log_temperature],
        }
        self._learning_rates = dict.fromkeys(("critics", "discriminators"), config.critics.lr)
        self._learning_rates |= {"agent": config.lr, "temperature": _TEMPERATURE_LR}
        if discriminators := self.networks.discriminators:
            groups["discriminators"] = list(discriminators.parameters())
        self._optimizer = Optimizer(groups, _MAX_GRAD_NORM)
        self._updates = 0
        if learned := unnest("learning", initial.state):
            self.networks.load_state_dict(self.networks.state_dict() | learned)
        if "updates" in initial.state:
            self._optimizer.load_state_dict(unnest("optimizer", initial.state))
            self._updates = int(initial.state["updates"])
        self._await(initial.episodes)
        while self._sampler.count < initial.episodes:
            self._sampler.advance()

    def learn(self, episodes: int) -> LearnerState:
        """Load the replay buffer up to that many episodes, and do the updates that are due."""
        config, sampler = self._args.config, self._sampler
        self._await(episodes)
        sampler.revise()
        while sampler.count < episodes:
            sampler.advance()
        online = sum(e.kept and not e.demonstration for e in sampler.replay.entries[:episodes])
        due = int(config.utd_ratio * len(sampler.online))
        due += config.offline_updates * bool(len(sampler.demos))
        warming_up = not config.offline and online <= config.warmup
        return self._train(due, (episodes,), warming_up=warming_up)

    def train_offline(self, updates: int) -> LearnerState:
        """Train up to that many updates in all, on the episodes that it has."""
        return self._train(updates, (self._sampler.count, updates), warming_up=False)

    def held_out_metrics(self, batch: Transitions) -> dict[str, float]:
        return self.networks.held_out_metrics(batch, self._ema_agent)

    def _train(self, due: int, key: tuple[int, ...], *, warming_up: bool) -> LearnerState:
        config, sampler, began = self._args.config, self._sampler, time.perf_counter()
        logs: defaultdict[str, list[Tensor]] = defaultdict(list)
        with seeded(self._args.seed, *key):
            while self._updates < due:
                for name, value in self._update(warming_up=warming_up).items():
                    logs[name].append(value)
        metrics = {name: torch.stack(values).mean().item() for name, values in logs.items()}
        metrics["skipped"] = sum(map(float, logs["skipped"]))
        if config.target_entropy is not None:
            metrics["temperature"] = self.networks.log_temperature.exp().item()
        metrics |= {"updates": self._updates, "transitions": len(sampler.online)}
        metrics["seconds/update"] = time.perf_counter() - began
        return LearnerState(sampler.count, self._state(), metrics)

    def close(self) -> None:
        """It holds nothing open."""

    def _update(self, *, warming_up: bool) -> Tensors:
        config, networks = self._args.config, self.networks
        self._updates += 1
        train_actor = not config.critics.count or self._updates % config.actor_every == 0
        train_actor &= not warming_up or bool(config.bc_coef)
        batch = self._sampler.draw().to(self._device)
        loss = partial(
            networks, batch, train_actor=train_actor, warming_up=warming_up, ema=self._ema_agent
        )
        terms = self._optimizer.accumulate([loss], {})
        if not self._optimizer.apply(terms, self._learning_rates):
            return {"skipped": torch.ones(())}
        networks.update_targets()
        if train_actor:
            polyak_update(self._ema_agent, networks.agent, config.actor_ema)
        return {name: term.mean for name, term in terms.items()}

    def _state(self) -> Tensors:
        pretrained = borrowed(self.networks)
        learned = {k: v for k, v in self.networks.state_dict().items() if k not in pretrained}
        state = nest("acting", self._ema_agent.weights()) | nest("learning", learned)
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
