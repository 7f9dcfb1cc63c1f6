# Advantages from a value function. The defaults of OnPolicyConfig are PPO's.
{}  # With no key, so that the config.yaml of an off-policy run can lie over it.
