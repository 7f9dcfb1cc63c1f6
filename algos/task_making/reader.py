"""From a sentence to stages: the language model's steps, bound to the scene or refused."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter

from algos.task_making import questions
from algos.task_making.objects import ObjectFinder, RefusalError, words_in
from algos.task_making.questions import Act, Move, Step
from algos.tracking.progress import say
from sims.tasks.outlines import outline
from sims.tasks.stages import Stage, starts_open
from sims.tasks.task import Prop
from vla.language.model import LanguageModel

_ACTS = {"lift": "lifted", "open": "open", "close": "closed"}
_VERBS = ("put", "push", *_ACTS, "avoid")
_PLACES = {name.replace("_", " "): name for name in ("on", "in", "near", "behind")}
_PLACES |= {name.replace("_", " "): name for name in ("left_of", "right_of", "in_front_of")}
_OUT, _IN = {"pull", "out", "open"}, {"push", "in", "shut", "close", "closed"}
_SAYABLE = (
    "A stage puts an object on, in, near, left of, right of, in front of or behind another, "
    "lifts it, pushes it onto a mat, or opens or closes a drawer."
)
_QUANTITY = re.compile(
    r"(?i)\d\s*(?:[cm]?m|s|°)(?!\w)|\b(?:(?:centi|milli)?met(?:re|er)s?|inch(?:es)?|degrees"
    r"|seconds|minutes?|twice|times)\b"
)
_EMPHASIS = re.compile(
    r"(?i)(?<!the )(?<!'s )(?<!its )\bright (?=next|beside|by|behind|in |on top)"
)
_INSTEAD = re.compile(r"(?i)(?:no,? (?:use )?|use |i meant )the (\w+(?: \w+)??)(?: instead)?[.!]?")
_SEQUENCE = re.compile(r"(?i)\b(?:then|afterwards|after that)\b")
_FLAT, _GRASPABLE = 0.01, 0.035
"""Metres: the half-height of a plate at most, and the half-width of what the gripper takes."""


@dataclass(frozen=True)
class Meaning:
    stages: tuple[Stage, ...]
    avoid: tuple[str, ...] = ()


class SentenceReader:
    def __init__(
        self, model: LanguageModel, props: Sequence[Prop], colours: Mapping[str, Collection[str]]
    ) -> None:
        self._model, self._props = model, {prop.name: prop for prop in props}
        self._drawers = {prop.slides.within: prop.name for prop in props if prop.slides}
        known = cache(lambda word, choices: questions.synonym(model, word, choices))
        self._synonym = lambda word, choices: known(word, tuple(choices))
        self._finder = ObjectFinder(
            colours, self._synonym, cache(partial(questions.colour_of, model))
        )

    def read(self, sentence: str, earlier: Meaning | None = None) -> Meaning:
        """What `sentence` asks for, or with `earlier`, what it corrects that to."""
        if found := _QUANTITY.search(sentence):
            raise RefusalError(
                f'Stages have no distances, angles, times or counts, so "{found[0]}" cannot be '
                "checked. Leave it out."
            )
        sentence = _EMPHASIS.sub("", sentence)  # A small model takes it for a direction.
        if earlier and (swapped := self._substituted(earlier, sentence)):
            steps = _steps_for(swapped)
        elif earlier:
            steps = questions.corrected(self._model, _steps_for(earlier), sentence)
        else:
            steps = questions.steps_of(self._model, sentence, self._finder.nouns)
            steps = [_without_invention(step, words_in(sentence)) for step in steps]
        return self._bind(steps, sentence)

    def _substituted(self, earlier: Meaning, sentence: str) -> Meaning | None:
        """For "use the blue cube instead", if only one object is of its kind. A small model often
        replaces the wrong one."""
        if not (found := _INSTEAD.fullmatch(sentence)):
            return None
        (new, *more), used = self._finder.find(found[1]), set(_named(earlier.stages))
        alike = {
            n for n in used if (self._props[n].mass is None) == (self._props[new].mass is None)
        }
        alike = {n for n in alike if words_in(n)[-1] == words_in(new)[-1]} or alike
        if more or new in used or len(alike) != 1:
            return None
        swap = {alike.pop(): new}
        stages = (
            Stage(
                s.relation, swap.get(s.object, s.object), s.target and swap.get(s.target, s.target)
            )
            for s in earlier.stages
        )
        return Meaning(tuple(stages), earlier.avoid)

    def _bind(self, steps: Sequence[Step], sentence: str) -> Meaning:
        stages, shunned = list[Stage](), list[str]()
        for step in map(self._drawer_step, steps):
            if not (verb := self._synonym(" ".join(words_in(step.do)), _VERBS)):
                raise RefusalError(f'No stage can "{step.do}". {_SAYABLE}')
            if verb == "avoid":
                shunned.append(step.object)
            else:
                if re.search(
                    rf"(?i)\b(every|each) {re.escape(step.object.split(' ')[0])}", sentence
                ):
                    step = replace(step, object=f"every {step.object}")
                stages += self._stages(verb, step, stages)
        if not stages:
            raise RefusalError(f"The sentence asks for nothing to be done. {_SAYABLE}")
        used = _named(stages)
        groups = [self._finder.find(phrase, used, many=True) for phrase in shunned]
        # "Don't touch the cubes" is not said of the one that has to be moved.
        avoid = [name for own in groups for name in [n for n in own if n not in used] or own]
        stages = _without_grasps(list(dict.fromkeys(stages)))
        if not _SEQUENCE.search(sentence) and (possible := _in_possible_order(stages)) != stages:
            say("The stages are in the only order in which they can all be done.")
            stages = possible
        return Meaning(tuple(self._with_openings(stages)), tuple(dict.fromkeys(avoid)))

    def _drawer_step(self, step: Step) -> Step:
        """A drawer that is pulled, pushed or put "back in", and nowhere else, opens or closes."""
        said = set(words_in(" ".join(vars(step).values())))
        own = {*self._drawers, *self._drawers.values()}
        if step.object in own and said <= own | _OUT | _IN | {"put", "slide", "back"}:
            verb = "open" if said & _OUT else "close" if said & _IN else step.do
            return Act(step.do if step.do in _ACTS else verb, step.object)
        return step

    def _stages(self, verb: str, step: Step, earlier: Sequence[Stage]) -> list[Stage]:
        if verb == "close" and earlier and words_in(step.object) == ["it"]:
            step = replace(step, object=earlier[-1].target or earlier[-1].object)
        objects = self._find(step.object, earlier)
        if verb in ("open", "close"):
            return [Stage(_ACTS[verb], self._drawers.get(name, name)) for name in objects]
        if isinstance(step, Act):
            if verb != "lift":
                raise RefusalError(f'Say where to {verb} "{step.object}". {_SAYABLE}')
            return [Stage("lifted", name) for name in objects]
        if not (place := self._synonym(" ".join(words_in(step.where)), list(_PLACES))):
            raise RefusalError(f'No stage puts an object "{step.where}" another. {_SAYABLE}')
        target, *more = self._find(step.target, earlier, objects)
        if more:
            raise RefusalError(f'"{step.target}" is {" and ".join([target, *more])}. Name one.')
        return [self._move(verb, name, _PLACES[place], target) for name in objects]

    def _find(self, phrase: str, earlier: Sequence[Stage], moved: Sequence[str] = ()) -> list[str]:
        if earlier and words_in(phrase) == ["it"]:
            return [earlier[-1].object]
        return self._finder.find(phrase, [*_named(earlier), *moved])

    def _move(self, verb: str, name: str, relation: str, target: str) -> Stage:
        """Everyday words are loose: "in the dish" is on it, and "in the cabinet" in its drawer."""
        if relation == "in":
            target = self._drawers.get(target, target)
            shape = outline(self._props[target])
            relation = "on" if shape.half[2] < _FLAT and not shape.depth else "in"
        if relation == "on" and outline(own := self._props[target]).depth and not own.slides:
            relation = "in"
        too_wide = outline(self._props[name]).width > _GRASPABLE
        if relation == "on" and not self._props[target].solid and (verb == "push" or too_wide):
            return Stage("pushed_onto", name, target)
        if verb == "push":
            say(f"Only a mat can be pushed onto, so {name} is carried.")
        return Stage(relation, name, target)

    def _with_openings(self, stages: list[Stage]) -> list[Stage]:
        """To put something in a shut drawer is to open it first."""
        for drawer in self._drawers.values():
            uses = [k for k, own in enumerate(stages) if drawer in (own.object, own.target)]
            if uses and stages[uses[0]].relation == "in" and not starts_open(stages, drawer):
                stages = [*stages[: uses[0]], Stage("open", drawer), *stages[uses[0] :]]
        return stages


def _named(stages: Sequence[Stage]) -> list[str]:
    return [name for stage in stages for name in (stage.object, stage.target) if name]


def _without_invention(step: Step, said: Sequence[str]) -> Step:
    """For "the green one", a small model may write a noun from its examples."""
    changes, nouns = {}, questions.example_nouns() - {w.removesuffix("s") for w in said} - set(said)
    for key in vars(step).keys() & {"object", "target"}:
        match words_in(getattr(step, key)):
            case [quality, noun] if quality in said and noun in nouns:
                changes[key] = f"{quality} one"
            case [*_, noun] if noun in nouns:
                raise RefusalError(
                    f'The language model read "{noun}" into the sentence. Say it another way, in '
                    "English."
                )
    return type(step)(**vars(step) | changes)


def _without_grasps(stages: list[Stage]) -> list[Stage]:
    """In "pick it up and put it there", the first half is no stage of its own."""
    return [
        stage
        for stage, following in zip(stages, [*stages[1:], None], strict=True)
        if not (stage.relation == "lifted" and following and following.object == stage.object)
    ]


def _in_possible_order(stages: list[Stage]) -> list[Stage]:
    """As near to their own order as can be, with each after those that it needs."""

    def needs(stage: Stage, other: Stage) -> bool:
        if "lifted" in (stage.relation, other.relation):
            return other.relation != "lifted"
        if stage.relation == "closed":
            return other.target == stage.object
        return stage.target == other.object and other.relation != "closed"

    order = TopologicalSorter({s: [o for o in stages if o != s and needs(s, o)] for s in stages})
    try:
        order.prepare()
    except CycleError:  # The task refuses them, with its reason.
        return stages
    ready, done = list[Stage](), list[Stage]()
    while ready := sorted([*ready, *order.get_ready()], key=stages.index):
        done.append(ready.pop(0))
        order.done(done[-1])
    return done


def _steps_for(meaning: Meaning) -> list[Step]:
    verbs, steps = {relation: verb for verb, relation in _ACTS.items()}, list[Step]()
    for stage in meaning.stages:
        own = (stage.object, stage.relation, stage.target or "")
        name, where, target = (text.replace("_", " ") for text in own)
        move = Move("put", name, where, target)
        if stage.relation == "pushed_onto":
            move = replace(move, do="push", where="on")
        steps.append(move if target else Act(verbs[stage.relation], name))
    return [*steps, *(Act("avoid", name.replace("_", " ")) for name in meaning.avoid)]
