"""Defaults that depend on the policy and the simulator, for Python and the command line alike.

The dataclasses' own defaults suit a small policy that Adam trains. Each `*_defaults` function
takes a job's explicit settings as plain data, and returns the values to put underneath them.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from algos import inherited_sim
from algos.config import AlgoConfig
from algos.off_policy.config import OffPolicyConfig
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.tuned import EPISODES, tuned_ppo
from algos.supervised.augmentation import Augmentation
from algos.supervised.behaviour_cloning import ImitationConfig
from sims.env import EnvConfig
from sims.subtasks import SubtaskConfig
from sims.tabletop import TabletopConfig
from sims.tasks.staged import StagedTask
from vla import checkpoint, migration
from vla.action_offsets import AUTO
from vla.agents.adapted import base_of
from vla.backbones.compact import CompactConfig
from vla.backbones.general import GeneralConfig
from vla.backbones.object_keypoints import KeypointsConfig
from vla.backbones.plain import PlainConfig
from vla.backbones.vlm import VLMConfig
from vla.config import TARGET, Tracked, build, explicit, field_types, merge, resolve, same_class
from vla.errors import HoneError
from vla.families.family import FamilyConfig
from vla.families.visuomotor.base import VisuomotorConfig
from vla.files import read_yaml, user_path
from vla.heads.gaussian import GaussianConfig
from vla.modular import ModularConfig
from vla.open_vocabulary.backbone import OpenVocabularyConfig
from vla.policy import PolicyConfig

C = TypeVar("C", bound=Tracked)
Data = dict[str, Any]
_ROOT = Path(__file__).resolve().parents[1]
_COMPACT_KEYS = field_types(CompactConfig).keys() - field_types(GeneralConfig).keys()
_ON_RECORDINGS = {"augmentation": {"crop": Augmentation.crop}, "ema": 0.1}
_STAGED_DEMOS = 100
_EPISODES_PER_NAT = 3200
"""Episodes per nat of KL in an update, about as in the default job. With fewer, a trained policy's
update is mostly noise, and KL control scales that noise up to its target."""


def with_defaults(config: C, defaults: Callable[[Data], Data] = lambda data: {}) -> C:
    """`config`, with a checkpoint's simulator and then `defaults` wherever no value was given."""
    data = given = explicit(config)
    if source := data.get("checkpoint"):
        data = inherited_sim.with_checkpoints_sim(data, source)
        inherited_sim.require_trusted(data.get("sim"), inherited_sim.imports(given.get("sim")))
    data = migration.with_implied_sim(data, migration.implied_by_run(data["out"]))
    data = merge(defaults(data), data)
    built = build(type(config), data)
    return replace(config, **{k: getattr(built, k) for k in data if data[k] != given.get(k)})


def sim_defaults(data: Data) -> Data:
    """For `train_sim`."""
    usual = option("policy", name) if (name := usual_policy(data)) else None
    data = merge({"policy": usual}, data) if usual else data
    try:
        sim, policy = _build(EnvConfig, data, "sim", "sim/mujoco"), _policy(data)
        sim = sim if data.get("planner") is None else SubtaskConfig(sim)
    except HoneError:  # The job raises it, and --help works all the same.
        return {}
    under = _large_model(policy, has_demonstrations=bool(data.get("src")))
    under |= _new_visuomotor(policy, data)
    under = under or _keypoints(policy, data) or _open_vocabulary(policy)
    under = under or _small_model(sim, policy, data)
    under = merge(_staged(sim, policy, data) | _tabletop_ppo(sim, policy, data), under)
    if is_off_policy(data):
        under["algo"] = _residual(policy, data)
    return merge(under, {"policy": usual}) if usual else under


def offline_defaults(data: Data) -> Data:
    """For `train_offline`."""
    with suppress(HoneError):  # The job raises it, and --help works all the same.
        if under := _large_model(policy := _policy(data), has_demonstrations=True):
            under = {key: under[key] for key in under if key != "algo"} | {"snapshots": 0}
            if not isinstance(policy, VisuomotorConfig):
                return under
            under["imitation"].pop("demos_per_task", None)
            return merge(under, {"imitation": _ON_RECORDINGS}) | _new_visuomotor(policy, data)
        if _has_keypoints(policy) and not data.get("checkpoint"):
            return _keypoints_head()
    if data.get("sim"):
        return {}
    general = {"policy": option("policy", "general")} if _leaves_backbone_open(data) else {}
    return without_simulator(data) | recording_defaults(merge(general, data))


