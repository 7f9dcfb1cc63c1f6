# RLIF: a residual that learns to avoid interventions. Use it with reward=takeovers and an operator.
_target_: algos.off_policy.config.OffPolicyConfig
critics: {low: -5, high: 0}
n_step: 5
residual_l2: 0.3
bootstrap_terminal: true
