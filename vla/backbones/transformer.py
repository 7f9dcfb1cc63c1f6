"""Wraps a vision-language model from transformers: images and a prompt in, hidden states out."""

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vla.backbones.text import padded
from vla.errors import HoneError
from vla.observation import Observation
from vla.policy import Tensors
from vla.pretrained.models import TILED, pretrained, special_token_escaper, untile
from vla.pretrained.tuning import Tuning
from vla.spec import Camera
from vla.transfer import send

SEPARABLE = (*TILED, "llava")
"""Models whose language model needs only an image's tokens, so that those can be cached."""
_TEXT = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
"""The inputs that have an entry for each token."""


class VisionLanguageModel(nn.Module):
    """`prepare` runs what is frozen before the language model, and `forward` runs the rest."""

    def __init__(
        self,
        folder: Path,
        cameras: Sequence[Camera],
        tuning: Tuning,
        *,
        tune_vision: bool,
        layers: int | None,
        image_size: int | None,
        text_tokens: int,
    ) -> None:
        super().__init__()
        self._cameras, self._tuning, self._text_tokens = cameras, tuning, text_tokens
        self.model, self._processor = _load(folder, layers)
        config = self.model.config
        self.width: int = config.get_text_config().hidden_size
        self.separable = config.model_type in SEPARABLE and not tune_vision
        self._options = untile(self._processor, config, image_size, "policy.backbone.image_size")
        self._size = image_size
        self._escape = special_token_escaper(self._processor.tokenizer)

        language = self.model.get_decoder()
        if not tune_vision:
            tuning.freeze(*(part for part in self.model.children() if part is not language))
            for parameter in self.model.parameters(recurse=False):
                parameter.requires_grad_(False)
        tuning.tune(self.model if tune_vision else language)
        tuning.wrap(_layers(language))
        if tune_vision:
            tuning.wrap(_layers(self.model.get_encoder("image")))
        blank = [[np.zeros((c.height, c.width, 3), np.uint8) for c in cameras]]
        self.length = self._process(blank, [""])["input_ids"].shape[1] + text_tokens
        """Every prompt is padded to this many tokens."""
        self._words = functools.lru_cache(maxsize=8192)(self._read)

    @property
    def device(self) -> torch.device:
        return self.model.device

    def prepare(self, observation: Observation, depth: int | None = None) -> tuple[Tensors, Tensor]:
        """The inputs of `forward`, and given a `depth`, each camera's `patches` [B, N, P, D]."""
        frames = [observation.images[camera.name].cpu().numpy() for camera in self._cameras]
        inputs = self._process(list(map(list, zip(*frames, strict=True))), observation.instructions)
        spare = self.length - inputs["input_ids"].shape[1]
        if spare < 0:
            longest = observation.instructions[int(inputs["attention_mask"].sum(1).argmax())]
            raise HoneError(
                f"The instruction {longest[:200]!r} is {-spare} tokens too long. Shorten it, or "
                f"raise policy.backbone.text_tokens from {self._text_tokens}."
            )
        text = {k: nn.functional.pad(inputs.pop(k), (0, spare)) for k in _TEXT if k in inputs}
        if not self.separable:
            images = {k: v.unflatten(0, (len(observation), -1)) for k, v in inputs.items()}
            return text | images, torch.empty(0)
        with self._tuning.autocast(self.device):
            seen = self.model.get_image_features(**inputs, output_hidden_states=bool(depth))
        tokens = torch.cat(list(seen.pooler_output)).reshape(len(observation), -1, self.width)
        patches = seen.hidden_states[depth].unflatten(0, (len(tokens), -1)) if depth else tokens
        return text | {"image_tokens": tokens}, patches

    def forward(self, inputs: Tensors) -> Tensor:
        """The last layer's tokens, [B, length, width]. Those of the padding mean nothing."""
        used = int(inputs["attention_mask"].sum(1).max())
        given = {k: v[:, :used] if k in _TEXT else v.flatten(0, 1) for k, v in inputs.items()}
        with self._tuning.autocast(self.device):
            if self.separable:
                ids = given["input_ids"]
                words = self.model.get_input_embeddings()(ids)
                is_image = (ids == self.model.config.image_token_id)[..., None]
                output = self.model.get_decoder()(
                    inputs_embeds=words.masked_scatter(is_image, given["image_tokens"].to(words)),
                    attention_mask=given["attention_mask"],
                    use_cache=False,
                )
            else:
                output = self.model(**given, use_cache=False)
        return nn.functional.pad(output.last_hidden_state, (0, 0, 0, self.length - used))

    @torch.no_grad()
    def patches(self, frames: Tensor, depth: int) -> Tensor:
        """[B, P, D]: one camera's `frames` after the vision tower's first `depth` layers."""
        tower = self.model.get_encoder("image")
        if depth > len(_layers(tower)):
            raise HoneError(f"The vision tower has {len(_layers(tower))} layers. Lower the depth.")
        images = [[self._resized(frame)] for frame in frames.cpu().numpy()]
        pixels = self._processor.image_processor(images, return_tensors="pt", **self._options)
        pixels = pixels["pixel_values"].flatten(0, -4).to(self.device, tower.dtype)
        with _first(_layers(tower), depth), self._tuning.autocast(self.device):
            return tower(pixels, output_hidden_states=True).hidden_states[depth]

    def words(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Each sentence as the pretrained model reads it alone, [Q, L, width], and its mask."""
        return padded([self._words(sentence) for sentence in sentences])

    @torch.no_grad()
    def _read(self, sentence: str) -> Tensor:
        # A causal model's first token is a sink for attention, so one is put before the words.
        text = f"\n {self._escape(sentence)}"
        ids = self._processor.tokenizer(text, return_tensors="pt").input_ids
        language = self.model.get_decoder()
        with _adapters_off(language), self._tuning.autocast(self.device):
            hidden = language(ids.to(self.device), use_cache=False).last_hidden_state[0, 1:]
        return nn.functional.layer_norm(hidden.float().cpu(), (self.width,))

    def _process(self, frames: list[list[Any]], instructions: Sequence[str]) -> Tensors:
        inputs = self._processor(
            text=[self._prompt(instruction) for instruction in instructions],
            images=[[self._resized(frame) for frame in row] for row in frames],
            padding=True,
            padding_side="right",
            return_tensors="pt",
            **self._options,
        )
        return {k: send(v, self.device) for k, v in inputs.items() if k != "labels"}

    def _prompt(self, instruction: str) -> str:
        text, count = self._escape(instruction), len(self._cameras)
        if not getattr(self._processor, "chat_template", None):
            return self._processor.image_token * count + text
        content = [*[{"type": "image"}] * count, {"type": "text", "text": text}]
        message = {"role": "user", "content": content}
        return self._processor.apply_chat_template([message], add_generation_prompt=True)

    def _resized(self, frame: Any) -> Any:
        from PIL import Image

        image = Image.fromarray(frame)
        return image.resize((self._size, self._size)) if self._size else image


def _load(folder: Path, layers: int | None) -> tuple[Any, Any]:
    model, processor = pretrained(folder, "policy.backbone.source")
    model = model.base_model  # Without the head that predicts words.
    stack = _layers(model.get_decoder())
    if layers is not None and layers > len(stack):
        raise HoneError(f"{folder} has {len(stack)} language layers. Lower policy.backbone.layers.")
    del stack[layers or len(stack) :]
    return model, processor


def _layers(tower: nn.Module) -> nn.ModuleList:
    return max((m for m in tower.modules() if isinstance(m, nn.ModuleList)), key=len)


@contextmanager
def _first(layers: nn.ModuleList, count: int) -> Iterator[None]:
    rest = list(layers[count:])
    del layers[count:]
    try:
        yield
    finally:
        layers.extend(rest)


@contextmanager
def _adapters_off(model: nn.Module) -> Iterator[None]:
    adapted: list[Any] = [layer for layer in model.modules() if hasattr(layer, "lora_A")]
    for layer in adapted:
        layer.enable_adapters(False)
    try:
        yield
    finally:
        for layer in adapted:
            layer.enable_adapters(True)
