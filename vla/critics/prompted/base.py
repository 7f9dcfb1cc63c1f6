"""What the critics that prompt a vision-language model (VLM) share: its settings, and the cache."""

import json
import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Annotated

import numpy as np

from vla.config import NonNegative, Positive
from vla.critics.critic import Clip, Critic, CriticConfig
from vla.critics.metrics import Numbers
from vla.critics.prompted import parsing
from vla.critics.prompted.cache import ReplyCache, key
from vla.critics.prompted.local import LocalVLM
from vla.critics.prompted.question import (
    CHOICE_TOKENS,
    PromptImage,
    Question,
    VLMClient,
    VLMReply,
    cameras,
    prompt_images,
)
from vla.critics.prompted.server import ServedVLM
from vla.critics.prompted.template import filled
from vla.language.chat_client import checked_source
from vla.memory import device_named
from vla.pretrained.source import locate

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
_SAVED_EVERY = 64


@dataclass
class VLMCriticConfig(CriticConfig):
    model: str | None = None
    """The VLM: a Hub name or folder (by default SmolVLM-256M), or with `url` the server's name."""
    url: str | None = None
    """An OpenAI-compatible server, such as http://127.0.0.1:8000/v1. By default, run locally."""
    camera: str | None = None
    """The camera whose frames are scored. By default, the first."""
    image_size: Annotated[int | None, Positive] = None
    """Side length that frames are resized to, in pixels. By default, the model decides."""
    system: str | None = None
    """A system message to put before each prompt."""
    logprobs: bool = True
    """Weight the answers by their token probabilities. If false, parse the reply's text."""
    max_tokens: Annotated[int, Positive] = 16
    """The most tokens in a reply that is parsed as text."""
    batch_size: Annotated[int, Positive] = 8
    """Prompts per local batch, or concurrent requests to a server."""
    cache: str | None = None
    """An SQLite file that caches the replies across runs."""
    device: str = "auto"
    """Device for a local model: auto, cpu, cuda or cuda:N."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the server's key."""
    timeout: Annotated[float, Positive] = 60.0
    """Seconds to wait for each reply."""
    retries: Annotated[int, NonNegative] = 5
    """Retries of each request, after pauses that double from half a second."""

    def __post_init__(self) -> None:
        self.url, self.model = checked_source(self.url, self.model, self.api_key_env)

    def build(self) -> Critic:
        critic = self.critic(self.open())
        if self.url:  # What the server will not do shows now, and not after hours of imitation.
            frames = np.random.default_rng(0).integers(256, size=(2, 64, 64, 3), dtype=np.uint8)
            critic.probe(Clip("wait", {self.camera or "front": frames}))
        return critic

    def fetch(self) -> list[str]:
        return [] if self.url else [str(locate(self.model or DEFAULT_MODEL, self.revision))]

    def open(self) -> VLMClient:
        """The model, which several critics may share."""
        if self.url:
            return ServedVLM(
                self.url, self.model, self.api_key_env, self.batch_size, self.timeout, self.retries
            )
        device = device_named(self.device, "critic.device")
        folder = locate(self.model or DEFAULT_MODEL, self.revision)
        return LocalVLM(folder, device, self.image_size, self.batch_size)

    @abstractmethod
    def critic(self, model: VLMClient) -> "VLMCritic": ...


class VLMCritic(Critic):
    def __init__(self, config: VLMCriticConfig, model: VLMClient) -> None:
        self._config, self._model, self._cache = config, model, ReplyCache(config.cache)
        self.cameras = cameras(config.camera)

    def probe(self, clip: Clip) -> None:
        """Ask the model itself, whatever the cache holds."""
        kept, self._cache = self._cache, ReplyCache()
        try:
            self([clip])
        finally:
            self._cache = kept

    def _images(self, clip: Clip) -> list[PromptImage]:
        return prompt_images(clip, self._config.camera, self._config.image_size)

    def _question(
        self, prompt: str, clip: Clip, *, choice: bool = True, **shown: Sequence[PromptImage]
    ) -> Question:
        config = self._config
        parts = filled(prompt, self._model.escape(clip.instruction), **shown)
        logprobs = choice and config.logprobs
        tokens = CHOICE_TOKENS if logprobs else config.max_tokens
        return Question(parts, tokens, logprobs, config.system)

    def _choose(self, questions: Sequence[Question], answers: Mapping[str, float]) -> Numbers:
        read = parsing.expected if self._config.logprobs else parsing.first_answer
        return self._ask(questions, lambda reply: read(reply, answers))

    def _ask(self, questions: Sequence[Question], read: Callable[[VLMReply], float]) -> Numbers:
        """Each distinct question is asked once. A reply that cannot be parsed is not cached."""
        keys = [key(self._model.identity, question.content) for question in questions]
        values = {k: read(VLMReply(**json.loads(r))) for k, r in self._cache.get(keys).items()}
        asked = {k: q for k, q in zip(keys, questions, strict=True) if k not in values}
        names, fresh = list(asked), dict[str, str]()
        try:
            for number, reply in self._model(list(asked.values())):
                value = values[names[number]] = read(reply)
                if not math.isnan(value):
                    fresh[names[number]] = json.dumps(asdict(reply))
                if len(fresh) >= _SAVED_EVERY:
                    self._cache.put(fresh)
                    fresh = {}
        finally:  # What was answered before a server died is not asked again.
            self._cache.put(fresh)
        return np.array([values[name] for name in keys], np.float64)


def by_clip(values: Numbers, sizes: Sequence[int]) -> list[Numbers]:
    return np.split(values, np.cumsum(sizes, dtype=np.int64))[:-1]


def nan_if_unparsed(progress: Numbers, images: Sequence[PromptImage]) -> Numbers:
    """The first frame is 0 by definition. If no reply could be parsed, it is NaN too."""
    asked = progress[[image.digest != images[0].digest for image in images]]
    return np.full_like(progress, np.nan) if len(asked) and np.isnan(asked).all() else progress
