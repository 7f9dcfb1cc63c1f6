# On Ray. Simulation, inference and learning overlap. Rollout weights lag by one iteration.
_target_: algos.cluster.config.RayConfig
placement: disaggregated
groups: 2
staleness: 1
