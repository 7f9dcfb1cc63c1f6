"""Episodes as rows of the replay buffer: one for each decision, and one for the end."""

from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from algos.off_policy.replay import Columns, EpisodeEntry
from algos.optim import seeded
from vla.agents.adapted import Adapted
from vla.critics.success_labels import may_have_failed
from vla.data.episode import Ending, Episode, Source
from vla.data.observations import observations_at
from vla.errors import HoneError
from vla.policy import Tensors, join, take

_FRAMES = 64
"""About as many are encoded at once."""


def recorded_rows(policy: Adapted, episode: Episode) -> tuple[Tensors, NDArray[np.int64]]:
    """What the agent would have been given at each of its decisions, and their steps."""
    steps = np.append(np.arange(0, len(episode), policy.chunk), len(episode))
    observations = observations_at(episode, steps, policy.spec.history)
    plan = policy.base.chunk if policy.base else 1
    batches = torch.arange(len(steps)).split(plan * max(_FRAMES // plan, 1))
    with seeded(len(episode)):
        return join(
            [policy.recorded_rows(observations[at].to(policy.device)) for at in batches]
        ), steps


def rows_of(
    policy: Adapted,
    episode: Episode,
    row: Tensors,
    steps: NDArray[np.int64],
    *,
    is_demo: bool,
    by_frame: Columns | None = None,
) -> Columns:
    """The columns of `episode`, with its rewards. They are empty if any is not finite.

    `row` has the decisions at `steps`, which may go beyond an episode that a critic has cut short.
    `by_frame` are further columns, with a row for each of the episode's frames.
    """
    assert episode.rewards is not None
    places = _whole_decisions(steps, len(episode), policy.chunk)
    row, steps = take(row, torch.tensor(places)), steps[places].clip(max=len(episode))
    acted = steps[:-1]
    within = (steps[:, None] + np.arange(policy.chunk)).clip(max=len(episode) - 1)
    executed = torch.tensor(episode.actions[within]).flatten(1)
    row = row | {"choice": policy.chosen(row, executed.to(policy.device))}
    if norm := policy.agent.privileged_norm:
        unknown = torch.zeros(len(steps), len(norm.mean))
        flag = torch.full((len(steps), 1), float("privileged" in row))
        row["privileged"] = torch.cat([row.pop("privileged", unknown).cpu().float(), flag], 1)
    columns = {
        name: (column.half() if column.dtype == torch.bfloat16 else column).cpu().numpy()
        for name, column in row.items()
    }
    intervened = (episode.sources[within[:-1]] == Source.OPERATOR).all(1)
    columns |= {
        "reward": row_rewards(episode.rewards, acted),
        "steps": np.append(np.diff(steps), 0).astype(np.int32),
        "guided": np.append(is_demo | intervened, False),
    }
    frames = episode.frame_steps.searchsorted(steps)
    columns |= {name: column[frames] for name, column in (by_frame or {}).items()}
    return columns if all(np.isfinite(column).all() for column in columns.values()) else {}


def _whole_decisions(steps: NDArray[np.int64], end: int, chunk: int) -> list[int]:
    """The places of the decisions that are a `chunk` apart, and of the first from the `end` on.

    An intervention has the policy decide again at every step.
    """
    places: list[int] = []
    for place, step in enumerate(steps.tolist()):
        if step >= end:
            return [*places, place]
        if not places or step - steps[places[-1]] >= chunk:
            places.append(place)
    raise AssertionError("an episode's last observation has a decision")


def row_rewards(rewards: NDArray[np.float32], acted: NDArray[np.int64]) -> NDArray[np.float32]:
    """The steps' `rewards`, summed for the decisions at the steps `acted`, and 0 for the end."""
    return np.append(np.add.reduceat(rewards, acted), 0).astype(np.float32)


def entry_of(episode: Episode, *, is_demo: bool, fault: bool) -> EpisodeEntry:
    return EpisodeEntry(
        episode.start,
        demonstration=is_demo,
        steps=len(episode),
        taken_over=int((episode.sources == Source.OPERATOR).sum()),
        success=None if episode.success is None else bool(episode.success),
        terminated=episode.ending == "terminated",
        fault=fault,
        version=episode.policy_version,
    )


def as_demonstration(episode: Episode) -> Episode:
    """A demonstration with all that is unknown filled in, as if it succeeded at its last step.

    One with no success label that is a policy's, or was cut short, is given no success and no end.
    """
    count = len(episode.states) - 1
    if count < 1 or (episode.frames and len(episode.frame_steps) <= count):
        raise HoneError(
            "Off-policy RL needs demonstrations with a frame at every step, and two steps at "
            "least. Record them with `hone collect`, or do without: algo.demo_ratio=0 and no src=."
        )
    rewards, success = np.zeros(count, np.float32), episode.success
    if success is None and not may_have_failed(episode):
        success = True
    assumed: Ending = "truncated" if success is None else "terminated"
    if episode.rewards is None:
        rewards[-1] = bool(success)
    else:  # If the last observation is unknown, so is what the last action led to.
        rewards += episode.rewards[:count]
        rewards[-1] += episode.rewards[count:].sum()
    return replace(
        episode,
        actions=episode.actions[:count],
        sources=episode.sources[:count],
        rewards=rewards,
        ending=assumed if episode.ending == "unknown" else episode.ending,
        success=success,
    )
