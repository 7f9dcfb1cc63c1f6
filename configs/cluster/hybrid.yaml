# On Ray. Simulation and inference overlap on separate slots, which the learners then reuse.
_target_: algos.cluster.config.RayConfig
placement: hybrid
groups: 2
