"""Which objects have a colour: a classifier of crops, and the meaning of any word for one."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.buffers import OptionalBuffers
from vla.layers import mlp
from vla.open_vocabulary.matching import Embed
from vla.referring import COLOURS

_WIDTH = 32
_SHARPNESS = 15.0
"""Of the softmax over the known words, by their cosines with a new one."""


class PixelPool(nn.Module):
    """Features [B, 2 width] of the colours in RGB uint8 crops [B, S, S, 3], wherever they lie."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pixel = mlp(3, (width,), width)

    def forward(self, crops: Tensor) -> Tensor:
        pixels = self.pixel((crops.flatten(1, 2).float() - 112) / 48)
        return torch.cat([pixels.mean(1), pixels.amax(1)], -1)


class ColourNamer(OptionalBuffers):
    words: Tensor | None
    """[W, D]: the text embeddings of the basic colour terms, and of its training's other words."""
    meanings: Tensor | None
    """long [W]: the basic term of each."""

    def __init__(self) -> None:
        super().__init__()
        self.classify = nn.Sequential(PixelPool(_WIDTH), mlp(2 * _WIDTH, (64,), len(COLOURS)))
        self.register_optional("words", torch.float32, None, None)
        self.register_optional("meanings", torch.long, None)

    def fit_words(self, embed: Embed, meanings: Mapping[str, str]) -> None:
        known = {colour: colour for colour in COLOURS} | dict(meanings)
        self.store("words", torch.stack([_colour(embed, word) for word in known]))
        self.store("meanings", list(map(COLOURS.index, known.values())))

    def forward(self, embed: Embed, crops: Tensor, word: str) -> Tensor:
        """[N]: the probability that the object in each crop has the colour `word`."""
        assert self.words is not None
        assert self.meanings is not None
        mean = self.words.mean(0)
        cosines = functional.cosine_similarity(
            self.words - mean, _colour(embed, word).to(mean) - mean
        )
        has = self.classify(crops.to(mean.device)).softmax(-1)[:, self.meanings]
        return (has @ (_SHARPNESS * cosines).softmax(0)).cpu()


def _colour(embed: Embed, word: str) -> Tensor:
    return embed(f"the color {word}")
