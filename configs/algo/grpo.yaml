# GRPO: advantages relative to other episodes from the same start, with no value function.
advantage: group
group_size: 8
filter_groups: true
max_refills: 1
length_norm: true
iterations: 100
