"""What OpenVLA and OpenVLA-OFT share: loading, preprocessing, statistics and export."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import torch
from torch import Tensor

from vla.config import Positive
from vla.errors import HoneError
from vla.families.embodiment import GripperConvention
from vla.families.family import Family, FamilyConfig
from vla.families.normalizer import Mode, Normalizer
from vla.families.openvla import layout
from vla.families.openvla.heads import ActionTokens
from vla.families.openvla.images import ImageConfig
from vla.families.openvla.model import Prismatic
from vla.families.padding import padded
from vla.files import write_json
from vla.heads.head import Head
from vla.observation import Observation
from vla.policy import Tensors, moved
from vla.pretrained.source import absolute_source, copy_settings, locate, read_mapping
from vla.pretrained.weights import empty, load_into, merged, read_weights, write_weights
from vla.spec import Spec

_OUTPUT_LAYER = "language_model.lm_head.weight"
_SHARD_BYTES = 5e9
_TEMPLATE = "In: What action should the robot take to {}?\nOut:"
_SPECIAL = ("<s>", "</s>", "\N{LOWER ONE EIGHTH BLOCK}")
"""Start, stop, and the space that came between the prompt and the action in training."""


@dataclass(kw_only=True)
class PrismaticConfig(FamilyConfig):
    of_model = (*FamilyConfig.of_model, "images")

    unnorm_key: str | None = None
    """The dataset whose statistics to use, where there are several, or a name for fresh ones."""
    adapter: str | None = None
    """A LoRA adapter that `source` does not hold yet, to be merged in: a Hub name or a folder."""
    images: ImageConfig = field(default_factory=ImageConfig)
    freeze_vision: bool = False
    """Freeze the vision towers and projector under any tuning, so that their output is cached."""
    prompt_length: Annotated[int, Positive] = 96
    """The most tokens in a prompt. Those that a batch does not use cost nothing."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.adapter = self.adapter and absolute_source(self.adapter)

    def fetch(self) -> list[str]:
        model = str(locate(self.source, self.revision, layout.FILES))
        return [model, str(layout.locate_adapter(self.adapter))] if self.adapter else [model]


class PromptTokenizer:
    """It reads tokenizer.json as it stands, which no version of transformers can then alter."""

    def __init__(self, folder: Path, length: int) -> None:
        from tokenizers import Tokenizer

        file, self._length = folder / "tokenizer.json", length
        try:
            self._tokenizer = Tokenizer.from_file(str(file))
        except Exception as error:  # The library has no narrower one.
            raise HoneError(f"Cannot read {file} ({error}). Download it again.") from error
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        ids = [id for token in _SPECIAL if (id := self._tokenizer.token_to_id(token)) is not None]
        if len(ids) < len(_SPECIAL):
            raise HoneError(f"{file} is not Llama 2's tokenizer. Download it again.")
        self._start, self.stop, self._space = ids

    def __call__(self, instructions: Sequence[str]) -> Tensors:
        """The "words", and which are "present", as `padded` gives them."""
        rows = {instruction: self._row(instruction) for instruction in set(instructions)}
        words, present = padded([rows[instruction] for instruction in instructions], self._length)
        return {"words": words, "present": present}

    def _row(self, instruction: str) -> list[int]:
        text = _TEMPLATE.format(instruction.lower()).encode(errors="replace").decode()
        words = self._tokenizer.encode(text, add_special_tokens=False).ids
        if (needed := len(words) + 2) > self._length:
            raise HoneError(
                f"The prompt for {instruction[:60]!r} has {needed} tokens. Shorten the "
                f"instruction, or raise policy.prompt_length from {self._length}."
            )
        return [self._start, *words, self._space]


