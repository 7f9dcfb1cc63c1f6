"""What a policy sees and does, and the models. `vla.load(path)` gives a trained policy."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vla.policy import Policy


def load(path: str | os.PathLike[str], device: str = "cpu") -> "Policy":
    """The policy in a checkpoint file, or the newest one in a run folder."""
    from vla import checkpoint  # Not at the top: importing the package must not import torch.

    return checkpoint.read(path).policy().to(device)
