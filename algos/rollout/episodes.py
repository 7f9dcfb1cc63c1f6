"""Plays a list of starts to their ends. Training, evaluation and recording all go through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, zip_longest
from typing import Literal

import torch
from torch import Tensor

from algos.feature_cache import FeatureCache
from algos.rollout.actors import ActorProtocol, Answer, Yields
from algos.rollout.batch import Rollout, Steps
from algos.tracking.clock import Clock
from sims.env import Env, HasOperator, MayLackVerdicts, Step
from vla.data.start import Start
from vla.observation import Observation

Bootstrap = Literal["never", "timeout", "always"]
Frames = Literal["none", "decisions", "all"]
Watcher = Callable[[Tensor, Tensor], None]
"""Called with the envs that have moved or begun (bool [B]), and each env's episode number [B]."""
Player = Callable[[Sequence[Start]], Rollout]
"""`play`, wherever it happens."""
_VERDICTS = ("success", "at_end", "terminated", "fault")


@dataclass(frozen=True)
class Keep:
    """What a rollout holds besides actions, states and rewards."""

    decisions: bool = False
    bootstrap: Bootstrap = "never"
    """At which endings the last observation is encoded too."""
    frames: Frames = "none"
    """With any frames, the last one is kept too."""
    cache: FeatureCache | None = None
    """Limits the decisions' features."""
    stride: int = 1
    """With all frames: the steps from one to the next."""
    observations: bool = False
    """Keep what each decision saw, for a state estimator to learn from."""


def roll_out(
    env: Env,
    actor: ActorProtocol,
    starts: Sequence[Start],
    keep: Keep = Keep(),
    *,
    clock: Clock | None = None,
    watch: Watcher | None = None,
) -> Rollout:
    """One episode from each start. An env that finishes takes the next start that is left."""
    game = _Game(env, actor, starts, keep, clock or Clock())
    for _ in _turns(game, watch):
        pass
    return game.rollout()


def roll_out_in_turns(
    tables: Sequence[tuple[Env, ActorProtocol, Sequence[Start]]], keep: Keep, clock: Clock
) -> Rollout:
    """`play` at each table. While one waits for a decision from elsewhere, the next is stepped."""
    games = [_Game(env, actor, starts, keep, clock) for env, actor, starts in tables if starts]
    for _ in zip_longest(*map(_turns, games)):
        pass
    first, *rest = (game.rollout() for game in games)
    return sum(rest, first)


def _turns(game: "_Game", watch: Watcher | None = None) -> Iterator[None]:
    """The loop. It yields when it has asked for actions, and cannot go on without them."""
    env, actor, keep = game.env, game.actor, game.keep
    stride = 1 if watch or keep.frames == "all" else actor.chunk
    operated = env if isinstance(env, HasOperator) else None
    while True:
        begun = game.restart()
        if watch and begun.any():
            watch(begun, game.episode)
        running = game.running
        film = running & (keep.frames == "all")
        if keep.stride > 1:
            film &= game.outcome["length"][game.episode] % keep.stride == 0
        game.look(decide=running & actor.due(), film=film)
        yield
        game.listen()
        if not running.any():
            return
        with game.clock("physics"):
            step = env.step(actor.take(stride))
        game.record(step)
        if operated and operated.taken_over().any() and isinstance(actor, Yields):
            actor.overruled(step.executed[:, -1])
        if watch:
            watch(running, game.episode)
        ended = running & ~game.running
        valued = ended & (keep.bootstrap != "never")
        if keep.bootstrap == "timeout":
            valued &= step.truncated.any(1)
        game.look(decide=valued, film=ended & (keep.frames != "none"))


def roll_out_with_retries(
    env: Env, actor: ActorProtocol, tries: Sequence[Sequence[Start]], keep: Keep = Keep()
) -> tuple[list[int], Rollout, int]:
    """`soundly`, in this process."""
    return soundly(lambda starts: roll_out(env, actor, starts, keep), tries)


def soundly(player: Player, tries: Sequence[Sequence[Start]]) -> tuple[list[int], Rollout, int]:
    """Play the first list of starts. After a fault, an episode takes its start from the next list.

    Returns the places in the lists that ended soundly, their episodes, and the count of faults.
    """
    left, faults = list(range(len(tries[0]))), 0
    places: list[int] = []
    parts: list[Rollout] = []
    for starts in tries:
        rollout = player([starts[place] for place in left])
        fault = rollout.outcome["fault"]
        parts.append(rollout.keep(~fault) if fault.any() else rollout)
        places += compress(left, (~fault).tolist())
        left = list(compress(left, fault.tolist()))
        faults += len(left)
        if not left:
            break
    return places, sum(parts[1:], parts[0]), faults


