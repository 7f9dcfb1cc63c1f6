"""The words of the suite's instructions. In each entry, those after the bar are held out."""

from dataclasses import dataclass

from vla.referring import Relation


@dataclass(frozen=True)
class Words:
    trained: tuple[str, ...]
    held_out: tuple[str, ...]


def _words(entry: str, comma: str = ",") -> Words:
    trained, _, held_out = entry.partition("|")
    lists = ([word.strip() for word in part.split(comma)] for part in (trained, held_out))
    return Words(*(tuple(filter(None, own)) for own in lists))


def _by_first(*entries: str) -> dict[str, Words]:
    return {words.trained[0]: words for words in map(_words, entries)}


_SIDES: tuple[Relation, ...] = ("left", "right")
# fmt: off
NOUNS = _by_first(
    "alarm clock, clock", "apple", "ball, toy ball | sphere", "banana", "battery | AA cell", "boot",
    "bottle | flask", "broccoli | floret", "burger, cheeseburger | hamburger",
    "cactus, potted plant | succulent", "camera", "can, soda can | tin",
    "candle, lit candle | candlestick", "car, toy car | automobile, vehicle", "carrot",
    "cheese, wedge of cheese", "cherries, pair of cherries | cherry",
    "chili pepper, chili | hot pepper, cayenne", "corn, ear of corn | maize, corncob",
    "cube, box | block, brick", "cupcake", "dice | die", "donut | doughnut",
    "duck, rubber duck | duckling, bird", "dumbbell | barbell, hand weight", "egg",
    "eggplant | aubergine", "fork", "grapes, bunch of grapes", "hammer, claw hammer | mallet",
    "hat, top hat", "hot dog | frankfurter, sausage", "ice cream, ice cream cone | gelato",
    "key, door key | latchkey", "knife, kitchen knife | blade", "lemon",
    "light bulb, bulb | lamp, lightbulb", "mug, coffee mug | cup", "mushroom | toadstool, fungus",
    "orange | tangerine, clementine", "padlock, lock", "pear", "pencil | crayon", "pineapple",
    "pizza, slice of pizza | pepperoni slice", "pumpkin", "scissors, pair of scissors | shears",
    "screwdriver", "spoon | teaspoon, tablespoon", "strawberry | berry", "teapot",
    "teddy bear, bear | plush toy, stuffed animal", "vase | urn, amphora", "watermelon | melon",
    "wine glass, glass | goblet",
    "basket, wicker basket | hamper", "book | notebook", "cutting board, board | chopping block",
    "pan, frying pan | skillet", "plate, dish | saucer, platter", "tray",
)
COLOUR_WORDS = _by_first(
    "red, ruby | crimson, scarlet", "green, jade | emerald", "blue, cobalt | azure, sapphire",
    "yellow, canary | golden, mustard", "purple, lilac | violet", "pink, rose | rosy, fuchsia",
    "white, snowy | ivory", "black, charcoal | ebony",
)
ONE_OF: dict[Relation, Words] = {
    side: _words(f"""{side} {{}}, {side}most {{}}, {{}} on the {side}, {{}} furthest {side},
        {{}} to the {side}, {side}-hand {{}}, {{}} on the {side} side
        | far-{side} {{}}, {{}} farthest to the {side}""")
    for side in _SIDES
} | {
    "front": _words("""front {}, frontmost {}, {} in front, {} at the front, forward {},
        foremost {}, {} in the foreground | {} at the very front, {} nearest the front"""),
    "back": _words("""back {}, rear {}, {} at the back, {} in the rear, {} behind, rearmost {},
        {} in the background | hindmost {}, {} at the very back"""),
    "small": _words("""small {}, little {}, smaller {}, smallest {}, mini {}, {} that is smaller,
        tiny {}, miniature {} | undersized {}, petite {}, teeny {}"""),
    "large": _words("""big {}, large {}, bigger {}, largest {}, bulky {}, {} that is larger,
        huge {}, giant {} | oversized {}, enormous {}, massive {}"""),
}
"""They pick one of several objects of a kind."""
RELATIVE_TO: dict[Relation, Words] = {
    side: _words(f"""{side} of, to the {side} of, on the {side}-hand side of
        | just {side} of, directly {side} of""")
    for side in _SIDES
} | {
    "near": _words("""next to, beside, near, closest to, nearest, by, adjacent to, alongside
        | neighbouring, close by"""),
    "far": _words("""far from, furthest from, away from, most distant from, farthest from
        | remote from, a long way from"""),
    "front": _words("in front of, forward of, ahead of | just in front of, to the front of"),
    "back": _words("behind, at the back of, to the rear of | just behind, in back of"),
}
"""They pick one by where it lies from a landmark."""
NOT = _words("""{} that is not {0}, {} that isn't {0}, non-{0} {}, {} which is not {0},
    {} that is any colour but {0}, {} that is anything except {0}, {} of a colour other than {0}
    | {} that is anything but {0}, {} whose colour is not {0}""")
