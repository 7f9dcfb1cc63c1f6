"""A checkpoint of learners that are sharded by FSDP. Any number of learners can resume from it.

The policy is gathered into the usual file, so that it can be used as any other. The optimiser's
moments, which are twice its size, are not: each learner writes its rows to a file of its own.
"""

import uuid
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from algos.runners.run import cannot_resume
from algos.strategy import Strategy, full_tensor, is_sharded, local_tensor
from vla import checkpoint
from vla.config import build
from vla.files import atomic
from vla.policy import Policy, Tensors
from vla.pretrained.weights import write_file

_NOTE = "shards"


def save(
    strategy: Strategy, policy: Policy, path: Path, notes: dict[str, Any], state: Tensors
) -> None:
    """Every rank calls this. Until `path` is replaced, what it named before stays whole."""
    names = []
    if own := {name: local_tensor(tensor) for name, tensor in state.items() if is_sharded(tensor)}:
        mark = int(strategy.gather(torch.tensor(uuid.uuid4().int % 2**48))[0])
        names = [f"shard-{mark:012x}-{rank}.safetensors" for rank in range(strategy.size)]
        with atomic(path.with_name(names[strategy.rank])) as partial:
            write_file(partial, own, {})
        strategy.sizes(0)  # Wait for all to have written.
    gathered: Tensors = {}
    for name, tensor in policy.state_dict().items():
        if is_sharded(tensor):
            tensor = full_tensor(tensor)
            gathered |= {} if strategy.rank else {name: tensor.cpu()}
    if strategy.rank:
        return
    rest = {name: tensor for name, tensor in state.items() if name not in own}
    checkpoint.save(policy, path, notes | ({_NOTE: names} if names else {}), rest, gathered)
    if "ledger" in notes:
        for old in path.parent.glob("*shard-*.safetensors*"):
            if old.name not in names:
                with suppress(OSError):
                    old.unlink()


def state(saved: checkpoint.Checkpoint, keep: Callable[[Tensor], Tensor]) -> Tensors:
    """All of the learner's state. Each sharded tensor is joined, and cut down again by `keep`."""
    names = build(list[str], saved.notes.get(_NOTE, []), _NOTE)
    paths = [saved.path.with_name(Path(name).name) for name in names]
    try:
        with ExitStack() as stack:
            files = [stack.enter_context(safe_open(path, "pt")) for path in paths]
            keys = files[0].keys() if files else []
            joined = {key: keep(torch.cat([f.get_tensor(key) for f in files])) for key in keys}
    except (SafetensorError, OSError) as error:
        raise cannot_resume(f"A shard of {saved.path} is missing or damaged ({error}).") from error
    return saved.state | joined
