"""Training that sets its own exercises: parts of staged tasks, chosen from success by stage."""
