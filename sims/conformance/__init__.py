"""Whether an Env keeps its contract. `sims.conformance.suite.check(env)` says."""
