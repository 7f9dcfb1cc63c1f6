"""`sim=metaworld`: Meta-World's tasks, with our instructions. Its keys are in its YAML file."""

from dataclasses import dataclass

from sims.gyms.env import GymnasiumConfig
from sims.gyms.settings import GymTask
from vla.errors import HoneError, suggest

_MT10 = {
    "reach": "move the gripper to the marker",
    "push": "push the puck along the table to the marker",
    "pick-place": "pick up the puck and carry it to the marker",
    "door-open": "swing the door open",
    "drawer-open": "pull the drawer open",
    "drawer-close": "push the drawer shut",
    "button-press-topdown": "press the button down from above",
    "peg-insert-side": "put the peg into the hole in the side of the box",
    "window-open": "slide the window open",
    "window-close": "slide the window shut",
}
_REST = {
    "assembly": "drop the ring of the wrench over the post",
    "basketball": "put the ball through the hoop",
    "bin-picking": "move the block into the other bin",
    "box-close": "put the lid on the box",
    "button-press-topdown-wall": "get past the wall and press the button down from above",
    "button-press": "push the button in from the front",
    "button-press-wall": "get past the wall and push the button in from the front",
    "coffee-button": "start the coffee machine with its button",
    "coffee-pull": "take the mug away from the coffee machine",
    "coffee-push": "slide the mug under the coffee machine",
    "dial-turn": "turn the dial",
    "disassemble": "lift the ring of the wrench off the post",
    "door-close": "swing the door shut",
    "door-lock": "turn the latch to lock the door",
    "door-unlock": "turn the latch to unlock the door",
    "hand-insert": "take the block down into the hole in the table",
    "faucet-open": "turn the tap on",
    "faucet-close": "turn the tap off",
    "hammer": "drive the nail in with the hammer",
    "handle-press-side": "push down the handle that faces sideways",
    "handle-press": "push the handle down",
    "handle-pull-side": "raise the handle that faces sideways",
    "handle-pull": "raise the handle",
    "lever-pull": "swing the lever upright",
    "pick-place-wall": "carry the puck past the wall to the marker",
    "pick-out-of-hole": "lift the puck out of the hole to the marker",
    "push-back": "drag the block back to the marker",
    "plate-slide": "slide the plate forward into the net",
    "plate-slide-side": "slide the plate sideways into the net",
    "plate-slide-back": "slide the plate back out of the net",
    "plate-slide-back-side": "slide the plate sideways out of the net",
    "peg-unplug-side": "draw the plug sideways out of its socket",
    "soccer": "knock the ball into the goal",
    "stick-push": "use the stick to push the flask to the marker",
    "stick-pull": "use the stick to pull the flask to the marker",
    "push-wall": "push the puck around the wall to the marker",
    "reach-wall": "move the gripper past the wall to the marker",
    "shelf-place": "put the block on the shelf",
    "sweep-into": "brush the block into the hole",
    "sweep": "brush the block to the edge of the table",
}
INSTRUCTIONS = {f"{name}-v3": words for name, words in (_MT10 | _REST).items()}
_HARDER = {
    "medium": (
        *("basketball", "bin-picking", "box-close", "coffee-pull", "coffee-push", "hammer"),
        *("peg-insert-side", "push-wall", "soccer", "sweep", "sweep-into"),
    ),
    "hard": ("assembly", "hand-insert", "pick-out-of-hole", "pick-place", "push", "push-back"),
    "very_hard": ("shelf-place", "disassemble", "stick-pull", "stick-push", "pick-place-wall"),
}
GROUPS = dict.fromkeys(INSTRUCTIONS, "easy") | {
    f"{name}-v3": group for group, names in _HARDER.items() for name in names
}
"""Each task's difficulty, as MT50's published results group them."""
SUITES = {"MT10": list(INSTRUCTIONS)[: len(_MT10)], "MT50": list(INSTRUCTIONS)}


@dataclass
class MetaworldConfig(GymnasiumConfig):
    suite: str = "MT10"
    """MT10, MT50, or a comma-separated list of tasks, as in reach-v3,push-v3."""
    recipe: str | None = "metaworld"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.tasks:
            raise HoneError("Meta-World's tasks are chosen by name, as in sim.suite=reach-v3.")
        self._named_tasks()

    def _named_tasks(self) -> list[GymTask]:
        parts = map(str.strip, self.suite.split(","))
        names = [name for part in parts for name in SUITES.get(part, [part])]
        if unknown := [name for name in names if name not in INSTRUCTIONS]:
            offer = suggest(unknown[0], [*SUITES, *INSTRUCTIONS])
            raise HoneError(f"Meta-World has no task or suite {unknown[0]!r}. {offer}")
        keys = [*self.privileged, *(own.key for own in (self.state or {}).values())]
        reads_info = self.success != "info.success" or any(key.startswith("info") for key in keys)
        dense = self.reward == "env" or self.min_return is not None or reads_info
        return [
            GymTask(
                self.id,
                name,
                {"task": name, "dense": dense},
                self.instruction or INSTRUCTIONS[name],
                group=GROUPS[name],
            )
            for name in dict.fromkeys(names)
        ]
