"""Which weights of a pretrained model are fine-tuned, and in what precision."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import partial
from typing import Annotated, Any, Literal, TypeVar

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from vla import memory
from vla.config import Positive, Tracked
from vla.errors import HoneError, require_extra
from vla.precision import default_dtype
from vla.pretrained.borrowed import borrow

T = TypeVar("T")
BLOCK = "hone_tuning"
"""The attribute that holds a wrapped layer's Tuning. Such a block is only called whole."""


@dataclass
class Tuning(Tracked):
    """Each loaded part of a model goes through one of `freeze`, `train` and `tune`."""

    mode: Literal["frozen", "lora", "full"] = "frozen"
    """What is trained in the vision-language model: nothing, LoRA adapters, or all its weights."""
    dtype: Literal["auto", "float32", "bfloat16"] = "auto"
    """Precision of the frozen weights and of the arithmetic. Trained weights stay in float32.
    auto is bfloat16 on a GPU and float32 on a CPU, and a checkpoint keeps what it began with."""
    gradient_checkpointing: bool = False
    """Run each layer again in the backward pass, and do not keep its activations."""
    lora_rank: Annotated[int, Positive] = 32
    """Rank of each LoRA adapter."""
    lora_alpha: Annotated[float, Positive] = 32.0
    """LoRA's alpha: an adapter's output is scaled by this over its rank."""

    @property
    def precision(self) -> torch.dtype:
        """`dtype`. If no job has settled it, auto is for the device that a job would choose."""
        dtype: torch.dtype = getattr(torch, with_precision(self).dtype)
        return dtype

    def freeze(self, *modules: nn.Module) -> None:
        """Checkpoints leave frozen weights out, so they must be just as their source has them."""
        for module in modules:
            _cast(module, self.precision)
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
        return torch.autocast(device.type, torch.bfloat16, enabled=self.precision == torch.bfloat16)

    def run(self, layer: Callable[..., T], *args: Any, **kwargs: Any) -> T:
        """Call `layer`, with gradient checkpointing if that is on. It must write to no cache."""
        if self.gradient_checkpointing and torch.is_grad_enabled():
            return checkpoint(partial(layer, **kwargs), *args, use_reentrant=False)
        return layer(*args, **kwargs)

    def wrap(self, layers: Iterable[nn.Module]) -> None:
        """Send each call of `layers` through `run`. Transformers' own switch needs train mode."""
        for layer in layers:
            vars(layer)[BLOCK] = self
            if self.gradient_checkpointing:
                layer.forward = partial(self.run, layer.forward)


def with_precision(config: T, device: torch.device | None = None) -> T:
    """`config`, with each `Tuning.dtype` in it that is auto settled for `device`.

    By default that is a GPU, if this machine has one.
    """
    if isinstance(config, Tuning) and config.dtype == "auto":
        return replace(config, dtype=default_dtype(device or memory.device_named("auto", "")))
    if not is_dataclass(config) or isinstance(config, type):
        return config
    parts = {field.name: getattr(config, field.name) for field in fields(config) if field.init}
    settled = {name: with_precision(part, device) for name, part in parts.items()}
    changed = {name: part for name, part in settled.items() if part is not parts[name]}
    return replace(config, **changed) if changed else config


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
