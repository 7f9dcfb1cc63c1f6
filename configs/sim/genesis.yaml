# The tabletop suite in Genesis, on a GPU or the CPU.
_target_: sims.genesis.env.GenesisConfig
