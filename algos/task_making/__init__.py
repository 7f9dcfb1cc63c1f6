"""From a sentence and a scene to a staged task, for `hone make-task`."""
