"""How well a noun or a colour fits each object, by the frozen image-text model alone.

Nothing here is learned for a particular object, so one that it has never seen fares as well.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.buffers import OptionalBuffers

Embed = Callable[[str], Tensor]
COLOURS = ("red", "orange", "yellow", "green", "blue", "purple", "pink", "brown", "grey")
COLOURS += ("white", "black")
"""English's basic colour terms. Any other word is read as a mixture of these."""
_SHARPNESS = 100.0, 15.0
"""Of the softmax over colours: for an object's cosines, and for a word's."""
_RIVALS = 4
"""The wrong objects that each right one is weighed against, about as in a scene."""


class Matcher(OptionalBuffers):
    nouns: Tensor | None
    """[V, D]: the embeddings of the nouns of its training."""
    mean: Tensor | None
    """[D]: that of an average crop, which is mostly the table and the rendering."""

    def __init__(self) -> None:
        super().__init__()
        self.register_optional("nouns", torch.float32, None, None)
        self.register_optional("mean", torch.float32, None)
        self.calibration = nn.Buffer(torch.zeros(3))
        """A logistic regression on `_evidence`."""

    def noun(self, embed: Embed, objects: Tensor, noun: str) -> Tensor:
        """[N]: the log odds that each of `objects` [N, D] is one."""
        return self._evidence(objects, _noun(embed, noun)[None])[:, 0] @ self.calibration.cpu()

    def colour(self, embed: Embed, objects: Tensor, colour: str) -> Tensor:
        """[N]: the probability that each has it."""
        assert self.mean is not None
        plain = torch.stack(list(map(embed, COLOURS)))
        has = (_SHARPNESS[0] * (objects - self.mean.cpu()) @ plain.T).softmax(-1)
        named = torch.stack([embed(f"the color {own}") for own in (colour.casefold(), *COLOURS)])
        named = functional.normalize(named - named[1:].mean(0), dim=-1)
        return has @ (_SHARPNESS[1] * named[1:] @ named[0]).softmax(-1)

    def fit(
        self, embed: Embed, objects: Tensor, truth: Sequence[str], meanings: dict[str, str]
    ) -> None:
        """`truth` is each object's usual noun, and `meanings` that of each noun that was said."""
        self.store("mean", objects.mean(0))
        self.store("nouns", torch.stack([_noun(embed, own) for own in sorted(set(truth))]))
        evidence = self._evidence(objects, torch.stack([_noun(embed, own) for own in meanings]))
        fits = torch.tensor([[own == meant for meant in meanings.values()] for own in truth])
        weights = torch.where(fits, 1 / fits.sum(), _RIVALS / (~fits).sum())
        self.calibration.copy_(_logistic(evidence.flatten(0, 1), fits.flatten(), weights.flatten()))

    def _evidence(self, objects: Tensor, nouns: Tensor) -> Tensor:
        """[N, Q, 3]: the cosine, that of the known noun which fits the object best, and 1."""
        assert self.nouns is not None
        cosine, best = objects @ nouns.T, (objects @ self.nouns.cpu().T).amax(1, keepdim=True)
        # The noun that is asked about is its own rival, so it does not matter whether it is known.
        return torch.stack([100 * cosine, 100 * best.maximum(cosine), torch.ones_like(cosine)], -1)


def _noun(embed: Embed, noun: str) -> Tensor:
    return embed(f"a photo of a {noun.casefold()}.")


def _logistic(inputs: Tensor, labels: Tensor, weights: Tensor) -> Tensor:
    """The coefficients, by Newton's method with a slight ridge."""
    inputs, found, ridge = inputs.double(), torch.zeros(inputs.shape[1]).double(), 1e-4
    for _ in range(30):
        p = (inputs @ found).sigmoid()
        gradient = inputs.T @ (weights * (p - labels.double())) + ridge * found
        hessian = (inputs.T * weights * p * (1 - p)) @ inputs + ridge * torch.eye(len(found))
        found -= torch.linalg.solve(hessian, gradient)
    return found
