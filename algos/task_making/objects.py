"""Which of a scene's objects some words refer to, such as "crimson block" or "all cubes"."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence

from algos.task_making.colours import COLOURS
from vla.errors import HoneError

Synonym = Callable[[str, Sequence[str]], str | None]
_NEGATIONS = {"not", "non", "no", "neither", "nor", "except", "but", "isn"}
_ALL = {"all", "both", "every", "each", "everything", "anything", "ones", "objects", "things"}
_OTHER = {"other", "others", "else", "remaining", "rest"}
_EMPTY = {"the", "a", "an", "its", "my", "of", "and", "or", "that", "which", "is", "are", "t", "s"}
_EMPTY |= {"one", "object", "thing", "item", "piece", "coloured", "colored", "any", "two", "three"}


class RefusalError(HoneError):
    """The sentence cannot be made a task of this scene. The message gives the reason."""


def words_in(text: str) -> list[str]:
    return re.findall(r"[^\W_]+", text.lower().replace("gray", "grey"))


class ObjectFinder:
    def __init__(
        self,
        colours: Mapping[str, Collection[str]],
        synonym: Synonym,
        colour_of: Callable[[str], str | None],
    ) -> None:
        """`colours` has each object's name, and what colours it might be called."""
        self._words = {name: set(words_in(name)) for name in colours}
        self._colours = {n: self._words[n] & set(COLOURS) or set(own) for n, own in colours.items()}
        nouns = (word for name in colours for word in words_in(name) if word not in COLOURS)
        self.nouns, self._synonym = list(dict.fromkeys(nouns)), synonym
        self._colour_of = colour_of

    def find(self, phrase: str, used: Collection[str] = (), *, many: bool = False) -> list[str]:
        """At least one. "Other" excludes those `used`. With `many`, no phrase is ambiguous."""
        words = words_in(phrase)
        if exact := [name for name in self._words if words_in(name) == words]:
            return exact[:1]
        wanted, unwanted, plural = self._meanings(phrase, words)
        nouns, colours = wanted - set(COLOURS), wanted & set(COLOURS)
        found = [
            name
            for name, own in self._words.items()
            if nouns <= own
            and not unwanted & (own | self._colours[name])
            and not (name in used and _OTHER & set(words))
        ]
        if colours:  # An object that is named for the colour comes before one that just has it.
            each = [
                [name for name in found if colour in self._words[name]]
                or [name for name in found if colour in self._colours[name]]
                for colour in sorted(colours)
            ]
            found = [name for name in found if all(each) and any(name in own for own in each)]
        if not found:
            raise self._absent(phrase)
        if len(found) > max(len(colours), 1) and not (many or plural):
            raise RefusalError(f'"{phrase}" could be {" or ".join(found)}. Say which.')
        return found

    def _meanings(self, phrase: str, words: Sequence[str]) -> tuple[set[str], set[str], bool]:
        """The scene's words that it asks for, those that it rules out, and whether it is plural."""
        meant: dict[bool, set[str]] = {False: set(), True: set()}
        negated, plural, unknown = False, bool(_ALL & set(words)), []
        vague = (_NEGATIONS | _ALL | _OTHER | _EMPTY) - set(self.nouns)
        for word, following in zip(words, [*words[1:], ""], strict=True):
            negated |= word in _NEGATIONS
            if word in vague:
                continue
            if meaning := self._meaning(word, may_be_colour=bool(following) or negated):
                is_noun = meaning not in COLOURS
                plural |= is_noun and word.endswith("s") and not meaning.endswith(word[-2:])
                # In "non-red cube", the negation ends before the noun.
                negated &= not (is_noun and meant[True] and not meant[False] - set(COLOURS))
                meant[negated].add(meaning)
            unknown.append(not meaning)
        has_noun = bool(meant[False] - set(COLOURS))
        if any(unknown) and (unknown[-1] or not has_noun):  # A "jar lid" is no jar.
            raise self._absent(phrase)
        return meant[False], meant[True], plural

    def _meaning(self, word: str, *, may_be_colour: bool) -> str | None:
        """A phrase's last word, as in "the ripe lemon", is a noun and no shade of yellow."""
        known = [*self.nouns, *COLOURS]
        forms = (word, re.sub(r"(?<=[xh])es$|(?<=ss)es$|(?<=[^su])s$", "", word))
        if own := next((form for form in forms if form in known), None):
            return own
        if may_be_colour and (colour := self._colour_of(word)):
            return colour
        return self._synonym(forms[1], self.nouns)

    def _absent(self, phrase: str) -> RefusalError:
        return RefusalError(f'The scene has no "{phrase}". It has {", ".join(self._words)}.')