class _Game:
    """The book-keeping of `play`: which env runs which episode, and what has happened so far."""

    def __init__(
        self, env: Env, actor: ActorProtocol, starts: Sequence[Start], keep: Keep, clock: Clock
    ) -> None:
        self.env, self.actor, self.starts, self.keep, self.clock = env, actor, starts, keep, clock
        count, time = len(starts), env.max_steps + actor.chunk
        with env.device:
            self.running = torch.zeros(env.num_envs, dtype=torch.bool)
            self.episode = torch.zeros(env.num_envs, dtype=torch.long)
            self.outcome = {
                "length": torch.zeros(count, dtype=torch.long),
                "actions": torch.zeros(count, time, env.spec.action_size),
                "states": torch.zeros(count, time + 1, env.spec.state_size),
                "rewards": torch.zeros(count, time),
            } | {verdict: torch.zeros(count, dtype=torch.bool) for verdict in _VERDICTS}
        self._doubtful = env if isinstance(env, MayLackVerdicts) else None
        if self._doubtful:
            self.outcome["unjudged"] = torch.zeros_like(self.outcome["success"])
        self.instructions: list[str] = []
        self.decisions: list[Steps] = []
        self.frames: list[Steps] = []
        self._asked: list[tuple[Answer, Observation, Steps | None]] = []

    def restart(self) -> Tensor:
        """Give idle envs the next starts, and say which got one."""
        begun = len(self.instructions)
        idle = ~(self.running | (self.actor.together and self.running.any()))
        mask = idle & (idle.cumsum(0) <= len(self.starts) - begun)
        rows = mask.nonzero()[:, 0]
        if len(rows):
            starts = self.starts[begun : begun + len(rows)]
            with self.clock("physics"):
                self.env.reset(starts, mask)
                first = self.env.observe(mask, images=False)
            self.actor.begin(rows, starts)
            self.episode[rows] = begun + torch.arange(len(rows), device=rows.device)
            self.outcome["states"][self.episode[rows], 0] = first.state
            self.instructions += first.instructions
            self.running = self.running | mask
        return mask

    def look(self, *, decide: Tensor, film: Tensor) -> None:
        """Render the envs of either mask, and have the actor decide for those of `decide`."""
        mask = decide | film
        if not mask.any():
            return
        with self.clock("rendering"):
            observation = self.env.observe(mask)
        if self.keep.frames != "none":
            self.frames.append(self._moments(mask, images=observation.images))
        if not decide.any():
            return
        if not torch.equal(decide, mask):
            observation = observation[decide[mask].nonzero()[:, 0]]
        with self.clock("inference"):
            answer = self.actor.decide(decide.nonzero()[:, 0], observation)
        if answer:
            moments = None
            if self.keep.decisions:
                moments = self._moments(decide, seen={"privileged": self.env.privileged()[decide]})
            self._asked.append((answer, observation, moments))

    def listen(self) -> None:
        """Take in the decisions that `look` has asked for."""
        for answer, observation, moments in self._asked:
            with self.clock("inference"):
                decision = answer()
            if moments is not None:
                sample, cache = decision.sample, self.keep.cache or FeatureCache()
                seen = {"log_prob": sample.log_prob, **moments.columns["seen"]}
                columns = {"trace": sample.trace, "seen": seen}
                if self.keep.observations:
                    columns["images"] = observation.images
                features = cache.keep(observation, decision.encoded)
                self.decisions.append(replace(moments, columns=columns, features=features))
        self._asked.clear()

    def record(self, step: Step) -> None:
        rows, outcome = self.running, self.outcome
        episode = self.episode[rows]
        within = torch.arange(step.ran.shape[1], device=rows.device)
        time = outcome["length"][episode, None] + within
        outcome["actions"][episode[:, None], time] = step.executed[rows]
        outcome["states"][episode[:, None], time + 1] = step.state[rows]
        outcome["rewards"][episode[:, None], time] = step.reward[rows]
        outcome["length"][episode] += step.ran[rows].sum(1)
        outcome["success"][episode] |= step.success[rows].any(1)
        last = within == step.ran[rows].sum(1, keepdim=True) - 1
        outcome["at_end"][episode] = (step.success[rows] & last).any(1)
        outcome["terminated"][episode] |= step.terminated[rows].any(1)
        outcome["fault"][episode] |= step.fault[rows]
        if self._doubtful:
            outcome["unjudged"][episode] = self._doubtful.unjudged()[rows]
        self.running = rows & ~(step.terminated | step.truncated).any(1)

    def rollout(self) -> Rollout:
        return Rollout(
            list(self.starts),
            self.instructions,
            self.actor.source,
            self.outcome,
            Steps.merge(self.decisions),
            Steps.merge(self.frames),
        )

    def _moments(self, mask: Tensor, **columns: dict[str, Tensor]) -> Steps:
        episode = self.episode[mask]
        return Steps(episode, self.outcome["length"][episode], columns)
