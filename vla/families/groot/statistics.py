"""GR00T's normalisation. Its files cut a state or an action into named groups, such as an arm.

Each group has its own range. An action's group may be measured from one of the state's, and its
range may then differ for each step of a chunk.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from vla.errors import HoneError
from vla.families.groot.settings import modality
from vla.families.normalizer import NAMES, Normalizer

FRESH = "Set policy.statistics=fresh and imitate demonstrations."
_ENDS = slice(NAMES.index("min"), NAMES.index("max") + 1)


class Range(Normalizer):
    """Onto [-1, 1], or to 0 where the range is empty. `confine` clips the inverse's input."""

    steps: Tensor | None
    """[2, T, size]: the ends for each step of a chunk, if they differ. The table spans them all."""

    def __init__(self, size: int, *, clip: bool, confine: bool = True) -> None:
        super().__init__(size, "min_max", 0.0, clip=clip)
        self._confine = confine
        self.register_optional("steps", torch.float64, 2, None, size)

    def load_ends(self, ends: Tensor, where: str) -> None:
        """[2, T or 1, size]."""
        self.load({"min": ends[0].amin(0), "max": ends[1].amax(0)}, where)
        self.store("steps", ends if ends.shape[1] > 1 else None)

    @property
    def ends(self) -> Tensor:
        """[2, size], or `steps`."""
        return self.table[_ENDS] if self.steps is None else self.steps

    def forward(self, x: Tensor) -> Tensor:
        low, high = self._ends_for(x)
        x = x if self.bounds is None else x.clamp(*self.bounds.to(x))
        z = torch.where(low == high, 0.0, 2 * (x - low) / (high - low) - 1).float()
        return z.clamp(-1, 1) if self.clip else z

    def inverse(self, z: Tensor) -> Tensor:
        low, high = self._ends_for(z)
        z = z.clamp(-1, 1) if self._confine else z
        return (low + (z + 1) / 2 * (high - low)).float()

    def _ends_for(self, x: Tensor) -> Tensor:
        """A chunk is [B, T, size]."""
        if self.steps is None or x.ndim < 3:
            return self.table[_ENDS]
        return self.steps[:, : x.shape[1]]


@dataclass
class Groups:
    """One embodiment's, as the settings of LeRobot's step that decodes actions."""

    raw_stats: dict[str, dict[str, dict[str, Any]]] = field(default_factory=dict)
    """By state, action or relative_action; then by group; then by statistic."""
    modality_config: dict[str, Any] = field(default_factory=dict)
    use_percentiles: bool = False
    use_relative_action: bool = False

    def state_ends(self, where: str) -> dict[str, Tensor]:
        """[2, 1, size] for each group, in order."""
        keys = modality(self.modality_config, "state", where).modality_keys
        if not keys:
            raise HoneError(f"{where} lists no groups of the state. {FRESH}")
        return {key: self._ends("state", key, 1, where) for key in keys}

    def action_ends(self, horizon: int, where: str) -> tuple[Tensor, list[int | None], list[str]]:
        """[2, horizon or 1, A]. For each dimension, the state's that anchors it, and its group."""
        action = modality(self.modality_config, "action", where)
        keys, configs = action.modality_keys, action.action_configs or []
        if not keys:
            raise HoneError(f"{where} lists no groups of the action. {FRESH}")
        parts, owners = [], []
        anchors: list[int | None] = []
        for key, config in zip(keys, configs + [{}] * len(keys), strict=False):
            relative = self.use_relative_action and str(config.get("rep")).lower() == "relative"
            parts.append(
                self._ends("relative_action" if relative else "action", key, horizon, where)
            )
            size = parts[-1].shape[-1]
            anchors += self._anchors(key, config, size, where) if relative else [None] * size
            owners += [key] * size
        steps = max(part.shape[1] for part in parts)
        return torch.cat([part.expand(-1, steps, -1) for part in parts], -1), anchors, owners

    def _ends(self, kind: str, key: str, horizon: int, where: str) -> Tensor:
        inner = self.use_percentiles and kind != "relative_action"
        names = ("q01", "q99") if inner else ("min", "max")
        try:
            given = self.raw_stats[kind][key]
            ends = torch.tensor([given[name] for name in names], dtype=torch.float64)
        except (KeyError, TypeError, ValueError):
            ends = torch.tensor(torch.nan)
        if not ends.isfinite().all() or not (
            ends.ndim == 2 or (ends.ndim == 3 and ends.shape[1] >= horizon)
        ):
            raise HoneError(
                f"{where} lacks a whole, finite {' and '.join(names)} for {kind}.{key}. Restore "
                "them, or set policy.statistics=fresh and imitate demonstrations."
            )
        return ends[:, None] if ends.ndim == 2 else ends[:, :horizon]

    def _anchors(self, key: str, config: Mapping[str, Any], size: int, where: str) -> list[int]:
        if str(config.get("type")).lower() != "non_eef":
            raise HoneError(
                f"In {where}, {key} is a pose in the end effector's own frame (a relative action "
                f"of type {config.get('type')}), which Hone lacks. {FRESH}"
            )
        sizes = {name: ends.shape[-1] for name, ends in self.state_ends(where).items()}
        if sizes.get(origin := str(config.get("state_key") or key)) != size:
            raise HoneError(
                f"In {where}, the action's {key} is measured from the state's {origin}, which is "
                f"missing or not of size {size}. Restore the checkpoint's files."
            )
        stop = dict(zip(sizes, accumulate(sizes.values()), strict=True))[origin]
        return list(range(stop - size, stop))


def grouped(state: Range, action: Range, anchors: Sequence[int | None], horizon: int) -> Groups:
    """With a group for each dimension, so that any action can be measured from any of the state."""
    stats: dict[str, dict[str, dict[str, Any]]] = {"relative_action": {}}
    for kind, normalizer in (("state", state), ("action", action)):
        columns = enumerate(normalizer.ends.split(1, -1))
        stats[kind] = {
            f"{kind}_{i}": {"min": low.tolist(), "max": high.tolist()} for i, (low, high) in columns
        }
    configs = []
    for key, anchor in zip(stats["action"], [*anchors, *[None] * action.size], strict=False):
        config = {"rep": "ABSOLUTE", "type": "NON_EEF", "format": "DEFAULT", "state_key": None}
        if anchor is not None:
            config |= {"rep": "RELATIVE", "state_key": f"state_{anchor}"}
            stats["relative_action"][key] = stats["action"][key]
        configs.append(config)
    steps = {"action_configs": configs, "delta_indices": list(range(horizon))}
    modalities = {
        "state": {"modality_keys": list(stats["state"])},
        "action": {"modality_keys": list(stats["action"])} | steps,
    }
    return Groups(stats, modalities, use_relative_action=bool(stats["relative_action"]))
