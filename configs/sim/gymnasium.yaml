# Any Gymnasium environment with continuous actions. Name it with sim.id=.
_target_: sims.gyms.env.GymnasiumConfig
