"""The part of a SmolVLA checkpoint's config.json that decides what it computes."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated

from vla.config import NonNegative, Positive, build
from vla.errors import HoneError
from vla.pretrained.source import read_mapping

Count = Annotated[int, Positive]


@dataclass
class SmolVLASettings:
    """Under LeRobot's names and with its defaults, since older files leave some out."""

    vlm_model_name: str = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"
    chunk_size: Count = 50
    n_action_steps: Count = 50
    num_steps: Count = 10
    max_state_dim: Count = 32
    max_action_dim: Count = 32
    resize_imgs_with_padding: tuple[Count, Count] | None = (512, 512)
    """Width and height."""
    empty_cameras: Annotated[int, NonNegative] = 0
    add_image_special_tokens: bool = False
    tokenizer_max_length: Count = 48
    attention_mode: str = "cross_attn"
    num_vlm_layers: int = 16
    """How many of the language model's first layers are kept. With 0 or less, all."""
    num_expert_layers: int = -1
    """With 0 or less, one for each of the language model's."""
    self_attn_every_n_layers: int = 2
    expert_width_multiplier: Annotated[float, Positive] = 0.75
    min_period: Annotated[float, Positive] = 4e-3
    max_period: Annotated[float, Positive] = 4.0

    def crosses(self, layer: int) -> bool:
        """Whether the expert attends to the prefix alone there, and not to its own actions too."""
        every = self.self_attn_every_n_layers
        return "cross" in self.attention_mode and not (every > 0 and layer % every == 0)


def read_settings(folder: Path) -> SmolVLASettings:
    config = read_mapping(path := folder / "config.json")
    if (kind := config.get("type")) != "smolvla":
        raise HoneError(
            f"{path} has the type {kind!r}, not 'smolvla'. Choose its family with policy=, or run "
            "it as a black box with policy=lerobot."
        )
    if (folder / "adapter_config.json").exists():
        raise HoneError(f"{folder} holds a PEFT adapter. Merge it, and save the whole policy.")
    for key in ("adapt_to_pi_aloha", "use_delta_joint_actions_aloha"):
        if config.get(key):
            raise HoneError(f"{path} sets {key}, which Hone lacks. Run it with policy=lerobot.")
    given = {f.name: config[f.name] for f in fields(SmolVLASettings) if f.name in config}
    return build(SmolVLASettings, given, str(path))
