"""ROS 2 messages as named numbers and RGB frames.

Only their fields are used, so they may come from rosbags or from rclpy. A `kind` is the full name
of a type, as in "sensor_msgs/msg/Image".
"""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray

from vla.data.formats import images
from vla.data.limits import MAX_SIDE, MAX_WIDTH
from vla.errors import HoneError

Numbers = dict[str, float]
JOINT_STATE, TRAJECTORY = "sensor_msgs/msg/JointState", "trajectory_msgs/msg/JointTrajectory"
IMAGE, COMPRESSED = "sensor_msgs/msg/Image", "sensor_msgs/msg/CompressedImage"
BOOL, STRING = "std_msgs/msg/Bool", "std_msgs/msg/String"
JOINTS, IMAGES = (JOINT_STATE, TRAJECTORY), (IMAGE, COMPRESSED)
_FORMS = ("", "Stamped", "WithCovariance", "WithCovarianceStamped")
POSES = tuple(f"geometry_msgs/msg/Pose{form}" for form in _FORMS)
TWISTS = tuple(f"geometry_msgs/msg/Twist{form}" for form in _FORMS)
_PRIMITIVES = ("Float32", "Float64", *(f"{u}Int{n}" for u in ("", "U") for n in (8, 16, 32, 64)))
SCALARS = (BOOL, *(f"std_msgs/msg/{name}" for name in _PRIMITIVES))
ARRAYS = tuple(f"std_msgs/msg/{name}MultiArray" for name in _PRIMITIVES)
VELOCITY = ".velocity"
"""Follows a joint's name where a message has velocities and no positions."""

_DEPTHS = ("16uc1", "16sc1", "32fc1", "64fc1", "mono16")
_ENCODINGS: dict[str, tuple[int, int | None]] = {
    "rgb8": (3, None),
    "rgba8": (4, cv2.COLOR_RGBA2RGB),
    **dict.fromkeys(("bgr8", "8uc3"), (3, cv2.COLOR_BGR2RGB)),
    **dict.fromkeys(("bgra8", "8uc4"), (4, cv2.COLOR_BGRA2RGB)),
    **dict.fromkeys(("mono8", "8uc1"), (1, cv2.COLOR_GRAY2RGB)),
    **dict.fromkeys(("yuv422", "uyvy"), (2, cv2.COLOR_YUV2RGB_UYVY)),
    **dict.fromkeys(("yuv422_yuy2", "yuyv"), (2, cv2.COLOR_YUV2RGB_YUY2)),
}
"""The bytes of a pixel, and the way to RGB."""


def stamp(message: Any) -> float:
    """In seconds. It is 0 if the message has none."""
    return _seconds(message.header.stamp) if hasattr(message, "header") else 0.0


def numbers(kind: str, message: Any) -> list[tuple[float, Numbers]]:
    """What a message of one of `NUMERIC` says, and from how many seconds after its stamp on.

    Only a trajectory gives several values: each point is the goal once the one before is due.
    """
    if kind != TRAJECTORY:
        return [(0.0, _NUMBERS[kind](message))]
    goals, begins = [], 0.0
    for index, point in enumerate(message.points, 1):
        due = _seconds(point.time_from_start)
        if due > begins or index == len(message.points):
            goals.append((begins, _joints(message.joint_names, point.positions, point.velocities)))
            begins = due
    return goals


def frame(kind: str, message: Any) -> NDArray[np.uint8]:
    """RGB [H, W, 3], from one of `IMAGES`."""
    if kind == COMPRESSED:
        return _decompressed(bytes(message.data), message.format.lower())
    if (encoding := message.encoding.lower()) in _DEPTHS:
        raise HoneError(f"it is depth or the like ({message.encoding}), and not colour")
    if encoding not in _ENCODINGS:
        raise HoneError(f"its encoding, {encoding[:40]!r}, is none of {', '.join(_ENCODINGS)}")
    size, conversion = _ENCODINGS[encoding]
    pixels = pixels_of(message, size)
    if size == 2 and message.width % 2:
        raise HoneError(f"an image claims {message.width} columns of {encoding}, which has pairs")
    return np.array(pixels if conversion is None else cv2.cvtColor(pixels, conversion), np.uint8)


