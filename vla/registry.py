"""Stable names for Hone's own config classes, which stored files hold as `_target_`.

A class can then move to another module without breaking a checkpoint. Never change a name.
A class that is not listed, such as a user's own, is stored under its import path.
"""

CLASSES = {
    "advantage/gae": "algos.on_policy.gae.GAE",
    "advantage/grpo": "algos.on_policy.grpo.GRPO",
    "agent/balanced": "vla.agents.balanced.BalancedConfig",
    "agent/direct": "vla.agents.direct.DirectConfig",
    "agent/residual": "vla.agents.residual.ResidualConfig",
    "agent/steering": "vla.agents.steering.SteeringConfig",
    "agent/token_q": "vla.agents.token_q.TokenQConfig",
    "algo/advantage": "algos.offline.config.AdvantageConfig",
    "algo/cloning": "algos.offline.config.CloningConfig",
    "algo/off_policy": "algos.off_policy.config.OffPolicyConfig",
    "algo/on_policy": "algos.on_policy.config.OnPolicyConfig",
    "backbone/compact": "vla.backbones.compact.CompactConfig",
    "backbone/general": "vla.backbones.general.GeneralConfig",
    "backbone/keypoints": "vla.backbones.object_keypoints.KeypointsConfig",
    "backbone/open_vocabulary": "vla.open_vocabulary.backbone.OpenVocabularyConfig",
    "backbone/plain": "vla.backbones.plain.PlainConfig",
    "backbone/vision": "vla.backbones.vision.VisionConfig",
    "backbone/vlm": "vla.backbones.vlm.VLMConfig",
    "cluster/ray": "algos.cluster.config.RayConfig",
    "critic/pairs": "vla.critics.prompted.pairs.Pairs",
    "critic/preferences": "vla.critics.prompted.preferences.Preferences",
    "critic/prompted": "vla.critics.prompted.done.Prompted",
    "critic/robometer": "vla.critics.robometer.Robometer",
    "critic/siglip": "vla.critics.prompted.siglip.Siglip",
    "critic/trained": "vla.critics.trained.Trained",
    "features/image": "vla.critics.encoders.ImageFeatures",
    "features/policy": "vla.critics.encoders.PolicyFeatures",
    "features/video": "vla.critics.encoders.VideoFeatures",
    "fit/imitation": "algos.supervised.behaviour_cloning.ImitationConfig",
    "head/diffusion": "vla.heads.diffusion.DiffusionHeadConfig",
    "head/flow": "vla.heads.flow.FlowConfig",
    "head/gaussian": "vla.heads.gaussian.GaussianConfig",
    "head/tokens": "vla.heads.tokens.TokenConfig",
    "loss/ppo": "algos.on_policy.ppo.PPOLoss",
    "objective/arsq": "algos.off_policy.arsq.ARSQ",
    "objective/calql": "algos.off_policy.calql.CalQL",
    "objective/famo2o": "algos.off_policy.famo2o.FamO2O",
    "objective/iql": "algos.off_policy.iql.IQL",
    "objective/moorl": "algos.off_policy.moorl.MOORL",
    "objective/ro2o": "algos.off_policy.ro2o.RO2O",
    "objective/sac": "algos.off_policy.sac.SAC",
    "operator/scripted": "algos.operators.scripted.ScriptedConfig",
    "policy/act": "vla.families.visuomotor.act.ACTConfig",
    "policy/adapted": "vla.agents.adapted.AdaptedConfig",
    "policy/diffusion": "vla.families.visuomotor.diffusion.DiffusionPolicyConfig",
    "policy/groot": "vla.families.groot.config.GrootConfig",
    "policy/hierarchical": "vla.planning.hierarchical.HierarchicalConfig",
    "policy/lerobot": "vla.families.lerobot.policy.LeRobotConfig",
    "policy/modular": "vla.modular.ModularConfig",
    "policy/openvla": "vla.families.openvla.policy.OpenVLAConfig",
    "policy/openvla_oft": "vla.families.openvla.oft.OFTConfig",
    "policy/pi0": "vla.families.pi.policy.Pi0Config",
    "policy/pi05": "vla.families.pi.policy.Pi05Config",
    "policy/remote": "vla.families.remote.RemoteConfig",
    "policy/smolvla": "vla.families.smolvla.config.SmolVLAConfig",
    "reward/critic": "vla.critics.dense.CriticReward",
    "reward/env": "vla.critics.reward.EnvReward",
    "reward/srpo": "vla.critics.latent.SelfReferential",
    "reward/stages": "vla.critics.stages.StageReward",
    "reward/takeovers": "vla.critics.takeovers.TakeoverReward",
    "sim/genesis": "sims.genesis.env.GenesisConfig",
    "sim/gymnasium": "sims.gyms.env.GymnasiumConfig",
    "sim/household": "sims.household.env.HouseholdConfig",
    "sim/libero": "sims.libero.env.LiberoConfig",
    "sim/maniskill": "sims.maniskill.env.ManiSkillConfig",
    "sim/metaworld": "sims.gyms.metaworld.MetaworldConfig",
    "sim/mujoco": "sims.mujoco.env.MujocoConfig",
    "sim/stand_in": "sims.stand_in.env.StandInConfig",
    "sim/twin": "sims.twin.env.TwinConfig",
    "sim/warp": "sims.warp.env.WarpConfig",
    "task/drawer": "sims.tasks.drawer.OpenDrawer",
    "task/heavy_cube": "sims.tasks.cubes.LiftHeavy",
    "task/lift": "sims.tasks.cubes.Lift",
    "task/peg": "sims.tasks.peg.InsertPeg",
    "task/pick_place": "sims.tasks.pick_place.PickPlace",
    "task/push": "sims.tasks.push.Push",
    "task/staged": "sims.tasks.staged.StagedTask",
    "task/stack": "sims.tasks.cubes.Stack",
    "teleop/leader": "real.teleop.Leader",
    "teleop/stick": "real.teleop.Stick",
}
_NAMES = {path: name for name, path in CLASSES.items()}
RENAMED_KEYS = {
    "updates": "utd_ratio",
    "guided": "demo_ratio",
    "average": "actor_ema",
    "members": "count",
    "judges": "target_subset",
    "restraint": "residual_l2",
    "cloning": "bc_coef",
    "endless": "bootstrap_terminal",
    "sharpness": "iql_beta",
    "conservatism": "cql_alpha",
    "wariness": "h2o_beta",
    "entropy": "target_entropy",
}
"""Former keys of an off-policy `algo` and its `critics`, for error messages and `vla.migration`."""


def stable_name(target: object) -> str:
    """The stable name for an import path, if it has one. Anything else is returned as text."""
    return _NAMES.get(str(target), str(target))


def import_path(target: object) -> str:
    """The inverse of `stable_name`."""
    return CLASSES.get(str(target), str(target))
