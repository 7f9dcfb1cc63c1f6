# A residual that learns to need no help. It goes with reward=takeovers and an operator.
_target_: algos.off_policy.config.OffPolicyConfig
critics: {low: -3, high: 0}
gamma: 0.9
endless: true
