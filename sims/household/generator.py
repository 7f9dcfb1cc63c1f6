"""Draws a scene, and an instruction that picks out exactly one object and one place in it."""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from sims.household import vocabulary as words
from sims.household.catalog import COLOURS, FLOORS, HELD_OUT, PAINTED, TRAINED, is_held_out
from sims.household.layout import Pose, arranged, fits
from vla.referring import Kind, Phrase, Relation, Role, Sentence

Split = Literal["train", "unseen_words", "unseen_objects"]
TaskName = Literal["name", "colour", "size", "position", "landmark", "negation", "avoid", "absent"]
TASKS: tuple[TaskName, ...] = get_args(TaskName)
LOOSE_COUNT, PLACE_COUNT = 4, 2
_DIRECTIONS: tuple[Relation, ...] = ("left", "right", "front", "back")
_FIELD = re.compile(r"(\{\w*\})")


@dataclass(frozen=True)
class Item:
    kind: str
    colour: str | None = None
    small: bool = False


@dataclass(frozen=True)
class Problem:
    items: tuple[Item, ...]
    """The loose objects, of which the first is to be moved; then the places, its own first."""
    poses: tuple[Pose, ...]
    sentence: Sentence
    avoided: bool
    """Whether the second object must not be touched."""
    possible: bool
    """If not, nothing in the scene is to be moved, and the arm must hold still."""


def draw(task: TaskName, split: Split, seed: int) -> Problem:
    return _Generator(split, random.Random(seed)).problem(task)


def sentence(task: TaskName, split: Split, seed: int | str) -> Sentence:
    """That of `draw`, without the work of laying the scene out."""
    return _Generator(split, random.Random(seed)).sentence(task)


