"""What transformers saves for PI0ForConditionalGeneration and PI05, and for their processors."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from vla.config import Positive
from vla.errors import HoneError
from vla.families.family import Family
from vla.families.normalizer import Normalizer
from vla.families.pi.images import Resize
from vla.families.pi.layout import FixedSlotLayout, PiSettings, pick
from vla.files import write_json
from vla.pretrained.source import copy_settings, read_mapping

_PROCESSOR = "processor_config.json"
_NAMES = ("mean", "std", "q01", "q99")


@dataclass
class _TransformersConfig:
    vlm_config: dict[str, Any]
    dit_config: dict[str, Any] = field(default_factory=dict)
    chunk_size: Annotated[int, Positive] = 50
    num_inference_steps: Annotated[int, Positive] = 10
    min_period: Annotated[float, Positive] = 4e-3
    max_period: Annotated[float, Positive] = 4.0


@dataclass
class _Tower:
    num_attention_heads: Annotated[int, Positive] = 16
    num_key_value_heads: Annotated[int, Positive] = 1
    image_size: Annotated[int, Positive] = 224
    patch_size: Annotated[int, Positive] = 14
    hidden_act: Literal["gelu_pytorch_tanh"] = "gelu_pytorch_tanh"
    rms_norm_eps: float = 1e-6
    layer_norm_eps: float = 1e-6
    rope_parameters: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        usual = {"rope_theta": 10_000, "rope_type": "default"}
        epsilons = {self.rms_norm_eps, self.layer_norm_eps}
        if epsilons != {1e-6} or usual | self.rope_parameters != usual:
            raise HoneError("Its rope_parameters or its norms' eps are not those of PaliGemma.")


@dataclass
class _Images:
    size: dict[str, Any] = field(default_factory=dict)
    resample: Literal[3] = 3
    """Bicubic."""
    do_normalize: Literal[True] = True
    image_mean: tuple[float, ...] = (0.5,)
    image_std: tuple[float, ...] = (0.5,)

    def __post_init__(self) -> None:
        if {*self.image_mean, *self.image_std} != {0.5}:
            raise HoneError("Its image_mean and image_std must be 0.5, as PaliGemma's are.")


class PiTransformersLayout(FixedSlotLayout):
    def __init__(self, folder: Path, config: dict[str, Any]) -> None:
        self._folder, self._config, file = folder, config, folder / "config.json"
        parsed = pick(_TransformersConfig, config, file)
        vlm = parsed.vlm_config
        self._vision, language, _ = (
            pick(_Tower, part or {}, file)
            for part in (vlm.get("vision_config"), vlm.get("text_config"), parsed.dit_config)
        )
        self._processor = _read_if_there(folder / _PROCESSOR)
        self._images = self._processor.get("image_processor") or _read_if_there(
            folder / "preprocessor_config.json"
        )
        size = pick(_Images, self._images, folder / _PROCESSOR).size
        resize: Resize = "corner" if size.get("max_height") else "stretch"
        self.settings = PiSettings(
            "transformers",
            resize,
            parsed.chunk_size,
            steps=parsed.num_inference_steps,
            vision_heads=self._vision.num_attention_heads,
            kv_heads=language.num_key_value_heads,
            periods=(parsed.min_period, parsed.max_period),
        )

    def normalizer(
        self, kind: Literal["state", "actions"], size: int, *, pi05: bool, published: bool
    ) -> Normalizer:
        statistics = {name: self._processor.get(f"{kind}_{name}") for name in _NAMES}
        quantiles = pi05 and not (published and None in (statistics["q01"], statistics["q99"]))
        normalizer = Normalizer(size, "quantile" if quantiles else "mean_std")
        if published:
            normalizer.load(statistics, f"{kind!r} in {self._folder / _PROCESSOR}")
        return normalizer

    def write(self, folder: Path, policy: Family, steps: int) -> None:
        copy_settings(self._folder, folder)
        sizes = {"chunk_size": policy.horizon, "num_inference_steps": steps}
        write_json(folder / "config.json", self._config | sizes)
        pi05, side = self._config.get("model_type") == "pi05", self._vision.image_size
        paligemmas = {
            "image_processor_type": "SiglipImageProcessor",
            "image_seq_length": (side // self._vision.patch_size) ** 2,
            "size": {"height": side, "width": side},
        }
        processor = self._processor | {
            "processor_class": "PI05Processor" if pi05 else "PI0Processor",
            "image_processor": self._images or paligemmas,
            "chunk_size": policy.horizon,
            "max_state_dim": policy.noise_shape[-1],
        }
        parts = {"state": policy.embodiment.state, "actions": policy.embodiment.action}
        for kind, part in parts.items():
            known = part.statistics() if part is not None else {}
            names = _NAMES if pi05 else _NAMES[:2]
            processor |= {f"{kind}_{name}": known[name] for name in names if name in known}
        write_json(folder / _PROCESSOR, processor)


def _read_if_there(file: Path) -> dict[str, Any]:
    return read_mapping(file) if file.exists() else {}
