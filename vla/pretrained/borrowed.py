"""Borrowed weights: frozen pretrained ones, which a checkpoint refers to and does not copy."""

import hashlib
from collections.abc import Mapping

from torch import Tensor, nn

_MARK = "_hone_borrowed"
_SAMPLES = 256
"""Elements of each tensor that go into a fingerprint."""


def borrow(module: nn.Module) -> None:
    """Mark `module`'s frozen parameters as loaded from its source each time that it is built."""
    for part in module.modules():
        parameters = part.named_parameters(recurse=False)
        setattr(part, _MARK, tuple(name for name, p in parameters if not p.requires_grad))


def borrowed(model: nn.Module) -> dict[str, Tensor]:
    """`model`'s borrowed parameters, by their names in its `state_dict`."""
    return {
        f"{path}.{name}".lstrip("."): parameter
        for path, part in model.named_modules(remove_duplicate=False)
        for name in vars(part).get(_MARK, ())
        if not (parameter := part.get_parameter(name)).requires_grad
    }


def fingerprint(weights: Mapping[str, Tensor]) -> str | None:
    """A hash of a sample of the weights: it shows quickly that a source has changed."""
    digests = []
    for tensor in weights.values():
        flat = tensor.detach().flatten()
        sample = flat[:: len(flat) // _SAMPLES | 1].float().cpu().contiguous()
        digests.append(hashlib.sha256(sample.numpy().tobytes()).digest())
    # By value alone: a library that renames its modules has not changed the model.
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16] if digests else None


def share_frozen(model: nn.Module, other: nn.Module) -> None:
    """Make each frozen weight of `model` that equals one of `other` share that one's memory."""
    theirs = dict(other.named_parameters())
    for name, mine in model.named_parameters():
        match = theirs.get(name)
        if match is None or mine.requires_grad or match.requires_grad:
            continue
        if (mine.device, mine.dtype) == (match.device, match.dtype) and mine.equal(match):
            mine.data = match.data
