"""The open-vocabulary backbone. It looks at one photo of the scene, and then follows one object.

A detector finds every object in the photo, a frozen image-text model says which fit the words that
a tagger has picked out, and a tracker follows the chosen one. The head reads positions alone.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Self

import torch
from torch import Tensor, nn

from vla.backbones.backbone import Backbone, BackboneConfig
from vla.backbones.relative_positions import DetectorConfig, RelativePositions
from vla.backbones.text import sentence_encoder
from vla.config import NonNegative, Positive
from vla.errors import HoneError, suggest
from vla.observation import Observation
from vla.open_vocabulary.colours import ColourNamer
from vla.open_vocabulary.detector import CELL, Detections, ObjectDetector, halved
from vla.open_vocabulary.image_text import ImageTextModel, crops, image_text_model
from vla.open_vocabulary.matching import Matcher
from vla.open_vocabulary.resolution import Refusal, Resolver
from vla.open_vocabulary.tagger import Tagger
from vla.open_vocabulary.tracker import THUMBNAIL, Tracker
from vla.policy import REFUSED, Tensors, join, moved
from vla.pretrained.source import absolute_source, locate
from vla.spec import Spec
from vla.transfer import constant

_KEPT = 4096
"""Photos and instructions whose choice is cached."""


@dataclass
class OpenVocabularyConfig(BackboneConfig):
    photo: str = "overview"
    """The camera that shows the scene before the arm moves, and keeps that frame all episode."""
    image_text_model: str = "google/siglip-base-patch16-224"
    """A SigLIP or CLIP: its name on the Hugging Face Hub, or a folder. It is frozen."""
    crop_size: Annotated[int, Positive] = 160
    """Pixels along the side of each object's crop. Its cost is their square, and below 160 the
    default model recognises far less."""
    word_model: str = "FacebookAI/roberta-base"
    """A BERT-like language model, whose embeddings of the words the tagger reads. It is frozen."""
    text_model: str = "sentence-transformers/all-MiniLM-L6-v2"
    """A sentence encoder, by which a new phrase for a relation is matched with a known one."""
    offset_jitter: Annotated[float, NonNegative] = 0.003
    """Standard deviation of the noise on object positions in imitation, in m."""

    def __post_init__(self) -> None:
        self.image_text_model = absolute_source(self.image_text_model)
        self.word_model = absolute_source(self.word_model)

    def build(self, spec: Spec) -> "OpenVocabularyBackbone":
        return OpenVocabularyBackbone(self, spec)

    def fetch(self) -> list[str]:
        folders = map(locate, (self.image_text_model, self.word_model))
        return [*map(str, folders), sentence_encoder(self.text_model).source]


@dataclass(frozen=True)
class Choice:
    target: Tensors
    """A batch of one: the object's "position", "size" and "thumbnail", and its "place"."""
    refusal: str | None = None