def without_simulator(data: Data) -> Data:
    """A checkpoint that is fine-tuned with no rollouts of its own forgets less at a lower rate."""
    return {"imitation": {"lr": 1e-4}} if data.get("checkpoint") and data.get("src") else {}


def recording_defaults(data: Data) -> Data:
    """For a new general policy that imitates recordings, with a pretrained ResNet."""
    with suppress(HoneError):  # The job raises it.
        backbone = getattr(_policy(data), "backbone", None)
        is_new = data.get("src") and not data.get("checkpoint")
        if is_new and isinstance(backbone, GeneralConfig) and backbone.image_model:
            # With so much noise on the state, a pose no longer tells which episode it is of.
            own = {
                "relative_to": AUTO,
                "backbone": {TARGET: "backbone/general", "image_size": 128, "jitter": 0.5},
                "head": {TARGET: "head/gaussian", "loss": "l1"},
            }
            return {"policy": own, "imitation": _ON_RECORDINGS}
    return {}


def usual_policy(data: Data) -> str | None:
    """The simulator's, if none was chosen and it is no tabletop. Compact-only keys choose one."""
    try:
        sim = {TARGET: "sim/mujoco"} | build(Data, data.get("sim", {}))
        sim_class: type[EnvConfig] = resolve(EnvConfig, sim, "sim")
    except HoneError:  # The job raises it.
        return None
    policy = data.get("policy", {})
    named = isinstance(policy, dict) and TARGET in policy
    is_open = not (sim_class.labels_objects or named) and _leaves_backbone_open(data)
    return sim_class.usual_policy if is_open else None


def _leaves_backbone_open(data: Data) -> bool:
    try:
        policy = build(Data, data.get("policy", {}))
        keys = build(Data, policy.get("backbone", {})).keys()
    except HoneError:  # The job raises it.
        return False
    is_modular = same_class(policy, {TARGET: "policy/modular"})
    return is_modular and not (TARGET in keys or data.get("checkpoint") or keys & _COMPACT_KEYS)


def is_off_policy(data: Data) -> bool:
    if isinstance(algo := data.get("algo"), dict) and TARGET in algo:
        with suppress(HoneError):  # The job raises it.
            return issubclass(resolve(AlgoConfig, algo, "algo"), OffPolicyConfig)
    return False


def option(group: str, name: str) -> Any:
    """What `group=name` sets on the command line. Its file must have no `defaults` list."""
    if name.lower().endswith((".yaml", ".yml")):
        return read_yaml(user_path(name))
    installed = _ROOT / "hone_vla" / "configs"
    return read_yaml(
        (installed if installed.is_dir() else _ROOT / "configs") / group / f"{name}.yaml"
    )


def _build(base: type, data: Data, key: str, default: str) -> Any:
    return build(base, merge({TARGET: default}, data.get(key, {})), key)


def _policy(data: Data) -> PolicyConfig:
    """The policy that the job trains: the base policy of its checkpoint, or else its `policy`."""
    policy: PolicyConfig = _build(PolicyConfig, data, "policy", "policy/modular")
    if source := data.get("checkpoint"):
        return base_of(checkpoint.read(str(source), tensors=False).config)
    return policy


def _residual(policy: PolicyConfig, data: Data) -> Data:
    """For a residual on a small policy's features. An offline objective's agent is left as
    `train-offline` makes it, so that `train-sim` can go on with that."""
    backbone = policy.backbone if isinstance(policy, ModularConfig) else None
    agent = data["algo"].get("agent", {})
    offline = any(map(data["algo"].get, ("expectile", "cql_alpha", "objective")))
    is_residual = isinstance(agent, dict) and same_class(agent, {TARGET: "agent/residual"})
    if offline or not is_residual or data.get("encoder"):
        return {}
    if isinstance(backbone, CompactConfig):
        # Its few features have what matters of the robot's state, and Q is soon right about them.
        sooner = {"initial_trust": 1.0, "trust_rate": 0.15}
        return {"agent": {"state": []}, "warmup": 15, "selection": sooner}
    if isinstance(policy, ModularConfig) and isinstance(backbone, KeypointsConfig):
        return {
            "agent": {"chunk": policy.chunk, "hidden": [64, 64], "std": 0.12},
            "critics": {"hidden": [64, 64]},
            "selection": {"trust_rate": 0.15},
            **{"gamma": 0.99, "residual_l2": 0.05, "jitter": 0.05, "time_limit": 1.3},
            **{"bc_coef": 0.2, "success_bc_coef": 0.2},
        }
    unattended = not (data.get("operator") or "robot" in data or agent.get("samples"))
    if isinstance(policy, ModularConfig) and isinstance(backbone, GeneralConfig) and unattended:
        # Other simulators have longer episodes, of smaller steps.
        return {"agent": {"chunk": policy.chunk}, "gamma": 0.99, "residual_l2": 0.1}
    return {}


