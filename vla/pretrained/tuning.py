"""Which weights of a pretrained model are fine-tuned, and in what precision."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from vla import memory
from vla.config import Positive
from vla.errors import HoneError, require_extra
from vla.pretrained.borrowed import borrow

T = TypeVar("T")


@dataclass
class Tuning:
    """Each loaded part of a model goes through one of `freeze`, `train` and `tune`."""

    mode: Literal["frozen", "lora", "full"] = "frozen"
    """What is trained in the vision-language model: nothing, LoRA adapters, or all its weights."""
    dtype: Literal["float32", "bfloat16"] = "float32"
    """Precision of the frozen weights and of the arithmetic. Trained weights stay in float32."""
    gradient_checkpointing: bool = False
    """Run each layer again in the backward pass, and do not keep its activations."""
    lora_rank: Annotated[int, Positive] = 32
    """Rank of each LoRA adapter."""
    lora_alpha: Annotated[float, Positive] = 32.0
    """LoRA's alpha: an adapter's output is scaled by this over its rank."""

    def freeze(self, *modules: nn.Module) -> None:
        """Checkpoints leave frozen weights out, so they must be just as their source has them."""
        for module in modules:
            _cast(module, getattr(torch, self.dtype))
            borrow(module.requires_grad_(False))

    def train(self, *modules: nn.Module) -> None:
        for module in modules:
            _cast(module, torch.float32)
            borrow(module.requires_grad_(True))

    def tune(self, module: nn.Module) -> None:
        """Freeze or train it as `mode` says. LoRA adapters go on all its linear layers."""
        (self.train if self.mode == "full" else self.freeze)(module)
        if self.mode != "lora":
            return
        require_extra("vla", "peft")
        from peft import LoraConfig, inject_adapter_in_model

        linear = [name for name, layer in module.named_modules() if isinstance(layer, nn.Linear)]
        config = LoraConfig(
            r=self.lora_rank,
            lora_alpha=self.lora_alpha,  # type: ignore[arg-type]
            target_modules=linear,
        )
        inject_adapter_in_model(config, module)
        for parameter in module.parameters():
            if parameter.requires_grad:
                parameter.data = parameter.data.float()

    def autocast(self, device: torch.device) -> torch.autocast:
        """Run the model inside this, and work out probabilities outside it, in float32."""
        return torch.autocast(device.type, torch.bfloat16, enabled=self.dtype == "bfloat16")

    def run(self, layer: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call `layer`, with gradient checkpointing if that is on. It must write to no cache."""
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return checkpoint(partial(layer, **kwargs), *args, use_reentrant=False)
        return layer(*args, **kwargs)

    def wrap(self, layers: Iterable[nn.Module]) -> None:
        """Send each call of `layers` through `run`. Transformers' own switch needs train mode."""
        if self.gradient_checkpointing:
            for layer in layers:
                layer.forward = partial(self.run, layer.forward)


def _cast(module: nn.Module, dtype: torch.dtype) -> None:
    """Parameters alone: buffers, such as rotary frequencies, need their precision."""
    parameters = [p for p in module.parameters() if p.is_floating_point()]
    needed = dtype.itemsize * sum(p.numel() for p in parameters if not p.is_meta)
    if needed > (free := memory.available(torch.device("cpu"))):
        raise HoneError(
            f"The weights need {memory.size(needed)} to load, and {memory.size(free)} is free. "
            "Set tuning.dtype=bfloat16 and tuning.mode=lora or frozen, or use a larger machine."
        )
    for parameter in parameters:
        parameter.data = parameter.data.to(dtype, copy=True)  # No longer mapped from the file.
