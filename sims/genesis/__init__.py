"""The tabletop tasks in Genesis, on a GPU or the CPU."""
