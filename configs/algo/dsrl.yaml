# DSRL: RL chooses the initial noise of a frozen flow policy.
_target_: algos.off_policy.config.OffPolicyConfig
agent:
  _target_: vla.agents.steering.SteeringConfig
demo_ratio: 0
utd_ratio: 2
gamma: 0.96
n_step: 1
residual_l2: 0.03
