"""Child processes that answer requests: simulator workers, LeRobot, and the off-policy learner."""
