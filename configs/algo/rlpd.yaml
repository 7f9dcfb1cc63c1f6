# RLPD: SAC from scratch, with demonstrations in each batch. With operator=, this is HIL-SERL.
_target_: algos.off_policy.config.OffPolicyConfig
agent:
  _target_: vla.agents.direct.DirectConfig
  hidden: [256, 256]
  std: 0.5
target_entropy: -0.5
residual_l2: 0
utd_ratio: 4
actor_every: 2
