"""The field's dataset formats. Each has a reader, which is a `Dataset`, and most have a writer."""
