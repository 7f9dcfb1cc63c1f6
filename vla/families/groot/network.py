"""GR00T N1.7's network: the first layers of a Qwen3-VL, and the action head."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from transformers import Qwen3VLConfig, Qwen3VLModel

from vla.errors import HoneError
from vla.families.groot.head import ActionHead
from vla.families.groot.settings import Architecture
from vla.policy import Tensors
from vla.pretrained.source import read_mapping
from vla.pretrained.tuning import Tuning
from vla.transfer import send

LEROBOT_PREFIX = "_groot_model."
_WORDS = "backbone.model.model.language_model.embed_tokens.weight"
_TIED = "backbone.model.lm_head.weight"
"""The same tensor as _WORDS. A file has either name, or both."""
_UNUSED = "backbone.model.model.language_model.norm.weight"
_PER_EMBODIMENT = (".W", ".b")


class GrootNetwork(nn.Module):
    def __init__(self, architecture: Architecture, vlm: Any, tuning: Tuning) -> None:
        super().__init__()
        model: Any = Qwen3VLModel(vlm)
        text = model.language_model
        # The head was trained on the last kept layer's output, before the final norm.
        text.layers, text.norm = text.layers[: architecture.select_layer], nn.Identity()
        self.backbone: Any = nn.ModuleDict({"model": nn.ModuleDict({"model": model})})
        self.action_head = ActionHead(architecture, tuning)

    @property
    def vlm(self) -> Any:
        return self.backbone.model.model

    def see(self, patches: Tensor, grids: Tensor) -> Tensor:
        """[B, image tokens, levels, width], of `patches` [B, N, D], in `grids` [images, 3].

        The first level is the language model's input. The others are added to its first layers.
        """
        grids = grids.repeat(len(patches), 1)
        edges = nn.functional.pad(grids.prod(1).cumsum(0), (1, 0))  # For the host to read.
        seen = self.vlm.visual(
            patches.flatten(0, 1), grid_thw=send(grids, patches.device), cu_seqlens=edges
        )
        levels = torch.stack([seen.pooler_output, *seen.deepstack_features], 1)
        return levels.unflatten(0, (len(patches), -1))

    def positions(self, prompt: Tensors, grids: Tensor) -> Tensor:
        """[3, 1, P]: the rotary positions of any `prompt`, since all have their images first."""
        ids, kinds = prompt["ids"], prompt["is_image"].int()
        return self.vlm.get_rope_index(ids, kinds, image_grid_thw=grids)[0]

    def read(self, prompt: Tensors, images: Tensor, positions: Tensor) -> Tensor:
        """[B, P, width], of a `Prompter`'s `prompt` and of `images` as `see` gives them."""
        ids, mask, is_image = prompt["ids"], prompt["mask"], prompt["is_image"]
        sees = mask[:, None, None].expand(-1, 1, mask.shape[1], -1).tril()
        x = self.vlm.language_model.embed_tokens(ids)
        first, *deeper = images.flatten(0, 1).unbind(1)
        return self.vlm.language_model(
            inputs_embeds=x.masked_scatter(is_image[..., None], first.to(x.dtype)),
            attention_mask=sees,
            position_ids=send(positions, ids.device).expand(-1, len(ids), -1),
            visual_pos_masks=is_image,
            deepstack_visual_embeds=deeper,
            use_cache=False,
        ).last_hidden_state


def read_vlm(folder: Path) -> Qwen3VLConfig:
    given = read_mapping(path := folder / "config.json")
    if given.get("model_type") != "qwen3_vl":
        raise HoneError(f"{path} is not the config of a Qwen3-VL. Name one with policy.vlm.")
    try:
        return Qwen3VLConfig.from_dict(given)
    except Exception as error:  # Its validation errors share no base.
        raise HoneError(f"{path} is damaged ({error}). Restore it from a copy.") from error


def of_embodiment(published: Mapping[str, Tensor], index: int, source: object) -> Tensors:
    """The weights of a `GrootNetwork`, from a checkpoint's. No other embodiment takes memory."""
    weights = _renamed(published)
    weights.pop(_UNUSED, None)
    for name in [name for name in weights if name.endswith(_PER_EMBODIMENT)]:
        if not weights[name].ndim or index >= len(weights[name]):
            raise HoneError(
                f"{name} of {source} has no embodiment number {index}. Check "
                "policy.embodiment_tag, and that the folder is whole."
            )
        weights[name] = weights[name][index]
    return weights


def for_lerobot(
    published: Mapping[str, Tensor], changed: Mapping[str, Tensor], index: int
) -> Tensors:
    """A checkpoint's weights under LeRobot's names, with those that `changed` in a network."""
    weights = _renamed(published)
    for name, tensor in changed.items():
        if name.endswith(_PER_EMBODIMENT):
            weights[name] = weights[name].to(tensor.dtype, copy=True)
            weights[name][index] = tensor
        else:
            weights[name] = tensor
    return {LEROBOT_PREFIX + name: tensor for name, tensor in weights.items()}


def _renamed(published: Mapping[str, Tensor]) -> Tensors:
    weights = {name.removeprefix(LEROBOT_PREFIX): t for name, t in published.items()}
    if _TIED in weights:
        weights.setdefault(_WORDS, weights.pop(_TIED))
    return weights
