# On Ray. Simulators, inference and learners each have slots of their own.
_target_: algos.cluster.config.RayConfig
placement: disaggregated
