"""`reward=stages` in off-policy RL. No shaped reward is stored, so none goes stale.

The replay buffer has each row's features and stage. Whenever the critic has trained, it scores all
the rows again, and each batch is shaped as it is drawn.
"""

import numpy as np
import torch
from numpy.typing import NDArray

from algos.off_policy.config import WINDOW
from algos.off_policy.replay import EpisodeEntry, ReplayBuffer
from algos.on_policy.gae import gae
from algos.reward_critics.stage_critic import (
    StageCritic,
    final_progress,
    progress_gains,
    progress_metrics,
)
from algos.reward_critics.stage_examples import label_frames, latest, spread
from vla.critics.stages import StageReward
from vla.policy import Tensors, join


class ReplayShaping:
    def __init__(
        self, config: StageReward, gamma: float, seed: int, device: torch.device, state: Tensors
    ) -> None:
        """`state` is that of `state_dict`. All else comes from the replay buffer."""
        self._config, self._gamma, self._seed, self._device = config, gamma, seed, device
        self._critic = StageCritic.restored(config, state, seed, device) if state else None
        self._loaded: dict[int, tuple[EpisodeEntry, Tensors, Tensors]] = {}
        """By its number, each episode's entry, rows and examples."""

    def update(
        self, replay: ReplayBuffer, episodes: int
    ) -> tuple[NDArray[np.float32] | None, dict[str, float]]:
        """Train on the first `episodes`. Returns each row's discounted shaping reward to go."""
        numbers = [n for n in range(episodes) if replay.entries[n].rows]
        if not numbers:
            return None, {}
        entries, parts, labelled = zip(*(self._episode(replay, n) for n in numbers), strict=True)
        rows, own = join(parts), [*zip(labelled, entries, strict=True)]
        shown = [x for x, e in own if e.kept and e.demonstration and not e.simulated]
        kept = [x for x, e in own if e.kept and (e.simulated or not e.demonstration)]
        kept = [*spread(shown, len(shown), self._config.demonstrations), *kept]
        width = rows["features"].shape[1]
        self._critic = self._critic or StageCritic(self._config, width, self._seed, self._device)
        metrics: dict[str, float] = {}
        if kept:
            examples = latest(join(kept), self._config.window)
            metrics = self._critic.accuracy(kept[-1]) | self._critic.train(examples, len(kept))

        progress, last = self._critic.progress(rows["features"], rows["stage"]), rows["steps"] == 0
        gains = self._config.weight * progress_gains(progress, last, rows["terminal"])
        to_go = gae(gains, self._gamma ** rows["steps"], torch.zeros_like(gains), ~last, ~last, 1)
        scores = final_progress(progress, last, rows["terminal"]).tolist()
        pairs = zip(scores, entries, strict=True)
        if online := [(x, e.success) for x, e in pairs if e.kept and not e.demonstration]:
            metrics |= progress_metrics(*np.array(online[-WINDOW:], np.float64).T)
        return to_go.numpy(), metrics

    def state_dict(self) -> Tensors:
        return self._critic.state_dict() if self._critic else {}

    def _episode(self, replay: ReplayBuffer, number: int) -> tuple[EpisodeEntry, Tensors, Tensors]:
        """It is read again if an operator has corrected it."""
        entry = replay.entries[number]
        if number not in self._loaded or self._loaded[number][0] is not entry:
            stored = replay.episode(number)
            features, steps = stored["stage_features"].copy(), stored["steps"].astype(np.int64)
            examples = label_frames(
                features, stored["stage"], steps.cumsum() - steps, entry.success
            )
            rows = {
                "features": features,
                "stage": stored["stage"].copy(),
                "steps": steps,
                "terminal": (steps == 0) & entry.terminated,
            }
            tensors = {name: torch.from_numpy(column) for name, column in rows.items()}
            self._loaded[number] = entry, tensors, examples
        return self._loaded[number]
