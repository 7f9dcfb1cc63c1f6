# A script that stands in for a person, with a reaction time, a shaky hand and a budget.
_target_: algos.operators.scripted.ScriptedConfig
