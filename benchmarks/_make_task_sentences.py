"""The test sentences of make_task.py. They are model-written, and no prompt is tuned on them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Case:
    sentence: str
    reference: str
    """What it means: "OBJECT RELATION [TARGET]" for each stage, in order, with commas between."""
    scene: str = "tabletop"
    avoid: str = ""
    """What must not be touched, with spaces between."""
    may_avoid: str = ""
    """What the sentence rules out, without saying whether it may be touched."""

    @property
    def stages(self) -> list[list[str]]:
        return [stage.split() for stage in self.reference.split(",")]


CASES = (
    # Synonyms, and other orders of words.
    Case("Set the crimson block down on the white dish.", "red_cube on white_plate"),
    Case("I'd like the green cube to end up on the yellow plate", "green_cube on yellow_plate"),
    Case("On the white plate, place the blue block.", "blue_cube on white_plate"),
    Case("Could you grab the red cube and drop it into the tray?", "red_cube in tray"),
    Case("balance the blue cube on top of the green one", "blue_cube on green_cube"),
    Case("Hoist the green block into the air.", "green_cube lifted"),
    Case("The tray is where the navy cube belongs.", "blue_cube in tray"),
    Case("Cover the red cube with the green cube.", "green_cube on red_cube"),
    # Spatial relations.
    Case(
        "Move the red cube so that it sits just left of the blue cube.",
        "red_cube left_of blue_cube",
    ),
    Case("park the green block right beside the white plate", "green_cube near white_plate"),
    Case("Position the blue cube on the right-hand side of the tray.", "blue_cube right_of tray"),
    Case("Hide the green cube behind the red one.", "green_cube behind red_cube"),
    Case(
        "In front of the yellow dish is where I want the red block.",
        "red_cube in_front_of yellow_plate",
    ),
    Case("Bring the blue cube close to the red cube, please.", "blue_cube near red_cube"),
    # The drawer.
    Case("Slide the drawer out.", "drawer open"),
    Case("Someone left the drawer open; shut it.", "drawer closed"),
    Case(
        "Pull the drawer open, stow the blue cube inside, and push it shut again.",
        "drawer open, blue_cube in drawer, drawer closed",
    ),
    Case("Stash the green block in the drawer.", "drawer open, green_cube in drawer"),
    Case(
        "Put the red cube in the drawer once you have opened it.", "drawer open, red_cube in drawer"
    ),
    Case(
        "Before closing the drawer, drop the green cube in it.",
        "green_cube in drawer, drawer closed",
    ),
    # Several stages.
    Case(
        "Red cube on the yellow plate, blue cube on the white plate.",
        "red_cube on yellow_plate, blue_cube on white_plate",
    ),
    Case(
        "Tidy the red and green cubes away into the tray.", "red_cube in tray, green_cube in tray"
    ),
    Case(
        "First move the green cube to the white plate, then stack the red cube on it.",
        "green_cube on white_plate, red_cube on green_cube",
    ),
    Case(
        "Lift the blue block, but only after the red block is in the tray.",
        "red_cube in tray, blue_cube lifted",
    ),
    Case(
        "Put the green cube on the yellow plate and afterwards open the drawer.",
        "green_cube on yellow_plate, drawer open",
    ),
    Case(
        "Build a tower: blue cube at the bottom, red cube in the middle, green cube on top.",
        "red_cube on blue_cube, green_cube on red_cube",
    ),
    Case(
        "The blue cube goes in the tray and the red one goes next to the white plate.",
        "blue_cube in tray, red_cube near white_plate",
    ),
    # Negation.
    Case(
        "Don't touch the red cube. Just get the green one onto the white plate.",
        "green_cube on white_plate",
        avoid="red_cube",
    ),
    Case(
        "Without disturbing the green block, carry the red block over to the yellow plate.",
        "red_cube on yellow_plate",
        avoid="green_cube",
    ),
    Case(
        "Put the blue cube on the white plate, not the yellow one.",
        "blue_cube on white_plate",
        may_avoid="yellow_plate",
    ),
    Case(
        "Pick up the cube that is neither red nor green.",
        "blue_cube lifted",
        may_avoid="red_cube green_cube",
    ),
    Case(
        "Drop the green cube in the tray, and keep your hands off the blue and red cubes.",
        "green_cube in tray",
        avoid="blue_cube red_cube",
    ),
    # The pushing scene.
    Case("Nudge the orange disc along until it is on the mat.", "puck pushed_onto mat", "pushing"),
    Case(
        "shove the puck onto the purple mat and steer clear of the blue cube",
        "puck pushed_onto mat",
        "pushing",
        avoid="blue_cube",
    ),
    Case("Leave the red cube on the mat.", "red_cube on mat", "pushing"),
    Case(
        "Once the puck has been pushed to the mat, raise the green cube.",
        "puck pushed_onto mat, green_cube lifted",
        "pushing",
    ),
    # A twin.
    Case("Stand the jar on its coaster.", "jar on coaster", "twin"),
    Case("Take the block and hold it up off the table.", "block lifted", "twin"),
    Case("I want the block over by the jar.", "block near jar", "twin"),
    Case(
        "The coaster is for the block, so put it there and leave the jar be.",
        "block on coaster",
        "twin",
        avoid="jar",
    ),
)

REFUSALS = (
    # What is not there.
    ("Put the purple cube on the white plate.", "tabletop"),
    ("Place the banana in the tray.", "tabletop"),
    ("Move the red cube onto the blue plate.", "tabletop"),
    ("Drop the green cube into the mug.", "tabletop"),
    ("open the microwave", "tabletop"),
    ("Set the red ball next to the blue cube.", "tabletop"),
    ("Put the red cube on the white plate without touching the vase.", "tabletop"),
    ("Pull the drawer open.", "pushing"),
    ("Put the spoon on the coaster.", "twin"),
    # What is ambiguous.
    ("Put the cube on the plate.", "tabletop"),
    # What stages cannot say.
    ("pour the water", "tabletop"),
    ("paint the cube", "tabletop"),
    ("Turn the red cube upside down.", "tabletop"),
    ("Wipe the yellow plate clean.", "tabletop"),
    ("Slip the green cube underneath the white plate.", "tabletop"),
    ("Put the blue cube between the red cube and the green cube.", "tabletop"),
    ("Put the red cube in the tray and then give it a good shake.", "tabletop"),
    ("Knock on the cabinet three times.", "tabletop"),
    ("Unscrew the jar.", "twin"),
    ("What's the weather like today?", "tabletop"),
)
"""Sentences that must be refused, each with its scene."""