class _Generator:
    """Each task's method adds the objects that it is about, and returns the words for the first.

    In `unseen_words`, the word that decides is always held out, as is its pairing with the kind,
    and half of the sentence patterns are too. In `unseen_objects`, the object to be moved is of a
    held-out kind, and so is at least one other, so that it cannot be found by elimination.
    """

    def __init__(self, split: Split, rng: random.Random) -> None:
        self._rng, self._new_words = rng, split == "unseen_words"
        self._kinds = HELD_OUT if split == "unseen_objects" else TRAINED
        self._items: list[Item] = []
        self._reserved: list[str] = []
        """Kinds that no further object may have."""
        self._conditions: list[Callable[[Sequence[Pose]], bool]] = []
        self._avoided: Sentence = ()

    def problem(self, task: TaskName) -> Problem:
        said = self.sentence(task)
        poses = arranged(self._rng, LOOSE_COUNT, PLACE_COUNT, self._conditions)
        return Problem(tuple(self._items), poses, said, bool(self._avoided), task != "absent")

    def sentence(self, task: TaskName) -> Sentence:
        rng = self._rng
        named: Sentence = getattr(self, f"_{task}")()
        if len(self._items) < LOOSE_COUNT:
            self._items.append(self._item(self._kind()))
        while len(self._items) < LOOSE_COUNT:
            self._items.append(self._item(self._kind(TRAINED)))
        place = self._places()
        if task == "absent" and rng.random() < 0.25:
            forbidden = self._described(self._items[0], "avoided")
            said = _filled(self._pattern(words.FORBID), c=forbidden, b=place)
            return _filled(rng.choice(words.STATED), said)
        pattern = self._pattern(words.PUT)
        while self._avoided and not words.is_command(pattern):
            pattern = self._pattern(words.PUT)
        said = _filled(pattern, a=named, b=place)
        if self._avoided:
            said = _filled(self._say(words.WITHOUT, decides=True), do=said, c=self._avoided)
        is_command = words.is_command(pattern) and not self._avoided
        return _filled(rng.choice(words.ASKED if is_command else words.STATED), said)

    def _name(self) -> Sentence:
        kinds = [kind for kind in self._kinds if words.NOUNS[kind].held_out or not self._new_words]
        self._items = [self._item(self._kind(kinds))]
        return self._described(self._items[0], "object", decides=True)

    def _colour(self) -> Sentence:
        """Another has its kind, and a third its colour."""
        item, _ = self._items = self._coloured(2)
        assert item.colour
        others = [k for k in self._kinds if k in PAINTED and not is_held_out(k, item.colour)]
        if set(others) - {item.kind}:
            self._items.append(Item(self._kind(others), item.colour))
        pattern = self._rng.choice(("{0} {}", "{0} {}", "{0} {}", "{} that is {0}"))
        colour = self._colour_word(item.colour, "object", decides=True)
        return _filled(pattern, self._noun(item.kind, "object"), colour)

    def _size(self) -> Sentence:
        relation: Relation = self._rng.choice(("small", "large"))
        item = self._item(self._kind(attribute=relation))
        self._items = [replace(item, small=(relation == "small") == own) for own in (True, False)]
        return self._one_of(item.kind, relation, "object", decides=True)

    def _position(self) -> Sentence:
        relation = self._rng.choice(_DIRECTIONS)
        kind, count = self._kind(attribute=relation), self._rng.choice((2, 2, 3))
        self._items = [self._item(kind) for _ in range(count)]
        self._conditions.append(lambda poses: fits(relation, poses[:count]))
        return self._one_of(kind, relation, "object", decides=True)

    def _landmark(self) -> Sentence:
        relation = self._rng.choice(("near", *words.RELATIVE_TO))
        kind = self._kind(attribute=relation)
        self._items = [self._item(kind), self._item(kind), self._item(self._kind())]
        self._conditions.append(lambda poses: fits(relation, poses[:2], poses[2]))
        said = self._say(words.RELATIVE_TO[relation], decides=True)
        pattern = self._rng.choice(("{} {0} the {1}", "{} that is {0} the {1}"))
        landmark = self._described(self._items[2], "landmark")
        link = (Phrase(said, "object", "relation", relation),)
        return _filled(pattern, self._noun(kind, "object"), link, landmark)

    def _negation(self) -> Sentence:
        item, *others = self._items = self._coloured(self._rng.choice((2, 2, 3)))
        colours = (self._colour_word(o.colour or "", "object", "not_colour") for o in others)
        pattern = self._say(words.NOT if len(others) == 1 else words.NEITHER, decides=True)
        return _filled(pattern, self._noun(item.kind, "object"), *colours)

    def _avoid(self) -> Sentence:
        """In half, only the prohibition tells two objects of a kind apart."""
        if self._rng.random() < 0.5:
            self._items = [self._item(self._kind()), self._item(self._kind())]
            self._avoided = self._described(self._items[1], "avoided")
            return self._described(self._items[0], "object")
        item, other = self._items = self._coloured(2)
        colour = self._colour_word(other.colour or "", "avoided")
        self._avoided = _filled("{0} {}", self._noun(item.kind, "avoided"), colour)
        return _filled(self._rng.choice(("{}", "other {}")), self._noun(item.kind, "object"))

    def _absent(self) -> Sentence:
        """Nothing of that kind is there, or none in that colour."""
        if self._rng.random() < 0.7:
            return self._described(self._item(self._kind()), "object")
        missing, *self._items = self._coloured(2)
        colour = self._colour_word(missing.colour or "", "object")
        return _filled("{0} {}", self._noun(missing.kind, "object"), colour)

    def _places(self) -> Sentence:
        rng, chance = self._rng, self._rng.random()
        if chance < 0.6:
            self._items += [self._item(kind) for kind in rng.sample(sorted(FLOORS), PLACE_COUNT)]
            return self._described(self._items[LOOSE_COUNT], "place")
        if chance < 0.85:
            kind = rng.choice(sorted(PAINTED & set(FLOORS)))
            colours = rng.sample(self._colours(kind), PLACE_COUNT)
            self._items += [Item(kind, colour) for colour in colours]
            said = self._colour_word(colours[0], "place")
            return _filled("{0} {}", self._noun(kind, "place"), said)
        kind, relation = rng.choice(sorted(FLOORS)), rng.choice(_DIRECTIONS)
        self._items += [self._item(kind) for _ in range(PLACE_COUNT)]
        self._conditions.append(lambda poses: fits(relation, poses[LOOSE_COUNT:]))
        return self._one_of(kind, relation, "place")

    def _kind(self, kinds: Sequence[str] = (), attribute: str | None = None) -> str:
        """One that the scene does not have yet."""
        free = [kind for kind in kinds or self._kinds if kind not in self._reserved]
        if attribute:
            free = [kind for kind in free if is_held_out(kind, attribute) == self._new_words]
        self._reserved.append(self._rng.choice(free))
        return self._reserved[-1]

    def _colours(self, kind: str, *, held_out: bool = False) -> list[str]:
        return [colour for colour in COLOURS if is_held_out(kind, colour) == held_out]

    def _item(self, kind: str) -> Item:
        return Item(kind, self._rng.choice(self._colours(kind)) if kind in PAINTED else None)

    def _coloured(self, count: int) -> list[Item]:
        """Of one kind, and all in different colours."""
        new = self._new_words
        kind = self._kind(
            [k for k in self._kinds if k in PAINTED and self._colours(k, held_out=new)]
        )
        first = self._rng.choice(self._colours(kind, held_out=new))
        others = self._rng.sample([c for c in self._colours(kind) if c != first], count - 1)
        return [Item(kind, colour) for colour in (first, *others)]

    def _described(self, item: Item, role: Role, *, decides: bool = False) -> Sentence:
        """By its noun, and sometimes by its colour too."""
        noun = self._noun(item.kind, role, decides=decides)
        if item.colour and self._rng.random() < 0.3:
            return _filled("{0} {}", noun, self._colour_word(item.colour, role))
        return noun

    def _one_of(
        self, kind: str, relation: Relation, role: Role, *, decides: bool = False
    ) -> Sentence:
        pattern = self._say(words.ONE_OF[relation], decides=decides)
        return tuple(
            phrase if phrase.role else Phrase(phrase.text, role, "relation", relation)
            for phrase in _filled(pattern, self._noun(kind, role))
        )

    def _noun(self, kind: str, role: Role, *, decides: bool = False) -> Sentence:
        return (Phrase(self._say(words.NOUNS[kind], decides=decides), role, "noun", kind),)

    def _colour_word(
        self, colour: str, role: Role, kind: Kind = "colour", *, decides: bool = False
    ) -> Sentence:
        return (Phrase(self._say(words.COLOUR_WORDS[colour], decides=decides), role, kind, colour),)

    def _pattern(self, patterns: words.Words) -> str:
        return self._say(patterns, decides=self._rng.random() < 0.5)

    def _say(self, choices: words.Words, *, decides: bool) -> str:
        return self._rng.choice(
            choices.held_out if decides and self._new_words else choices.trained
        )


def _filled(pattern: str, blank: Sentence = (), *numbered: Sentence, **named: Sentence) -> Sentence:
    """With `blank` for {}, `numbered` for {0} and {1}, and `named` for the other fields."""
    fields = {"{}": blank} | {f"{{{k}}}": own for k, own in (*enumerate(numbered), *named.items())}
    parts = (fields.get(part, (Phrase(part),)) for part in _FIELD.split(pattern) if part)
    return tuple(phrase for part in parts for phrase in part)
