"""Listens to a robot, and says what would keep it from being armed. It commands nothing."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from rclpy.qos import ReliabilityPolicy
from sensor_msgs.msg import JointState, Joy

from real.calls import Steps
from real.driver import Driver
from real.endpoints import Sensor
from real.pitfalls import refuse_pitfalls
from real.rig import Rig
from real.ros2.calls import filled
from real.ros2.driver import RosQueries, calls_of, command_type
from real.ros2.graph import Graph, stamp_of, ticks
from real.ros2.safety_node import hand_of
from real.ros2.sensors import Sensors, kind_of
from real.senses import Feed
from real.space import space_of
from real.teleop import Leader, has_keys
from vla.errors import HoneError, suggest

Finding = tuple[str, bool, str]
"""What was looked at, whether it is well, and words."""
_DISCOVERY, _LISTENING = 5.0, 1.5


def checkup(rig: Rig) -> Iterator[Finding]:
    robot, device = rig.robot, rig.teleop
    with Graph("doctor", rig) as graph:
        sensors = Sensors(graph, pictures=True, history=True)
        feeds, kinds = dict(sensors.feeds), {name: kind_of(robot, name) for name in robot.sensors}
        hands = None
        if device and not has_keys(device):
            kinds["teleop"] = JointState if isinstance(device, Leader) else Joy
            inbox = hands = graph.inbox(kinds["teleop"], device.topic, 16, reliable=device.reliable)
            feeds["teleop"] = Feed("teleop", device, lambda data: hand_of(rig, inbox.read(data)))

        def listen(seconds: float, *, until_heard: bool) -> dict[str, float]:
            """Returns each feed's greatest age."""
            began, oldest = time.monotonic(), dict.fromkeys(feeds, 0.0)
            for now in ticks(200):
                graph.spin()
                sensors.poll()
                for data in hands.raw() if hands else ():
                    feeds["teleop"].add(stamp_of(data), data, graph.clock(), now)
                oldest = {name: max(age, feeds[name].age(now)) for name, age in oldest.items()}
                if now - began > seconds or (until_heard and all(f.count for f in feeds.values())):
                    break
            return oldest

        listen(_DISCOVERY, until_heard=True)
        before = {name: feed.count for name, feed in feeds.items()}
        oldest, now = listen(_LISTENING, until_heard=False), time.monotonic()
        for name, feed in feeds.items():
            rate, limit = (feed.count - before[name]) / _LISTENING, feed.sensor.max_age
            trouble = _unheard(graph, feed.sensor, kinds[name]) or feed.trouble(now)
            if trouble and (why := sensors.explain(name)):
                trouble += f": {why}"
            about = f"{feed.sensor.topic} at {rate:.0f} Hz, at most {1e3 * oldest[name]:.0f} ms old"
            if not trouble and oldest[name] > limit:
                trouble = f"{about}. The arm would hold at {1e3 * limit:.0f} ms: see its max_age."
            yield name, not trouble, trouble or about
        if (value := feeds["pose" if robot.cartesian else "joints"].value) is not None:
            space = space_of(robot)
            at = space.point(value)
            inside = bool((np.abs(at - space.inside(at)) <= space.lead).all())
            yield (
                "limits",
                inside,
                f"it is at {at.round(2).tolist()}, {'in' if inside else 'out'}side",
            )
        yield _command(graph)
        yield from _calls(graph)
        yield from _driver(graph)


def _type_name(kind: Any) -> str:
    return f"{kind.__module__.partition('.')[0]}/msg/{kind.__name__}"


def _unheard(graph: Graph, sensor: Sensor, kind: Any) -> str:
    topic, wanted = sensor.topic, _type_name(kind)
    if not (publishers := graph.node.get_publishers_info_by_topic(_whole(graph, topic))):
        known = [n for n, own in graph.node.get_topic_names_and_types() if wanted in own]
        others = [name for name in known if graph.node.count_publishers(name)]
        hint = suggest(topic, others) if others else "Start its driver, and check ROS_DOMAIN_ID."
        return f"Nothing publishes {topic}. {hint}"
    if all(own.topic_type != wanted for own in publishers):
        return f"{topic} has {publishers[0].topic_type}, and {wanted} is needed."
    casual = all(own.qos_profile.reliability == ReliabilityPolicy.BEST_EFFORT for own in publishers)
    return f"{topic} is best effort. Set its reliable: false." * (casual and sensor.reliable)


def _command(graph: Graph) -> Finding:
    command = graph.rig.robot.command
    topic, node = _whole(graph, command.topic), graph.node
    try:
        wanted = _type_name(command_type(command))
    except HoneError as error:
        return "command", False, str(error)
    takers = node.get_subscriptions_info_by_topic(topic)
    rivals = {own.node_name for own in node.get_publishers_info_by_topic(topic)} - {"safety"}
    if not any(own.topic_type == wanted for own in takers):
        return "command", False, f"Nothing takes {wanted} on {topic}. Activate the controller."
    if rivals:
        return "command", False, f"{min(rivals)} publishes {topic}. Only the safety node may."
    return "command", True, f"{takers[0].node_name} takes {topic}"


def _calls(graph: Graph) -> Iterator[Finding]:
    node = graph.node
    services = dict(node.get_service_names_and_types())
    for purpose, calls in calls_of(graph.rig.robot).items():
        for call in calls:
            name = _whole(graph, call.name)
            if graph.rig.simulate and call.kind != "msg":
                continue
            try:
                filled(call, 0.0)
            except HoneError as error:
                yield purpose, False, str(error)
                continue
            served = name in services or f"{name}/_action/send_goal" in services
            there = bool(node.count_subscribers(name) if call.kind == "msg" else served)
            yield purpose, there, name if there else f"Nothing answers at {name}. Start its driver."


def _driver(graph: Graph) -> Iterator[Finding]:
    """Whether the robot is running, by the safety node's own questions."""
    robot = graph.rig.robot
    try:
        refuse_pitfalls(robot)
        if not (robot.controller or robot.health):
            return
        queries = RosQueries(graph)
        driver, began = Driver(robot, queries), time.monotonic()
        reading: Steps | None = None
        for now in ticks(100):
            queries.poll()
            graph.spin()
            driver.poll(0.0, now)
            reading = reading or (None if driver.holds() else driver.require_parameters())
            if (reading and next(reading, None) is None) or now - began > _DISCOVERY:
                break
    except HoneError as error:
        yield "driver", False, str(error)
        return
    problem = driver.robot_stop() or driver.controller_stop() or next(iter(driver.holds()), "")
    yield "driver", not problem, problem or "the robot and its controller are running"


def _whole(graph: Graph, name: str) -> str:
    return name if name.startswith("/") else graph.rig.topic(name)
