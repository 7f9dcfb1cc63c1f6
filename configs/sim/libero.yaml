# LIBERO's five suites: see docs/simulators/libero.md. First run: hone setup-sim libero
_target_: sims.libero.env.LiberoConfig
