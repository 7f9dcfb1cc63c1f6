"""LIBERO, in workers under an interpreter of its own. `env` is ours; the rest runs there."""
