# A residual that learns from takeovers too, with room to do whatever the operator does.
_target_: algos.off_policy.config.OffPolicyConfig
agent: {scale: 1.0}
episodes: 150
cloning: 0.3
