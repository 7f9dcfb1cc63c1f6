"""Loads transformers' own models, and readies their processors."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn

from vla.errors import HoneError, require_extra
from vla.pretrained.source import locate, read_mapping

TILED = ("idefics3", "smolvlm")
"""Their processors enlarge an image and cut it into tiles, unless they are told not to."""
_SAFELY: dict[str, Any] = {"use_safetensors": True, "trust_remote_code": False}
"""No pickle is opened, and no code that came with a model is run."""


def pretrained(
    folder: Path, key: str, auto: str = "AutoModelForImageTextToText", dtype: Any = "auto"
) -> tuple[Any, Any]:
    """The model that the setting `key` names, as transformers' class `auto`, and its processor."""
    require_extra("vla", "PIL")
    import transformers
    from transformers import AutoConfig, AutoProcessor

    fix = f"Set {key} to one that transformers loads without remote code."
    with _loading(f"{folder} as a vision-language model", fix), quiet():
        model, report = getattr(transformers, auto).from_pretrained(
            folder,
            config=AutoConfig.from_pretrained(folder, trust_remote_code=False),
            dtype=dtype,
            output_loading_info=True,
            ignore_mismatched_sizes=True,  # They are refused below, by name.
            **_SAFELY,
        )
        processor = AutoProcessor.from_pretrained(folder, trust_remote_code=False)
    for kind in ("missing", "unexpected", "mismatched"):
        if names := sorted(map(str, report[f"{kind}_keys"])):
            raise HoneError(f"{folder} has {kind} weights: {', '.join(names[:8])}. Restore it.")
    return model.eval(), processor


def causal_lm(folder: Path, key: str) -> tuple[Any, Any]:
    """The chat model that the setting `key` names, in its stored precision, and its tokenizer."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    fix = f"Set {key} to a chat model that transformers loads without remote code."
    with _loading(f"{folder} as a language model", fix), quiet(), torch.random.fork_rng([]):
        options = {"dtype": "auto", "output_loading_info": True, **_SAFELY}
        loaded: Any = AutoModelForCausalLM.from_pretrained(folder, **options)
        model, report = loaded
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    if missing := sorted(report["missing_keys"]):
        raise HoneError(f"{folder} has missing weights: {', '.join(missing[:8])}. {fix}")
    if not tokenizer.chat_template:
        raise HoneError(f"{folder} has no chat template. {fix}")
    return model.eval(), tokenizer


def load_model(
    source: str, revision: str | None, processor: str = "preprocessor_config.json"
) -> tuple[Any, dict[str, Any]]:
    """The model, and the settings in its file `processor`."""
    from transformers import AutoModel

    folder = locate(source, revision)
    settings = read_mapping(folder / processor)
    fix = "Give one that transformers knows, with safetensors weights."
    with _loading(f"the image model {source}", fix), torch.random.fork_rng([]):
        options = {"dtype": torch.float32, "output_loading_info": True, **_SAFELY}
        with quiet():  # It would list a classifier's head, which is not needed.
            model, report = AutoModel.from_pretrained(folder, **options)
    if missing := sorted(key for key in report["missing_keys"] if "pooler" not in key):
        raise HoneError(f"{folder} has missing weights: {', '.join(missing[:8])}. Restore it.")
    return getattr(model, "vision_model", model), settings


def load_text_model(source: str, dtype: torch.dtype) -> tuple[Any, Any]:
    """A BERT-like encoder, and its tokenizer."""
    from transformers import AutoModel, AutoTokenizer

    folder = locate(source)
    fix = "Give one that transformers knows, with safetensors weights."
    with _loading(f"the text model {source}", fix), torch.random.fork_rng([]), quiet():
        model = AutoModel.from_pretrained(folder, dtype=dtype, **_SAFELY)
        return model.eval(), AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


def fastest_dtype(device: torch.device) -> torch.dtype:
    """For a frozen model: bfloat16, unless a processor would have to emulate it."""
    is_native = device.type != "cpu" or torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if is_native else torch.float32


class PixelNormalizer(nn.Module):
    """Standardises pixels [B, 3, H, W] from 0 to 255, by the settings that `load_model` gives."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        values = torch.tensor([settings.get(key, [0.5] * 3) for key in ("image_mean", "image_std")])
        self.statistics = nn.Buffer(255 * values[..., None, None], persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        return (pixels - self.statistics[0]) / self.statistics[1]


@contextmanager
def _loading(what: str, fix: str) -> Iterator[None]:
    from transformers.utils import logging

    logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, ImportError, RuntimeError, SafetensorError) as error:
        cause = " ".join(str(error).split())[:300]
        raise HoneError(f"Cannot load {what}: {cause}\n{fix}") from error


def untile(processor: Any, config: Any, size: int | None, key: str) -> dict[str, Any]:
    """Have `processor` give each image as one tile of `size`. Returns what to call it with."""
    if config.model_type not in TILED:
        return {}
    size, step = size or config.vision_config.image_size, config.vision_config.patch_size
    if size % (step := step * config.scale_factor):
        raise HoneError(f"{key} must be a multiple of {step}, not {size}.")
    processor.image_seq_len, edge = (size // step) ** 2, {"longest_edge": size}
    return {"do_image_splitting": False, "size": edge, "max_image_size": edge}


def special_token_escaper(tokenizer: Any) -> Callable[[str], str]:
    """A function that breaks up special tokens, such as <image>, so that they stay plain text."""
    return functools.partial(_escape, sorted(tokenizer.get_added_vocab(), key=len, reverse=True))


def _escape(special: Sequence[str], text: str) -> str:
    for token in special:
        text = text.replace(token, f"{token[0]} {token[1:]}" if token.strip()[1:] else token)
    return text


@contextmanager
def quiet() -> Iterator[None]:
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(level)
