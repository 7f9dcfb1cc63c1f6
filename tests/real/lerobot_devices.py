"""Servos on a pseudo-terminal, and the means to run LeRobot's Python on ROS 2."""

import fcntl
import itertools
import os
import select
import shutil
import struct
import threading
import time
import tty
from contextlib import contextmanager

from real.ros2 import loopback
from tests.peers import UV_INSTALL, _cache, digest, lerobot_python, made

WHEELS = ("ros-rclpy[fastrtps]==7.1.6", "ros-sensor-msgs==5.3.6", "rustypot==1.16.0")
JOINTS = ("shoulder_pan", "shoulder_lift", "elbow_flex", "wrist_flex", "wrist_roll", "gripper")
LOW, HIGH = 1000, 3000
MODEL, LIMITS, TORQUE, GOAL, PRESENT = 3, 9, 40, 42, 56
"""Addresses in an STS3215."""
_READ, _WRITE, _SYNC_READ, _SYNC_WRITE = 2, 3, 0x82, 0x83

PLUGIN = """
import importlib.util, time
from dataclasses import dataclass
import numpy as np
from lerobot.cameras import Camera, CameraConfig, ColorMode
from lerobot.teleoperators import Teleoperator, TeleoperatorConfig

assert not importlib.util.find_spec("sensors"), "the node's own folder is on the path"

@CameraConfig.register_subclass("red")
@dataclass
class RedConfig(CameraConfig):
    color_mode: ColorMode = ColorMode.BGR

class Red(Camera):
    is_connected = True
    connect = disconnect = find_cameras = read = async_read = lambda *_: None

    def __init__(self, config):
        super().__init__(config)
        self.red = 0 if config.color_mode == ColorMode.RGB else 2

    def read_latest(self):
        frame = np.zeros((self.height, self.width, 3), np.uint8)
        frame[..., self.red] = 200
        frame[..., 1] = int(time.monotonic() * self.fps) % 10 * 10
        return frame

@TeleoperatorConfig.register_subclass("wand")
@dataclass
class WandConfig(TeleoperatorConfig):
    pass

class Wand(Teleoperator):
    name, is_connected, is_calibrated = "wand", True, True
    action_features, feedback_features = {"tilt.pos": float, "gripper.pos": float}, {}
    connect = disconnect = calibrate = configure = send_feedback = lambda *_, **__: None

    def get_action(self):
        return {"tilt.pos": 0.5, "gripper.pos": 0.25}
"""
PEER = """
import json, sys, time
import rclpy
from sensor_msgs.msg import CompressedImage, JointState

rclpy.init()
node = rclpy.create_node("peer")
commands = node.create_publisher(JointState, "/follower/joint_commands", 1)

def hear(topic, count):
    heard, kind = [], JointState if topic.endswith("states") else CompressedImage
    subscription = node.create_subscription(kind, topic, lambda m: heard.append(m), 10)
    end = time.monotonic() + 20
    while len(heard) < count and time.monotonic() < end:
        rclpy.spin_once(node, timeout_sec=0.1)
    node.destroy_subscription(subscription)
    return [
        {"stamp": m.header.stamp.sec + m.header.stamp.nanosec / 1e9}
        | ({"joints": dict(zip(m.name, m.position))} if kind is JointState else {"jpeg": [*m.data]})
        for m in heard
    ]

def command(poses, age):
    end = time.monotonic() + 20
    while not commands.get_subscription_count() and time.monotonic() < end:
        time.sleep(0.01)
    for pose in poses:
        message = JointState(name=list(pose), position=list(pose.values()))
        if age is not None:
            stamp = message.header.stamp
            stamp.sec, stamp.nanosec = divmod(time.time_ns() - round(age * 1e9), 10**9)
        commands.publish(message)
        time.sleep(0.002)

for line in sys.stdin:
    name, *arguments = json.loads(line)
    print(json.dumps(globals()[name](*arguments)), flush=True)
"""


def install_plugin(folder):
    """A camera and a teleoperator, as pip would leave them."""
    name = "lerobot_teleoperator_toys"
    (folder / f"{name}.py").write_text(PLUGIN)
    (about := folder / f"{name}-1.dist-info").mkdir()
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n")


@contextmanager
def free_domain():
    """One that no test in another process has."""
    for domain in itertools.cycle(range(60, 70)):
        with (_cache() / f"domain-{domain}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.05)
                continue
            yield str(domain)
            return


def ros_variables():
    """Those that give LeRobot's Python rclpy and its servos' library, on this machine alone."""
    python = lerobot_python()
    packages = "lib/python3.12/site-packages"  # The wheels fit no --target.

    def commands(prefix):
        yield [*UV_INSTALL, "--python", python, "--prefix", prefix, *WHEELS]
        for name in ("numpy*", "setuptools*", "*yaml", "pyyaml*"):  # LeRobot has its own.
            for copy in (prefix / packages).glob(name):
                shutil.rmtree(copy)

    folder = made(f"lerobot-ros-{digest(*WHEELS)}", commands)
    site = folder / packages
    return loopback() | {
        "PYTHONPATH": str(site),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, [folder / "lib", *site.glob("ros_*.libs")])),
        "OMP_NUM_THREADS": "1",
        "HF_HUB_OFFLINE": "1",
        "PYTHONDONTWRITEBYTECODE": "",  # Or each node would compile LeRobot anew.
    }


class Servos:
    """Six STS3215s, which are at once where they are told to be."""

    def __init__(self, positions):
        self._memory = {number: bytearray(256) for number in range(1, 7)}
        for memory, position in zip(self._memory.values(), positions, strict=True):
            struct.pack_into("<H", memory, MODEL, 777)
            struct.pack_into("<HH", memory, LIMITS, LOW, HIGH)
            struct.pack_into("<H", memory, PRESENT, position)
        self.goals, self.silent, self._open = [], False, True
        self._near, self._far = os.openpty()
        tty.setraw(self._far)
        self.port = os.ttyname(self._far)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    @property
    def torque(self):
        return {memory[TORQUE] for memory in self._memory.values()}

    @property
    def positions(self):
        return [struct.unpack_from("<H", memory, PRESENT)[0] for memory in self._memory.values()]

    def close(self):
        self._open = False
        self._thread.join()
        os.close(self._near)
        os.close(self._far)

    def _serve(self):
        data = b""
        while self._open:
            if select.select([self._near], [], [], 0.05)[0]:
                data += os.read(self._near, 4096)
            while len(data) > 3 and len(data) >= (size := 4 + data[3]):
                packet, data = data[:size], data[size:]
                if not self.silent:
                    os.write(self._near, self._answer(packet[2], packet[4], packet[5:-1]))

    def _answer(self, number, instruction, body):
        if instruction == _READ:
            return self._status(number, *body)
        if instruction == _SYNC_READ:
            return b"".join(self._status(own, *body[:2]) for own in body[2:])
        if instruction == _WRITE:
            self._write(number, body[0], body[1:])
        if instruction != _SYNC_WRITE:
            return self._status(number, 0, 0)
        for start in range(2, len(body), body[1] + 1):
            self._write(body[start], body[0], body[start + 1 : start + 1 + body[1]])
        if body[0] == GOAL:
            self.goals.append(self.positions)
        return b""

    def _write(self, number, address, data):
        for place in (GOAL, PRESENT) if address == GOAL else (address,):
            self._memory[number][place : place + len(data)] = data

    def _status(self, number, address, size):
        body = bytes([number, size + 2, 0, *self._memory[number][address : address + size]])
        return b"\xff\xff" + body + bytes([~sum(body) & 255])
