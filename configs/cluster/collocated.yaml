# On Ray. Every slot simulates and runs the policy, and then learns.
_target_: algos.cluster.config.RayConfig
placement: collocated
