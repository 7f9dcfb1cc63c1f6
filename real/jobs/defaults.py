"""What `algos.defaults` adds for training on a robot."""

from algos.defaults import Data, is_off_policy, sim_defaults, without_simulator
from vla.config import merge


def robot_defaults(data: Data) -> Data:
    """Evaluations cost robot time, and so does waiting for a learner or for a large batch."""
    if is_off_policy(data):
        under: Data = {"algo": {"evaluate_every": None, "wait": False}}
    else:
        under = {"algo": {"episodes": 16, "minibatches": 2}} | without_simulator(data)
    general = sim_defaults(data)
    under |= general | {"algo": under["algo"] | general.get("algo", {})}
    robot = data.get("robot")
    if data.get("src") and isinstance(robot, dict) and robot.get("lerobot_units"):
        under["read"] = {"lerobot_units": robot["lerobot_units"]}
    return merge(under, {"evaluation": {"episodes": 20}})
