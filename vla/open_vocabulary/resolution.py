"""Picks the object and the place that a parsed instruction means, or says why there is none."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vla.open_vocabulary.detector import Detections
from vla.open_vocabulary.tagger import Description, Parse

_ANYTHING = {"thing", "object", "item", "one"}
_AS_GOOD = 0.25
"""An object competes with the best match if its noun's log odds, and its colour's probability, are
this share of the highest."""
_LEAST_COLOUR = 0.1
"""Below this probability, an object does not have a colour."""
_ARTICLE = r" (?:(?:the|an?|that|this) )?$"
_EXCEPT = re.compile(r"\b(but|except|except for|than|besides|apart from|instead of|not)" + _ARTICLE)
_BESIDE = re.compile(
    r"\b(next to|close to|beside|near|by|around|above|below|beneath|under|underneath|behind"
    r"|from|off|outside|(?:left|right|front|back|out|outside) of)" + _ARTICLE
)
"""Before the object, and before the place: words that ask for what no training sentence does."""
_AXES = {"front": (0, 1), "back": (0, -1), "right": (1, 1), "left": (1, -1)}


class Refusal(Exception):
    """Why the policy holds still."""


@dataclass(frozen=True)
class Resolver:
    objects: Detections
    noun: Callable[[str], Tensor]
    """Each object's log odds of being one."""
    colour: Callable[[str], Tensor]
    """Each object's probability of having it."""

    def resolve(self, parse: Parse) -> tuple[int, int]:
        """The indices of the object and of the place."""
        if "object" not in parse:
            raise Refusal("The instruction asks for nothing to be moved.")
        if "place" not in parse:
            raise Refusal("The instruction names no place to put the object on or in.")
        (named, *others), (place, *elsewhere) = parse["object"], parse["place"]
        if others or elsewhere:
            raise Refusal("It takes one object to one place, and the instruction names more.")
        if found := _EXCEPT.search(named.before):
            raise Refusal(f"'{found[0]}{named}' does not say what to move.")
        if found := _BESIDE.search(place.before):
            raise Refusal(f"It can put an object on or in a place, and not '{found[1]}' one.")
        movable, landmark = self.objects.movable, None
        anything = torch.ones_like(movable)
        if "landmark" in parse:
            landmark = self._pick(parse["landmark"][0], anything)
            anything[landmark] = False
        allowed = anything.clone()
        for avoided in parse.get("avoided", ()):
            fitting = self._fitting(avoided, anything)[0]
            if avoided.relation and fitting.any():
                allowed[self._pick(avoided, anything)] = False
            else:
                allowed &= ~fitting
        fitting = self._fitting(named, anything & movable)[0]
        if fitting.any() and not (fitting & allowed).any():
            raise Refusal(f"All that fits '{named}' is not to be touched.")
        if not self._fitting(place, ~movable)[0].any() and self._fitting(place, movable)[0].any():
            raise Refusal(f"'{place}' is too small to put an object on.")
        return self._pick(named, allowed & movable, landmark), self._pick(place, allowed & ~movable)

    def _pick(self, described: Description, among: Tensor, landmark: int | None = None) -> int:
        fitting, score = self._fitting(described, among)
        if relation := described.relation:
            place = self.objects.positions[:, :2]
            origin = place.new_zeros(2) if landmark is None else place[landmark]
            if relation in _AXES:
                axis, sign = _AXES[relation]
                score = sign * (place - origin)[:, axis]
                fitting &= (score > 0) | (landmark is None)
            elif relation in ("near", "far"):
                # With no landmark, it is from the viewer.
                away = -place[:, 0] if landmark is None else (place - origin).norm(dim=-1)
                score = away if relation == "far" else -away
            else:
                score = self.objects.sizes.sum(-1) * (1 if relation == "large" else -1)
        if not fitting.any():
            raise Refusal(f"Nothing in view fits '{described}'.")
        return int(score.masked_fill(~fitting, -torch.inf).argmax())

    def _fitting(self, described: Description, among: Tensor) -> tuple[Tensor, Tensor]:
        """bool [N]: those that fit all but the relation; and a score for how well."""
        odds, has = torch.ones(2, len(among))
        if described.noun and described.noun.casefold() not in _ANYTHING:
            odds = self.noun(described.noun)
        for colour in described.colours:
            has = has * self.colour(colour)
        if described.not_colours:
            has = has * (1 - torch.stack([*map(self.colour, described.not_colours)]).sum(0)).clamp(
                min=0
            )
        if not (fitting := among & (odds > 0)).any():
            return fitting, odds
        fitting &= odds > _AS_GOOD * odds[fitting].max()
        fitting &= (has > _LEAST_COLOUR) & (has > _AS_GOOD * has[fitting].max())
        return fitting, odds / 4 + has.log()
