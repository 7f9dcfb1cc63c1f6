# @package _global_
# Distillation: the base policy of checkpoint= clones the successful episodes of src=. No RL.
algo: {iterations: 0}
