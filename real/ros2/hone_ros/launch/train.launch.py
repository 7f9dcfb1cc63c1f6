"""Train a policy on a robot: `hone train-real`."""

from hone_ros.jobs import describe
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return describe("train")
