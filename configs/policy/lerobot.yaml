# Any LeRobot checkpoint as a black box, for evaluate and collect. Give policy.source=.
_target_: vla.families.lerobot.policy.LeRobotConfig
