"""The settings of `train-real`, and what it adds to `algos.defaults`."""

from dataclasses import dataclass
from typing import Annotated

from algos.ahead import InferenceConfig
from algos.defaults import (
    Data,
    is_off_policy,
    option,
    recording_defaults,
    sim_defaults,
    without_simulator,
)
from algos.off_policy.config import OffPolicyConfig
from algos.on_policy.config import OnPolicyConfig
from algos.runners.config import TrainSimConfig
from algos.runners.rewards import trains_its_critic
from real.jobs.robot_job import RobotJob
from vla.backbones.compact import CompactConfig
from vla.config import NonNegative, build, field_types, merge
from vla.critics.takeovers import TakeoverReward
from vla.errors import HoneError
from vla.modular import ModularConfig

_VALIDATION_EPISODES = 20


@dataclass(kw_only=True)
class TrainRealConfig(TrainSimConfig, RobotJob):  # type: ignore[misc]
    demonstrations: Annotated[int, NonNegative] = 0
    """Teleoperate this many episodes first, into the run's `demonstrations`, in place of `src`."""

    def __post_init__(self) -> None:
        if self.planner:
            raise HoneError("Train a planner with train-sim, and give that run as checkpoint=.")
        self._choose_defaults()
        RobotJob.__post_init__(self)
        if isinstance(self.reward, TakeoverReward) and not self.teleop:
            raise HoneError("That reward is for interventions. Choose a device with teleop=.")
        TrainSimConfig.__post_init__(self)
        if trains_its_critic(self.reward):
            raise HoneError("Train a critic first, with train-critic, and give reward.critic=RUN.")
        if self.evaluation.shift_episodes or self.starts.along_demonstrations:
            raise HoneError(
                "evaluation.shift_episodes and starts.along_demonstrations need a simulator. "
                "Leave them out."
            )
        if isinstance(self.algo, OffPolicyConfig) and self.algo.envs > 1:
            raise HoneError("A robot runs one episode at a time. Leave out algo.envs.")
        if isinstance(self.algo, OffPolicyConfig):
            self.inference.require_suits(self.algo.agent)
        if isinstance(self.algo, OnPolicyConfig) and self.inference != InferenceConfig():
            raise HoneError("PPO scores whole chunks as they were drawn. Leave out inference.*.")
        if self.unattended and not (self.operator or self.reward.ends_episodes):
            raise HoneError(
                "With nobody there, a reward critic must label episodes. Add reward=classifier."
            )
        if self.demonstrations and (self.src or not self.teleop):
            raise HoneError("demonstrations= needs a teleop= to record them with, and no src=.")
        from_nothing = isinstance(self.algo, OffPolicyConfig) and self.encoder
        given = self.checkpoint or self.has_demonstrations or self.policy.pretrained
        if not (given or from_nothing or self.simulate):
            raise HoneError("Give a checkpoint= to improve, or demonstrations to imitate as src=.")

    def _choose_defaults(self) -> None:
        """As on the command line: algo=hil, a device to intervene with, and the robot's sim."""
        teleop = "gamepad" if self.operator else "keyboard"  # A script needs a gamepad's buttons.
        for group, name in {"algo": "hil", "teleop": teleop, "sim": self.robot.sim}.items():
            if self.is_unset(group) and name != "mujoco":
                setattr(self, group, build(field_types(type(self))[group], option(group, name)))

    @property
    def has_demonstrations(self) -> bool:
        return bool(self.src or self.demonstrations)

    @property
    def has_interventions(self) -> bool:
        learns = isinstance(self.algo, OffPolicyConfig) and self.algo.agent.chooses_actions
        return bool(self.teleop and learns)

    @property
    def skips_base(self) -> bool:
        """The default policy cannot be trained on a robot, and an agent may do without it."""
        alone = isinstance(self.algo, OffPolicyConfig) and not self.algo.agent.needs_base
        backbone = self.policy.backbone if isinstance(self.policy, ModularConfig) else None
        needs_labels = isinstance(backbone, CompactConfig) and self.grounding.steps != 0
        has_base = self.checkpoint or self.pretrains_in_sim
        return bool(alone and self.encoder and needs_labels and not has_base)

    @property
    def retrains(self) -> bool:
        """A published model is not let onto a robot before it has imitated."""
        return bool(self.checkpoint) and super().retrains

    @property
    def validation_episodes(self) -> int:
        """By default, those of an evaluation up to a budget."""
        return self.validation.count(min(self.evaluation.episodes, _VALIDATION_EPISODES))

    @property
    def validation_steps(self) -> set[int]:
        steps = super().validation_steps
        return steps if self.validation.every else steps & {self.on_policy.iterations}

    @property
    def lag(self) -> int:
        """The robot never waits for an update."""
        return max(super().lag, 1)

    @property
    def pretrains_in_sim(self) -> bool:
        given = self.checkpoint or self.has_demonstrations or self.policy.pretrained
        return self.simulate and not given


def robot_defaults(data: Data) -> Data:
    """Evaluations cost robot time, and so does waiting for a learner or for a large batch."""
    if is_off_policy(data):
        under: Data = {"algo": {"evaluate_every": None, "wait": False}}
    else:
        under = {"algo": {"episodes": 16, "minibatches": 2}} | without_simulator(data)
    general = sim_defaults(data)
    under |= general | {"algo": under["algo"] | general.get("algo", {})}
    under = merge(under, recording_defaults(merge(under, data)))
    robot = data.get("robot")
    if data.get("src") and isinstance(robot, dict) and robot.get("lerobot_units"):
        under["read"] = {"lerobot_units": robot["lerobot_units"]}
    return merge(under, {"evaluation": {"episodes": 20}})
