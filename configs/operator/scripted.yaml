# A scripted operator in place of a person, with a reaction time, action noise and a budget.
_target_: algos.operators.scripted.ScriptedConfig