def pixels_of(message: Any, size: int) -> NDArray[np.uint8]:
    """[H, W, `size`]: the bytes of each pixel of an Image."""
    height, width, step = message.height, message.width, message.step
    _require_sides(height, width)
    data = np.frombuffer(message.data, np.uint8)
    step = step or width * size
    if step < width * size or len(data) < height * step:
        raise HoneError(
            f"an image claims {width}x{height} {message.encoding.lower()} in rows of {step:,} "
            f"bytes, and holds {len(data):,} bytes"
        )
    pixels = data[: height * step].reshape(height, step)[:, : width * size]
    return pixels.reshape(height, width, size)


def _decompressed(data: bytes, form: str) -> NDArray[np.uint8]:
    if "compresseddepth" in form or form.startswith(_DEPTHS):
        raise HoneError("it is depth or the like, and not colour")
    image = None
    if sides := images.sides(data):
        _require_sides(*sides)
        image = images.decoded(data, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    if image is None:
        raise HoneError(f"an image of {len(data):,} bytes is not a whole JPEG or PNG")
    if image.dtype != np.uint8:
        raise HoneError("it has 16 bits a pixel, as depth does, and is not colour")
    # The format's last word is the order of the channels that the encoder was handed.
    return np.array(image if "compressed rgb" in form else image[..., ::-1], np.uint8)


def _require_sides(height: int, width: int) -> None:
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise HoneError(f"an image claims {width}x{height}, and a side may be from 1 to {MAX_SIDE}")


def _seconds(time: Any) -> float:
    return time.sec + time.nanosec / 1e9


def _joints(names: Sequence[str], positions: Any, velocities: Any) -> Numbers:
    values, suffix = (positions, "") if len(positions) else (velocities, VELOCITY)
    if not len(names) or not len(values):
        return _array(values)
    if len(values) != len(names) or len(set(names)) < len(names):
        raise HoneError(f"it has {len(values)} values for {len(set(names))} joints")
    return {name + suffix: value for name, value in zip(names, values.tolist(), strict=True)}


def _array(values: Any) -> Numbers:
    if len(values) > MAX_WIDTH:
        raise HoneError(f"it has {len(values):,} numbers, and the limit is {MAX_WIDTH:,}")
    return {str(index): value for index, value in enumerate(values.tolist())}


def _vector(vector: Any, prefix: str = "", axes: str = "xyz") -> Numbers:
    return {prefix + axis: getattr(vector, axis) for axis in axes}


def _within(message: Any, field: str) -> Any:
    """A stamp and a covariance each wrap what they describe, under the same name."""
    while hasattr(message, field):
        message = getattr(message, field)
    return message


def _transform(transform: Any) -> Numbers:
    return _vector(transform.translation) | _vector(transform.rotation, "q", "wxyz")


def _pose(pose: Any) -> Numbers:
    return _vector(pose.position) | _vector(pose.orientation, "q", "wxyz")


def _twist(twist: Any) -> Numbers:
    return _vector(twist.linear, "v") | _vector(twist.angular, "w")


def _wrench(wrench: Any) -> Numbers:
    return _vector(wrench.force, "f") | _vector(wrench.torque, "t")


_NUMBERS: dict[str, Callable[[Any], Numbers]] = {
    JOINT_STATE: lambda m: _joints(m.name, m.position, m.velocity),
    **dict.fromkeys(POSES, lambda m: _pose(_within(m, "pose"))),
    **dict.fromkeys(TWISTS, lambda m: _twist(_within(m, "twist"))),
    "geometry_msgs/msg/Transform": _transform,
    "geometry_msgs/msg/TransformStamped": lambda m: _transform(m.transform),
    "geometry_msgs/msg/Point": _vector,
    "geometry_msgs/msg/PointStamped": lambda m: _vector(m.point),
    "geometry_msgs/msg/Vector3": _vector,
    "geometry_msgs/msg/Vector3Stamped": lambda m: _vector(m.vector),
    "geometry_msgs/msg/Wrench": _wrench,
    "geometry_msgs/msg/WrenchStamped": lambda m: _wrench(m.wrench),
    "nav_msgs/msg/Odometry": lambda m: _pose(m.pose.pose) | _twist(m.twist.twist),
    "sensor_msgs/msg/Joy": lambda m: _array(np.concatenate([m.axes, m.buttons])),
    **dict.fromkeys(SCALARS, lambda m: {"data": float(m.data)}),
    **dict.fromkeys(ARRAYS, lambda m: _array(m.data[m.layout.data_offset :])),
}
NUMERIC = (TRAJECTORY, *_NUMBERS)
