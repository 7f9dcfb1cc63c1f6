# Generated scenes of everyday objects, with generated instructions, on CPU cores.
_target_: sims.household.env.HouseholdConfig
