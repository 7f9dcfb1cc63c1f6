"""Run a checkpoint on a robot: `hone deploy`."""

from hone_ros.jobs import describe
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return describe("deploy")
