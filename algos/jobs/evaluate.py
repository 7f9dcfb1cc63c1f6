"""Evaluate a checkpoint on held-out starts."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import Annotated

from algos import evaluation
from algos.cluster.local import ClusterConfig
from algos.evaluation import Evaluation
from algos.reports.run_page import write_report
from algos.rollout.video import record_videos
from algos.runners.loading import load_policy, sim_for
from algos.shifts import Shifts, evaluate_splits
from algos.tracking.folder import RunFolder
from algos.tracking.progress import say
from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from vla.config import NonNegative, Positive, Seed
from vla.files import write_json
from vla.policy import PolicyConfig


@dataclass
class EvaluateConfig:
    checkpoint: str | None = None
    """A run folder, a checkpoint file, or owner/name on the Hugging Face Hub."""
    episodes: Annotated[int, Positive] = 600
    """Evaluation episodes, shared among the tasks. A benchmark's official starts come once each."""
    seed: Annotated[int, Seed] = 0
    """Random seed of the held-out starts. A run's own seed repeats its final evaluation."""
    instructions: str | None = None
    """A YAML file that maps a task's instruction to a paraphrase for the policy."""
    out: str | None = None
    """A folder for the summary, videos and a report. Without it the result is only printed."""
    videos: Annotated[int, NonNegative] = 6
    """How many episodes to record as video, if there is an `out`."""
    policy: PolicyConfig | None = field(default=None, kw_only=True)
    """In place of a checkpoint, a policy that needs no training, such as policy=remote."""
    shifts: bool = field(default=False, kw_only=True)
    """Also evaluate under each held-out shift: layout, distractors, camera, light, paraphrase."""
    sim: EnvConfig = field(default_factory=MujocoConfig)
    """The simulator. On the command line it defaults to the one the checkpoint was trained in."""
    cluster: ClusterConfig = field(default_factory=ClusterConfig)


def evaluate(config: EvaluateConfig) -> Evaluation:
    config = replace(config, sim=sim_for(config.sim, config.checkpoint, config.policy))
    threads, device = config.cluster.claim()
    with ExitStack() as stack:
        folder = None
        if config.out:
            folder = stack.enter_context(RunFolder(config.out, "evaluate", config, ("cluster",)))
        env = stack.enter_context(config.sim.build(threads))
        paraphrases = None
        if config.instructions:
            paraphrases = evaluation.read_instructions(config.instructions, env.tasks)
        shifts = Shifts(config.sim, env, threads) if config.shifts else None
        policy = load_policy(config.checkpoint, config.policy, env.spec, device)
        result = evaluation.evaluate(env, policy, config.episodes, config.seed, paraphrases)
        say(evaluation.table({**result["tasks"], "all tasks": result}))
        if warning := evaluation.coverage(env.tasks, config.episodes):
            say(warning)
        result.update(evaluate_splits(config.sim, threads, policy, config.episodes, config.seed))
        if "splits" in result:
            say(f"On each test split:\n{evaluation.table(result['splits'])}")
        if shifts:
            result["shifts"] = shifts.evaluate(policy, config.episodes, config.seed, paraphrases)
            say(f"Under each shift:\n{evaluation.table(result['shifts'])}")
        if folder:
            count = min(config.videos, config.episodes)
            starts = evaluation.held_out(env.tasks, count, config.seed, paraphrases)
            videos = record_videos(env, policy, starts, folder.path, "start")
            page = write_report(folder, {"Success": result}, {"Outcome": videos}, {}, {})
            write_json(folder.path / "summary.json", result)
            say(f"Report: {page}")
    return result
