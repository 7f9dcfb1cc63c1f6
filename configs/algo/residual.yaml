# Off-policy RL of a correction to the frozen policy. The defaults of OffPolicyConfig are these.
_target_: algos.off_policy.config.OffPolicyConfig
