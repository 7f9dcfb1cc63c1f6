"""All that imports rclpy. This file does not, so that it can say when that is missing."""

import os
from pathlib import Path

from vla.errors import HoneError


def require_ros() -> None:
    try:
        import rclpy.node  # noqa: F401
        import sensor_msgs.msg  # noqa: F401
    except ImportError as error:
        raise HoneError(
            f"This needs ROS 2, Jazzy or newer ({error}). Source its setup.bash, and run Hone on "
            "the same Python. docs/robot.md has the steps, and a way to try it with no ROS 2."
        ) from error


def loopback() -> dict[str, str]:
    """The variables that keep a process's DDS on this machine."""
    if "fastrtps" not in os.environ.get("RMW_IMPLEMENTATION", "fastrtps"):
        return {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_STATIC_PEERS": ""}
    profile = str(Path(__file__).with_name("loopback.xml"))
    return {
        "ROS_AUTOMATIC_DISCOVERY_RANGE": "SYSTEM_DEFAULT",
        "ROS_STATIC_PEERS": "",
        "ROS_DISCOVERY_SERVER": "",
        "FASTRTPS_DEFAULT_PROFILES_FILE": profile,
        "FASTDDS_DEFAULT_PROFILES_FILE": profile,
    }
