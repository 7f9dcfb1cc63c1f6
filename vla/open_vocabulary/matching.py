"""How well a noun fits each object, by the frozen image-text model.

A new noun is matched zero-shot. One that training has used is also matched with the mean of the
crops that it was said of, which makes up for what the model takes for something else.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla.buffers import OptionalBuffers

Embed = Callable[[str], Tensor]
_SAME_NOUN = 0.98
"""The cosine above which a noun counts as one of training's, as its plural may."""
_RIVALS = 4
"""The wrong objects that each right one is weighed against, about as in a scene."""


class Matcher(OptionalBuffers):
    nouns: Tensor | None
    """[V, D]: the embeddings of the nouns of its training."""
    prototypes: Tensor | None
    """[V, D]: the mean embedding of the crops of each."""
    mean: Tensor | None
    """[D]: that of an average crop, which is mostly the table and the rendering."""

    def __init__(self) -> None:
        super().__init__()
        self.register_optional("nouns", torch.float32, None, None)
        self.register_optional("prototypes", torch.float32, None, None)
        self.register_optional("mean", torch.float32, None)
        self.new, self.known = nn.Buffer(torch.zeros(3)), nn.Buffer(torch.zeros(4))
        """Logistic regressions: on `_evidence`, and on that and the cosine with a prototype."""

    def noun(self, embed: Embed, objects: Tensor, noun: str) -> Tensor:
        """[N]: the log odds that each of `objects` [N, D] is one."""
        assert self.nouns is not None
        assert self.prototypes is not None
        text = _noun(embed, noun)
        evidence, (likeness, nearest) = (
            self._evidence(objects, text[None]),
            (self.nouns.cpu() @ text).max(0),
        )
        if likeness < _SAME_NOUN:
            return evidence[:, 0] @ self.new.cpu()
        alike = self._alike(objects[:, None], self.prototypes[nearest].cpu())
        return torch.cat([evidence, alike], -1)[:, 0] @ self.known.cpu()

    def fit(
        self, embed: Embed, objects: Tensor, truth: Sequence[str], meanings: dict[str, str]
    ) -> None:
        """`truth` is each object's usual noun, and `meanings` that of each noun that was said."""
        meanings = {noun: meant for noun, meant in meanings.items() if meant in truth}
        fits = torch.tensor([[own == meant for meant in meanings.values()] for own in truth])
        totals, counts = fits.T.float() @ objects, fits.sum(0)[:, None]
        self.store("mean", objects.mean(0))
        self.store("prototypes", totals / counts)
        self.store("nouns", nouns := torch.stack([_noun(embed, noun) for noun in meanings]))
        # Each crop is left out of the prototype that it is compared with.
        own = fits[..., None].float()
        others = (totals - own * objects[:, None]) / (counts - own).clamp(min=1)
        evidence = torch.cat(
            [self._evidence(objects, nouns), self._alike(objects[:, None], others)], -1
        )
        weights = torch.where(fits, 1 / fits.sum(), _RIVALS / (~fits).sum()).flatten()
        for found in (self.new, self.known):
            found.copy_(_logistic(evidence.flatten(0, 1)[:, : len(found)], fits.flatten(), weights))

    def _alike(self, objects: Tensor, prototypes: Tensor) -> Tensor:
        """[..., 1]: their cosine, without what all crops share."""
        assert self.mean is not None
        mean = self.mean.cpu()
        return 10 * functional.cosine_similarity(objects - mean, prototypes - mean, -1)[..., None]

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
