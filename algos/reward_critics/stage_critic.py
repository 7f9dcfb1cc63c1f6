"""Trains the stage critic during RL, by the supervised trainer. Either RL learner may hold one."""

from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from algos.optim import Terms, loss_term, seeded
from algos.reward_critics.monitoring import agreement
from algos.reward_critics.objective import order_loss
from algos.reward_critics.stage_examples import kind_of
from algos.supervised.trainer import FitConfig, SupervisedLearner, SupervisedObjective
from vla.critics.stages import MOST_STAGES, StageNetwork, StageReward
from vla.policy import Tensors, moved, nest, take, unnest

_NOISE = 0.5
"""On the features, in standard deviations. Without it, the few completions are memorised."""
_SCORED_AT_ONCE = 16384


class StageObjective(SupervisedObjective):
    """Within a stage, the target is the fraction of a completed attempt's time that had passed
    (SARM, arXiv 2509.25358), and 0 all through a failed one (DEMO3, arXiv 2503.01837).

    A weak policy completes many stages by accident. So once successful episodes have shown a stage,
    its completions in failed ones teach only which stage a frame is of.
    """

    def __init__(self, network: StageNetwork) -> None:
        super().__init__()
        self.network = network

    def use(self, examples: Tensors) -> None:
        """Draw from these from now on, each stage and outcome as often as any other."""
        kinds = kind_of(examples)
        self._examples = take(examples, kinds.argsort(stable=True))
        counts = kinds.bincount(minlength=3 * MOST_STAGES)
        self._firsts, self._counts = (counts.cumsum(0) - counts)[counts > 0], counts[counts > 0]
        self.network.attempts.copy_(counts.view(-1, 3) > 0)
        self.network.norm.fit(examples["features"])

    def draw(self, size: int) -> Tensors:
        kinds = torch.randint(len(self._counts), (size,))
        rows = self._firsts[kinds] + torch.randint(2**31, (size,)) % self._counts[kinds]
        return moved(take(self._examples, rows), self.network.attempts.device)

    def forward(self, batch: Tensors) -> Terms:
        features, true = batch["features"], batch["stage"].clamp(min=0)
        noise = _NOISE * self.network.norm.scale * torch.randn_like(features)
        stage, within = self.network(features + noise)
        target = batch["completed"] * batch["elapsed"]
        outdone = batch["completed"] & ~batch["successful"] & self.network.attempts[true, 2]
        errors = order_loss(within.gather(1, true[:, None])[:, 0], target)
        return {
            "stage": loss_term(functional.cross_entropy(stage, true, reduction="none")),
            "within": loss_term(errors, (~outdone).float()),
        }


@dataclass
class _Constant(FitConfig):
    def lr_at(self, step: int) -> float:
        return self.lr


class StageCritic:
    def __init__(self, config: StageReward, features: int, seed: int, device: torch.device) -> None:
        with seeded(seed):
            self.network = StageNetwork(features, config).to(device)
        self._config, self._objective = config, StageObjective(self.network)
        fit = _Constant(0, config.batch_size, config.lr)
        self._learner = SupervisedLearner(self._objective, fit, seed)
        self._updates = 0

    def train(self, examples: Tensors, episodes: int) -> dict[str, float]:
        """Do the updates that are due once the run has had that many `episodes`."""
        due = self._config.first_updates + int(self._config.updates * episodes)
        if not len(examples["stage"]) or due <= self._updates:
            return {}
        self._objective.use(examples)
        logs = [log for step in range(self._updates, due) if (log := self._learner.update(step))]
        self._updates = due
        return {f"critic_loss/{k}": fmean(log[k] for log in logs) for k in (logs or [{}])[0]}

    @torch.no_grad()
    def progress(self, features: Tensor, labels: Tensor) -> Tensor:
        """[N], on the CPU. It is 0 until the critic has trained."""
        device = self.network.attempts.device
        parts = zip(features.split(_SCORED_AT_ONCE), labels.split(_SCORED_AT_ONCE), strict=True)
        found = [self.network.progress(x.to(device), y.to(device)).cpu() for x, y in parts]
        return torch.cat(found) * bool(self._updates)

    @torch.no_grad()
    def accuracy(self, examples: Tensors) -> dict[str, float]:
        """Of the predicted stage, as a metric. Give it examples that it has not trained on."""
        if not (self._updates and (labelled := examples["stage"] >= 0).any()):
            return {}
        own = moved(take(examples, labelled), self.network.attempts.device)
        right = self.network(own["features"])[0].argmax(1) == own["stage"]
        return {"critic_stage_accuracy": right.float().mean().item()}

    def state_dict(self) -> Tensors:
        state = nest("network", self.network.state_dict())
        state |= nest("optimizer", self._learner.state_dict())
        return state | {"updates": torch.tensor(self._updates)}

    @classmethod
    def restored(
        cls, config: StageReward, state: Tensors, seed: int, device: torch.device
    ) -> "StageCritic":
        weights = unnest("network", state)
        critic = cls(config, len(weights["norm.mean"]), seed, device)
        critic.network.load_state_dict(weights)
        critic._learner.load_state_dict(unnest("optimizer", state))
        critic._updates = int(state["updates"])
        return critic


def progress_gains(progress: Tensor, last: Tensor, terminal: Tensor) -> Tensor:
    """The gain from each frame to the next, for episodes end to end: [N], from [N] each.

    `last` marks each episode's final frame, which gains nothing. A `terminal` frame counts as the
    one before it: the Env rewards that step, and the critic trains on no such frame.
    """
    return (progress.roll(-1) - progress) * ~(last | terminal.roll(-1))


def final_progress(progress: Tensor, last: Tensor, terminal: Tensor) -> Tensor:
    """Of each episode, given what `progress_gains` is."""
    return torch.where(terminal, progress.roll(1), progress)[last]


def progress_metrics(final: ArrayLike, success: ArrayLike) -> dict[str, float]:
    """They are no `critic_score`: on a long task, progress rightly rises long before success."""
    found = agreement(final, np.full(np.shape(final), np.nan), success)
    names = {"critic_score": "critic_progress", "critic_auc": "critic_auc"}
    return {name: found[key] for key, name in names.items() if key in found}
