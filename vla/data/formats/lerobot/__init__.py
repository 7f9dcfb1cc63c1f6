"""LeRobot datasets: v2.0, v2.1 and v3.0 in, and v3.0 out."""
