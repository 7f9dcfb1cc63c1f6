"""Teleoperate a robot and record its episodes: `hone collect`."""

from hone_ros.jobs import describe
from launch import LaunchDescription


def generate_launch_description() -> LaunchDescription:
    return describe("teleop")
