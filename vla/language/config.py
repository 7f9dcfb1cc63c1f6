"""Which language model to ask: one in this process, or one behind a server."""

from dataclasses import dataclass
from typing import Annotated

from vla.config import NonNegative, Positive
from vla.errors import require_extra
from vla.language.chat_client import ChatClient, checked_source
from vla.language.model import LanguageModel
from vla.language.served import ServedModel
from vla.memory import device_named
from vla.pretrained.source import locate

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-1.7B-Instruct"


@dataclass
class LanguageModelConfig:
    model: str | None = None
    """A chat model: a Hub name or folder (by default SmolLM2-1.7B-Instruct), or with `url` the
    server's name for it."""
    url: str | None = None
    """An OpenAI-compatible server, such as http://127.0.0.1:8000/v1. By default, run locally."""
    max_tokens: Annotated[int, Positive] = 512
    """The most tokens in an answer. A served model that reasons first gets 8,192 more."""
    device: str = "auto"
    """Device for a local model: auto, cpu, cuda or cuda:N."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""
    api_key_env: str | None = None
    """The name of the environment variable that holds the server's key."""
    timeout: Annotated[float, Positive] = 300.0
    """Seconds to wait for each reply."""
    retries: Annotated[int, NonNegative] = 5
    """Retries of each request, after pauses that double from half a second."""

    def __post_init__(self) -> None:
        self.url, self.model = checked_source(self.url, self.model, self.api_key_env)

    def build(self, section: str = "llm") -> LanguageModel:
        """`section` is the key under which users set this config, for error messages."""
        require_extra("language", "pydantic")
        if self.url:
            client = ChatClient(
                self.url,
                self.model,
                self.api_key_env,
                timeout=self.timeout,
                retries=self.retries,
                section=section,
                fixes={400: f"Check that {section}.model supports response_format json_schema."},
            )
            return ServedModel(client, self.max_tokens, section)
        require_extra("language", "llguidance")
        from vla.language.local import LocalModel

        device = device_named(self.device, f"{section}.device")
        folder = locate(self.model or DEFAULT_MODEL, self.revision)
        return LocalModel(folder, device, self.max_tokens, section)

    def fetch(self) -> list[str]:
        """Download what `build` will need. Returns the folders."""
        return [] if self.url else [str(locate(self.model or DEFAULT_MODEL, self.revision))]
