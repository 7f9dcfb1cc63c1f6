# A scripted operator who intervenes at the right time, but with noisy, faulty actions.
_target_: algos.operators.scripted.ScriptedConfig
noise: 1.0
fumble: 0.3
