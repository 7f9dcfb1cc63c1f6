"""Robometer (arXiv 2603.02115), in LeRobot's layout: a Qwen3-VL with progress and success heads."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from torch import Tensor, nn

from vla.config import Positive, build
from vla.critics.critic import Assessment, Clip, Critic, CriticConfig
from vla.critics.prompted.question import cameras, prompt_images
from vla.critics.robometer_prompt import RobometerPrompt
from vla.errors import HoneError
from vla.memory import device_named
from vla.policy import Tensors, moved
from vla.pretrained.source import absolute_source, locate, read_mapping
from vla.pretrained.weights import empty, load_into, read_weights

_VLM_FILES = ("*.json", "*.txt", "*.jinja")
"""Its tokenizer and image settings. The checkpoint has all the weights."""
_WORDS, _TIED = "model.model.language_model.embed_tokens.weight", "model.lm_head.weight"
_UNUSED = ("preference_head.", "frame_pool_attn.", _TIED)
_DTYPES = {"float32": torch.float32, "bfloat16": torch.bfloat16, "float16": torch.float16}


@dataclass
class Robometer(CriticConfig):
    model: str = "lerobot/Robometer-4B"
    """A Robometer as LeRobot saves it: its name on the Hub, or a folder."""
    vlm: str | None = None
    """The Qwen3-VL whose tokenizer and image settings it uses. By default, the one it names."""
    camera: str | None = None
    """The camera whose frames are scored. By default, the first."""
    frames: Annotated[int | None, Positive] = None
    """Evenly spaced frames, from the first to the scored one, that the model sees for each score.
    By default, the checkpoint's `num_subsampled_frames`."""
    batch_size: Annotated[int, Positive] = 8
    """Scored frames per forward pass."""
    device: str = "auto"
    """Device for the model: auto, cpu, cuda or cuda:N."""
    revision: str | None = None
    """The model's branch, tag or commit on the Hub."""

    def __post_init__(self) -> None:
        self.model = absolute_source(self.model)
        self.vlm = self.vlm and absolute_source(self.vlm)
        if self.frames == 1:
            raise HoneError("frames must be 2 or more: the first, and the one that is scored.")

    def build(self) -> "RobometerCritic":
        return RobometerCritic(self)

    def fetch(self) -> list[str]:
        folder = locate(self.model, self.revision)
        return [str(folder), str(self.vlm_folder(_read_settings(folder)))]

    def vlm_folder(self, settings: "_Settings") -> Path:
        return locate(self.vlm or settings.base_model_id, files=_VLM_FILES)


@dataclass
class _Settings:
    """What inference needs of config.json, with LeRobot's defaults."""

    vlm_config: dict[str, Any]
    base_model_id: str = "Qwen/Qwen3-VL-4B-Instruct"
    torch_dtype: str = "bfloat16"
    use_per_frame_progress_token: bool = True
    progress_loss_type: str = "discrete"
    progress_discrete_bins: Annotated[int, Positive] = 10
    num_subsampled_frames: Annotated[int, Positive] = 4


class RobometerNetwork(nn.Module):
    def __init__(self, vlm: Any, bins: int | None) -> None:
        """With no `bins`, progress is a single logit."""
        from transformers import Qwen3VLModel

        super().__init__()
        self.model: Any = nn.ModuleDict({"model": Qwen3VLModel(vlm)})
        width, self._bins = vlm.text_config.hidden_size, bins
        self.progress_head, self.success_head = _head(width, bins or 1), _head(width, 1)

    def forward(self, inputs: Tensors, place: int) -> tuple[Tensor, Tensor]:
        """Progress and the probability of success, [B] each, as read at the token `place`."""
        hidden = self.model.model(**inputs, use_cache=False).last_hidden_state[:, place]
        logits, success = self.progress_head(hidden).float(), self.success_head(hidden).float()
        if not self._bins:
            return logits[:, 0].sigmoid(), success[:, 0].sigmoid()
        centres = torch.linspace(0, 1, self._bins, device=logits.device)
        return (logits.softmax(-1) @ centres).clamp(0, 1), success[:, 0].sigmoid()


class RobometerCritic(Critic):
    threshold = 0.5

    def __init__(self, config: Robometer) -> None:
        self._config, self.cameras = config, cameras(config.camera)
        self._device = device_named(config.device, "critic.device")
        settings = _read_settings(folder := locate(config.model, config.revision))
        vlm = _vlm_config(settings, folder)
        self._frames = config.frames or settings.num_subsampled_frames
        self._prompt = RobometerPrompt(config.vlm_folder(settings), vlm)
        discrete = settings.progress_loss_type == "discrete"
        with empty():
            network = RobometerNetwork(vlm, settings.progress_discrete_bins if discrete else None)
        weights, dtype = read_weights(folder), _DTYPES[settings.torch_dtype]
        if _TIED in weights:  # Of two names for one tensor, a file keeps either.
            weights.setdefault(_WORDS, weights[_TIED])
        used = {name: x.to(dtype) for name, x in weights.items() if not name.startswith(_UNUSED)}
        load_into(network, used, folder, "critic.model names a Robometer")
        self._network = network.to(self._device).eval()

    def __call__(self, clips: Sequence[Clip]) -> list[Assessment]:
        return [self._assess(clip) for clip in clips]

    @torch.no_grad()
    def _assess(self, clip: Clip) -> Assessment:
        frames = np.stack([image.pixels for image in prompt_images(clip, self._config.camera)])
        shown = np.stack([np.linspace(0, n, self._frames, dtype=int) for n in range(len(clip))])
        size, parts = self._config.batch_size, []
        for first in range(0, len(clip), size):
            inputs, place = self._prompt(clip.instruction, frames[shown[first : first + size]])
            parts.append(torch.stack(self._network(moved(inputs, self._device), place)))
        progress, done = torch.cat(parts, 1).cpu().numpy()
        return Assessment(progress, done)


def _head(width: int, outputs: int) -> nn.Sequential:
    """The identity holds the place of a dropout, so that the weights keep their names."""
    half = width // 2
    hidden = nn.Linear(width, half), nn.LayerNorm(half), nn.GELU(), nn.Identity()
    return nn.Sequential(*hidden, nn.Linear(half, outputs))


def _read_settings(folder: Path) -> _Settings:
    given = read_mapping(path := folder / "config.json")
    if given.get("type") != "robometer":
        raise HoneError(
            f"{path} is not the config of a Robometer in LeRobot's layout. Set critic.model to "
            "one, such as lerobot/Robometer-4B."
        )
    known = {field.name: given[field.name] for field in fields(_Settings) if field.name in given}
    settings = build(_Settings, known, str(path))
    if not settings.use_per_frame_progress_token or settings.torch_dtype not in _DTYPES:
        raise HoneError(
            f"Hone reads only Robometers that have use_per_frame_progress_token and a torch_dtype "
            f"of {', '.join(_DTYPES)}, and {path} does not. Use lerobot/Robometer-4B."
        )
    return settings


def _vlm_config(settings: _Settings, folder: Path) -> Any:
    from transformers import Qwen3VLConfig

    path = folder / "config.json"
    if settings.vlm_config.get("model_type") != "qwen3_vl":
        raise HoneError(f"The vlm_config of {path} is no Qwen3-VL. Use lerobot/Robometer-4B.")
    try:
        return Qwen3VLConfig.from_dict(settings.vlm_config)
    except Exception as error:  # Its validation errors share no base.
        raise HoneError(f"{path} is damaged ({error}). Restore it from a copy.") from error
