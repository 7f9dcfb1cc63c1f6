"""Frozen pretrained weights, which a checkpoint names and does not copy."""

import hashlib
from collections.abc import Mapping

from torch import Tensor, nn

_MARK = "_hone_borrowed"
_SAMPLES = 256
"""Numbers of each tensor that go into a fingerprint."""


def borrow(module: nn.Module) -> None:
    """Say that `module`'s frozen parameters come from its source each time that it is built."""
    for part in module.modules():
        own = part.named_parameters(recurse=False)
        setattr(part, _MARK, tuple(name for name, p in own if not p.requires_grad))


def borrowed(model: nn.Module) -> dict[str, Tensor]:
    """Those of `model`, by their names in its `state_dict`."""
    return {
        f"{path}.{name}".lstrip("."): parameter
        for path, part in model.named_modules(remove_duplicate=False)
        for name in vars(part).get(_MARK, ())
        if not (parameter := part.get_parameter(name)).requires_grad
    }


def fingerprint(weights: Mapping[str, Tensor]) -> str | None:
    """Enough to tell that a source has been trained further or replaced, in no time at any size."""
    digests = []
    for tensor in weights.values():
        flat = tensor.detach().flatten()
        sample = flat[:: len(flat) // _SAMPLES | 1].float().cpu().contiguous()
        digests.append(hashlib.sha256(sample.numpy().tobytes()).digest())
    # By value alone: a library that renames its modules has not changed the model.
    return hashlib.sha256(b"".join(sorted(digests))).hexdigest()[:16] if digests else None


def share_frozen(model: nn.Module, other: nn.Module) -> None:
    """Let go of each of `model`'s frozen weights that `other` has too, and use that one's."""
    theirs = dict(other.named_parameters())
    for name, mine in model.named_parameters():
        twin = theirs.get(name)
        if twin is None or mine.requires_grad or twin.requires_grad:
            continue
        if (mine.device, mine.dtype) == (twin.device, twin.dtype) and mine.equal(twin):
            mine.data = twin.data
