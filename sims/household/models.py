"""What each household object looks like: at most four shapes, each of one colour.

A model is in any units, with its length along x and its front towards -y. The shape under `PAINT`
takes the colour that a scene gives the object.
"""

from sims.household.shapes import Shape, arc, ball, box, cylinder, joined, lathe, ring, slab, tube

RGB = tuple[float, float, float]
Model = dict[RGB | None, Shape]
PAINT = None
_RED, _ORANGE, _YELLOW = (0.85, 0.08, 0.08), (1.0, 0.5, 0.05), (1.0, 0.87, 0.15)
_GREEN, _LEAF, _LIME = (0.2, 0.62, 0.15), (0.08, 0.38, 0.1), (0.68, 0.8, 0.22)
_BROWN, _WOOD, _CRUST = (0.33, 0.17, 0.07), (0.8, 0.58, 0.32), (0.9, 0.6, 0.25)
_WHITE, _CREAM, _BLACK = (1.0, 1.0, 1.0), (1.0, 0.93, 0.78), (0.06, 0.06, 0.07)
_STEEL, _GOLD, _GLASS = (0.75, 0.78, 0.82), (0.92, 0.72, 0.15), (0.6, 0.82, 0.95)
_PINK, _PURPLE, _CLAY = (1.0, 0.5, 0.7), (0.33, 0.08, 0.42), (0.78, 0.35, 0.18)


def _dot(radius: float) -> Shape:
    return ball(radius, sides=5)


def _disc(radius: float, half: float = 0.1) -> Shape:
    """Facing the front."""
    return cylinder(radius, -half, half).turned(x=90)


def _lying(*profile: tuple[float, float], sides: int = 10) -> Shape:
    """A solid of revolution about x."""
    return lathe(*profile, sides=sides).turned(y=90)


def _rod(radius: float, left: float, right: float, sides: int = 8) -> Shape:
    return cylinder(radius, left, right, sides).turned(y=90)


def _standing(outline: list[tuple[float, float]], half: float) -> Shape:
    """A slab whose outline is in x and z."""
    return slab(outline, -half, half).turned(x=90)


