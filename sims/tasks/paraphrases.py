"""Paraphrases of instructions, so that a policy learns their meaning and not the sentences."""

from collections.abc import Sequence
from itertools import product

CUBE = ("cube", "block", "box")
_PUT_ON = (
    "put the {a} on the {b}",
    "place the {a} onto the {b}",
    "move the {a} to the {b}",
    "set the {a} down on the {b}",
    "pick up the {a} and put it on the {b}",
    "grab the {a}, then drop it in the {b}",
    "take the {a} over to the {b}",
    "lift the {a} and lower it onto the {b}",
    "the {a} goes on the {b}",
    "the {b} should hold the {a}",
    "on the {b}, place the {a}",
    "{a} to {b}",
    "please bring the {a} to the {b}.",
    "can you get the {a} on top of the {b}?",
    "I want the {a} in the middle of the {b}",
    "find the {b} and give it the {a}",
    "robot, your job is to leave a {a} on a {b}",
    "use the gripper to carry that {a} across the table to this {b}",
)
_UNSEEN_PUT_ON = (
    "transfer the {a} to the {b}",
    "deposit the {a} on the {b}",
    "relocate the {a} so that it rests on the {b}",
    "fetch the {a} and lay it on the {b}",
    "the {b} is where the {a} belongs",
    "make sure the {a} ends up on the {b}",
)
_ASKS = (
    "{}",
    "please {}.",
    "can you {}?",
    "robot, your job is to {}",
    "I want you to {}",
    "use the gripper to {}",
)


def asked(templates: Sequence[str], **words: Sequence[str]) -> list[str]:
    """Each template with each choice of the `words` for its fields, asked in each of a few ways."""
    choices = [dict(zip(words, own, strict=True)) for own in product(*words.values())]
    return [ask.format(t.format(**own)) for t in templates for own in choices for ask in _ASKS]


def named(color: str, nouns: Sequence[str]) -> list[str]:
    return [form for noun in nouns for form in (f"{color} {noun}", f"{noun} that is {color}")]


def unseen_put_on(color: str, goal: str, goal_nouns: Sequence[str]) -> list[str]:
    """As `put_on`, for a cube, in sentence patterns and mostly with nouns that it does not have."""
    nouns = ("cube", "brick", "piece")
    return [
        template.format(a=f"{color} {noun}", b=f"{goal} {goal_noun}")
        for noun, goal_noun in zip(nouns, goal_nouns, strict=True)
        for template in _UNSEEN_PUT_ON
    ]


def put_on(color: str, nouns: Sequence[str], goal: str, goal_nouns: Sequence[str]) -> list[str]:
    """Sentences that ask for the `color` object to be put on the `goal`-coloured one."""
    forms = ("{color} {noun}", "{color} {noun}", "{noun} that is {color}", "small {color} {noun}")
    sentences: list[str] = []
    for i, template in enumerate(_PUT_ON):
        for j, noun in enumerate(nouns):
            for k, form in enumerate(forms[1:]):
                a = form.format(color=color, noun=noun)
                b_form = forms[(i + j * k) % 3] if k else forms[0]
                b = b_form.format(color=goal, noun=goal_nouns[(j + k) % len(goal_nouns)])
                sentences.append(template.format(a=a, b=b))
    return sentences
