"""After VLM-RL (arXiv 2412.15544): a frame's similarity to a goal text, less that to a negative."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vla.config import Positive
from vla.critics.critic import Assessment, Clip, Critic, CriticConfig
from vla.critics.metrics import Numbers
from vla.critics.prompted.base import by_clip
from vla.critics.prompted.cache import ReplyCache, key, model_fingerprint
from vla.critics.prompted.question import PromptImage, cameras, prompt_images
from vla.critics.prompted.template import template, with_instruction
from vla.errors import HoneError
from vla.memory import device_named
from vla.pretrained.models import pretrained, special_token_escaper
from vla.pretrained.source import absolute_source, locate, read_mapping

_KINDS = ("siglip", "siglip2", "clip")


@dataclass
class Siglip(CriticConfig):
    model: str = "google/siglip-base-patch16-224"
    """A SigLIP or a CLIP: its name on the Hub, or a folder."""
    good: str = "a robot has finished this task: {instruction}"
    """The goal text. It works best if it describes what is visible."""
    bad: str = "a robot has not begun this task: {instruction}"
    """The negative text. It works best if it describes what is visible."""
    band: tuple[float, float] = (-0.03, 0.03)
    """The differences in cosine similarity, good minus bad, that map to progress 0 and 1."""
    camera: str | None = None
    """The camera whose frames are scored. By default, the first."""
    batch_size: Annotated[int, Positive] = 32
    """Frames per forward pass."""
    cache: str | None = None
    """An SQLite file that caches the similarities across runs."""
    device: str = "auto"
    """Device for the model: auto, cpu, cuda or cuda:N."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""

    def __post_init__(self) -> None:
        self.model = absolute_source(self.model)
        self.good, self.bad = template(self.good, "good"), template(self.bad, "bad")
        if self.good == self.bad:
            raise HoneError("good and bad are the same text. Change one.")
        if self.band[0] >= self.band[1]:
            raise HoneError("band must rise, as in [-0.03,0.03].")

    def build(self) -> "SiglipCritic":
        return SiglipCritic(self)

    def fetch(self) -> list[str]:
        return [str(locate(self.model, self.revision))]


class SiglipCritic(Critic):
    def __init__(self, config: Siglip) -> None:
        self._config, self._cache = config, ReplyCache(config.cache)
        self.cameras = cameras(config.camera)
        device = device_named(config.device, "critic.device")
        folder = locate(config.model, config.revision)
        if read_mapping(folder / "config.json").get("model_type") not in _KINDS:
            raise HoneError(f"{config.model} is no SigLIP or CLIP. Set critic.model to one.")
        model, self._processor = pretrained(folder, "critic.model", "AutoModel", torch.float32)
        self._model, self._identity = model.to(device), model_fingerprint(folder)
        self._direction = lru_cache(maxsize=4096)(self._text_difference)

    def __call__(self, clips: Sequence[Clip]) -> list[Assessment]:
        low, high = self._config.band
        along = ((self.margins(clips) - low) / (high - low)).clip(0, 1)
        return [Assessment(x.astype(np.float32)) for x in by_clip(along, [*map(len, clips)])]

    def margins(self, clips: Sequence[Clip]) -> Numbers:
        """The good text's cosine less the bad one's, for all the clips' frames in a row."""
        config = self._config
        seen = [(c.instruction, x) for c in clips for x in prompt_images(c, config.camera)]
        keys = [key(self._identity, config.good, config.bad, text, p.digest) for text, p in seen]
        known = self._cache.get(keys)
        wanted = list({k: x for k, x in zip(keys, seen, strict=True) if k not in known}.items())
        for first in range(0, len(wanted), config.batch_size):
            batch = dict(wanted[first : first + config.batch_size])
            directions = torch.stack([self._direction(text) for text, _ in batch.values()])
            margins = (self._embedded([x for _, x in batch.values()]) * directions).sum(1)
            fresh = dict(zip(batch, map(repr, margins.tolist()), strict=True))
            self._cache.put({name: margin for name, margin in fresh.items() if margin != "nan"})
            known |= fresh
        return np.array([float(known[name]) for name in keys], np.float64)

    @torch.no_grad()
    def _embedded(self, seen: Sequence[PromptImage]) -> Tensor:
        inputs = self._processor.image_processor(
            [x.pixels for x in seen], input_data_format="channels_last", return_tensors="pt"
        )
        found = self._model.get_image_features(**inputs.to(self._model.device))
        return functional.normalize(found.pooler_output, dim=1)

    @torch.no_grad()
    def _text_difference(self, instruction: str) -> Tensor:
        tokenizer = self._processor.tokenizer
        words = special_token_escaper(tokenizer)(instruction)
        length = self._model.config.text_config.max_position_embeddings
        texts = [with_instruction(x, words) for x in (self._config.good, self._config.bad)]
        # SigLIP was trained on padded text, and reads its last token.
        ids = tokenizer(texts, padding="max_length", max_length=length, verbose=False).input_ids
        if (spare := length - max(map(len, ids))) < 0:
            raise HoneError(
                f"With the instruction {instruction[:200]!r}, critic.good or critic.bad is "
                f"{-spare} tokens too long for the model. Shorten it."
            )
        found = self._model.get_text_features(torch.tensor(ids, device=self._model.device))
        good, bad = functional.normalize(found.pooler_output, dim=1)
        return good - bad
