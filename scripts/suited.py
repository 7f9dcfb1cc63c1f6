"""Defaults for other models and simulators, in place of those that suit the main job.

They lie under the config files and the command line, so anything that a user sets wins.
"""

from typing import Any

from sims.env import EnvConfig
from sims.gyms.env import GymnasiumConfig
from vla import checkpoint
from vla.agents.adapted import base_of
from vla.backbones.general import GeneralConfig
from vla.backbones.plain import PlainConfig
from vla.backbones.vlm import VLMConfig
from vla.config import TARGET, build, dump, field_types, with_target
from vla.errors import HoneError
from vla.families.family import FamilyConfig
from vla.heads.gaussian import GaussianConfig
from vla.modular import ModularConfig
from vla.policy import PolicyConfig

from .settings import CommandLine

OFFLINE = {"algo": ("awr", "imitation", "recap", "successes"), "experiment": ("offline",)}
"""The shipped options that suit train-offline alone."""
CRITIC_EXPERIMENTS = ("progress_critic", "progress_critic_vlm", "success_classifier")
ROBOT_EXPERIMENTS = ("ros_hil", "ros_ppo", "ros_so101")
_EPISODES_A_NAT = 3200
"""For each nat of KL in an update, about as in the main job. With fewer, a trained policy's update
is mostly noise, and KL control makes that noise as large as its target."""


def refuse_offline(line: CommandLine) -> None:
    """And leave those options out of the help."""
    for group, names in OFFLINE.items():
        if (chosen := line.choices.get(group)) in names:
            raise HoneError(f"{group}={chosen} is for train-offline. Use that command.")
        line.options[group] = [name for name in line.options[group] if name not in names]


def part(cls: type, name: str, data: dict[str, Any]) -> Any:
    """The field `name` of the config `cls`, built from `data` ahead of the rest."""
    return build(field_types(cls)[name], with_target(cls, name, data.get(name, {})), name)


def policy_of(cls: type, data: dict[str, Any]) -> PolicyConfig:
    """What the job `cls` would train: the base in its checkpoint, or else its `policy`."""
    policy: PolicyConfig = part(cls, "policy", data)
    if source := data.get("checkpoint"):
        return base_of(checkpoint.read(str(source), tensors=False).config)
    return policy


def suited(policy: PolicyConfig, *, has_demonstrations: bool) -> dict[str, Any]:
    """For a published family, or a vision-language backbone that learns."""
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


def without_rollouts(data: dict[str, Any]) -> dict[str, Any]:
    """For a checkpoint that imitates with no simulator, and so cannot imitate itself too."""
    return {"imitation": {"lr": 1e-4}} if data.get("checkpoint") and data.get("src") else {}


def suited_to_sim(sim: EnvConfig, policy: PolicyConfig, data: dict[str, Any]) -> dict[str, Any]:
    """For the general policy, and for the plain one in a Gymnasium environment."""
    backbone = policy.backbone if isinstance(policy, ModularConfig) else None
    is_gym, is_general = isinstance(sim, GymnasiumConfig), isinstance(backbone, GeneralConfig)
    if not (is_general or (is_gym and isinstance(backbone, PlainConfig))):
        return {}
    under: dict[str, Any] = {
        "algo": {"iterations": 100, "episodes": 32, "gamma": 0.99, "gae_lambda": 0.9},
        "imitation": {"demos_per_task": 10},
        "evaluation": {"episodes": 100},
    }
    skipped = isinstance(own := data.get("imitation"), dict) and own.get("steps") == 0
    has_expert = sim.expert if isinstance(sim, GymnasiumConfig) else True
    if ((has_expert or data.get("src")) and not skipped) or data.get("checkpoint"):
        under = _general(data) if is_general else under
        if data.get("checkpoint"):
            under["algo"]["kl"] = {"target": under["algo"]["episodes"] / _EPISODES_A_NAT}
        return under
    # RL starts from nothing.
    head = {TARGET: dump(GaussianConfig())[TARGET], "hidden": [64, 64], "std": 0.5}
    small = (
        {"backbone": {TARGET: dump(GeneralConfig())[TARGET], "hidden": 64}} if is_general else {}
    )
    algo = under["algo"] | {
        "lr": 3e-3,
        "minibatches": 8,
        "critic": {"hidden": [64, 64], "lr": 3e-3},
    }
    policy_keys = {"chunk": 1, "head": head, **small}
    return under | {"policy": policy_keys, "imitation": {"steps": 0}, "algo": algo}


def _general(data: dict[str, Any]) -> dict[str, Any]:
    """With demonstrations. SOAP needs whole weights, which FSDP does not keep."""
    sharded = isinstance(own := data.get("cluster"), dict) and own.get("strategy") == "fsdp"
    optimizer = "adam" if sharded else "soap"
    head = {TARGET: dump(GaussianConfig())[TARGET], "std": 0.3}
    return {
        **({} if data.get("checkpoint") else {"policy": {"head": head}}),
        "imitation": {"demos_per_task": 30, "optimizer": optimizer},
        "algo": {
            "iterations": 60,
            "episodes": 64,
            "gamma": 0.99,
            "epochs": 4,
            "lr": 3e-4,
            "final_std": 1.0 if data.get("checkpoint") else 0.5,  # Which may be annealed already.
            "min_rewarded": 0.1,
            "optimizer": optimizer,
        },
        "evaluation": {"episodes": 200},
    }
