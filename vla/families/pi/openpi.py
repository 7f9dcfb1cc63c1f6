"""openpi's PyTorch checkpoints, and RLinf's: weights, norm_stats.json and perhaps config.json."""

import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from vla.config import Positive
from vla.errors import HoneError, suggest
from vla.families.family import Family
from vla.families.normalizer import Normalizer
from vla.families.pi.layout import FixedSlotLayout, PiSettings, pick
from vla.files import write_json
from vla.pretrained.source import read_mapping

_STATISTICS = "norm_stats.json"
_FRESH_KEY = "hone"
_EPSILON = 1e-6


@dataclass
class _OpenpiConfig:
    action_horizon: Annotated[int | None, Positive] = None
    max_token_len: Annotated[int | None, Positive] = None
    discrete_state_input: bool | None = None


@dataclass
class _Statistics:
    norm_stats: dict[str, dict[str, Any]] = field(default_factory=dict)


class OpenpiLayout(FixedSlotLayout):
    def __init__(self, folder: Path, config: dict[str, Any], key: str | None) -> None:
        self._folder, self._config, self._key = folder, config, key
        parsed = pick(_OpenpiConfig, config, folder / "config.json")
        binned = parsed.discrete_state_input
        self.settings = PiSettings(
            "openpi",
            "openpi",
            parsed.action_horizon,
            prompt_state=None if binned is None else "binned" if binned else "none",
            max_tokens=parsed.max_token_len,
        )

    def normalizer(
        self, kind: Literal["state", "actions"], size: int, *, pi05: bool, published: bool
    ) -> Normalizer:
        normalizer = Normalizer(size, "quantile" if pi05 else "mean_std", _EPSILON)
        if published:
            file = self._chosen()[1]
            statistics = pick(_Statistics, read_mapping(file), file).norm_stats.get(kind, {})
            normalizer.load(_unpadded(statistics, size), f"{kind!r} in {file}")
        return normalizer

    def write(self, folder: Path, policy: Family, steps: int) -> None:
        write_json(folder / "config.json", self._config | {"action_horizon": policy.horizon})
        if policy.config.statistics == "published":
            key, file = self._chosen()
            (target := folder / "assets" / key).mkdir(parents=True)
            shutil.copyfile(file, target / _STATISTICS)
            if not file.is_relative_to(self._folder / "assets"):  # Where RLinf looks for it.
                shutil.copytree(target, folder / key, dirs_exist_ok=True)
            return
        parts = {"state": policy.embodiment.state, "actions": policy.embodiment.action}
        statistics = {
            kind: {name: part.statistics()[name] for name in ("mean", "std", "q01", "q99")}
            for kind, part in parts.items()
            if part is not None
        }
        target = folder / "assets" / (self._key or _FRESH_KEY)
        write_json(target / _STATISTICS, {"norm_stats": statistics})

    def _chosen(self) -> tuple[str, Path]:
        """The statistics' asset id and file. openpi keeps them under assets/, and RLinf beside."""
        files: dict[str, Path] = {}
        for root in (self._folder, self._folder / "assets"):
            for file in sorted(root.rglob(_STATISTICS)):
                if (place := file.parent.relative_to(root)).parts[:1] != ("assets",):
                    files[place.as_posix()] = file
        if not files:
            raise HoneError(
                f"{self._folder} has no {_STATISTICS}. Copy in the assets folder of the checkpoint "
                "that it came from, or set policy.statistics=fresh and imitate demonstrations."
            )
        key = self._key or (next(iter(files)) if len(files) == 1 else None)
        if key is None or key not in files:
            fault = f"no statistics {key!r}" if key else "statistics for several robots"
            raise HoneError(
                f"{self._folder} has {fault}: set policy.unnorm_key. {suggest(key or '', files)}"
            )
        return key, files[key]


def _unpadded(statistics: dict[str, Any], size: int) -> dict[str, Any]:
    """Older files go on with zeros to the model's width. Those are no dimensions of a robot."""
    mean, std = statistics.get("mean"), statistics.get("std")
    if not (isinstance(mean, list) and isinstance(std, list)) or len(mean) <= size:
        return statistics
    used = [i for i, pair in enumerate(zip(mean, std, strict=False)) if pair != (0, 0)]
    length = max(used, default=-1) + 1
    return {name: v[:length] if isinstance(v, list) else v for name, v in statistics.items()}
