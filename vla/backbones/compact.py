"""The compact backbone: small enough to learn on a laptop.

Its keypoint detector is pretrained ("grounded") on labelled still scenes and then frozen, as a
large model's vision is. The head reads the estimated positions of the named objects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from vla.backbones.backbone import Backbone, BackboneConfig
from vla.backbones.keypoint_detector import KeypointDetector, PixelStem
from vla.backbones.relative_positions import DetectorConfig, RelativePositions
from vla.backbones.text import sentence_encoder
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Grounder, Tensors
from vla.spec import Spec


@dataclass
class CompactConfig(DetectorConfig, BackboneConfig):
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A BERT-like sentence encoder: its name on the Hugging Face Hub, or a folder."""

    def build(self, spec: Spec) -> "CompactBackbone":
        return CompactBackbone(self, spec)

    def fetch(self) -> list[str]:
        """Loads the encoder, which is small: only that tells which files transformers needs."""
        return [sentence_encoder(self.text_model).source]


class CompactBackbone(Backbone):
    def __init__(self, config: CompactConfig, spec: Spec) -> None:
        super().__init__()
        if not spec.cameras:
            raise HoneError("The compact backbone needs a camera. Name one in sim.cameras.")
        self._positions = RelativePositions(config, spec)
        words, width = partial(_words, config.text_model), sentence_encoder(config.text_model).width
        stems = (PixelStem(camera, config.channels) for camera in spec.cameras)
        vocabulary = partial(_vocabulary, config.text_model)
        self.locator = KeypointDetector(spec, config, words, width, stems, vocabulary=vocabulary)
        self.width, self._text_model = self._positions.width, config.text_model

    def encode(self, observation: Observation) -> Tensors:
        return self.locator(observation)

    def forward(self, encoded: Tensors) -> Tensor:
        return self._positions(encoded)

    def augment(self, encoded: Tensors) -> Tensors:
        return self._positions.jitter(encoded)

    def fit_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        self.check_instructions(paraphrases)

    def check_instructions(self, paraphrases: Sequence[Sequence[str]]) -> None:
        sentence_encoder(self._text_model).require_distinct(paraphrases)

    def read_ahead(self, instructions: Sequence[str]) -> None:
        sentence_encoder(self._text_model).read_ahead(instructions)

    def grounder(self) -> Grounder:
        return self.locator


def _vocabulary(model: str) -> list[str]:
    return sentence_encoder(model).vocabulary()


def _words(model: str, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
    return sentence_encoder(model)(sentences)
