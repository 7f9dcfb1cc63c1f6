"""A sim-to-sim target that stands in for reality, so that twins can be tested with no robot."""
