"""Hydra groups. A file holds only what differs from the defaults, which are in the dataclasses."""
