"""Which episodes count as successes, when not all of them have a success label."""

from collections.abc import Iterable

from vla.data.episode import Episode, Source


def awaits_label(episode: Episode) -> bool:
    """Whether an operator's episode was cut short and never labelled. It may well have failed."""
    cut = episode.success is None and episode.ending == "truncated"
    return cut and bool((episode.sources == Source.OPERATOR).any())


def may_have_failed(episode: Episode) -> bool:
    """Whether an unlabelled episode is no demonstration: it is a policy's, or awaits a label."""
    return bool((episode.sources == Source.POLICY).any()) or awaits_label(episode)


def success_labels(episodes: Iterable[tuple[int, Episode]]) -> dict[int, bool | None]:
    """By number: each one's label, True for an unlabelled demonstration, and otherwise None.

    A critic calls a success's last frame done, so this is stricter than `may_have_failed`. It also
    rules out a time-out, an episode with no reward where others have some, and one by an unknown
    actor where others have labels.
    """
    labels: dict[int, bool | None] = {}
    anonymous, unrewarded, any_label, any_reward = [], [], False, False
    for number, episode in episodes:
        rewarded = episode.rewards is not None and bool(episode.rewards.any())
        any_label, any_reward = any_label or episode.success is not None, any_reward or rewarded
        if episode.success is not None:
            labels[number] = bool(episode.success)
            continue
        labels[number] = None if may_have_failed(episode) or episode.ending == "truncated" else True
        anonymous += [number] * bool((episode.sources == Source.UNKNOWN).any())
        unrewarded += [number] * (episode.rewards is not None and not rewarded)
    return labels | dict.fromkeys(anonymous * any_label + unrewarded * any_reward)
