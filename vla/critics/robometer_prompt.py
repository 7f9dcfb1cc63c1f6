"""Robometer's input: one chat message, of the task and then each frame with a progress token."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from vla.errors import HoneError, require_extra
from vla.policy import Tensors
from vla.pretrained.models import special_token_escaper
from vla.pretrained.source import read_mapping

_PROMPT = (
    "The task for the robot is '{}'. Given the trajectory video, predict the task progress at each "
    "frame, how far along the robot is towards completing the task, a float between 0 and 1, where "
    "0 is the starting state and 1 is when the task is completed. If the robot is not performing "
    "the same task, predict 0 progress."
)
"""What the released weights were trained on, to the letter."""
_ADDED = [f"<|{name}_token|>" for name in ("split", "reward", "pref", "sim", "prog")]
"""The tokens that follow Qwen's own, in the order of their embeddings. The last is read."""
_IMAGE_TOKENS = 4, 16384
"""The fewest and the most of a frame."""


class RobometerPrompt:
    def __init__(self, folder: Path, vlm: Any) -> None:
        """`folder` is of the Qwen3-VL that it was tuned from, and `vlm` is its own config."""
        require_extra("vla", "PIL")
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import (
            Qwen2VLImageProcessorPil,
        )

        from vla.pretrained.tokenizer import read_tokenizer

        given = read_mapping(path := folder / "preprocessor_config.json")
        try:
            self._images: Any = Qwen2VLImageProcessorPil.from_dict(given)
        except (TypeError, ValueError) as error:
            raise HoneError(f"{path} is damaged ({error}). Restore it from a copy.") from error
        self._tokenizer = tokenizer = read_tokenizer(folder)
        tokenizer.add_tokens(_ADDED, special_tokens=True)
        self._escape, self._image_id = special_token_escaper(tokenizer), vlm.image_token_id
        self._progress_id = tokenizer.convert_tokens_to_ids(_ADDED[-1])
        takes_images = tokenizer.chat_template and self._image_id in self._message("", 1)
        same_patches = self._images.patch_size == vlm.vision_config.patch_size
        if not (takes_images and same_patches and len(tokenizer) == vlm.text_config.vocab_size):
            raise HoneError(
                f"The tokenizer or the image settings in {folder} are not those of this Robometer. "
                "Give the whole folder of the Qwen3-VL that it was tuned from as critic.vlm."
            )

    def __call__(self, instruction: str, videos: NDArray[np.uint8]) -> tuple[Tensors, int]:
        """The model's inputs for RGB [B, F, H, W, 3], and the last frame's progress token."""
        from PIL import Image
        from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import smart_resize

        batch, frames, height, width, _ = videos.shape
        tile = self._images.patch_size * self._images.merge_size
        shape = smart_resize(height, width, tile, *(n * tile**2 for n in _IMAGE_TOKENS))
        each = (Image.fromarray(frame) for video in videos for frame in video)
        pixels = [np.asarray(own.resize(shape[::-1], Image.Resampling.BICUBIC)) for own in each]
        images = self._images(
            pixels,
            do_resize=False,
            input_data_format="channels_last",
            return_tensors="pt",
        )
        message = torch.tensor(self._message(self._escape(instruction), frames))
        repeats = torch.where(message == self._image_id, shape[0] * shape[1] // tile**2, 1)
        ids = message.repeat_interleave(repeats).expand(batch, -1)
        text = {"input_ids": ids, "mm_token_type_ids": (ids == self._image_id).int()}
        return text | dict(images), int((ids[0] == self._progress_id).nonzero()[-1])

    def _message(self, instruction: str, frames: int) -> list[int]:
        frame = [{"type": "image"}, {"type": "text", "text": _ADDED[-1]}]
        content = [{"type": "text", "text": _PROMPT.format(instruction)}, *frame * frames]
        chat = [{"role": "user", "content": content}]
        prompt = self._tokenizer.apply_chat_template(chat, tokenize=False, add_vision_id=True)
        return list(self._tokenizer(prompt, verbose=False)["input_ids"])
