"""Defaults for training a large pretrained model, in place of those that suit the compact policy.

They lie under the config files and the command line, so anything that a user sets wins.
"""

from typing import Any

from vla.backbones.vlm import VLMConfig
from vla.families.family import FamilyConfig
from vla.modular import ModularConfig
from vla.policy import PolicyConfig


def suited(policy: PolicyConfig, *, has_demonstrations: bool) -> dict[str, Any]:
    model = policy.backbone if isinstance(policy, ModularConfig) else policy
    if not isinstance(model, FamilyConfig | VLMConfig):
        return {}
    mode = model.tuning.mode
    if isinstance(model, VLMConfig) and mode == "frozen":
        return {}
    if isinstance(model, VLMConfig) and model.locator:  # Its gate keeps the adapters' pull small.
        return {"memory": {"micro_batch": 32}}
    algo: dict[str, Any] = {"lr": 1e-4 if mode == "lora" else 5e-6, "epochs": 2}
    if mode == "full":
        algo["kl"] = {"undo": None}
    imitation: dict[str, Any] = {"lr": 5e-4 if mode == "lora" else 2.5e-5, "batch_size": 32}
    if policy.pretrained and not has_demonstrations:
        imitation["steps"] = 0
    return {"algo": algo, "imitation": imitation, "memory": {"micro_batch": 8}, "save_seconds": 300}
