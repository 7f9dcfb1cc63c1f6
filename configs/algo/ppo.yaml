# Advantages from a value function. The defaults of OnPolicyConfig are PPO's.
advantage: gae
