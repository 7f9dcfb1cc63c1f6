"""Domain randomisation: how one episode's world differs from the nominal one."""

from dataclasses import dataclass, fields
from typing import Annotated, Literal

import torch
from torch import Tensor

from sims.draws import Draws
from vla.config import Bound, Fraction, NonNegative

TEXTURES = 8
"""Patterns that a table may have."""
Shift = Literal["layout", "distractors", "camera", "light"]
_Factor = Annotated[float, Bound(lambda x: 1 <= x <= 100, "from 1 to 100")]
_BEYOND = {
    "camera": {"camera_move": 0.02, "camera_turn": 0.03},
    "light": {"light_turn": 0.4, "brightness": 0.4},
}
"""What each shift changes, and the least that it changes it by."""


@dataclass
class Randomization:
    """Domain randomisation. Each is a largest change, drawn per episode from its start's seed."""

    light_turn: Annotated[float, NonNegative] = 0.0
    """Largest change in the light's direction, in radians."""
    brightness: Annotated[float, Fraction] = 0.0
    """Largest change in the light's intensity, as a fraction. A further third of it is tint."""
    color: Annotated[float, Fraction] = 0.0
    """Largest change in each RGB channel (0 to 1) of the table and of each prop."""
    texture: Annotated[float, Fraction] = 0.0
    """Fraction of episodes in which the table has a pattern."""
    camera_move: Annotated[float, NonNegative] = 0.0
    """Largest change in each camera's position, in metres. A quarter of it for one on the arm."""
    camera_turn: Annotated[float, NonNegative] = 0.0
    """Largest change in each camera's direction, in radians."""
    mass: _Factor = 1.0
    """Each prop is up to this many times heavier or lighter."""
    friction: _Factor = 1.0
    """All sliding friction is up to this many times higher or lower."""
    latency: Annotated[float, Bound(lambda x: 0 <= x <= 10, "from 0 to 10")] = 0.0
    """Largest action latency, in seconds."""
    least_latency: Annotated[float, NonNegative] = 0.0
    """Smallest action latency, in seconds. It is capped at `latency`."""
    gain: _Factor = 1.0
    """Every servo is up to this many times stiffer or softer."""

    def varied(self, shift: Shift | None = None) -> set[str]:
        """The names of the settings that are in use, with those that `shift` changes."""
        own = {f.name for f in fields(self) if getattr(self, f.name) != f.default}
        return own | set(_BEYOND.get(shift or "", ()))


@dataclass(frozen=True)
class Variation:
    """The drawn randomisation of B scenes with O props and K cameras. All zero is nominal."""

    light_turn: Tensor
    """[B, 3]: a rotation vector in the world's frame."""
    brightness: Tensor
    """[B, 3]: the share that is added to the light's red, green and blue."""
    color: Tensor
    """[B, 1 + O, 3]: added to the table's colour, and then to each prop's."""
    texture: Tensor
    """long [B]: the table's pattern from 1 to TEXTURES, or 0 for none."""
    camera_move: Tensor
    """[B, K, 3]: metres."""
    camera_turn: Tensor
    """[B, K, 3]: a rotation vector in the camera's frame."""
    mass: Tensor
    """[B, O]: the logarithm of the factor."""
    friction: Tensor
    """[B]: the logarithm of the factor."""
    latency: Tensor
    """[B]: seconds."""
    gain: Tensor
    """[B]: the logarithm of the factor."""

    def to(self, device: torch.device) -> "Variation":
        return Variation(*(getattr(self, f.name).to(device) for f in fields(self)))


def draw_variation(
    config: Randomization, shift: Shift | None, draws: Draws, props: int, cameras: int
) -> Variation:
    """Under a `shift`, what it changes is 1 to 1.5 times the largest change in training."""
    beyond = _BEYOND.get(shift or "", {})

    def vector(name: str, *shape: int, size: int = 3) -> Tensor:
        direction = torch.nn.functional.normalize(draws.normal(*shape, size), dim=-1)
        share, most = draws.uniform(*shape, 1), getattr(config, name)
        if name in beyond:
            return direction * (1 + share / 2) * max(most, beyond[name])
        return direction * share * most

    def signed(*shape: int) -> Tensor:
        return 2 * draws.uniform(*shape) - 1

    least = min(config.least_latency, config.latency)
    patterned = draws.uniform() < config.texture
    return Variation(
        light_turn=vector("light_turn"),
        brightness=vector("brightness", size=1) + config.brightness / 3 * signed(3),
        color=config.color * signed(1 + props, 3),
        texture=patterned * (1 + (TEXTURES * draws.uniform()).long()),
        camera_move=vector("camera_move", cameras),
        camera_turn=vector("camera_turn", cameras),
        mass=torch.tensor(config.mass).log() * signed(props),
        friction=torch.tensor(config.friction).log() * signed(),
        latency=least + (config.latency - least) * draws.uniform(),
        gain=torch.tensor(config.gain).log() * signed(),
    )
