"""The off-policy learner. Its updates depend only on its last state and the replay buffer.

So if it dies, another resumes from those two and nothing is lost.
"""

import time
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import torch

from algos.off_policy.actor_critic import ActorCritic, PolyakAverage
from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.replay import ReplayBuffer
from algos.off_policy.sampler import ReplaySampler, Transitions
from algos.off_policy.stage_shaping import ReplayShaping
from algos.off_policy.trust import earned_trust, exploration
from algos.optim import Optimizer, Term, Terms, means, seeded
from vla.agents.agent import AgentShape
from vla.critics.stages import StageReward
from vla.errors import HoneError
from vla.policy import Tensors, nest, unnest
from vla.pretrained.borrowed import borrowed

_MAX_GRAD_NORM = 1.0
_TEMPERATURE_LR = 3e-3
_DYNAMICS_LR = 2.0
"""As a multiple of the Q-functions'."""
_STATISTICS_ROWS = 4096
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
    stage_reward: StageReward | None = None
    """The run's reward, if the learner trains its critic."""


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
        self._average = PolyakAverage(self._ema_agent, agent)
        others = (agent.gripper, self.networks.worth, self.networks.own)
        critics = [*self.networks.critics.parameters(), *agent.encoder_parameters()]
        critics += [p for part in others if part for p in part.parameters() if p.requires_grad]
        groups = {
            "agent": agent.actor_parameters(),
            "critics": critics,
            "temperature": [self.networks.log_temperature],
        }
        self._learning_rates = dict.fromkeys(("critics", "discriminators"), config.critics.lr)
        self._learning_rates |= {"agent": config.lr, "temperature": _TEMPERATURE_LR}
        if discriminators := self.networks.discriminators:
            groups["discriminators"] = list(discriminators.parameters())
        if agent.dynamics:
            groups["dynamics"] = list(agent.dynamics.parameters())
            self._learning_rates["dynamics"] = _DYNAMICS_LR * config.critics.lr
        self._optimizer = Optimizer(groups, _MAX_GRAD_NORM)
        self._updates = 0
        if learned := unnest("learning", initial.state):
            self.networks.load_state_dict(self.networks.state_dict() | learned)
        if "updates" in initial.state:
            self._optimizer.load_state_dict(unnest("optimizer", initial.state))
            self._updates = int(initial.state["updates"])
        self._shaping: ReplayShaping | None = None
        if reward := args.stage_reward:
            saved = unnest("shaping", initial.state)
            self._shaping = ReplayShaping(reward, config.gamma, args.seed, device, saved)
        self._await(initial.episodes)
        self._sampler.advance(initial.episodes)

    def learn(self, episodes: int) -> LearnerState:
        """Load the replay buffer up to that many episodes, and do the updates that are due."""
        config, sampler = self._args.config, self._sampler
        self._await(episodes)
        sampler.revise()
        is_first = not len(sampler.online)
        sampler.advance(max(episodes - sampler.count, 0))
        if is_first and len(sampler.online):
            self._fit_privileged()
        online = [e for e in sampler.replay.entries[:episodes] if e.kept and not e.demonstration]
        if config.selects:
            self._ema_agent.trust.fill_(earned_trust(online, config))
            self._ema_agent.exploration.fill_(exploration(online))
        due = int(config.utd_ratio * len(sampler.online))
        due += config.offline_updates * bool(len(sampler.demos))
        warming_up = not config.offline and len(online) <= config.warmup
        metrics: dict[str, float] = {}
        if self._shaping:
            sampler.shaping, metrics = self._shaping.update(sampler.replay, sampler.count)
        result = self._train(due, (episodes,), warming_up=warming_up)
        return replace(result, metrics=result.metrics | metrics)

    def train_offline(self, updates: int) -> LearnerState:
        """Train up to that many updates in all, on the episodes that it has."""
        return self._train(updates, (self._sampler.count, updates), warming_up=False)

    def held_out_metrics(self, batch: Transitions) -> dict[str, float]:
        return self.networks.held_out_metrics(batch, self._ema_agent)

    def _train(self, due: int, key: tuple[int, ...], *, warming_up: bool) -> LearnerState:
        config, sampler, began = self._args.config, self._sampler, time.perf_counter()
        logs: defaultdict[str, list[Term]] = defaultdict(list)
        skipped = 0
        with seeded(self._args.seed, *key):
            while self._updates < due:
                terms = self._update(warming_up=warming_up)
                skipped += not terms
                for name, term in terms.items():
                    logs[name].append(term)
        metrics = {name: means(terms) for name, terms in logs.items()} | {"skipped": skipped}
        if config.target_entropy is not None:
            metrics["temperature"] = self.networks.log_temperature.exp().item()
        if config.selects:
            metrics["trust"] = self._ema_agent.trust.item()
        metrics |= {"updates": self._updates, "transitions": len(sampler.online)}
        metrics["seconds/update"] = time.perf_counter() - began
        return LearnerState(sampler.count, self._state(), metrics)

    def close(self) -> None:
        """It holds nothing open."""

    def _update(self, *, warming_up: bool) -> Terms:
        """Returns nothing if the loss was not finite."""
        config, networks = self._args.config, self.networks
        self._updates += 1
        train_actor = not config.critics.count or self._updates % config.actor_every == 0
        train_actor &= not warming_up or bool(config.bc_coef or config.selects)
        ratio = networks.objective.demo_ratio(self._updates - 1, config)
        batch = self._sampler.draw(ratio).to(self._device)
        loss = partial(
            networks, batch, train_actor=train_actor, warming_up=warming_up, ema=self._ema_agent
        )
        terms = self._optimizer.accumulate([loss], {})
        if not self._optimizer.apply(terms, self._learning_rates):
            return {}
        with torch.no_grad():
            networks.objective.after_update(self._updates - 1, networks)
        networks.update_targets()
        if train_actor:
            self._average.update(config.actor_ema)
        return terms

    def _fit_privileged(self) -> None:
        """Its statistics are those of the first episodes, since demonstrations have none."""
        for agent in (self.networks.agent, self._ema_agent):
            if agent.privileged_norm:
                rows = self._sampler.rows(self._sampler.online["row"][:_STATISTICS_ROWS])
                agent.privileged_norm.fit(rows["privileged"][:, :-1])

    def _state(self) -> Tensors:
        pretrained = borrowed(self.networks)
        learned = {k: v for k, v in self.networks.state_dict().items() if k not in pretrained}
        state = nest("acting", self._ema_agent.weights()) | nest("learning", learned)
        state |= nest("optimizer", self._optimizer.state_dict())
        state |= nest("shaping", self._shaping.state_dict() if self._shaping else {})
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
