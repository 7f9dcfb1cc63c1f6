"""Measure a checkpoint's success on a robot: `hone evaluate`."""

from hone_ros.jobs import describe
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return describe("evaluate")