class PrismaticPolicy(Family):
    """A subclass calls `normalize` and then `load`, and makes its head."""

    config: PrismaticConfig
    head: Head

    def __init__(self, config: PrismaticConfig, spec: Spec) -> None:
        super().__init__(config, spec, layout.FILES)
        self.architecture = layout.read_architecture(self.folder)
        self.prompter = PromptTokenizer(self.folder, config.prompt_length)
        self.width = self.architecture.text.hidden_size
        self.frozen_vision = config.freeze_vision or config.tuning.mode == "frozen"

    def normalize(self, mode: Mode, *, state: bool) -> None:
        config, spec = self.config, self.spec.action
        normalizers = {"action": Normalizer(len(spec.names), mode, clip=True)}
        if state:
            normalizers["proprio"] = Normalizer(len(self.state_columns), mode, clip=True)
        # With end-effector control, upstream's gripper is 0 or 1, and is not normalised.
        binary = spec.space == "end_effector" and spec.gripper.startswith("high")
        self._published: dict[str, Any] = {}
        if config.statistics == "published":
            self._published, key = layout.read_statistics(self.folder, config.unnorm_key)
            for name, normalizer in normalizers.items():
                normalizer.load(self._published[key].get(name), f"{key}.{name} of {config.source}")
        else:
            normalizers["action"].mask[spec.gripper_columns] = not binary
        gripper = GripperConvention(closed=0, open=1, binary=True) if binary else None
        self.set_embodiment(normalizers.get("proprio"), normalizers["action"], gripper=gripper)

    def read_beside(self, part: str) -> Tensors:
        """The weights of `part`, if the safetensors hold it beside the model."""
        weights, start = read_weights(self.folder), f"{part}."
        return {k.removeprefix(start): t for k, t in weights.items() if k.startswith(start)}

    def load(self, beside: Sequence[str] = ()) -> None:
        """Strictly, except for the parts `beside` the model, and RLinf's value head."""
        config, tuning, others = self.config, self.config.tuning, (*beside, "value_head")
        weights = read_weights(self.folder)
        if config.adapter:
            layout.merge_adapter(weights, config.adapter, tuning.precision)
        weights = {name: t for name, t in weights.items() if name.partition(".")[0] not in others}
        with empty():
            self.model = model = Prismatic(self.architecture)
        load_into(model, weights, config.source)
        for tower in model.towers:
            tower.prune()
        kept = model.state_dict().keys()
        self._pruned = {name: t.clone() for name, t in weights.items() if name not in kept}
        del weights  # Or the merged ones would stay in memory beside their copies.

        for part in (model.vision_backbone, model.projector):
            (tuning.freeze if self.frozen_vision else tuning.tune)(part)
        tuning.tune(model.llama)
        tuning.freeze(model.language_model["lm_head"])
        tuning.wrap([*model.towers[0].blocks, *model.towers[1].blocks, *model.llama.layers])

    def token_head(self) -> ActionTokens:
        words = self.model.language_model["lm_head"]
        head = ActionTokens(words, self.architecture.action_ids, self.config.temperature)
        # At an adapter's learning rate, whole rows would move the logits far more than it does.
        head.rows.requires_grad_(self.config.tuning.mode != "lora")
        return head

    def prepare(self, frames: Tensor) -> Tensor:
        return self.config.images.prepare(frames, self.architecture.pixels)

    @torch.no_grad()
    def encode(self, observation: Observation) -> Tensors:
        observation = self.default_instruction(observation)
        images = [self.prepare(observation.images[name]) for name in self.cameras.values()]
        encoded = moved(self.prompter(observation.instructions), self.device)
        encoded |= {"state": observation.state, "images": torch.stack(images, 1)}
        if self.frozen_vision:
            with self.autocast():
                encoded["patches"] = self.model.embed_images(encoded.pop("images"))
        return encoded

    def patches(self, encoded: Tensors) -> Tensor:
        if self.frozen_vision:
            return encoded["patches"]
        return self.model.embed_images(encoded["images"])

    def autocast(self) -> torch.autocast:
        return self.config.tuning.autocast(self.device)

    def weights(self) -> Tensors:
        """All that an export's safetensors hold."""
        weights = merged(self.model) | self._pruned
        if isinstance(self.head, ActionTokens):
            weights[_OUTPUT_LAYER] = self.head.output_layer()
        return weights

    def write(self, folder: Path) -> None:
        statistics = self._published or {self.config.unnorm_key or "hone": self._fresh()}
        config = read_mapping(self.folder / layout.CONFIG) | {"norm_stats": statistics}
        copy_settings(self.folder, folder)
        write_json(folder / layout.CONFIG, config)
        write_json(folder / layout.STATISTICS, statistics)
        write_weights(folder, self.weights(), _SHARD_BYTES)

    def _fresh(self) -> dict[str, Any]:
        action, state = self.embodiment.action, self.embodiment.state
        entry: dict[str, Any] = {"action": action.statistics() | {"mask": action.mask.tolist()}}
        return entry if state is None else entry | {"proprio": state.statistics()}
