"""After VLAC (arXiv 2509.15937): a VLM rates the fraction of the remaining work done per step."""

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
"""The model's signed progress for each pair of frames that it was asked about."""


@dataclass
class Pairs(VLMCriticConfig):
    prompt: str = (
        "Earlier: {before}\nLater: {after}\nA robot's task: {instruction}\n"
        "Of the work that remained in the earlier picture, what percentage has been done in the "
        "later one? It is negative if work was undone. Answer with one number from -100 to 100."
    )
    """The prompt, as text or a file. The answer must be one signed number."""
    scale: Annotated[float, Positive] = 100.0
    """The answer that means that all the remaining work was done."""
    done_prompt: str | None = None
    """A done prompt with a {frame}, as text or a file. It takes Yes/No, True/False or 1/0."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.prompt = template(self.prompt, "prompt", "before", "after")
        if self.done_prompt:
            self.done_prompt = template(self.done_prompt, "done_prompt", "frame")

    def critic(self, model: VLMClient) -> "PairCritic":
        return PairCritic(self, model)


class PairCritic(VLMCritic):
    """A frame whose reply is unparseable is skipped: the next is compared with the one before."""

    _config: Pairs

    def __init__(self, config: Pairs, model: VLMClient) -> None:
        super().__init__(config, model)
        self.threshold = 0.5 if config.done_prompt else None

    def __call__(self, clips: Sequence[Clip]) -> list[Assessment]:
        seen = [self._images(clip) for clip in clips]
        found = [x.astype(np.float32) for x in self._progress(clips, seen)]
        if not (prompt := self._config.done_prompt):
            return [Assessment(x) for x in found]
        questions = [
            self._question(prompt, clip, frame=[image])
            for clip, x in zip(clips, seen, strict=True)
            for image in x
        ]
        done = by_clip(self._choose(questions, YES_OR_NO), [len(clip) for clip in clips])
        return [Assessment(p, d.astype(np.float32)) for p, d in zip(found, done, strict=True)]

    def _progress(self, clips: Sequence[Clip], seen: list[list[PromptImage]]) -> list[Numbers]:
        config, known = self._config, [Steps() for _ in clips]
        ahead = None
        while wanted := [
            (n, a, b)
            for n, x in enumerate(seen)
            for a, b in [step for step in _chain(x, known[n]) if step not in known[n]][:ahead]
        ]:
            ahead = 1  # Each gap is bridged in its turn, so no frame is asked about over twice.
            questions = [
                self._question(
                    config.prompt, clips[n], choice=False, before=[seen[n][a]], after=[seen[n][b]]
                )
                for n, a, b in wanted
            ]
            fractions = self._ask(questions, lambda reply: signed_fraction(reply, config.scale))
            for (n, a, b), value in zip(wanted, fractions, strict=True):
                known[n][a, b] = value
        found = []
        for x, steps in zip(seen, known, strict=True):
            chain, progress = _chain(x, steps), np.full(len(x), np.nan)
            progress[[0, *(b for _, b in chain)]] = accumulated([steps[pair] for pair in chain])
            found.append(nan_if_unparsed(progress, x))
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
