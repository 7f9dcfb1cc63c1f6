# @package _global_
# The base of checkpoint= imitates the successful episodes of src=, and that is all.
algo: {iterations: 0}
