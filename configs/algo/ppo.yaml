# PPO with GAE. The defaults of OnPolicyConfig are these.
{}  # With no key, so that the config.yaml of an off-policy run can lie over it.
