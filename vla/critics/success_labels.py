"""Which episodes may stand for a success, when not all of them have a verdict."""

from collections.abc import Iterable

from vla.data.episode import Episode, Source


def has_policy_actions(episode: Episode) -> bool:
    """Whether a policy is known to have chosen any of its actions."""
    return bool((episode.sources == Source.POLICY).any())


def awaits_label(episode: Episode) -> bool:
    """Whether an operator's episode was cut short and never labelled. It may well have failed."""
    cut = episode.success is None and episode.ending == "truncated"
    return cut and bool((episode.sources == Source.OPERATOR).any())


def success_labels(episodes: Iterable[tuple[int, Episode]]) -> dict[int, bool | None]:
    """By number: each one's own verdict, True for a demonstration that has none, or else None.

    A policy's episode is no demonstration, nor is one that ran out of time, or earned nothing where
    others did. One by an unknown actor is, but only in a dataset that has no verdicts at all.
    """
    found: dict[int, bool | None] = {}
    anonymous, unrewarded, any_verdict, any_reward = [], [], False, False
    for number, episode in episodes:
        rewarded = episode.rewards is not None and bool(episode.rewards.any())
        any_verdict, any_reward = any_verdict or episode.success is not None, any_reward or rewarded
        if episode.success is not None:
            found[number] = bool(episode.success)
            continue
        found[number] = (
            None if has_policy_actions(episode) or episode.ending == "truncated" else True
        )
        anonymous += [number] * bool((episode.sources == Source.UNKNOWN).any())
        unrewarded += [number] * (episode.rewards is not None and not rewarded)
    return found | dict.fromkeys(anonymous * any_verdict + unrewarded * any_reward)


def may_have_failed(episode: Episode) -> bool:
    """Of one with no success label: a policy's may well have, as may one that was cut short."""
    return has_policy_actions(episode) or awaits_label(episode)