NEITHER = _words("""{} that is neither {0} nor {1}, {} that is not {0} or {1},
    {} that isn't {0} and isn't {1}, {} of a colour other than {0} or {1}
    | {} whose colour is neither {0} nor {1}""")
PUT = _words(
    """put the {a} on the {b}; put the {a} in the {b}; place the {a} onto the {b};
    move the {a} to the {b}; set the {a} down on the {b}; pick up the {a} and put it on the {b};
    grab the {a}, then drop it in the {b}; take the {a} over to the {b}; drop the {a} into the {b};
    lift the {a} and lower it onto the {b}; the {a} goes on the {b}; the {b} should hold the {a};
    on the {b}, place the {a}; {a} to {b}; bring the {a} to the {b}; get the {a} on top of the {b};
    I want the {a} in the middle of the {b}; find the {b} and give it the {a};
    leave the {a} on the {b}; carry that {a} across the table to this {b}; the {b} needs the {a};
    load the {b} with the {a}; the {a} should be on the {b}; see that the {a} lands in the {b};
    shift the {a} until it sits on the {b}; the {b} is the spot for the {a};
    transfer the {a} to the {b}; deposit the {a} on the {b}; fetch the {a} and lay it on the {b};
    relocate the {a} so that it rests on the {b}; the {b} is where the {a} belongs;
    make sure the {a} ends up on the {b}
    | deliver the {a} to the {b}; position the {a} on the {b}; the {b} is waiting for the {a};
    collect the {a} and rest it on the {b}; arrange for the {a} to lie on the {b};
    ensure the {a} winds up in the {b}""", ";")
WITHOUT = _words(
    """{do}, but do not touch the {c}; {do} without touching the {c}; don't touch the {c}, and {do};
    {do}. Don't move the {c}; leave the {c} alone and {do}; {do}, and keep away from the {c};
    {do}, avoiding the {c}; do not pick up the {c}: {do}; never disturb the {c}, but {do};
    the {c} must stay where it is, so {do}; {do}, not the {c}; {do} and let the {c} be;
    without moving the {c}, {do}; ignore the {c} and {do}; {do}, and steer clear of the {c};
    {do}, taking care not to bump the {c}; hands off the {c}, just {do};
    {do}. The {c} is not to be handled
    | {do}, and stay off the {c}; {do}, being careful not to knock the {c};
    make no contact with the {c} while you {do}; {do}. The {c} is off limits""", ";")
FORBID = _words(
    """do not touch the {c}; don't move the {c}; leave the {c} alone;
    do not put the {c} on the {b}; don't place the {c} in the {b}; keep the {c} off the {b};
    never move the {c} to the {b}; the {c} must not go on the {b}; don't bring the {c} to the {b};
    the {c} is not to be put on the {b}; do not pick up the {c}, and leave the {b} empty
    | do not touch the {c}, leave it off the {b}; you may not take the {c} to the {b}""", ";")
"""They ask for nothing to be done."""
# fmt: on
STATED = ("{}", "{}", "{}", "{}.", "robot, {}", "{}, please", "now {}, thanks")
ASKED = (*STATED, "please {}.", "can you {}?", "I need you to {}")
"""What may be said around any sentence, and around a command."""


def is_command(pattern: str) -> bool:
    return not pattern.startswith(("the ", "on ", "I ", "{a}"))
