"""The RL stage of PPO and GRPO."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from algos.curriculum import TrainingStarts
from algos.on_policy.loop import Learner, train_on_policy
from algos.planning.rewards import PlannerReward
from algos.reward_critics.monitoring import HackingMonitor
from algos.rollout.collector import Collector, LocalCollector
from algos.rollout.starts import training_instructions
from algos.runners.checkpoint_selection import CheckpointSelection
from algos.runners.config import TrainSimConfig
from algos.runners.evaluation import SimEvaluator
from algos.runners.pipeline import RLStage, Runner
from algos.runners.rewards import build_reward
from algos.runners.run import Run
from algos.runners.trainer import LocalTrainer, Trainer
from algos.tracking.progress import say
from vla.critics.reward import EnvReward, RewardModel

Setup = Callable[[], tuple[Collector[Any], Learner[Any]]]


def on_policy_stage(
    config: TrainSimConfig,
    run: Run,
    trainer: Trainer,
    setup: Setup,
    starts: TrainingStarts,
    selection: CheckpointSelection,
) -> None:
    def is_over() -> bool:
        return config.validation.has_levelled_off([own.scores for own in run.state.candidates])

    if config.has_rl and not (run.state.step and is_over()):
        collector, learner = setup()
        algo, validated = config.on_policy, config.validation_steps
        monitor = HackingMonitor(run.folder.metrics())
        note = "success {success:.0%} while exploring"
        with run.progress(trainer, "rl", algo.iterations, note, starts=starts) as log:
            for step, metrics in train_on_policy(
                collector, learner, starts, algo, run.state.step, run.clock, config.lag, validated
            ):
                metrics |= monitor.check(metrics)
                if step in validated:
                    metrics |= selection.consider_step(step)
                log(step, metrics)
                if step < algo.iterations and step in validated and is_over():
                    say(f"Validation success has levelled off, so RL stops at iteration {step}.")
                    break
    selection.write_final()


def on_policy_runner(
    config: TrainSimConfig, run: Run, stack: ExitStack, given: LocalTrainer | None = None
) -> Runner:
    """Rollouts and updates take turns in this process."""
    trainer = given or LocalTrainer(config, run.folder.path, *config.cluster.claim())
    stack.callback(trainer.close_env)
    if isinstance(config.reward, EnvReward | PlannerReward) and not config.starts.exercises:
        stack.enter_context(trainer.small_network_threads())

    def setup(reward: RewardModel) -> tuple[LocalCollector, Learner[Any]]:
        env, policy = trainer.env, trainer.policy
        policy.read_ahead(training_instructions(env.tasks))
        reward.share(policy)
        learner = trainer.on_policy_learner(env.privileged().shape[1])
        collector = LocalCollector(
            env,
            policy,
            reward,
            config.on_policy.needs_bootstrap,
            run.clock,
            config.memory.cache_bytes,
            observations=learner.needs_observations,
        )
        return collector, learner

    def prepare() -> RLStage:
        reward = build_reward(config, run.folder.path, trainer.env.spec)
        return partial(on_policy_stage, config, run, trainer, partial(setup, reward))

    return Runner(trainer, SimEvaluator(trainer), prepare)
