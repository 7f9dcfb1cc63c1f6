"""All but the weights of a GR00T checkpoint, from LeRobot's layout or NVIDIA's, and to LeRobot's.

LeRobot's does not hold the architecture. That is in NVIDIA's layout of the base that it names.
"""

from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from vla.config import build
from vla.errors import HoneError, suggest
from vla.families.embodiment import GripperConvention
from vla.families.family import Family
from vla.families.groot.settings import Count, Geometry, Packing, known, read_architecture
from vla.families.groot.statistics import FRESH, Groups, Range, grouped
from vla.families.groot.steps import DECODE, ENCODE, PACK, TAGS, UNPACK, nvidia_steps, saved_steps
from vla.families.lerobot.layout import (
    ABSOLUTE,
    ACTION,
    POST,
    PRE,
    RELATIVE,
    RENAME,
    STATE,
    Feature,
    Step,
    camera_names,
    find,
    locate_settings,
    new_step,
    relative_mask,
)
from vla.files import write_json
from vla.pretrained.source import read_mapping
from vla.pretrained.weights import read_file, write_file

if TYPE_CHECKING:
    from vla.families.groot.config import GrootConfig

_IMAGES = "observation.images."
_LIBERO, _LIBERO_CHUNK = "libero_sim", 8
"""NVIDIA's LIBERO checkpoints execute that many actions, and give a gripper from 0 to 1."""


@dataclass
class _PolicySettings:
    """Of LeRobot's config.json."""

    base_model_path: str = "nvidia/GR00T-N1.7-3B"
    chunk_size: Count = 40
    n_action_steps: Count = 40
    num_inference_timesteps: Count | None = None
    action_decode_transform: str | None = "auto"
    input_features: dict[str, Feature] = field(default_factory=dict)