# fmt: off
FOOD: dict[str, Model] = {
    "apple": {
        _RED: lathe((0, .3), (.9, 0), (1.7, .7), (2.2, 2), (2.1, 3.1), (1.5, 3.8), (.7, 3.9),
                    (0, 3.4), sides=14),
        _BROWN: tube([(0, 3.4), (0, 4.3), (-.3, 5)], .13),
        _GREEN: ball(.9, .4, .3, 6).turned(y=-30).at(.8, 0, 4.6),
    },
    "banana": {
        _YELLOW: tube(arc(4, 205, 335, 9), [.2, .65, .85, .92, .92, .9, .8, .5, .22]).turned(x=-40),
        _BROWN: (tube([(3.6, -1.75), (3.9, -.9)], .22) + _dot(.28).at(-3.65, 0, -1.65))
        .turned(x=-40),
    },
    "broccoli": {
        _LIME: lathe((0, 0), (.7, 0), (.55, 1.4), (0, 2), sides=8)
        + tube([(0, 1), (.7, 2), (1.5, 2.8)], .33).around(5),
        _LEAF: ball(.95, sides=6).at(1.6, 0, 3.2).around(7)
        + ball(.95, sides=6).at(.7, 0, 4).around(4),
    },
    "burger": {
        _CRUST: lathe((0, 0), (1.9, 0), (2.2, .4), (2.1, .8), (0, .8))
        + lathe((0, 2.1), (2.2, 2.1), (2.1, 2.8), (1.4, 3.5), (0, 3.8)),
        _BROWN: cylinder(2.3, .8, 1.5),
        _YELLOW: box(1.9, 1.9, .08).turned(z=45).at(z=1.58),
        _GREEN: ball(.8, .8, .25, 5).at(1.7, 0, 1.9).around(9),
    },
    "carrot": {
        _ORANGE: _lying((0, -4), (.3, -3.6), (.75, -.5), (1, 1.6), (.7, 2.1), (0, 2.2)),
        _GREEN: joined([ball(1.3, .28, .28, 5).at(1.2).turned(z=a).at(2) for a in (-35, 0, 35)]),
    },
    "cheese": {
        (1.0, .8, .2): slab([(-3, 0), (2.5, -2), (3, 0), (2.5, 2)], 0, 2.6),
        (.75, .5, .05): ball(.45, .45, .05, 8).each((1.6, .5, 2.6), (-.2, -.2, 2.6))
        + _disc(.42, .05).each((-1.4, 0, 1), (.4, 0, 1.7), (1.9, 0, .8)).turned(z=-20).at(y=-1.1),
    },
    "cherries": {
        (.65, .02, .08): ball(1.2, sides=10).at(1.35, 0, 1.2).mirrored(),
        _LEAF: tube([(1.3, 2.2), (1, 3.8), (0, 5.2)], .12, 4).mirrored()
        + ball(1, .3, .4, 6).at(1, 0, 5.3),
    },
    "chili pepper": {
        _RED: tube(arc(5, 215, 305), [.05, .35, .6, .78, .88, .92, .8], 8).turned(x=-60),
        _GREEN: tube([(2.7, -4.2), (3.2, -3.85), (3.7, -3.2), (3.7, -2.4)], [.85, .4, .2, .2])
        .turned(x=-60),
    },
    "corn": {
        _YELLOW: _lying((0, -3), (1, -2.6), (1, 2), (.6, 3.3), (0, 3.6))
        + joined([ball(.36, sides=4).at(1 - .03 * k, 0, .7 * k - 2).around(9) for k in range(8)])
        .turned(y=90),
        _GREEN: joined([ball(2.3, .5, .9, 6).at(2).turned(z=a).at(-4) for a in (-24, 24)]),
    },
    "cupcake": {
        _WOOD: lathe((0, 0), (1.3, 0), (1.85, 2), (0, 2))
        + tube([(1.3, 0), (1.85, 2)], .16, 4).around(14),
        _PINK: ring(1.4, .6).at(z=2.4) + ring(.85, .55).at(z=3.15) + ball(.7, sides=8).at(z=3.7),
        _RED: ball(.45, sides=6).at(z=4.7),
    },
    "donut": {
        _CRUST: ring(1.7, .85, 14),
        _PINK: ring(1.7, .78, 14).at(z=.25),
        _WHITE: box(.22, .07, .07).turned(z=40).at(1.7, 0, 1.03).around(9),
    },
    "egg": {
        _CREAM: lathe((0, 0), (.9, .2), (1.5, .8), (1.75, 1.7), (1.6, 2.9), (1.15, 3.9), (.6, 4.45),
                      (0, 4.6), sides=14),
    },
    "eggplant": {
        _PURPLE: tube([(-3.6, 1.4), (-3.2, 1.4), (-2.2, 1.4), (-.8, 1.3), (.8, 1.4), (2, 1.9),
                       (2.6, 2.3)], [.5, 1.1, 1.5, 1.4, 1.05, .85, .6], 10),
        _GREEN: tube([(1.9, 1.85), (2.7, 2.35), (3, 2.6), (3.6, 3.3)], [.95, .7, .25, .2]),
    },
    "grapes": {
        _PURPLE: joined([ball(.68, sides=6).at(.42 * n - .4, 0, 1.05 * n).around(n + n // 2)
                         for n in range(1, 6)]).turned(y=70),
        _GREEN: tube([(5, 2), (6.8, 2.9)], .16) + ball(.9, 1.1, .25, 6).at(5.6, 0, 3.7),
    },
    "hot dog": {
        _CRUST: _lying((0, -3.3), (.7, -3), (.9, -2), (.9, 2), (.7, 3), (0, 3.3))
        .each((0, -.95, 0), (0, .95, 0)),
        (.7, .18, .1): _lying((0, -4.1), (.65, -3.7), (.65, 3.7), (0, 4.1)).at(z=.6),
        _YELLOW: tube([(k / 2, .3 * (-1) ** k) for k in range(-6, 7)], .15, 4)
        .turned(x=90).at(z=1.3),
    },
    "ice cream": {
        _WOOD: lathe((0, 0), (1.2, 3.8), (0, 3.8)).turned(y=50),
        _PINK: (ball(1.35).at(z=4.5) + ring(1.1, .35).at(z=3.9)).turned(y=50),
        _CREAM: ball(1.1).at(z=6).turned(y=50),
    },
    "lemon": {
        _YELLOW: _lying((0, -2.9), (.4, -2.6), (.7, -2.1), (1.5, -1.3), (1.8, 0), (1.5, 1.3),
                        (.7, 2.1), (.4, 2.6), (0, 2.9), sides=12),
        _GREEN: ball(.9, .45, .15, 6).turned(y=-50).at(2.9, 0, .8),
    },
    "mushroom": {
        _CREAM: lathe((0, 0), (.9, 0), (1, .6), (.7, 2.8), (0, 2.8)),
        _RED: lathe((0, 2.7), (2.3, 2.7), (2.1, 3.4), (1.3, 4.2), (0, 4.5)),
        _WHITE: _dot(.33).at(1.8, 0, 3.6).around(6) + _dot(.33).at(.8, .3, 4.2).around(3),
    },
    "orange": {
        _ORANGE: ball(2.2, 2.2, 2.1, 14),
        _LEAF: _dot(.25).at(z=2.1) + ball(.8, .4, .1, 6).turned(y=-15).at(.8, 0, 2.25),
    },
    "pear": {
        _LIME: lathe((0, 0), (1.1, .15), (1.75, .9), (1.85, 1.7), (1.4, 2.7), (.9, 3.6), (.75, 4.3),
                     (.4, 4.7), (0, 4.8)),
        _BROWN: tube([(0, 4.7), (.1, 5.3), (.45, 5.8)], .12),
    },
    "pineapple": {
        (.9, .62, .1): ball(1.45, 1.45, 1.95).at(z=1.9),
        _BROWN: joined([ball(.2, sides=4).at(r, 0, z).around(8).turned(z=22 * k) for k, (r, z)
                        in enumerate([(1.15, .8), (1.38, 1.4), (1.42, 2), (1.3, 2.6), (1, 3.2)])]),
        _LEAF: joined([lathe((0, 0), (.3, .7), (0, h), sides=4).turned(y=a).around(5).turned(z=a)
                       for a, h in ((12, 2.7), (40, 2))]).at(z=3.5),
    },
    "pizza": {
        (1.0, .8, .3): slab([(-3.8, 0), (2.8, -2.4), (3.2, 0), (2.8, 2.4)], 0, .4),
        (.8, .5, .2): tube(arc(7, -20, 20, 5), .5).turned(x=90).at(-3.8, 0, .45),
        _RED: cylinder(.52, .4, .48).each((-1.3, 0, 0), (.3, .6, 0), (1.6, -1, 0), (1.8, 1, 0)),
    },
    "pumpkin": {
        _ORANGE: ball(1.3, .95, 1.75, 8).at(1.15).around(9),
        _LEAF: tube([(0, 1.2), (0, 2.2), (.5, 2.8)], [.45, .28, .24]),
    },
    "strawberry": {
        _RED: lathe((0, 0), (.6, .3), (1.5, 1.7), (1.9, 2.9), (1.6, 3.7), (0, 4)).turned(y=55),
        _GREEN: (ball(1, .36, .15, 5).at(.9, 0, 4).around(6) + cylinder(.15, 4, 4.8, 4))
        .turned(y=55),
        _YELLOW: joined([ball(.11, sides=3).at(r, 0, z).around(n) for r, z, n
                         in ((1, .9, 5), (1.47, 1.7, 7), (1.75, 2.5, 9), (1.75, 3.3, 8))])
        .turned(y=55),
    },
    "watermelon": {
        (.95, .2, .25): _standing(arc(3.3, 180, 360, 9), .75),
        _CREAM: _standing(arc(3.6, 180.5, 359.5, 9), .7),
        _LEAF: _standing(arc(4, 181, 359, 9), .65),
        _BLACK: ball(.15, .8, .24, 5).each(*((x, 0, z) for x, z in arc(2.1, 205, 335, 6))),
    },
}

THINGS: dict[str, Model] = {
    "alarm clock": {
        PAINT: _disc(2, .7) + (ball(.85, .7, .55, 8).at(z=2.4).turned(y=35)
                               + cylinder(.2, -2.7, 0, 5).turned(y=35)).mirrored(),
        _WHITE: _disc(1.7).at(y=-.7),
        _BLACK: tube([(0, 1.4), (0, 0), (1, -.3)], .11, 4).at(y=-.85),
    },
    "ball": {PAINT: ball(2.2, sides=14), _WHITE: ring(2, .28, 14).turned(x=30, y=40)},
    "battery": {
        _BLACK: _rod(1, -3, 1, 12), _CLAY: _rod(1, 1, 3, 12), _STEEL: _rod(.4, -3.1, 3.4),
        _WHITE: (box(.4, .08, .05) + box(.08, .4, .05)).at(2, 0, 1).turned(x=40),
    },
    "boot": {
        PAINT: lathe((0, .4), (1.2, .4), (1.1, 2.5), (1.35, 5), (1.15, 5), (0, 2)).at(-1.2)
        + ball(2.3, 1.15, 1).at(.6, 0, 1),
        _BLACK: cylinder(1, 0, .45).scaled(2.75, 1.25).at(.25),
    },
    "bottle": {
        PAINT: lathe((0, 0), (1, 0), (1.05, 2.9), (.85, 3.5), (.38, 4.2), (.36, 5.4), (0, 5.4)),
        _CREAM: cylinder(1.08, 1, 2.4),
        _GOLD: cylinder(.43, 5.2, 5.7, 8),
    },
    "cactus": {
        _CLAY: lathe((0, 0), (1, 0), (1.3, 1.5), (1.5, 1.5), (1.5, 1.9), (0, 1.9)),
        _GREEN: ball(.6, .6, 2.2, 8).at(z=3.6)
        + tube([(0, 3), (1.2, 3.1), (1.45, 3.7), (1.45, 4.6)], [.4, .4, .4, .25]).mirrored(),
    },
    "camera": {
        _BLACK: box(2.8, .9, 1.3) + _disc(1.15, .7).at(y=-1.5) + box(.8, .7, .3).at(z=2.1),
        _STEEL: box(2.8, .9, .28).at(z=1.55) + _disc(1.25, .12).at(y=-1.9)
        + cylinder(.35, 1.8, 2.15, 6).at(-2),
        (.15, .25, .5): _disc(.75).at(y=-2.2),
    },
    "can": {
        PAINT: cylinder(1.45, .3, 4.4),
        _STEEL: lathe((0, 0), (1.2, 0), (1.42, .3), (1.42, 4.4), (1.2, 4.9), (1.1, 4.75),
                      (0, 4.75)),
        _WHITE: cylinder(1.48, -.3, .3).turned(y=12).at(z=2.4),
        _BLACK: ball(.3, .45, .05, 6).at(0, -.4, 4.8),
    },
    "candle": {
        PAINT: cylinder(.75, .3, 3.6),
        _GOLD: lathe((0, 0), (1.6, 0), (1.8, .5), (0, .3)),
        _BLACK: cylinder(.08, 3.6, 4.1, 4),
        (1.0, .7, .1): lathe((0, 3.95), (.4, 4.35), (.3, 4.8), (0, 5.6), sides=6),
    },
    "car": {
        PAINT: box(3.8, 1.5, .6).at(z=1.3) + box(1.3, 1.35, .1).at(-.4, 0, 3.1),
        _GLASS: _standing([(-2.5, 1.9), (1.9, 1.9), (.9, 3), (-1.7, 3)], 1.3),
        _BLACK: _disc(.85, 1.65).at(2.3, 0, .85).mirrored(),
        _STEEL: _disc(.4, 1.7).at(2.3, 0, .85).mirrored(),
    },
    "cube": {PAINT: box(2, 2, 2)},
    "dice": {
        _WHITE: box(2, 2, 2),
        _BLACK: cylinder(.4, 0, 2.04, 8).each((0, 0), (1, 1), (-1, -1), (1, -1), (-1, 1))
        + _disc(.4, 2.04).each((0, 0, 0), (1, 0, 1), (-1, 0, -1))
        + _rod(.4, -2.04, 2.04).each((0, -1, 1), (0, 1, -1)),
    },
    "duck": {
        _YELLOW: ball(2.3, 1.7, 1.4).at(z=1.4) + ball(1.25).at(1.1, 0, 3.4)
        + ball(1, .7, .5, 6).turned(y=50).at(-2, 0, 2.2),
        _ORANGE: ball(.8, .6, .25, 6).at(2.4, 0, 3.2),
        _BLACK: _dot(.22).each((1.6, -1, 3.75), (1.6, 1, 3.75)),
    },
    "dumbbell": {
        PAINT: _rod(1.6, 1.7, 3.5, 6).mirrored(), _STEEL: _rod(.45, -3.7, 3.7),
    },
    "fork": {
        _STEEL: slab([(-4, -.4), (1.2, -.2), (1.2, .2), (-4, .4)], 0, .3)
        + slab([(.9, -.2), (1.8, -.9), (2.2, -.9), (2.2, .9), (1.8, .9), (.9, .2)], 0, .3)
        + box(1, .12, .1).each(*((3.1, y, .15) for y in (-.78, -.26, .26, .78))),
    },
    "hammer": {
        _WOOD: _rod(.42, -4, 3),
        (.35, .37, .42): _disc(.7, .45).at(3, -1.6) + box(.55, 1, .55).at(3, -.2)
        + slab([(2.45, .8), (3.55, .8), (3.1, 1.9), (2.1, 2.5)], -.4, .4),
    },
    "hat": {
        PAINT: cylinder(2.5, 0, .2, 14) + lathe((1.4, .2), (1.55, 3), (0, 3)),
        (.2, .15, .12): cylinder(1.5, .2, .9),
    },
    "key": {
        _GOLD: ring(1.1, .4).at(-2.6) + _rod(.3, -1.5, 3.8)
        + box(.28, .6, .2).each((3.4, -.7), (2.4, -.7)),
    },
    "knife": {
        _STEEL: slab([(-1, -.9), (2.2, -.8), (3.5, -.3), (4.3, .5), (-1, .5)], -.05, .05),
        _BLACK: box(1.6, .38, .3).at(-2.6, .15),
    },
    "light bulb": {
        (1.0, .97, .6): lathe((0, 1.4), (.7, 1.4), (.95, 2.2), (1.6, 3.2), (1.7, 4), (1.3, 4.9),
                              (.6, 5.35), (0, 5.45)).turned(y=55),
        (.5, .52, .55): (cylinder(.6, .1, 1.4)
                         + ring(.6, .13, 8).each((0, 0, .4), (0, 0, .8), (0, 0, 1.2))).turned(y=55),
    },
    "mug": {
        PAINT: lathe((0, 0), (1.8, 0), (1.9, 4), (1.65, 4), (1.6, 3), (0, 3))
        + tube(arc(1.25, -90, 90), .3).at(1.8, 0, 2.1),
        _BROWN: cylinder(1.6, 3, 3.2),
    },
    "padlock": {
        _GOLD: box(1.8, .7, 1.4).at(z=1.4),
        _STEEL: tube([(1.15, -1), *arc(1.15, 0, 180), (-1.15, -1)], .3).at(z=3.7),
        _BLACK: _disc(.33).at(0, -.7, 1.7) + box(.14, .1, .4).at(0, -.7, 1.1),
    },
    "pencil": {
        PAINT: _rod(.5, -3, 2.4, 6),
        _CREAM: _lying((.5, 2.4), (.18, 3.6), sides=6) + _rod(.53, -3.5, -3),
        _BLACK: _lying((.18, 3.6), (0, 4.2), sides=6),
        _PINK: _rod(.48, -4.2, -3.5),
    },
    "scissors": {
        PAINT: ring(.8, .25, 10).scaled(1.25).each((-2.9, -1.1), (-2.9, 1.1)),
        _STEEL: joined([slab([(-2.1, -.15), (0, -.4), (4.2, 0), (0, .4), (-2.1, .15)], -.1, .1)
                        .turned(z=a) for a in (-19, 19)]),
    },
    "screwdriver": {
        PAINT: _lying((0, -4.2), (.7, -4), (.8, -1.6), (.5, -1), (.7, -.5), (0, -.4)),
        _STEEL: _rod(.2, -.5, 3.6) + box(.4, .3, .08).at(3.8),
    },
    "spoon": {
        _STEEL: slab([(-4, -.4), (1.4, -.16), (1.4, .16), (-4, .4)], .3, .55)
        + lathe((0, 0), (.7, .15), (1, .6), (.88, .6), (.55, .25), (0, .15))
        .scaled(1.5, 1.1).at(2.7),
    },
    "teapot": {
        PAINT: ball(2.1, 2.1, 1.7).at(z=1.7) + tube(arc(1.1, 80, 280), .24).at(-2.1, 0, 1.9)
        + tube([(1.7, 1.2), (2.7, 1.7), (3, 2.6), (3.6, 3.2)], [.6, .42, .3, .22]),
        _WHITE: ball(1.1, 1.1, .35, 8).at(z=3.25) + ball(.35, sides=6).at(z=3.8),
    },
    "teddy bear": {
        (.6, .36, .16): ball(1.3, 1.1, 1.5, 8).at(z=1.5) + ball(1.2, sides=10).at(z=3.7)
        + (ball(.5, .3, .5, 6).at(1, 0, 4.7) + ball(.55, 1, .55, 6).at(1.1, -1, .55)
           + ball(.9, .45, .45, 6).turned(y=35).at(1.6, -.3, 2.1)).mirrored(),
        _CREAM: ball(.52, .4, .42, 6).at(0, -1.05, 3.5) + ball(.75, .4, .9, 6).at(0, -.8, 1.5),
        _BLACK: _dot(.17).each((.45, -1.03, 4.1), (-.45, -1.03, 4.1), (0, -1.42, 3.68)),
    },
    "vase": {
        PAINT: lathe((0, 0), (.9, 0), (1.6, 1.3), (1.7, 2.4), (1.1, 3.5), (.6, 4.1), (.7, 4.8),
                     (1.15, 5.3), (.95, 5.3), (0, 4)),
        _WHITE: cylinder(1.72, 1.9, 2.2),
    },
    "wine glass": {
        _GLASS: lathe((0, 0), (1.2, 0), (.15, .3), (.15, 2.3), (.2, 2.4))
        + lathe((1.4, 3.7), (1.15, 5.4), (1.05, 5.4), (1.3, 3.7)),
        (.5, .03, .15): lathe((0, 2.3), (.9, 2.7), (1.4, 3.7), (0, 3.7)),
    },
}

_WALLS = box(6, .3, 1).each((0, -5.7), (0, 5.7)) + box(.3, 6, 1).at(5.7).mirrored()
PLACES: dict[str, Model] = {
    "basket": {
        _WOOD: box(6, 6, .2).at(z=.2) + _WALLS.scaled(z=1.2).at(z=1.2),
        _BROWN: box(.2, .4, 1.25).each(*((x, -5.7, 1.25) for x in (-4, -2, 0, 2, 4))).around(4)
        + box(6.05, .38, .1).each((0, -5.7, .8), (0, -5.7, 1.6)).around(4),
    },
    "book": {
        PAINT: box(5, 6, .12).each((0, 0, .12), (0, 0, 1.68)) + box(.2, 6, .9).at(-5, 0, .9),
        _CREAM: box(4.8, 5.8, .7).at(z=.9) + box(3, .8, .02).at(0, 2.5, 1.8),
    },
    "cutting board": {
        _WOOD: box(5.5, 5, .5).at(z=.5) + box(1.3, 1.2, .5).at(6.5, 0, .5),
        _BROWN: cylinder(.5, 0, 1.03, 8).at(6.9)
        + box(5, .05, .02).each((0, -2.5, 1), (0, .3, 1), (0, 3, 1)),
    },
    "pan": {
        (.2, .2, .22): lathe((0, 0), (4.8, 0), (5.8, 1.4), (5.5, 1.4), (4.7, .4), (0, .4),
                             sides=16),
        _BLACK: _rod(.6, 5.5, 10).at(z=1.2).turned(z=50),
    },
    "plate": {
        PAINT: lathe((0, 0), (4, 0), (6.5, 1), (6.2, 1.05), (4.4, .45), (0, .4), sides=20),
        _GOLD: lathe((5.7, .91), (5.4, .81), sides=20),
        _STEEL: lathe((4.45, .5), (4.2, .47), sides=20),
    },
    "tray": {PAINT: box(6, 6, .2).at(z=.2) + _WALLS.scaled(z=.65).at(z=.65)},
}
"""In centimetres, and standing on z = 0: they are not scaled."""
# fmt: on
