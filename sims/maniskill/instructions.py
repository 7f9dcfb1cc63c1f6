"""Instructions for ManiSkill's tasks, most of which come without any."""

import re

_INSTRUCTIONS = {
    "AssemblingKits": "put the loose shape into its slot in the kit",
    "LiftPegUpright": "stand the peg on its end",
    "OpenCabinetDoor": "open the door of the cabinet",
    "OpenCabinetDrawer": "pull out the drawer of the cabinet",
    "PegInsertionSide": "slide the peg into the hole in the side of the box",
    "PickCube": "pick up the red cube and hold it at the goal",
    "PickCubeSO100": "pick up the red cube and hold it at the goal",
    "PickCubeWidowXAI": "pick up the red cube and hold it at the goal",
    "PickSingleYCB": "pick up the object and hold it at the goal",
    "PlaceSphere": "put the ball in the bin",
    "PlugCharger": "plug the charger into the socket",
    "PokeCube": "poke the cube onto the target with the peg",
    "PullCube": "pull the cube onto the target",
    "PullCubeTool": "drag the cube closer with the hook",
    "PushCube": "push the cube onto the target",
    "PushT": "push the T block onto its outline",
    "RollBall": "roll the ball onto the target",
    "StackCube": "stack the red cube on the green cube",
    "StackPyramid": "put the red cube beside the green cube, and the blue cube on top of both",
    "TurnFaucet": "turn the handle of the tap",
    "TwoRobotPickCube": "pass the cube to the other arm and hold it at the goal",
    "TwoRobotStackCube": "put the green cube on the target, and the blue cube on top of it",
}


def instruction(task: str) -> str:
    """Our instruction for a task, or else its id in words: "wipe table" for WipeTable-v2."""
    name = re.sub(r"-v\d+$", "", task)
    spaced = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[-_/]", " ", name)
    return _INSTRUCTIONS.get(name, spaced.lower())
