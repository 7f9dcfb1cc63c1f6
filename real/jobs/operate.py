"""Roll out on a robot without learning: to record, to evaluate, or to deploy."""

import time
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, cast

from algos.ahead import paced_actor
from algos.cluster.local import ClusterConfig
from algos.evaluation import Evaluation
from algos.operators.operator import OperatorConfig
from algos.reports.run_page import write_report
from algos.rollout.recording import Record
from algos.rollout.starts import Purpose, RoundRobin
from algos.runners.loading import load_policy
from algos.tracking.folder import RunFolder
from algos.tracking.progress import say
from real.client.adapter import RobotAdapter
from real.env import RobotEnv
from real.episodes.buffer import live_reward_critic
from real.episodes.log import EpisodeLog
from real.jobs.recordings import export_videos, store_for
from real.jobs.robot_job import (
    FREE_ON_RESUME,
    RobotJob,
    checked_adapter,
    open_robot,
    run_episode,
    run_episodes,
    summarize,
)
from real.task import Phase
from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from vla.config import NonNegative, Positive, Seed
from vla.critics.reward import EnvReward, RewardConfig
from vla.data.start import Start
from vla.errors import HoneError
from vla.files import write_json
from vla.policy import PolicyConfig

_PHASES: dict[str, Phase] = {
    "collect": "practice",
    "evaluate": "evaluation",
    "deploy": "deployment",
}


@dataclass(kw_only=True)
class OperateConfig(RobotJob):
    out: str | None = None
    """The folder for the recorded episodes. The same command resumes. By default, new in runs/."""
    episodes: Annotated[int | None, Positive] = None
    """How many episodes to run. By default 20, but deploy goes on until it is stopped."""
    checkpoint: str | None = None
    """The policy: a run folder or a checkpoint file. With none, collect records teleoperation."""
    policy: PolicyConfig | None = None
    """In place of a checkpoint, a policy that needs no training, such as policy=remote."""
    reward: RewardConfig = field(default_factory=EnvReward)
    """A reward critic whose progress the console shows. Outside evaluation, it may end episodes."""
    seed: Annotated[int, Seed] = 0
    """Seeds the starts: the jitter of home, and a simulated robot's layouts."""
    record: Record | None = None
    """How images are stored. By default lossless up to 128 x 128 pixels, and above as video."""
    videos: Annotated[int, NonNegative] = 6
    """How many of an evaluation's first episodes its report shows."""
    sim: EnvConfig = field(default_factory=MujocoConfig)
    """The simulated robot's simulator. On the command line, it defaults to the checkpoint's."""
    operator: OperatorConfig | None = None
    """A scripted operator at the gamepad, for a simulated robot."""
    cluster: ClusterConfig = field(default_factory=partial(ClusterConfig, threads=1))

    def require_policy_or_teleop(self, command: str) -> None:
        if self.checkpoint or self.policy:
            return
        if command != "collect":
            raise HoneError("Give a checkpoint= or a policy=.")
        if not self.teleop:
            raise HoneError("With no checkpoint=, you drive. Choose a device with teleop=.")


def operate(config: OperateConfig, command: str) -> dict[str, Any]:
    """`command` is collect, evaluate or deploy. Returns the success of all in the folder."""
    config.require_policy_or_teleop(command)
    if config.out:
        return _operate(config, command)
    out = time.strftime(f"runs/{command}-%Y%m%d-%H%M%S")
    try:
        return _operate(replace(config, out=out), command)
    except KeyboardInterrupt as stop:
        again = f"To go on from what was saved, add out={out} to the same command."
        stop.add_note(again if Path(out).exists() else "Nothing was written.")
        raise


def _operate(config: OperateConfig, command: str) -> dict[str, Any]:
    assert config.out
    policy, device = None, config.cluster.claim()[1]
    if config.checkpoint or config.policy:
        robot_spec = RobotAdapter(config.robot).spec
        policy = load_policy(config.checkpoint, config.policy, robot_spec, device)
    spec = policy.spec if policy else None
    reward = config.reward.build(checked_adapter(config, spec).spec)
    critic = live_reward_critic(config.reward, reward)
    with (
        RunFolder(config.out, command, config, (*FREE_ON_RESUME, "cluster", "episodes")) as folder,
        open_robot(config, spec) as env,
    ):
        env.reward_critic = critic
        purpose = Purpose.EVALUATION if command == "evaluate" else Purpose.DEMONSTRATION
        picker = RoundRobin(env.tasks, purpose, config.seed)
        actor = paced_actor(policy, env, config.inference, explore=False) if policy else None
        store, path = store_for(config.record, folder.path, env), folder.path.absolute()
        (path / "summary.json").unlink(missing_ok=True)
        say(f"Every episode is kept in {folder.path}")
        env.run_status.update(out=str(path))
        log = EpisodeLog(
            _PHASES[command] if actor else "teleoperation",
            store,
            config.episodes or (None if command == "deploy" else 20),
            needs_labels=command == "evaluate",
        )
        run_episodes(
            env,
            log,
            partial(run_episode, env, actor) if actor else partial(_teleoperate, env),
            lambda number: picker.pick(number, 1)[0],
        )
        result, text = summarize(log)
        say(f"{folder.path}: {text}")
        if command == "evaluate":
            videos = export_videos(store, range(len(store))[: config.videos], folder.path, "start")
            results = {"Success": cast(Evaluation, result)}
            say(f"Report: {write_report(folder, results, {'Outcome': videos}, {}, {})}")
            env.run_status.update(report=str(path / "report.html"))
        summary = result | env.timing()
        write_json(path / "summary.json", summary)
        env.run_status.update(result=text)
    return summary


def _teleoperate(env: RobotEnv, start: Start) -> None:
    """It sends hold actions, which only pace the steps while the operator drives."""
    env.reset([start])
    while env.running:
        env.step(env.hold_action()[None, None])
