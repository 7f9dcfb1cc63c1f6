"""After RL-VLM-F (arXiv 2402.03681): which of two frames is nearer the goal, if either."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from vla.config import Fraction
from vla.critics.critic import Assessment, Clip
from vla.critics.prompted.base import VLMCritic, VLMCriticConfig, by_clip, nan_if_unparsed
from vla.critics.prompted.question import VLMClient
from vla.critics.prompted.template import template

_ANSWERS = {"1": -1.0, "2": 1.0, "0": 0.0}


@dataclass
class Preferences(VLMCriticConfig):
    prompt: str = (
        "Picture 1: {first}\nPicture 2: {second}\nA robot's task: {instruction}\n"
        "In which picture is the task nearer to being done? Answer 1 or 2, or 0 if you cannot tell."
    )
    """The prompt, as text or a file. The answer must be 1 or 2, or 0 for neither."""
    margin: Annotated[float, Fraction] = 0.1
    """A preference weaker than this, on a scale of 0 to 1, counts as unsure."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.prompt = template(self.prompt, "prompt", "first", "second")

    def critic(self, model: VLMClient) -> "PreferenceCritic":
        return PreferenceCritic(self, model)


class PreferenceCritic(VLMCritic):
    """A frame's progress is how far it is preferred to the clip's first, from -1 to 1.

    Each pair is asked in both orders, so that position bias cancels.
    """

    _config: Preferences

    def __call__(self, clips: Sequence[Clip]) -> list[Assessment]:
        shown = [self._images(clip) for clip in clips]
        questions, others = [], []
        for clip, seen in zip(clips, shown, strict=True):
            others.append([row for row, image in enumerate(seen) if image.digest != seen[0].digest])
            questions += [
                self._question(self._config.prompt, clip, first=[seen[a]], second=[seen[b]])
                for row in others[-1]
                for a, b in ((0, row), (row, 0))
            ]
        answers = self._choose(questions, _ANSWERS)
        margins = (answers[::2] - answers[1::2]) / 2
        # Without logprobs, only two answers that agree make a preference.
        margins[abs(margins) < (self._config.margin if self._config.logprobs else 1)] = 0
        found, per_clip = [], by_clip(margins, list(map(len, others)))
        for seen, rows, values in zip(shown, others, per_clip, strict=True):
            progress = np.zeros(len(seen))
            progress[rows] = values
            found.append(Assessment(nan_if_unparsed(progress, seen).astype(np.float32)))
        return found
