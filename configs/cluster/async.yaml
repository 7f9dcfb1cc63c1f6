# On Ray. Simulation, inference and learning all overlap, and the weights that play lag by one.
_target_: algos.cluster.config.RayConfig
placement: disaggregated
groups: 2
staleness: 1
