"""A frozen SigLIP or CLIP, which embeds crops and words in one space."""

import functools
import hashlib
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from vla.errors import HoneError
from vla.pretrained.models import PixelNormalizer, fastest_dtype, pretrained, special_token_escaper
from vla.pretrained.source import locate, read_mapping

_FILL, _MARGIN = 0.8, 2
"""The share of a crop's side that its object fills, and the pixels kept around a box."""
_KEPT = 8192
"""Photos whose crops' embeddings are cached."""


class ImageTextModel:
    """It is not a Module: checkpoints name it, and do not hold its weights."""

    def __init__(self, name: str, device: torch.device) -> None:
        folder, key = locate(name), "policy.backbone.image_text_model"
        if read_mapping(folder / "config.json").get("model_type") not in ("siglip", "clip"):
            raise HoneError(f"{name} is no SigLIP or CLIP. Set {key} to one.")
        with torch.random.fork_rng([]):
            model, processor = pretrained(folder, key, "AutoModel", fastest_dtype(device))
        self._model, self._tokenizer = model.to(device), processor.tokenizer
        self._normalize = PixelNormalizer(processor.image_processor.to_dict())
        self.text = functools.lru_cache(maxsize=_KEPT)(self._text)
        self._seen: dict[bytes, Tensor] = {}

    @torch.no_grad()
    def images(self, crops: NDArray[np.uint8]) -> Tensor:
        """Unit vectors [N, D] on the CPU, for one photo's RGB crops [N, S, S, 3]."""
        key = hashlib.sha1(crops.data, usedforsecurity=False).digest()
        if key not in self._seen:
            if len(self._seen) >= _KEPT:
                del self._seen[next(iter(self._seen))]
            pixels = self._normalize(torch.from_numpy(crops).permute(0, 3, 1, 2))
            found = self._model.get_image_features(
                pixels.to(self._model.device, self._model.dtype), interpolate_pos_encoding=True
            )
            self._seen[key] = functional.normalize(found.pooler_output.float(), dim=-1).cpu()
        return self._seen[key]

    @torch.no_grad()
    def _text(self, text: str) -> Tensor:
        """A unit vector [D] on the CPU. SigLIP was trained on padded text."""
        ids = self._tokenizer(
            special_token_escaper(self._tokenizer)(text),
            padding="max_length",
            truncation=True,
            max_length=self._model.config.text_config.max_position_embeddings,
            return_tensors="pt",
        ).input_ids
        found = self._model.get_text_features(ids.to(self._model.device))
        return functional.normalize(found.pooler_output[0].float(), dim=-1).cpu()


@functools.cache
def image_text_model(name: str, device: torch.device) -> ImageTextModel:
    """The process's one model of that name."""
    return ImageTextModel(name, device)


def crops(
    photo: NDArray[np.uint8], boxes: Sequence[Sequence[float]], size: int
) -> NDArray[np.uint8]:
    """[N, size, size, 3]. Each is padded with the colour of its edge, so no neighbour shows."""
    import cv2

    found = np.empty((len(boxes), size, size, 3), np.uint8)
    last = np.array(photo.shape[1::-1]) - 1
    for out, box in zip(found, boxes, strict=True):
        left, top = np.clip(np.floor(box[:2]) - _MARGIN, 0, last).astype(int)
        right, bottom = np.clip(np.ceil(box[2:]) + _MARGIN, (left, top), last).astype(int) + 1
        part = photo[top:bottom, left:right]
        height, width = part.shape[:2]
        side = round(max(height, width) / _FILL)
        edge = np.median(np.concatenate([part[0], part[-1], part[:, 0], part[:, -1]]), 0)
        square = np.full((side, side, 3), edge, np.uint8)
        y, x = (side - height) // 2, (side - width) // 2
        square[y : y + height, x : x + width] = part
        method = cv2.INTER_CUBIC if side < size else cv2.INTER_AREA
        out[:] = cv2.resize(square, (size, size), interpolation=method)
    return found
