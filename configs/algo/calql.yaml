# Cal-QL on a residual: penalises Q for out-of-distribution actions, down to the Monte Carlo return.
_target_: algos.off_policy.config.OffPolicyConfig
cql_alpha: 0.01
offline_updates: 6000
gamma: 0.97
n_step: 4
critics: {count: 2, target_subset: 2, polyak: 0.02}
