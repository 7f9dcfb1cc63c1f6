"""LeRobot's checkpoints of π0 and π0.5, such as lerobot/pi0_base and those tuned from it."""

from collections.abc import MutableMapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from torch import Tensor

from vla.config import Positive
from vla.errors import HoneError
from vla.families.family import Family
from vla.families.lerobot import layout as saved
from vla.families.lerobot.layout import PRE, TOKENIZER, UNNORMALIZE, new_step
from vla.families.pi.layout import PALIGEMMA, PiLayout, PiSettings, pick

_TEXT_STEPS = {
    "pi0": "pi0_new_line_processor",
    "pi05": "pi05_prepare_state_tokenizer_processor_step",
}


@dataclass
class _LeRobotConfig:
    type: Literal["pi0", "pi05"]
    chunk_size: Annotated[int, Positive] = 50
    n_action_steps: Annotated[int, Positive] = 50
    num_inference_steps: Annotated[int, Positive] = 10
    tokenizer_max_length: Annotated[int | None, Positive] = None
    min_period: Annotated[float, Positive] = 4e-3
    max_period: Annotated[float, Positive] = 4.0


class PiLeRobotLayout(PiLayout):
    def __init__(
        self,
        folder: Path,
        config: dict[str, Any],
        weights: MutableMapping[str, Tensor],
        key: str | None,
    ) -> None:
        if config["type"] not in tuple(_TEXT_STEPS):
            raise HoneError(f"{folder} holds LeRobot's {config['type']!r}. Use policy=lerobot.")
        if "resize_imgs_with_padding" in config:
            raise HoneError(
                f"{folder} is from LeRobot's first port of π0, which LeRobot 0.4 replaced. Start "
                "from lerobot/pi0_base, or from a checkpoint tuned from it."
            )
        for name in ("use_visual_memory", "use_proprioceptive_memory"):
            if config.get(name):
                raise HoneError(f"{folder} has {name}, but Hone's π0.5 sees only the present.")
        parsed = pick(_LeRobotConfig, config, folder / "config.json")
        length = parsed.tokenizer_max_length or (200 if parsed.type == "pi05" else 48)
        text = {"max_length": length, "padding": "max_length", "padding_side": "right"}
        steps = [
            new_step(_TEXT_STEPS[parsed.type]),
            new_step(TOKENIZER, tokenizer_name=PALIGEMMA, **text),
        ]
        if parsed.type == "pi05" and not (folder / f"{PRE}.json").exists():
            raise HoneError(f"{folder} has no {PRE}.json. Give the model's whole folder.")
        self._saved, self._key = saved.LeRobotLayout(folder, weights, steps), key
        self.settings = PiSettings(
            "lerobot",
            "lerobot",
            parsed.chunk_size,
            # LeRobot 0.4 padded the state. Only a config from 0.5.1 on shows that it is later.
            prompt_state="binned" if "use_relative_actions" in config else None,
            executed=parsed.n_action_steps,
            steps=parsed.num_inference_steps,
            max_tokens=length,
            periods=(parsed.min_period, parsed.max_period),
        )

    def attach(self, policy: Family, *, pi05: bool, reads_state: bool) -> None:
        # Said first, because a base model also lists more cameras than most robots have.
        stored = (self._saved.step(UNNORMALIZE) or {}).get("state_file")
        if policy.config.statistics == "published" and not stored:
            raise HoneError(
                f"{policy.config.source} has no statistics, so it fits no robot yet. Set "
                "policy.statistics=fresh and imitate, or give a tuned checkpoint as policy.source."
            )
        self._saved.attach(policy, self._key)

    def write(self, folder: Path, policy: Family, steps: int) -> None:
        self._saved.write(folder, policy, chunk_size=policy.horizon, num_inference_steps=steps)

    def tokenizer(self) -> Path:
        return self._saved.tokenizer()
