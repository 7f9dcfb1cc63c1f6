# Which of two frames a vision-language model finds nearer the goal.
_target_: vla.critics.prompted.preferences.Preferences
