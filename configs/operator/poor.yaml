# A scripted operator who sees trouble as well as any, and steers badly.
_target_: algos.operators.scripted.ScriptedConfig
noise: 1.0
fumble: 0.3
