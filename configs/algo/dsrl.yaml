# RL chooses the noise that a frozen flow starts from.
_target_: algos.off_policy.config.OffPolicyConfig
agent:
  _target_: vla.agents.steering.SteeringConfig
  std: 0.4
guided: 0
updates: 8
n_step: 1
