"""Learning from a fixed set of episodes, through the supervised loop and the off-policy one."""