def _large_model(policy: PolicyConfig, *, has_demonstrations: bool) -> Data:
    """For a published VLA, or a vision-language backbone that is not frozen."""
    model = policy.backbone if isinstance(policy, ModularConfig) else policy
    if not isinstance(model, FamilyConfig | VLMConfig):
        return {}
    mode = model.tuning.mode
    if isinstance(model, VisuomotorConfig):
        return _visuomotor(model, has_demonstrations=has_demonstrations)
    if isinstance(model, VLMConfig) and mode == "frozen":
        return {}
    if isinstance(model, VLMConfig) and model.locator:  # Its gate keeps LoRA's effect small.
        return {"memory": {"micro_batch": 32}}
    algo: Data = {"lr": 1e-4 if mode == "lora" else 5e-6, "epochs": 2}
    if mode == "full":
        algo["kl"] = {"undo": None}
    imitation: Data = {"lr": 5e-4 if mode == "lora" else 2.5e-5, "batch_size": 32}
    if policy.pretrained and not has_demonstrations:
        imitation["steps"] = 0
    return {"algo": algo, "imitation": imitation, "memory": {"micro_batch": 8}, "save_seconds": 300}


def _visuomotor(policy: VisuomotorConfig, *, has_demonstrations: bool) -> Data:
    """For ACT and Diffusion Policy, which are small enough to learn at higher rates than a VLA."""
    imitation: Data = {"lr": 2.5e-5 if policy.pretrained else 1e-4, "batch_size": 32}
    if not policy.pretrained:
        imitation |= {"steps": 20_000, "demos_per_task": 50}
    elif not has_demonstrations:
        imitation["steps"] = 0
    algo = {"lr": 1e-4, "epochs": 4, "episodes": 128, "gamma": 0.99, "kl": {"target": 0.04}}
    return {"algo": algo, "imitation": imitation, "save_seconds": 300}


def _new_visuomotor(policy: PolicyConfig, data: Data) -> Data:
    """The last maps of a ResNet that has only seen ImageNet say too little of where things are."""
    is_new = isinstance(policy, VisuomotorConfig) and not (policy.source or data.get("checkpoint"))
    return {"policy": {"tuning": {"mode": "full"}}} if is_new else {}


