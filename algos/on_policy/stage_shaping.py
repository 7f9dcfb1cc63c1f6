"""`reward=stages` in on-policy RL: the critic trains on each batch, and then shapes its rewards."""

from dataclasses import replace

import torch

from algos.reward_critics.stage_critic import (
    StageCritic,
    final_progress,
    progress_gains,
    progress_metrics,
)
from algos.reward_critics.stage_examples import label_frames, latest, spread
from algos.rollout.batch import Rollout
from algos.strategy import Strategy
from algos.supervised.demonstrations import Demonstrations
from vla.critics.stages import StageFeatures, StageReward
from vla.policy import Tensors, join, moved, nest, unnest

_CPU = torch.device("cpu")


class RolloutShaping:
    """Each of several learners has the same critic, which trains on the episodes of all."""

    def __init__(
        self, config: StageReward, seed: int, strategy: Strategy, device: torch.device
    ) -> None:
        self._config, self._seed, self._strategy, self._device = config, seed, strategy, device
        self._critic: StageCritic | None = None
        self._examples: Tensors = {}
        self._episodes = 0

    def show(self, demonstrations: Demonstrations, model: StageFeatures) -> None:
        """Learn from these successes too."""
        for episode in spread(demonstrations, len(demonstrations), self._config.demonstrations):
            (own,) = model.columns([episode])
            frames = own["stage_features"], own["stage"], episode.frame_steps
            self._add(label_frames(*frames, success=True))

    def _add(self, examples: Tensors) -> None:
        known = join([self._examples, examples]) if self._examples else examples
        self._examples = latest(known, self._config.window)

    def __call__(self, rollout: Rollout, *, spare: bool) -> tuple[Rollout, dict[str, float]]:
        """The rollout with shaped rewards, and metrics. A `spare` one is not learned from."""
        assert rollout.frames is not None
        frames, outcome = rollout.frames.to(_CPU), moved(rollout.outcome, _CPU)
        episode, step, seen = frames.episode.cpu(), frames.step.cpu(), frames.columns["reward"]

        def of_all(rows: torch.Tensor) -> torch.Tensor:
            own = (rows[:0] if spare else rows).to(self._device)
            return self._strategy.join(own).cpu()

        unknown = outcome.get("unjudged", torch.zeros_like(outcome["success"]))
        labels = [None if u else bool(s) for u, s in zip(unknown, outcome["success"], strict=True)]
        sizes = episode.bincount().tolist()
        columns = (x.split(sizes) for x in (seen["stage_features"], seen["stage"], step))
        labelled = [
            label_frames(features.numpy(), stages.numpy(), steps.numpy(), label)
            for features, stages, steps, label in zip(*columns, labels, strict=True)
        ]
        new = {name: of_all(column) for name, column in join(labelled).items()}
        self._episodes += len(
            success := of_all(torch.where(unknown, torch.nan, outcome["success"]))
        )
        self._add(new)
        width = new["features"].shape[1]
        self._critic = self._critic or StageCritic(self._config, width, self._seed, self._device)
        metrics = self._critic.accuracy(new) | self._critic.train(self._examples, self._episodes)

        progress = self._critic.progress(seen["stage_features"], seen["stage"])
        last = step.roll(-1) <= step
        terminal = last & outcome["terminated"][episode]
        gains = self._config.weight * progress_gains(progress, last, terminal)
        rewards = outcome["rewards"].index_put(
            (episode[~last], step.roll(-1)[~last] - 1), gains[~last], accumulate=True
        )
        metrics |= progress_metrics(of_all(final_progress(progress, last, terminal)), success)
        shaped = rollout.outcome | {"rewards": rewards.to(rollout.outcome["rewards"].device)}
        return replace(rollout, outcome=shaped, frames=None), metrics

    def state_dict(self) -> Tensors:
        if not self._critic:
            return {}
        state = nest("critic", self._critic.state_dict()) | nest("examples", self._examples)
        return state | {"episodes": torch.tensor(self._episodes)}

    def load_state_dict(self, state: Tensors) -> None:
        if state:
            own = unnest("critic", state)
            self._critic = StageCritic.restored(self._config, own, self._seed, self._device)
            self._examples = moved(unnest("examples", state), _CPU)
            self._episodes = int(state["episodes"])
