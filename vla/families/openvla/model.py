"""The Prismatic network: two vision towers, a projector and Llama 2, under the published names."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import torch
from torch import Tensor, nn

from vla.families.openvla.vision import GeluMlp, Tower, TowerSize
from vla.heads.decoders import cache_keyword
from vla.policy import Tensors

if TYPE_CHECKING:
    from transformers import Cache, LlamaConfig


@dataclass(frozen=True)
class PrismaticArchitecture:
    text: "LlamaConfig"
    towers: tuple[TowerSize, TowerSize]
    pixels: int
    """The side of an image."""
    colours: list[tuple[list[float], list[float]]]
    """Each tower's mean and standard deviation of red, green and blue."""
    action_ids: range
    """The tokens that stand for actions: the tokenizer's last, before the vocabulary's padding."""


class Prismatic(nn.Module):
    def __init__(self, architecture: PrismaticArchitecture) -> None:
        from transformers import LlamaModel

        super().__init__()
        text, (first, second) = architecture.text, architecture.towers
        self.vision_backbone = nn.ModuleDict(
            {
                "featurizer": Tower(first, architecture.pixels, dino=True),
                "fused_featurizer": Tower(second, architecture.pixels, dino=False),
            }
        )
        fused = first.width + second.width
        self.projector = GeluMlp(fused, 4 * fused, text.hidden_size, text.hidden_size)
        words = nn.Linear(text.hidden_size, text.vocab_size, bias=False)
        self.language_model = nn.ModuleDict({"model": LlamaModel(text), "lm_head": words})
        colours = torch.tensor(architecture.colours)[..., None, None]
        self.colours = nn.Buffer(colours, persistent=False)
        self._cache_name = cache_keyword(self.llama)

    @property
    def towers(self) -> list[Tower]:
        return cast(list[Tower], list(self.vision_backbone.values()))

    @property
    def llama(self) -> Any:
        return self.language_model["model"]

    def embed_images(self, images: Tensor) -> Tensor:
        """N cameras' uint8 `images` [B, N, 3, H, W] as embeddings [B, N * patches, D]."""
        values = images.flatten(0, 1) / 255
        features = [
            tower((values - mean) / std)
            for tower, (mean, std) in zip(self.towers, self.colours, strict=True)
        ]
        return self.projector(torch.cat(features, -1)).unflatten(0, (len(images), -1)).flatten(1, 2)

    def prompt(self, patches: Tensor, prompt: Tensors) -> tuple[Tensor, Tensor]:
        """Embeddings [B, L, D] with `patches` after the first of the words, and which are real.

        The padding goes before the other words, so that all prompts end together.
        """
        words, padding = prompt["words"], (~prompt["present"]).sum(1, keepdim=True)
        places = torch.arange(words.shape[1], device=words.device)
        text = self.llama.embed_tokens(words.gather(1, (places - padding).clamp(min=0)))
        real = (places > padding) | (places == 0)
        embeddings = torch.cat([text[:, :1], patches.to(text.dtype), text[:, 1:]], 1)
        return embeddings, nn.functional.pad(real, (patches.shape[1], 0), value=True)

    def read(
        self, embeddings: Tensor, real: Tensor, *, causal: bool, cache: "Cache | None" = None
    ) -> Tensor:
        """The last layer at `embeddings` [B, L, D], which end the sequence.

        `real` marks what is not padding among its first positions, those in the `cache` included.
        """
        count = embeddings.shape[1]
        length = count + (0 if cache is None else cache.get_seq_length())
        real = nn.functional.pad(real, (0, length - real.shape[1]), value=True)
        # Llama takes a mask of four axes as it is. One of two it would read, on the host.
        sees = real[:, None, None].expand(-1, 1, count, -1)
        return self.llama(
            inputs_embeds=embeddings,
            attention_mask=sees.tril(length - count) if causal else sees,
            position_ids=real.cumsum(1)[:, -count:] - 1,
            use_cache=cache is not None,
            **{self._cache_name: cache},
        ).last_hidden_state