def _staged(sim: EnvConfig, policy: PolicyConfig, data: Data) -> Data:
    """A new compact policy finds as many objects as the stages name, and knows their kinds."""
    tasks = getattr(sim, "tasks", None)
    staged = [t for t in tasks if isinstance(t, StagedTask)] if isinstance(tasks, list) else []
    backbone = policy.backbone if isinstance(policy, ModularConfig) else None
    if not (tasks and staged and isinstance(backbone, CompactConfig)) or data.get("checkpoint"):
        return {}
    things, kinds = (
        max(2, *(len(task.named) for task in staged)),
        {task.skill_key for task in tasks},
    )
    own = {"things": things, "all_pairs": things > 2, "skills": len(kinds) * (len(kinds) > 1)}
    # With more objects to tell its demonstrations apart by, a head learns a few of them by heart.
    demos = max(_STAGED_DEMOS // len(tasks), ImitationConfig.demos_per_task)
    return {"policy": {"backbone": own}, "imitation": {"demos_per_task": demos}}


def _tabletop_ppo(sim: EnvConfig, policy: PolicyConfig, data: Data) -> Data:
    """For the compact policy with a Gaussian head, wherever SOAP can train it."""
    sim = sim.whole if isinstance(sim, SubtaskConfig) else sim
    if not (isinstance(sim, TabletopConfig) and isinstance(policy, ModularConfig)):
        return {}
    if not (isinstance(policy.backbone, CompactConfig) and isinstance(policy.head, GaussianConfig)):
        return {}
    older = migration.implied_by_run(data.get("out")).get("algo", {})
    try:
        given = build(OnPolicyConfig, merge({"episodes": EPISODES, **older}, data.get("algo", {})))
    except HoneError:  # Off-policy RL, or else the job raises it.
        return {}
    wants_adam = given.adam or "adam" in (
        older.get("optimizer"),
        data.get("algo", {}).get("optimizer"),
    )
    if wants_adam or _is_sharded(data) or "robot" in data or not given.needs_values:
        return {}
    return {"algo": tuned_ppo(given.episodes, max(task.max_steps for task in sim.tasks))}


def _is_sharded(data: Data) -> bool:
    """SOAP needs whole weights, which FSDP does not keep."""
    return isinstance(cluster := data.get("cluster"), dict) and cluster.get("strategy") == "fsdp"


def _open_vocabulary(policy: PolicyConfig) -> Data:
    """A new scene costs a pass of the image-text model, so several episodes begin in each."""
    if not isinstance(getattr(policy, "backbone", None), OpenVocabularyConfig):
        return {}
    return {
        "imitation": {"demos_per_task": 20, "steps": 4000},
        "algo": {"iterations": 24, "episodes": 224, "group_size": 16},
        "evaluation": {"episodes": 350, "videos": 7},
    }


def _has_keypoints(policy: PolicyConfig) -> bool:
    return isinstance(policy, ModularConfig) and isinstance(policy.backbone, KeypointsConfig)


def _keypoints(policy: PolicyConfig, data: Data) -> Data:
    if not _has_keypoints(policy):
        return {}
    under = {
        "imitation": {"demos_per_task": 3},
        "algo": {"iterations": 60, "episodes": 64, "gamma": 0.99},
        "evaluation": {"episodes": 100},
    }
    return under if data.get("checkpoint") else merge(under, _keypoints_head())


def _keypoints_head() -> Data:
    """Its features are few, so a small head learns them, at a high rate."""
    head = {TARGET: "head/gaussian", "hidden": [128, 128]}
    return {"policy": {"head": head}, "imitation": {"lr": 5e-3}}


def _small_model(sim: EnvConfig, policy: PolicyConfig, data: Data) -> Data:
    """For the general policy, and for the plain one in a Gymnasium environment."""
    backbone = policy.backbone if isinstance(policy, ModularConfig) else None
    is_general = isinstance(backbone, GeneralConfig)
    if not (is_general or (sim.small_plain_runs and isinstance(backbone, PlainConfig))):
        return {}
    under: Data = {
        "algo": {"iterations": 100, "episodes": 32, "gamma": 0.99, "gae_lambda": 0.9},
        "imitation": {"demos_per_task": 10},
        "evaluation": {"episodes": 100},
    }
    skipped = isinstance(given := data.get("imitation"), dict) and given.get("steps") == 0
    if ((sim.may_have_expert() or data.get("src")) and not skipped) or data.get("checkpoint"):
        under = _general_with_demonstrations(data) if is_general else under
        if data.get("checkpoint"):
            under["algo"]["kl"] = {"target": under["algo"]["episodes"] / _EPISODES_PER_NAT}
        return under
    # RL from scratch.
    under["algo"] |= {"lr": 3e-3, "minibatches": 8, "critic": {"hidden": [64, 64], "lr": 3e-3}}
    under["policy"] = {
        "chunk": 1,
        "head": {TARGET: "head/gaussian", "hidden": [64, 64], "std": 0.5},
    }
    if is_general:
        under["policy"]["backbone"] = {TARGET: "backbone/general", "hidden": 64}
    return under | {"imitation": {"steps": 0}}


def _general_with_demonstrations(data: Data) -> Data:
    optimizer = "adam" if _is_sharded(data) else "soap"
    head = {TARGET: "head/gaussian", "std": 0.3}
    return {
        **({} if data.get("checkpoint") else {"policy": {"head": head}}),
        "imitation": {"demos_per_task": 30, "optimizer": optimizer},
        "algo": {
            "iterations": 60,
            "episodes": 64,
            "gamma": 0.99,
            "epochs": 4,
            "lr": 3e-4,
            "final_std": 1.0 if data.get("checkpoint") else 0.5,  # It may be annealed already.
            "min_rewarded": 0.1,
            "optimizer": optimizer,
        },
        "evaluation": {"episodes": 200},
    }
