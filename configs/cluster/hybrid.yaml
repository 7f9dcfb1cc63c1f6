# On Ray. Simulation and inference overlap, each on its own slots. The learners borrow those.
_target_: algos.cluster.config.RayConfig
placement: hybrid
groups: 2
