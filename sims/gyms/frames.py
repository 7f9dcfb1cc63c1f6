"""Which renderer draws the MuJoCo scenes of a worker's Gymnasium environments.

Nothing here imports MuJoCo, which most environments do without.
"""

import functools
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from sims.renderer_choice import RendererChoice


class RendererState:
    """The worker's renderer choice and frame size, which all its environments' renderers read."""

    def __init__(self, setting: Literal["auto", "fast", "own"] = "own") -> None:
        self._setting = setting
        self.size: int | None = None
        """In place of a renderer's own height and width, during `resized`."""
        self.made: list[Any] = []
        """The frames that the rasteriser has made at that size."""

    @functools.cached_property
    def choice(self) -> "RendererChoice":
        from sims.renderer_choice import RendererChoice

        return RendererChoice(self._setting)

    @property
    def notes(self) -> tuple[str, ...]:
        return self.choice.notes if "choice" in vars(self) else ()

    @property
    def is_all_fast(self) -> bool:
        """Whether the rasteriser has drawn, and nothing else has had to."""
        return "choice" in vars(self) and self.choice.is_all_fast

    def install(self) -> None:
        """If MuJoCo has been imported, the renderers that are made from now on are ours."""
        if "mujoco" in sys.modules:
            from sims.gyms import renderers

            renderers.install(self)

    def resized(self, render: Callable[[], Any], size: int) -> tuple[Any, bool | None]:
        """What `render` gives with the rasteriser at `size`, and whether that is just its frames.

        None means that the rasteriser drew nothing.
        """
        self.size, self.made = size, []
        try:
            frame = render()
        finally:
            self.size, made, self.made = None, self.made, []
        parts = frame if isinstance(frame, list | tuple) else [frame]
        return frame, all(any(part is own for own in made) for part in parts) if made else None
