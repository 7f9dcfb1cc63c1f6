"""Off-policy objectives with no Env: a dataset fills the replay buffer, and the learner trains."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from algos.off_policy.collector import as_demonstration, entry_of, rows_of
from algos.off_policy.learner import LearnerArgs, LearnerState, OffPolicyLearner
from algos.off_policy.replay import ReplayBuffer
from algos.off_policy.sampler import ReplaySampler
from algos.optim import seeded
from vla.agents.adapted import Adapted
from vla.agents.residual import Residual
from vla.data.episode import Episode
from vla.observation import Observation
from vla.policy import Tensors, join, nest, take

_LOG_EVERY, _FRAMES, _HELD_OUT_ROWS = 250, 64, 4096


def fill_replay(folder: Path, policy: Adapted, episodes: Iterable[Episode]) -> ReplayBuffer:
    """The replay buffer in `folder`, with those of `episodes` added that it does not have yet."""
    replay = ReplayBuffer(folder)
    for number, episode in enumerate(episodes):
        if number >= len(replay):
            episode = as_demonstration(episode)
            assert episode.rewards is not None
            with seeded(number):
                row, steps = _observed_rows(policy, episode), np.arange(len(episode) + 1)
            columns = rows_of(policy, episode, row, steps, episode.rewards, is_demo=True)
            replay.append(entry_of(episode, is_demo=True, fault=not columns), columns)
    return replay


@torch.no_grad()
def _observed_rows(policy: Adapted, episode: Episode) -> Tensors:
    """The agent's inputs at each step. A residual's base plans once a chunk."""
    images = {name: torch.tensor(frames) for name, frames in episode.frames.items()}
    count, base = len(episode.states), policy.base
    observations = Observation(
        images, torch.tensor(episode.states), episode.instructions_at(range(count))
    )
    parts, chunk = [], base.chunk if base else 1
    for steps in torch.arange(count).split(chunk * max(_FRAMES // chunk, 1)):
        observation = observations[steps].to(policy.device)
        encoded = base.encode(observation) if base else None
        parts.append(policy.row(observation, encoded))
        if isinstance(policy, Residual) and encoded is not None:
            replans, limits = torch.arange(0, len(steps), chunk), policy.agent.action_norm
            noise = torch.randn(len(replans), *policy.base.noise_shape, device=policy.device)
            plans = policy.base.sample(take(encoded, replans), noise, explore=False).actions
            parts[-1]["proposed"] = limits.limited(plans.flatten(0, 1)[: len(steps)])
    return join(parts)


class OfflineLearner:
    """An OffPolicyLearner's `offline_updates`, a few at a time, with held-out metrics."""

    def __init__(self, args: LearnerArgs, policy: Adapted, held_out: ReplayBuffer) -> None:
        self._args, self._policy, self._episodes = args, policy, len(ReplayBuffer(args.replay))
        self._held_out = ReplaySampler(
            held_out, replace(args.config, batch_size=_HELD_OUT_ROWS), 2**28
        )
        for _ in held_out.entries:
            self._held_out.advance()
        first = {name: tensor.cpu().clone() for name, tensor in policy.agent.weights().items()}
        self._latest = LearnerState(self._episodes, nest("acting", first))

    def __call__(self, first: int) -> Iterator[tuple[int, dict[str, float]]]:
        learner = OffPolicyLearner(self._args, self._latest, self._policy.device)
        total = self._args.config.offline_updates
        for begin in range(first, total, _LOG_EVERY):
            self._latest = learner.train_offline(done := min(begin + _LOG_EVERY, total))
            self._policy.agent.load_weights(self._latest.weights)
            held_out: dict[str, float] = {}
            if len(self._held_out.demos):
                with seeded(0):
                    batch = self._held_out.draw().to(self._policy.device)
                    held_out = learner.held_out_metrics(batch)
            yield done, self._latest.metrics | held_out

    def state_dict(self) -> Tensors:
        return self._latest.state

    def load_state_dict(self, state: Tensors) -> None:
        self._latest = LearnerState(self._episodes, state)
