"""After VLAC (arXiv 2509.15937): the model says what share of the remaining work each step did."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np

from vla.config import Positive
from vla.critics.critic import Assessment, Clip
from vla.critics.metrics import Numbers, accumulated
from vla.critics.prompted.base import VLMCritic, VLMCriticConfig, by_clip, nan_if_unparsed
from vla.critics.prompted.parsing import YES_OR_NO, signed_fraction
from vla.critics.prompted.question import PromptImage, VLMClient
from vla.critics.prompted.template import template

Steps = dict[tuple[int, int], float]
"""What the model has said of the way from one frame to another."""


@dataclass
class Pairs(VLMCriticConfig):
    prompt: str = (
        "Earlier: {before}\nLater: {after}\nA robot's task: {instruction}\n"
        "Of the work that remained in the earlier picture, what percentage has been done in the "
        "later one? It is negative if work was undone. Answer with one number from -100 to 100."
    )
    """Text or a file. The answer is one signed number."""
    scale: Annotated[float, Positive] = 100.0
    """The answer that means that all the remaining work was done."""
    done_prompt: str | None = None
    """Text or a file, with a {frame}. The answer is Yes or No, True or False, or 1 or 0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.prompt = template(self.prompt, "prompt", "before", "after")
        if self.done_prompt:
            self.done_prompt = template(self.done_prompt, "done_prompt", "frame")

    def critic(self, model: VLMClient) -> "PairCritic":
        return PairCritic(self, model)


class PairCritic(VLMCritic):
    """A frame whose step is unreadable is left out: the next is compared with the one before it."""

    def __init__(self, config: Pairs, model: VLMClient) -> None:
        super().__init__(config, model)
        self._config, self.threshold = config, 0.5 if config.done_prompt else None

    def __call__(self, clips: Sequence[Clip]) -> list[Assessment]:
        seen = [self._images(clip) for clip in clips]
        found = [own.astype(np.float32) for own in self._progress(clips, seen)]
        if not (prompt := self._config.done_prompt):
            return [Assessment(own) for own in found]
        questions = [
            self._question(prompt, clip, frame=[picture])
            for clip, own in zip(clips, seen, strict=True)
            for picture in own
        ]
        done = by_clip(self._choose(questions, YES_OR_NO), [len(clip) for clip in clips])
        return [Assessment(p, d.astype(np.float32)) for p, d in zip(found, done, strict=True)]

    def _progress(self, clips: Sequence[Clip], seen: list[list[PromptImage]]) -> list[Numbers]:
        config, known = self._config, [Steps() for _ in clips]
        ahead = None
        while wanted := [
            (n, a, b)
            for n, own in enumerate(seen)
            for a, b in [step for step in _chain(own, known[n]) if step not in known[n]][:ahead]
        ]:
            ahead = 1  # Each gap is bridged in its turn, so no frame is asked about over twice.
            questions = [
                self._question(
                    config.prompt, clips[n], choice=False, before=[seen[n][a]], after=[seen[n][b]]
                )
                for n, a, b in wanted
            ]
            shares = self._ask(questions, lambda reply: signed_fraction(reply, config.scale))
            for (n, a, b), value in zip(wanted, shares, strict=True):
                known[n][a, b] = value
        found = []
        for own, steps in zip(seen, known, strict=True):
            chain, progress = _chain(own, steps), np.full(len(own), np.nan)
            progress[[0, *(b for _, b in chain)]] = accumulated([steps[pair] for pair in chain])
            found.append(nan_if_unparsed(progress, own))
        return found


def _chain(seen: Sequence[PromptImage], known: Steps) -> list[tuple[int, int]]:
    """The steps from the first frame on that are not known to be unreadable."""
    chain, last = [], 0
    for frame in range(1, len(seen)):
        if seen[frame].digest == seen[last].digest:
            known[last, frame] = 0.0
        if not math.isnan(known.get((last, frame), 0.0)):
            chain.append((last, frame))
            last = frame
    return chain
