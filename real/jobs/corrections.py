"""How the operator's changes to recent episodes reach what is learned from them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from algos.off_policy.collector import row_rewards
from algos.off_policy.replay import Correction, EpisodeEntry, ReplayBuffer
from algos.rollout.batch import Rollout
from algos.rollout.collector import LocalCollector, score_episodes
from real.env import RobotEnv
from real.episodes.log import LoggedEpisode
from vla.critics.reward import RewardModel
from vla.data.dataset import stack_frames
from vla.data.start import Start
from vla.data.store import resized


class ReplayCorrections:
    """The dataset says what holds, and the replay buffer follows it, also after a kill."""

    def __init__(self, env: RobotEnv, replay: ReplayBuffer, reward: RewardModel) -> None:
        self._env, self._log, self._replay, self._reward = env, env.log, replay, reward
        known, first = {entry.recording for entry in replay.entries}, env.log.first
        env.log.too_late = lambda number: number < first and number not in known

    def tagged(self, entry: EpisodeEntry) -> EpisodeEntry:
        return entry if entry.fault else replace(entry, recording=self._log.next_number - 1)

    def apply(self) -> None:
        with self._log.lock:
            for place, entry in enumerate(self._replay.entries):
                if entry.recording is None:
                    continue
                now = self._log.episodes.get(entry.recording)
                if not (now and now.kept):
                    if not entry.discarded:
                        gone = Correction(place, entry.success, entry.terminated, discarded=True)
                        self._replay.correct(gone)
                elif entry.discarded or entry.success != now.success:
                    self._replay.correct(self._relabelled(place, now))

    def review(self, complete: Callable[[], bool]) -> None:
        self._env.review()
        with self._log.lock:
            self.apply()
            if complete():
                self._log.too_late = lambda number: True

    def _relabelled(self, place: int, now: LoggedEpisode) -> Correction:
        """The reward model is asked again, since only it knows what a success label is worth."""
        store, cameras = self._log.store, self._env.spec.cameras
        episode, coming = store.stream(store.numbers.index(now.number))
        if self._reward.needs_frames:
            frames = (resized(own, cameras) for own in coming)
            episode = replace(
                episode, frames=stack_frames(frames, len(episode.frame_steps), cameras)
            )
        (found,) = score_episodes([episode], self._reward)
        if found.ends:  # A critic that ends episodes decides their rewards by itself.
            return Correction(place, now.success, self._replay.entries[place].terminated)
        steps = self._replay.episode(place)["steps"][:-1].astype(np.int64)
        rewards = row_rewards(found.rewards, np.cumsum(steps) - steps)
        terminated = episode.ending == "terminated"
        return Correction(place, now.success, terminated, rewards=tuple(rewards.tolist()))


class RobotCollector(LocalCollector):
    """Its batch has a kept episode for each start, with the label that it has by then."""

    _env: RobotEnv

    def _roll_out(self, starts: Sequence[Start]) -> Rollout:
        log = self._env.log
        played: dict[int, tuple[int, Rollout]] = {}

        def lacking() -> list[int]:
            kept = {place for place, (number, _) in played.items() if log.episodes[number].kept}
            return [place for place in range(len(starts)) if place not in kept]

        first = log.next_number
        log.too_late = lambda number: number < first
        while True:
            while places := lacking():
                rollout = super()._roll_out([starts[places[0]]])
                played[places[0]] = log.next_number - 1, rollout
            self._env.review("batch")
            with log.lock:
                if not lacking():
                    log.too_late = lambda number: True
                    parts = [_as_labelled(own, log.episodes[n]) for n, own in played.values()]
                    return sum(parts[1:], parts[0])


def _as_labelled(rollout: Rollout, now: LoggedEpisode) -> Rollout:
    outcome = rollout.outcome
    if now.success != (None if outcome["unjudged"][0] else bool(outcome["success"][0])):
        outcome["success"][0] = outcome["at_end"][0] = bool(now.success)
        outcome["terminated"][0], outcome["unjudged"][0] = True, False
        outcome["rewards"][0, now.steps - 1] = bool(now.success)
    return rollout
