"""After TOPReward (arXiv 2602.19313): progress is the probability of "the task is done".

The paper rescales each episode's values to run from 0 to 1. That would make every failure end like
a success, and a frame depend on later ones, so here the probability stands as it is.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from vla.config import Positive
from vla.critics.critic import Assessment, Clip
from vla.critics.prompted.base import VLMCritic, VLMCriticConfig, by_clip
from vla.critics.prompted.parsing import YES_OR_NO
from vla.critics.prompted.question import VLMClient
from vla.critics.prompted.template import template


@dataclass
class Prompted(VLMCriticConfig):
    prompt: str = (
        "{frames}These pictures show a robot at work, in order of time. Its task: {instruction}\n"
        "Is the task done in the last picture? Answer Yes or No."
    )
    """The prompt, as text or a file. The answer must be Yes or No, True or False, or 1 or 0."""
    frames: Annotated[int, Positive] = 4
    """Frames per prompt, evenly spaced from the first to the one scored. 1 shows only that one."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.prompt = template(self.prompt, "prompt", "frames")

    def critic(self, model: VLMClient) -> "DoneCritic":
        return DoneCritic(self, model)


class DoneCritic(VLMCritic):
    threshold = 0.5

    _config: Prompted

    def __call__(self, clips: Sequence[Clip]) -> list[Assessment]:
        questions = []
        for clip in clips:
            images = self._images(clip)
            for last in range(len(images)):
                # Early frames repeat, or the number of images alone would seem like progress.
                rows = np.linspace(last, 0, self._config.frames)[::-1].round().astype(np.int64)
                shown = [images[row] for row in rows]
                questions.append(self._question(self._config.prompt, clip, frames=shown))
        done = by_clip(self._choose(questions, YES_OR_NO), [len(clip) for clip in clips])
        return [Assessment(p.astype(np.float32), p.astype(np.float32)) for p in done]
