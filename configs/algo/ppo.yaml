# PPO with GAE. Its defaults are OnPolicyConfig's, with those of algos/defaults.py over them.
{}  # With no key, so that the config.yaml of an off-policy run can lie over it.
