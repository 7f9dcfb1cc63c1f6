"""Mixed precision: bfloat16 and TF32 for networks, and full float32 for geometry."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Literal

import torch


def default_dtype(device: torch.device) -> Literal["float32", "bfloat16"]:
    """For a pretrained model: bfloat16 on a GPU, unless it is so old that it would emulate that."""
    is_native = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
    return "bfloat16" if is_native else "float32"


def while_training(module: torch.nn.Module, device: torch.device) -> AbstractContextManager[object]:
    """bfloat16 for a small network's convolutions, if it is training and the processor has it."""
    if not module.training or device.type not in ("cpu", "cuda"):
        return nullcontext()
    if device.type == "cuda":
        return torch.autocast("cuda", torch.bfloat16, default_dtype(device) == "bfloat16")
    has = torch.cpu.get_capabilities()
    return torch.autocast(
        "cpu", torch.bfloat16, bool(has.get("avx512_bf16") or has.get("amx_bf16"))
    )


def allow_tf32(device: torch.device) -> None:
    """On a GPU, let this process multiply float32 matrices on tensor cores, as convolutions do."""
    if device.type == "cuda":
        # Unlike `fp32_precision`, this keeps both of torch's ways to read the setting working.
        torch.backends.cuda.matmul.allow_tf32 = True


@contextmanager
def without_tf32() -> Iterator[None]:
    """For a simulator's kinematics, in which TF32 would round a metre by half a millimetre."""
    matmul = torch.backends.cuda.matmul
    if allowed := matmul.fp32_precision == "tf32":
        matmul.allow_tf32 = False
    try:
        yield
    finally:
        if allowed:
            matmul.allow_tf32 = True
