"""SmolVLA, from and to LeRobot's layout."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import SmolVLMConfig

from vla.config import build
from vla.errors import HoneError
from vla.families.flow import FlowFamily
from vla.families.lerobot.layout import TOKENIZER, LeRobotLayout, locate_settings, new_step
from vla.families.smolvla.config import SmolVLAConfig
from vla.families.smolvla.network import PrefixCache, SmolVLANetwork
from vla.families.smolvla.settings import Count, read_settings
from vla.observation import Observation
from vla.policy import Tensors, moved, nest, unnest
from vla.pretrained.source import read_mapping
from vla.pretrained.tokenizer import read_tokenizer
from vla.pretrained.weights import empty, load_into, merged, read_weights, write_weights
from vla.spec import Spec
from vla.transfer import indices

_NEWLINE = "smolvla_new_line_processor"
_AROUND, _WHOLE = "<fake_token_around_image>", "<global-img>"


class SmolVLA(FlowFamily):
    """The expert and the projections of state and actions always learn, as in LeRobot.

    `encode` goes as far as the frozen part does: to the keys and values of images and text, to
    their embeddings if the language model learns, or nowhere if the vision tower does.
    """

    config: SmolVLAConfig

    def __init__(self, config: SmolVLAConfig, spec: Spec) -> None:
        super().__init__(config, spec)
        folder, config = self.folder, self.config
        self._settings = settings = read_settings(folder)
        # The first checkpoints were saved from a compiled model.
        weights = {k.replace("._orig_mod.", "."): t for k, t in read_weights(folder).items()}
        layout, vlm_folder = open_layout(folder, weights, config.vlm)
        self._layout = layout
        if len(self.state_columns) > settings.max_state_dim:
            raise HoneError(
                f"{config.source} has room for {settings.max_state_dim} state dimensions, and "
                f"this robot has {len(self.state_columns)}. Choose fields with policy.state."
            )
        layout.attach(self, config.unnorm_key)
        self.set_chunk(settings.chunk_size, settings.n_action_steps)

        vlm = _read_vlm(vlm_folder)
        self._set_image_size(vlm)
        self._tokenizer = read_tokenizer(layout.tokenizer())
        if config.max_tokens:
            layout.settings(TOKENIZER)["max_length"] = config.max_tokens
        length = layout.settings(TOKENIZER).get("max_length", 512)
        self._length: int = build(Count, length, f"{folder}: max_length")
        with empty():
            self.model = SmolVLANetwork(settings, vlm, config.tuning)
        load_into(nn.ModuleDict({"model": self.model}), weights, config.source)
        self._tune()
        self.width = 2 * self.model.vlm_width
        hidden = self.model.expert_width
        self.set_flow(padded=settings.max_action_dim, steps=settings.num_steps, hidden=hidden)

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        observation = self.default_instruction(observation)
        images = {name: observation.images[name] for name in self.cameras.values()}
        inputs = nest("images", images) | self._tokenize(observation.instructions)
        with self.config.tuning.autocast(self.device):
            if not self.config.tune_vision:
                inputs = self._embed(inputs)
            if self.config.tuning.mode == "frozen":
                inputs = self._read(inputs)
        return inputs | {"state": observation.state}

    def prefix(self, encoded: Tensors) -> tuple[PrefixCache, Tensor]:
        state = self.embodiment.model_state(encoded["state"])
        if "tokens" in encoded:
            encoded = self._embed(encoded)
        if "embeddings" in encoded:
            encoded = self._read(encoded)
        cache, state_summary = self.model.append_state(
            encoded["keys"], encoded["values"], encoded["mask"], state
        )
        return cache, torch.cat([encoded["summary"], state_summary], -1)

    def velocity(self, prefix: PrefixCache, x: Tensor, time: Tensor) -> tuple[Tensor, Tensor]:
        return self.model.velocity(prefix, x, time)

    def write(self, folder: Path) -> None:
        self._layout.write(
            folder,
            self,
            num_steps=self.config.steps or self._settings.num_steps,
            resize_imgs_with_padding=self._image_size,
            vlm_model_name=self.config.vlm or self._settings.vlm_model_name,
        )
        write_weights(folder, {f"model.{name}": t for name, t in merged(self.model).items()})

    def _tune(self) -> None:
        model, tuning = self.model, self.config.tuning
        text, tunable = model.vlm.text_model, len(model.language_layers) - 1
        projections = [part for part in model.children() if isinstance(part, nn.Linear)]
        tuning.train(model.expert, *projections)
        unused = (text.norm, model.vlm_with_expert.vlm.lm_head)  # They are kept for export.
        tuning.freeze(text.embed_tokens, text.layers[tunable:], *unused)
        if tunable:
            tuning.tune(text.layers[:tunable])
        for part in (model.vlm.vision_model, model.vlm.connector):
            (tuning.tune if self.config.tune_vision else tuning.freeze)(part)
        tuning.wrap(model.vlm.vision_model.encoder.layers)

    def _set_image_size(self, vlm: Any) -> None:
        side, tile = self.config.image_size, vlm.vision_config.patch_size * vlm.scale_factor
        self._image_size = (side, side) if side else self._settings.resize_imgs_with_padding
        for camera in self.spec.cameras:
            width, height = self._image_size or (camera.width, camera.height)
            if width != height or width % tile:
                raise HoneError(
                    f"{self.config.source} would see {camera.name} at {height}x{width}, and needs "
                    f"a square whose side is a multiple of {tile}. Set policy.image_size."
                )

    def _tokenize(self, instructions: list[str]) -> Tensors:
        if self._layout.step(_NEWLINE):
            instructions = [text.removesuffix("\n") + "\n" for text in instructions]
        rows = self._tokenizer(instructions, verbose=False)["input_ids"]
        for instruction, row in zip(instructions, rows, strict=True):
            if len(row) > self._length:
                raise HoneError(
                    f"The instruction {instruction[:200]!r} has {len(row)} tokens. Shorten it, or "
                    f"raise policy.max_tokens from {self._length}."
                )
        text = self._tokenizer(
            instructions, max_length=self._length, padding="max_length", return_tensors="pt"
        )
        return moved({"tokens": text["input_ids"], "mask": text["attention_mask"] > 0}, self.device)

    def _embed(self, inputs: Tensors) -> Tensors:
        model, tokens, images = self.model, inputs["tokens"], unnest("images", inputs)
        parts = [model.embed_images(self._pixels(images[name])) for name in self.cameras.values()]
        if self._settings.add_image_special_tokens:
            ids = indices(self._tokenizer.convert_tokens_to_ids([_AROUND, _WHOLE]), tokens)
            start = model.embed_tokens(ids.expand(len(tokens), -1))
            # An empty camera's image is masked, which leaves only the marks around it.
            parts += [start[:, :0]] * self._settings.empty_cameras
            parts = [torch.cat([start, part, start[:, :1]], 1) for part in parts]
        x = torch.cat([*parts, model.embed_tokens(tokens) * math.sqrt(model.vlm_width)], 1)
        mask = functional.pad(inputs["mask"], (x.shape[1] - tokens.shape[1], 0), value=True)
        return {"embeddings": x, "mask": mask}

    def _read(self, inputs: Tensors) -> Tensors:
        keys, values, summary = self.model.read(inputs["embeddings"], inputs["mask"])
        return {"keys": keys, "values": values, "summary": summary, "mask": inputs["mask"]}

    def _pixels(self, image: Tensor) -> Tensor:
        """Scaled to fit, with black to the left or above."""
        x = image.permute(0, 3, 1, 2) / 255
        if self._image_size:
            side, longest = self._image_size[0], max(x.shape[2:])
            height, width = (int(size / (longest / side)) for size in x.shape[2:])
            x = functional.interpolate(x, (height, width), mode="bilinear")
            x = functional.pad(x, (side - width, 0, side - height, 0))
        return 2 * x - 1


def open_layout(folder: Path, weights: Tensors, vlm: str | None) -> tuple[LeRobotLayout, Path]:
    """The checkpoint's layout, and the folder of its SmolVLM's settings, which `vlm` may name."""
    settings = read_settings(folder)
    name = vlm or settings.vlm_model_name
    text = new_step(TOKENIZER, tokenizer_name=name, max_length=settings.tokenizer_max_length)
    layout = LeRobotLayout(folder, weights, [new_step(_NEWLINE), text])
    if vlm and not (layout.step(TOKENIZER) or {}).get("artifacts"):
        layout.settings(TOKENIZER)["tokenizer_name"] = vlm
    try:
        return layout, locate_settings(name)
    except HoneError as error:
        raise HoneError(f"{error} It is the SmolVLM, which policy.vlm can name.") from error


def _read_vlm(folder: Path) -> SmolVLMConfig:
    given = read_mapping(path := folder / "config.json")
    if given.get("model_type") not in ("smolvlm", "idefics3"):
        raise HoneError(f"{path} is not the config of a SmolVLM. Name one with policy.vlm.")
    try:
        # Its own pad_token_id lies outside the vocabulary, which transformers warns of.
        return SmolVLMConfig.from_dict(given | {"pad_token_id": None})
    except Exception as error:  # Its validation errors share no base.
        raise HoneError(f"{path} is damaged ({error}). Restore it from a copy.") from error
