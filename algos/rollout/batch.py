"""A batch of whole episodes as tensors, ready to learn from."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from algos.feature_cache import Features
from vla.data.episode import Changes, Episode, Source
from vla.data.start import Start
from vla.policy import Tensors, join, moved, take


@dataclass(frozen=True)
class Steps:
    """Rows of data, each taken at one step of one episode. They are in order of both."""

    episode: Tensor
    step: Tensor
    columns: dict[str, Tensors]
    features: Features | None = None

    def __len__(self) -> int:
        return len(self.episode)

    def __getitem__(self, rows: Tensor) -> "Steps":
        columns = {name: take(group, rows) for name, group in self.columns.items()}
        features = None if self.features is None else self.features[rows]
        return Steps(self.episode[rows], self.step[rows], columns, features)

    def to(self, device: torch.device) -> "Steps":
        """The data goes to `device`, and the indices stay."""
        columns = {name: moved(group, device) for name, group in self.columns.items()}
        features = None if self.features is None else self.features.to(device)
        return replace(self, columns=columns, features=features)

    @staticmethod
    def merge(parts: Sequence["Steps"]) -> "Steps | None":
        """All the rows in order, given parts that are in order of time within each episode."""
        if not parts:
            return None
        features = [part.features for part in parts if part.features is not None]
        merged = Steps(
            torch.cat([part.episode for part in parts]),
            torch.cat([part.step for part in parts]),
            {name: join([part.columns[name] for part in parts]) for name in parts[0].columns},
            Features.join(features) if features else None,
        )
        return merged[merged.episode.argsort(stable=True)]


@dataclass(frozen=True)
class EpisodeTexts:
    """The fields of an Episode that have these names."""

    instruction_changes: Changes = ()
    subtasks: Changes = ()


@dataclass(frozen=True)
class Rollout:
    """N episodes. Arrays over time are padded with zeros to T, a chunk past the longest allowed."""

    starts: list[Start]
    instructions: list[str]
    source: Source
    outcome: Tensors
    """length [N]; bool success (at any time), at_end (at the last step), terminated and fault [N];
    actions [N, T, A]; rewards [N, T]; states [N, T + 1, S]. From an Env that may lack success
    labels, also bool unjudged [N]. From one with stages, long stages [N, max_steps + 1]: how many
    were completed at each step, padded with the last count."""
    decisions: Steps | None
    """With features, and the columns "trace" and "seen" (log_prob [M, C, A], privileged [M, P], and
    `Sample.features` [M, H] from a policy that gives those).

    A row at an episode's last step was never acted on: it is there to bootstrap from.
    """
    frames: Steps | None
    """Column "images". Once scored, there is only "reward", if the reward model gave columns."""
    version: int | None = None
    """Of the weights that collected it."""
    texts: list[EpisodeTexts] = field(default_factory=list)
    """For each episode, or for none."""

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def returns(self) -> Tensor:
        """[N]: each episode's undiscounted sum of rewards."""
        return self.outcome["rewards"].sum(1)

    @property
    def groups(self) -> Tensor:
        """[N]: a number that the trials of one start share."""
        numbers: dict[Start, int] = {}
        groups = [numbers.setdefault(replace(s, trial=0), len(numbers)) for s in self.starts]
        return torch.tensor(groups, dtype=torch.long, device=self.outcome["length"].device)

    def keep(self, mask: Tensor) -> Self:
        """Only the episodes of `mask`, bool [N]."""
        kept, number = mask.nonzero()[:, 0].tolist(), mask.cumsum(0) - 1

        def among(steps: Steps | None) -> Steps | None:
            if steps is None:
                return None
            steps = steps[mask[steps.episode]]
            return replace(steps, episode=number[steps.episode])

        return replace(
            self,
            starts=[self.starts[i] for i in kept],
            instructions=[self.instructions[i] for i in kept],
            outcome=take(self.outcome, mask),
            decisions=among(self.decisions),
            frames=among(self.frames),
            texts=[self.texts[i] for i in kept if self.texts],
        )

    def ended_at(self, steps: Tensor) -> Self:
        """Each terminates after that many `steps` [N]. Where that is 0, it is truncated."""
        ended, decisions = steps > 0, self.decisions
        length = torch.where(ended, steps, self.outcome["length"])
        if decisions is not None:
            decisions = decisions[decisions.step < (length + ~ended)[decisions.episode]]
        outcome = self.outcome | {"length": length, "terminated": ended}
        return replace(self, outcome=outcome, decisions=decisions)

    def __add__(self, other: Self) -> Self:
        def both(mine: Steps | None, theirs: Steps | None) -> Steps | None:
            if mine is None or theirs is None:
                return None
            return Steps.merge([mine, replace(theirs, episode=theirs.episode + len(self))])

        return replace(
            self,
            starts=self.starts + other.starts,
            instructions=self.instructions + other.instructions,
            outcome=join([self.outcome, other.outcome]),
            decisions=both(self.decisions, other.decisions),
            frames=both(self.frames, other.frames),
            texts=self.texts + other.texts,
        )

    def episodes(self) -> list[Episode]:
        outcome = {name: tensor.cpu().numpy() for name, tensor in self.outcome.items()}
        owner = steps = np.zeros(0, np.int64)
        images = {}
        if self.frames is not None:
            owner, steps = self.frames.episode.cpu().numpy(), self.frames.step.cpu().numpy()
            images = {k: v.cpu().numpy() for k, v in self.frames.columns["images"].items()}
        edges = np.searchsorted(owner, np.arange(len(self) + 1))
        unjudged = outcome.get("unjudged", np.zeros(len(self), np.bool_))
        return [
            Episode(
                instruction=self.instructions[i],
                actions=outcome["actions"][i, :length],
                states=outcome["states"][i, : length + 1],
                frames={name: frames[edges[i] : edges[i + 1]] for name, frames in images.items()},
                frame_steps=steps[edges[i] : edges[i + 1]],
                sources=np.full(length, self.source, np.uint8),
                rewards=outcome["rewards"][i, :length],
                ending="terminated" if outcome["terminated"][i] else "truncated",
                success=None if unjudged[i] else bool(outcome["success"][i]),
                start=self.starts[i],
                policy_version=self.version,
                extras={"stage": outcome["stages"][i, :length]} if "stages" in outcome else {},
                **(vars(self.texts[i]) if self.texts else {}),
            )
            for i, length in enumerate(outcome["length"].tolist())
        ]
