# Advantages from other tries at the same start. There is no value function.
advantage: group
group_size: 8
filter_groups: true
max_refills: 1
length_norm: true
iterations: 100
