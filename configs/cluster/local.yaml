# One process, on every core and the first GPU that it may use.
device: auto
