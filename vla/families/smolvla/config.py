"""`policy=smolvla`."""

from dataclasses import dataclass
from typing import Annotated

from vla.config import Positive
from vla.errors import HoneError
from vla.families.flow import FlowFamilyConfig
from vla.policy import Policy
from vla.pretrained.source import absolute_source, locate
from vla.spec import Spec


@dataclass(kw_only=True)
class SmolVLAConfig(FlowFamilyConfig):
    unnorm_key: str | None = None
    """Which robot's normalisation statistics, if the checkpoint has several, such as so100."""
    vlm: str | None = None
    """A Hub name or folder with the config of its SmolVLM, if not the one that it names."""
    image_size: Annotated[int | None, Positive] = None
    """Side length to resize images to (pixels), if not the checkpoint's. Fine-tune afterwards."""
    max_tokens: Annotated[int | None, Positive] = None
    """The most tokens that an instruction may have, if not the checkpoint's."""
    tune_vision: bool = False
    """Whether `tuning.mode` applies to the vision tower too, and not only the language model."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.vlm = self.vlm and absolute_source(self.vlm)
        if self.tune_vision and self.tuning.mode == "frozen":
            raise HoneError("tune_vision needs tuning.mode=lora or full.")

    def build(self, spec: Spec) -> Policy:
        from vla.families.smolvla.policy import SmolVLA  # Transformers takes seconds to import.

        return SmolVLA(self, spec)

    def fetch(self) -> list[str]:
        from vla.families.smolvla.policy import open_layout

        folder = locate(self.source, self.revision)
        layout, vlm = open_layout(folder, {}, self.vlm)
        return [str(folder), str(vlm), str(layout.tokenizer())]
