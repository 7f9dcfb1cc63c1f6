"""The simulated drivers, as other nodes meet them."""

import json
import time
from contextlib import ExitStack

import pytest
import torch
from geometry_msgs.msg import PoseStamped, TwistStamped, WrenchStamped
from std_msgs.msg import Bool, String

from real.robot_setup import RobotSetup
from real.ros2 import loopback
from real.ros2.driver import set_pose
from real.ros2.polled_node import PolledNode, as_json
from real.ros2.sim_node import SimNode
from real.simulated.drivers import simulated
from real.simulated.drivers.ur import PROGRAM_RUNNING, SAFETY_MODE
from sims.mujoco.env import MujocoConfig
from tests.real.robots import robot


class Peer:
    """A node beside the simulated robot, which it ticks."""

    def __init__(self, stack, name):
        self.setup = setup = RobotSetup(robot=robot(name), simulate=True, domain=91)
        self.driver = simulated(setup.robot, MujocoConfig())
        stack.enter_context(self.driver.arm.env)
        self._node = SimNode(stack.enter_context(PolledNode("robot", setup)), self.driver, None)
        self.ros = ros = stack.enter_context(PolledNode("peer", setup))
        self._calls = ros.publisher(String, setup.topic("sim_calls"), 16)
        self._replies = ros.subscribe(String, setup.topic("sim_replies"), 16, reliable=True)
        self._drills = ros.publisher(String, setup.topic("drill"), 4)
        self.truth = ros.subscribe(String, setup.topic("truth"), 1)
        self.until(self._calls.get_subscription_count)
        self.until(self._drills.get_subscription_count)
        self.until(self.truth.latest)

    def until(self, done):
        deadline = time.monotonic() + 20
        while not (found := done()):
            assert time.monotonic() < deadline
            self.tick()
        return found

    def tick(self, count=1):
        for _ in range(count):
            self._node.tick(time.monotonic())
            time.sleep(0.002)

    def ask(self, message):
        self._calls.publish(message)
        return self.until(self._replies.latest)

    def drill(self, word):
        self._drills.publish(String(data=word))


@pytest.fixture
def peer(monkeypatch):
    for name, value in loopback().items():
        monkeypatch.setenv(name, value)
    with ExitStack() as stack, torch.inference_mode():
        yield lambda name: Peer(stack, name)


def test_a_ur_answers_calls_and_latches_its_status(peer):
    ur = peer("ur")
    twists = ur.ros.publisher(TwistStamped, ur.setup.robot.command.topic)
    modes = ur.ros.subscribe(String, SAFETY_MODE, 8, latched=True)
    running = ur.ros.subscribe(Bool, PROGRAM_RUNNING, 8, latched=True)
    wrenches = ur.ros.subscribe(WrenchStamped, ur.setup.robot.wrench.topic, 1)
    assert ur.until(modes.latest) == {"mode": 1}
    assert [own.data for own in ur.until(running.messages)] == [True]
    assert ur.until(wrenches.messages)[0].header.frame_id == "tool0_controller"
    assert ur.ask(String(data="[1]"))["status"] == "unserved"
    call = {"name": "/servo_node/switch_command_type", "type": "moveit_msgs/srv/ServoCommandType"}
    reply = ur.ask(as_json({"id": "a", **call, "fields": {"command_type": 1}}))
    assert reply == {"id": "a", "status": "succeeded", "result": {"success": True}}
    twist = TwistStamped()
    twist.twist.linear.y = 0.5
    ur.until(lambda: twists.publish(twist) or ur.driver.arm.pose[1] > 0.01)
    ur.drill("no such drill")
    ur.drill("protective_stop")
    assert [json.loads(own.data) for own in ur.until(modes.messages)] == [{"mode": 3}]
    assert [own.data for own in ur.until(running.messages)] == [False]
    ur.tick(10)
    truth = ur.truth.latest()
    assert (modes.raw(), truth["active"], truth["call_count"]) == ([], False, 1)


def test_a_franka_goes_silent_in_a_reflex_and_still_takes_targets(peer):
    franka = peer("franka")
    own, target = franka.setup.robot, PoseStamped()
    poses = franka.ros.subscribe(PoseStamped, own.pose.topic, 1)
    targets = franka.ros.publisher(PoseStamped, own.command.topic)
    franka.until(poses.raw)
    franka.drill("reflex")
    franka.until(lambda: not franka.driver.active)
    set_pose(target.pose, place := franka.driver.arm.pose + 0.01)
    franka.until(lambda: targets.publish(target) or franka.driver.truth()["target"])
    franka.tick(10)
    poses.raw()
    franka.tick(10)
    assert (poses.raw(), franka.truth.latest()["target"]) == ([], place.tolist())