class GrootLayout:
    """A family calls `attach` for its cameras and embodiment, and exports by `write`."""

    def __init__(self, folder: Path, config: "GrootConfig") -> None:
        self.folder, self._fresh = folder, config.statistics == "fresh"
        given = read_mapping(path := folder / "config.json")
        self._from_lerobot = "type" in given
        if self._from_lerobot:
            _require_n17(given, path)
            self._config = given | ({"base_model_path": config.base} if config.base else {})
            self._policy = known(_PolicySettings, self._config, str(path))
            self.base = _located(self._policy.base_model_path, "the base model", "base")
            self.architecture, self._steps = read_architecture(self.base), saved_steps(folder)
        else:
            self.base, self.architecture = folder, read_architecture(folder)
            tag, horizon = config.embodiment_tag, self.architecture.action_horizon
            self._steps = nvidia_steps(folder, self.architecture, tag, fresh=self._fresh)
            self._config = {"type": "groot", "base_model_path": config.base or config.source}
            self._policy = _PolicySettings(chunk_size=horizon, n_action_steps=horizon)
        encode = self._settings(ENCODE)
        encode["model_name"] = config.vlm or encode.get("model_name", self.architecture.model_name)
        self.vlm = _located(str(encode["model_name"]), "the Qwen3-VL", "vlm")
        self.geometry = known(Geometry, encode, f"{folder}: {ENCODE}")
        self.packing = packing = known(Packing, self._settings(PACK), f"{folder}: {PACK}")
        self.tag = config.embodiment_tag or packing.embodiment_tag
        self.index = self._embodiment_index()
        """Of the embodiment's layers in the weights."""
        trained = min(packing.valid_action_horizon, self._policy.chunk_size)
        self.horizon = min(trained, self.architecture.action_horizon)
        self.executed = self._policy.n_action_steps
        if self.tag == _LIBERO and self._step(DECODE) and not self._fresh:
            self.executed = min(self.executed, _LIBERO_CHUNK)
        self.steps = (
            self._policy.num_inference_timesteps or self.architecture.num_inference_timesteps
        )
        self.repeats = 1 if self._fresh else packing.video_horizon or 1
        """How many times each frame is shown. LeRobot fills a base model's history so."""

    def attach(self, family: Family) -> None:
        """Give `family` its cameras and its embodiment."""
        self._attach_cameras(family)
        clip, unpack = self.packing.clip_outliers, self._step(UNPACK) and not self._fresh
        confine = not unpack or bool(self._settings(UNPACK).get("clip_normalized_action"))
        self._state = Range(len(family.state_columns), clip=clip)
        self._action = Range(family.spec.action_size, clip=clip, confine=confine)
        if self._fresh:
            family.set_embodiment(self._state, self._action)
            return
        anchors, gripper = self._load_statistics()
        if any(anchor is not None and anchor >= self._state.size for anchor in anchors):
            raise HoneError(
                f"The actions of {self.folder} are measured from its state, which has only "
                f"{self._state.size} dimensions here. Name more fields in policy.state."
            )
        robot = family.spec.action
        if self._libero and (robot.gripper_columns != gripper or robot.gripper == "unknown"):
            raise HoneError(
                f"{self.folder} has LIBERO's action_decode_transform, which needs one gripper, of "
                f"a known sense, in its own place. This robot's is {robot.gripper}. {FRESH}"
            )
        columns = [None if at is None else family.state_columns[at] for at in anchors]
        family.set_embodiment(
            self._state,
            self._action,
            gripper=GripperConvention(0.0, 1.0, binary=True) if self._libero else None,
            anchors=columns if any(at is not None for at in anchors) else (),
        )

    def write(self, target: Path, family: Family, steps: int) -> None:
        """LeRobot's layout, as `family` now is."""
        pipelines, size = deepcopy(self._steps), family.spec.action_size
        if self._fresh or family.config.relative_to:
            self._regroup(pipelines, family)
        cameras = {camera.name: camera for camera in family.spec.cameras}
        inputs: dict[str, Any] = {STATE: {"type": "STATE", "shape": [self._state.size]}}
        for slot, name in family.cameras.items():
            shape = [3, cameras[name].height, cameras[name].width]
            inputs[self._cameras[slot]] = {"type": "VISUAL", "shape": shape}
        statistics = {
            f"{feature}.{name}": torch.tensor(values)
            for feature, normalizer in ((STATE, self._state), (ACTION, self._action))
            for name, values in normalizer.statistics().items()
        }
        changes: dict[str, dict[str, Any]] = {
            PACK: {"embodiment_tag": self.tag, "video_horizon": self.repeats},
            DECODE: {"env_action_dim": size},
        }
        changes[PACK]["embodiment_mapping"] = self.packing.embodiment_mapping | {
            self.tag: self.index
        }
        if self._fresh:
            changes[RENAME] = {"rename_map": {}}
            changes[PACK]["normalize_min_max"] = True
            changes[PACK]["video_modality_keys"] = [
                self._cameras[slot].removeprefix(_IMAGES) for slot in family.cameras
            ]
        for file, pipeline in pipelines.items():
            for index, step in enumerate(pipeline):
                step["config"] |= changes.get(name := step["registry_name"], {})
                if name in (PACK, UNPACK):
                    step["state_file"] = f"{file}_step_{index}_{name}.safetensors"
                    write_file(target / step["state_file"], statistics, {"format": "pt"})
            write_json(target / f"{file}.json", {"name": file, "steps": pipeline})
        config = {
            "input_features": inputs,
            "output_features": {ACTION: {"type": "ACTION", "shape": [size]}},
            "embodiment_tag": self.tag,
            "chunk_size": self.horizon,
            "n_action_steps": family.chunk,
            "num_inference_timesteps": steps,
            "use_relative_actions": bool(family.embodiment.anchors),
            "action_decode_transform": "libero" if self._libero else "none",
            "dtype": "float32",  # Any other would round what was learned.
            "use_bf16": family.config.tuning.precision == torch.bfloat16,
        }
        write_json(target / "config.json", self._config | config)

    @property
    def _libero(self) -> bool:
        """Whether the gripper is LIBERO's. Without groups, that needs 7 dimensions."""
        if self._fresh or (self._step(UNPACK) and self._action.size < 7):
            return False
        name = str(self._policy.action_decode_transform).lower()
        return name == "libero" or (name == "auto" and self.tag == _LIBERO)

    def _step(self, name: str) -> Step | None:
        return find([*self._steps[PRE], *self._steps[POST]], name)

    def _settings(self, name: str) -> dict[str, Any]:
        return (self._step(name) or {}).get("config", {})

    def _embodiment_index(self) -> int:
        own, mapping = self.packing.embodiment_tag, self.packing.embodiment_mapping
        if self._from_lerobot and self.tag == own:
            return (mapping or TAGS).get(own, 0)  # LeRobot trains a tag that it does not know so.
        if self.tag != own and not self._fresh:
            raise HoneError(
                f"{self.folder} has statistics only for the embodiment_tag {own!r}. Unset "
                "policy.embodiment_tag, or set policy.statistics=fresh and imitate."
            )
        if self.tag not in (mapping := TAGS | mapping):
            advice = suggest(self.tag, list(mapping))
            raise HoneError(f"{self.folder} has no embodiment_tag {self.tag!r}. {advice}")
        return mapping[self.tag]

    def _attach_cameras(self, family: Family) -> None:
        """GR00T takes any number, so with fresh statistics they are the robot's."""
        renames = self._settings(RENAME).get("rename_map", {})
        renames = build(dict[str, str], renames, f"{self.folder}: rename_map")
        if self._fresh:
            names = {*(camera.name for camera in family.spec.rgb_cameras), *family.config.cameras}
            features, renames = [_IMAGES + name for name in sorted(names)], {}
        else:
            inputs = self._policy.input_features
            have = sorted(key for key, feature in inputs.items() if feature.type == "VISUAL")
            features = [_IMAGES + key for key in self.packing.video_modality_keys or ()]
            if have not in ([], [f"{_IMAGES}camera"]):  # That is LeRobot's placeholder.
                alias = {f"{_IMAGES}wrist_image": f"{_IMAGES}image2"}  # LeRobot's, for LIBERO.
                features = [key if key in have else alias.get(key, key) for key in features]
                features = [key for key in features if key in have]
            features = features or have
        if not features:
            whose = "This robot" if self._fresh else str(self.folder)
            raise HoneError(f"{whose} has no RGB camera, and GR00T needs one. Add it.")
        self._cameras = camera_names(dict.fromkeys(features, Feature("VISUAL", ())), renames)
        """A short name for each of the model's cameras -> its feature, in the model's order."""
        family.attach_cameras(list(self._cameras), optional=self._cameras if self._fresh else ())

    def _load_statistics(self) -> tuple[list[int | None], list[int]]:
        """Returns the anchors among the model's state, and where LIBERO's gripper would be."""
        where, size = str(self.folder), self._action.size
        if not all(self._settings(s).get("normalize_min_max", True) for s in (PACK, UNPACK)):
            raise HoneError(f"{where} turns normalize_min_max off, which Hone cannot. {FRESH}")
        anchors: list[int | None] = [None] * size
        groups = known(Groups, self._settings(DECODE), f"{where}: {DECODE}")
        if self._step(DECODE):
            ends, anchors, owners = groups.action_ends(self.horizon, where)
            kept = build(int, self._settings(DECODE).get("env_action_dim", 0), where) or None
            self._action.load_ends(ends[..., :kept], f"{ACTION} of {where}")
            gripper = [at for at, owner in enumerate(owners) if owner == "gripper"]
        else:
            self._action.load(self._stored(UNPACK, ACTION), f"{ACTION} of {where}")
            gripper = [size - 1]
        if self._from_lerobot:
            self._state.load(self._stored(PACK, STATE), f"{STATE} of {where}")
        else:
            ends = torch.cat(list(groups.state_ends(where).values()), -1)
            self._state.load_ends(ends, f"{STATE} of {where}")
        if mask := relative_mask(self._settings(RELATIVE), size):
            anchors = [at if on else None for at, on in enumerate(mask)]
        return anchors[:size], gripper

    def _stored(self, step: str, feature: str) -> dict[str, Tensor]:
        """Its ends. LeRobot does not read the other statistics."""
        file = (self._step(step) or {}).get("state_file")
        stored = read_file(self.folder / Path(str(file)).name) if file else {}
        return {end: stored[key] for end in ("min", "max") if (key := f"{feature}.{end}") in stored}

    def _regroup(self, pipelines: dict[str, list[Step]], family: Family) -> None:
        """Put the statistics and the anchors of `family` in place of the checkpoint's."""
        columns, anchors = family.state_columns, family.embodiment.anchors
        if not set(anchors) <= {None, *columns}:
            raise HoneError(
                "LeRobot measures relative actions from the state that the model reads. To "
                f"export, train with {family.config.relative_to} in policy.state."
            )
        places = [None if at is None else columns.index(at) for at in anchors]
        groups = asdict(grouped(self._state, self._action, places, self.horizon))
        replaced = (RELATIVE, ABSOLUTE, DECODE, UNPACK)
        for pipeline in pipelines.values():
            pipeline[:] = [step for step in pipeline if step["registry_name"] not in replaced]
        pipelines[POST].insert(0, new_step(DECODE, **groups))
        del groups["use_relative_action"]
        next(step for step in pipelines[PRE] if step["registry_name"] == PACK)["config"] |= groups


def _require_n17(config: dict[str, Any], path: Path) -> None:
    if config["type"] != "groot":
        raise HoneError(
            f"{path} has the type {config['type']!r}, not 'groot'. Choose its family with policy=, "
            "or run it as a black box with policy=lerobot."
        )
    if (
        config.get("tokenizer_assets_repo")
        or "gr00t-n1.5" in str(config.get("base_model_path")).lower()
    ):
        raise HoneError(
            f"{path.parent} holds GR00T N1.5, and policy=groot runs only N1.7. Run it with "
            "policy=lerobot, and a policy.python that has LeRobot 0.5.1."
        )
    if (path.parent / "adapter_config.json").exists():
        raise HoneError(f"{path.parent} holds a PEFT adapter. Merge it, and save the whole policy.")


def _located(name: str, what: str, key: str) -> Path:
    try:
        return locate_settings(name)
    except HoneError as error:
        raise HoneError(f"{error} It is {what}, which policy.{key} can name.") from error
