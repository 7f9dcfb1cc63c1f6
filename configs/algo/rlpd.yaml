# An agent that acts by itself, with SAC's entropy. With operator=, this is HIL-SERL.
_target_: algos.off_policy.config.OffPolicyConfig
agent:
  _target_: vla.agents.direct.DirectConfig
  hidden: [256, 256]
  std: 0.5
entropy: -0.5
restraint: 0
updates: 4
actor_every: 2
