"""A stand-in for reality, on which a twin can be built and tested with no robot."""
