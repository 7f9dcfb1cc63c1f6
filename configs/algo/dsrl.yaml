# RL chooses the noise that a frozen flow starts from.
_target_: algos.off_policy.config.OffPolicyConfig
agent:
  _target_: vla.agents.steering.SteeringConfig
guided: 0
updates: 2
gamma: 0.96
n_step: 1
restraint: 0.03
