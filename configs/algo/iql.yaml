# IQL on a residual: advantage-weighted regression, with Q evaluated only at recorded actions.
_target_: algos.off_policy.config.OffPolicyConfig
agent: {scale: 1.0, gripper_scale: 2.0, std: 0.1}
expectile: 0.7
offline_updates: 10000
gamma: 0.97
n_step: 4
lr: 1e-3
residual_l2: 0
critics: {count: 2, target_subset: 2, polyak: 0.02}