class OpenVocabularyVision(nn.Module):
    """All that grounding trains. It starts frozen."""

    def __init__(self, config: OpenVocabularyConfig, spec: Spec) -> None:
        super().__init__()
        self.config, self._choices = config, dict[tuple[int, str], Choice]()
        self.detector, self.matcher, self.colours = ObjectDetector(), Matcher(), ColourNamer()
        self.tagger = Tagger(config.word_model, config.text_model)
        self.tracker = Tracker(spec, [c for c in spec.cameras if c.name != config.photo])
        self.requires_grad_(False).eval()

    @property
    def image_text(self) -> ImageTextModel:
        return image_text_model(self.config.image_text_model, self.matcher.new.device)

    def embed(self, photo: Tensor, boxes: Tensor) -> Tensor:
        """[N, D]: the objects in those boxes, by the image-text model."""
        cut = crops(photo.cpu().numpy(), boxes.tolist(), self.config.crop_size)
        return self.image_text.images(cut)

    def thumbnails(self, photo: Tensor, boxes: Tensor) -> Tensor:
        return torch.from_numpy(crops(photo.cpu().numpy(), boxes.tolist(), THUMBNAIL))

    @torch.no_grad()
    def choices(self, observation: Observation) -> list[Choice]:
        """Each photo and instruction is worked on once, and alone, so no batch changes a result."""
        if len(self._choices) > _KEPT:
            self._choices.clear()
        found, photos = [], observation.images[self.config.photo]
        for photo, pixels, text in zip(photos, photos.cpu(), observation.instructions, strict=True):
            key = zlib.crc32(pixels.contiguous().numpy()), text
            if key not in self._choices:
                self._choices[key] = self._choose(photo, text)
            found.append(self._choices[key])
        return found

    def train(self, mode: bool = True) -> Self:
        self._choices.clear()
        return super().train(mode)

    def _load_from_state_dict(self, *arguments: Any, **options: Any) -> None:
        self._choices.clear()
        super()._load_from_state_dict(*arguments, **options)

    def _choose(self, photo: Tensor, text: str) -> Choice:
        parse = self.tagger(text)
        objects = Detections(
            **moved(vars(self.detector(halved(photo[None])[0])), torch.device("cpu"))
        )
        try:
            if not len(objects.boxes) or self.matcher.nouns is None:
                raise Refusal("No object is in view.")
            text_of, thumbnails = self.image_text.text, self.thumbnails(photo, objects.boxes)
            noun = partial(self.matcher.noun, text_of, self.embed(photo, objects.boxes))
            colour = partial(self.colours, text_of, thumbnails)
            chosen, place = Resolver(objects, noun, colour).resolve(parse)
        except Refusal as refusal:
            nothing = dict.fromkeys(("position", "size", "place"), torch.zeros(1, 3))
            blank = torch.zeros(1, THUMBNAIL, THUMBNAIL, 3, dtype=torch.uint8)
            return Choice(nothing | {"thumbnail": blank}, str(refusal))
        surface = objects.positions[place] + 2 * objects.sizes[place] * torch.eye(3)[2]
        own = {
            "position": objects.positions[chosen],
            "size": objects.sizes[chosen],
            "place": surface,
        }
        return Choice(
            {k: x[None] for k, x in own.items()} | {"thumbnail": thumbnails[chosen, None]}
        )


class OpenVocabularyBackbone(Backbone):
    may_refuse = True

    def __init__(self, config: OpenVocabularyConfig, spec: Spec) -> None:
        super().__init__()
        _require_suited(config, spec)
        self.vision = OpenVocabularyVision(config, spec)
        self._positions = RelativePositions(
            DetectorConfig(offset_jitter=config.offset_jitter), spec
        )
        self.width = self._positions.width + 3

    def encode(self, observation: Observation) -> Tensors:
        choices, tracker = self.vision.choices(observation), self.vision.tracker
        target = moved(join([choice.target for choice in choices]), observation.state.device)
        own = tracker(observation.images, observation.state, target)[0]
        offsets = torch.stack([own, tracker.from_tool(target["place"], observation.state)], 1)
        refused = constant([choice.refusal is not None for choice in choices], own)
        return {"offsets": offsets, "size": target["size"], REFUSED: refused}

    def forward(self, encoded: Tensors) -> Tensor:
        return torch.cat([self._positions(encoded), 100 * encoded["size"] - 2], -1)

    def augment(self, encoded: Tensors) -> Tensors:
        return encoded | self._positions.jitter(encoded)

    def refusals(self, observation: Observation) -> Sequence[str | None]:
        return [choice.refusal for choice in self.vision.choices(observation)]


def _require_suited(config: OpenVocabularyConfig, spec: Spec) -> None:
    cameras = {camera.name: camera for camera in spec.cameras}
    if config.photo not in cameras or len(cameras) < 2:
        raise HoneError(
            f"policy=open_vocabulary needs a photo of the scene, {config.photo!r}, and a live "
            f"camera, as sim=household has. {suggest(config.photo, cameras)}"
        )
    if (photo := cameras[config.photo]).height % CELL or photo.width % CELL:
        raise HoneError(f"The sides of the camera {photo} must be multiples of {CELL} pixels.")
    if not spec.action.relative:
        raise HoneError("policy=open_vocabulary needs relative actions, to be able to hold still.")
