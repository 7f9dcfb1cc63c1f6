"""Bags written by rosbags. A row is (seconds since `WALL` at the recorder, topic, message)."""

import numpy as np
from rosbags.rosbag2 import CompressionFormat, StoragePlugin, Writer
from rosbags.typesys import Stores, get_typestore

from tests.episodes import painted

TYPES = get_typestore(Stores.ROS2_HUMBLE)
WALL = 1_750_000_000
NONE = np.empty(0)


def make(kind, *fields):
    return TYPES.types[kind.replace("/", "/msg/")](*fields)


def header(stamp):
    time = make("builtin_interfaces/Time", *divmod(round(stamp * 1e9), 10**9))
    return make("std_msgs/Header", time, "")


def joints(stamp, **positions):
    values = np.array([*positions.values()], float)
    return make("sensor_msgs/JointState", header(stamp), [*positions], values, NONE, NONE)


def array(*values):
    layout = make("std_msgs/MultiArrayLayout", [], 0)
    return make("std_msgs/Float64MultiArray", layout, np.array(values, float))


def twist(x):
    vectors = make("geometry_msgs/Vector3", x, 2, 3), make("geometry_msgs/Vector3", 4, 5, 6)
    return make("geometry_msgs/Twist", *vectors)


def pose(stamp, x):
    parts = make("geometry_msgs/Point", x, 2, 3), make("geometry_msgs/Quaternion", 4, 5, 6, 7)
    return make("geometry_msgs/PoseStamped", header(stamp), make("geometry_msgs/Pose", *parts))


def trajectory(names, points):
    """`points` maps seconds from the start to positions."""
    made = [
        make(
            "trajectory_msgs/JointTrajectoryPoint",
            np.array(positions, float),
            *[NONE] * 3,
            make("builtin_interfaces/Duration", *divmod(round(due * 1e9), 10**9)),
        )
        for due, positions in points.items()
    ]
    return make("trajectory_msgs/JointTrajectory", header(0), names, made)


def image(stamp, pixels, encoding="rgb8", padding=0):
    """A number stands for a small frame painted with it."""
    pixels = painted(pixels, 8, 12) if isinstance(pixels, int) else pixels
    rows = np.pad(pixels.reshape(len(pixels), -1), ((0, 0), (0, padding)), constant_values=77)
    sides = pixels.shape[:2]
    return make("sensor_msgs/Image", header(stamp), *sides, encoding, 0, len(rows[0]), rows.ravel())


def compressed(stamp, form, data):
    return make("sensor_msgs/CompressedImage", header(stamp), form, np.frombuffer(data, np.uint8))


def arm(start=0, seconds=1, hz=10, clock=WALL):
    """Joint a is the time of its message, and b the negative. Stamps count from `clock`."""
    times = start + np.arange(round(seconds * hz) + 1) / hz
    return [(t, "/joint_states", joints(clock + t, a=t, b=-t)) for t in times]


def write(path, rows, storage="MCAP", compression=None, *, sort=True, mangle=lambda t, data: data):
    writer, topics = Writer(path, version=9, storage_plugin=StoragePlugin[storage]), {}
    if compression:
        writer.set_compression(compression, CompressionFormat.ZSTD)
    with writer:
        for time, topic, message in sorted(rows, key=lambda row: row[0]) if sort else rows:
            kind = message.__msgtype__
            if topic not in topics:
                topics[topic] = writer.add_connection(topic, kind, typestore=TYPES)
            data = mangle(time, bytes(TYPES.serialize_cdr(message, kind)))
            writer.write(topics[topic], WALL * 10**9 + round(time * 1e9), data)
    return path
