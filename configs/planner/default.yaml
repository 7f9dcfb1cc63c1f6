# The policy learns the sub-tasks of staged tasks, and then a planner learns which one to give it.
_target_: algos.planning.config.PlannerTraining
