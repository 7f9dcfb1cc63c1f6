"""The main job: ground the vision, imitate a few demonstrations, then improve by RL."""

import time
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import vla
from algos import demonstrations
from algos.cluster.local import ClusterConfig
from algos.collector import LocalCollector
from algos.curriculum import Snapshots, StartsConfig, TrainingStarts
from algos.evaluation import coverage, describe, evaluate, held_out, table
from algos.grounding import Grounding, GroundingConfig, render_scenes, thawed
from algos.imitation import Cloning, ImitationConfig, SupervisedLearner, fit
from algos.memory import MemoryConfig, estimate, place, require_room
from algos.on_policy.config import OnPolicyConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.loop import improve
from algos.on_policy.reference import Reference
from algos.optim import seeded
from algos.shifts import Shifts
from algos.tracking.folder import RunFolder
from algos.tracking.progress import duration, say
from algos.tracking.report import write_report
from algos.tracking.run import Beside, Run, checkpoint_path, has_finished, read_trained
from algos.tracking.video import Film, film
from algos.tracking.wandb_log import WandbConfig, WandbLog
from sims.env import Env, EnvConfig
from sims.mujoco.env import MujocoConfig
from sims.tabletop import TabletopConfig
from vla.checkpoint import read
from vla.config import NonNegative, Positive, Seed, dump
from vla.critics.reward import EnvReward, RewardConfig, RewardModel
from vla.data.episode import Episode
from vla.errors import HoneError
from vla.families.family import Family
from vla.files import read_json, write_json
from vla.modular import ModularConfig
from vla.policy import BlackBox, Policy, PolicyConfig

_HEADINGS = {"before": "Before RL", "after": "After RL"}
_FREE = ("cluster", "memory", "wandb", "save_seconds")
"""The settings that a resumed run may change."""


@dataclass
class EvaluationConfig:
    episodes: Annotated[int, Positive] = 600
    """Held-out starts, the same ones before and after RL."""
    videos: Annotated[int, NonNegative] = 6
    """How many of the first of them to film."""
    shift_episodes: Annotated[int, NonNegative] = 0
    """Starts for each held-out shift, as in `evaluate shifts=true`, before and after RL."""


@dataclass
class TrainSimConfig:
    out: str
    """The run folder. The same settings on the same folder resume."""
    seed: Annotated[int, Seed] = 0
    """Decides the first weights, the demonstrations, and every start."""
    src: str | None = None
    """A folder of episodes to imitate, in place of the scripted expert's."""
    checkpoint: str | None = None
    """A trained policy to start from. It is not grounded again, and imitates only `src`."""
    sim: EnvConfig = field(default_factory=MujocoConfig)
    """On the command line, a `checkpoint` brings the one that it was trained in."""
    policy: PolicyConfig = field(default_factory=ModularConfig)
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    imitation: ImitationConfig = field(default_factory=ImitationConfig)
    algo: OnPolicyConfig = field(default_factory=OnPolicyConfig)
    reward: RewardConfig = field(default_factory=EnvReward)
    evaluation: EvaluationConfig = field(default_factory=EvaluationConfig)
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    save_seconds: Annotated[float, NonNegative] = 10.0
    """About the most work that a kill can lose."""
    memory: MemoryConfig = field(default_factory=MemoryConfig)
    starts: StartsConfig = field(default_factory=StartsConfig)

    def __post_init__(self) -> None:
        if isinstance(self.sim, TabletopConfig) and self.sim.shift:
            raise HoneError(
                "sim.shift is held out for evaluate. To train on more, use randomization=."
            )


def train_sim(config: TrainSimConfig, began: float | None = None) -> dict[str, Any]:
    """Run the job, or resume it, and return its summary.

    `began` is when the command did, by `time.monotonic`, if that was before this call.
    """
    began = time.monotonic() if began is None else began
    if config.checkpoint:
        config = replace(config, policy=_inherited(config.checkpoint, config.policy))
    config = replace(config, sim=config.sim.suited_to(config.policy))
    threads, device = config.cluster.claim()
    with RunFolder(config.out, "train-sim", config, _FREE) as folder:
        if (summary_path := folder.path / "summary.json").exists():
            say(f"{folder.path} has finished already. To train further, use it as checkpoint=.")
            return dict(read_json(summary_path))
        with config.sim.build(threads) as env:
            wandb = WandbLog(config.wandb, folder)
            run = Run(
                folder,
                partial(_new_policy, config, env),
                {"sim": dump(config.sim, EnvConfig)},
                wandb,
                save_seconds=config.save_seconds,
                began=began,
            )
            place(run.policy, device).spec.require(
                env.spec, user="the policy", source="the simulator"
            )
            reward = config.reward.build(env.spec)
            summary = None
            try:
                _announce(config, env, run)
                _stages(config, env, reward, run, threads)
                summary = _conclude(run)
            finally:
                wandb.close(summary)
    return summary


def _announce(config: TrainSimConfig, env: Env, run: Run) -> None:
    policy = run.policy
    if isinstance(policy, Family):
        say(f"Cameras: {', '.join(f'{slot}={name}' for slot, name in policy.cameras.items())}")
    if run.pending("rl"):
        imitates = run.pending("imitation") and bool(config.src or not config.checkpoint)
        imitation = replace(config.imitation, steps=config.imitation.steps * imitates)
        needs = estimate(policy, env, config.memory, imitation, config.algo)
        say(require_room(needs, policy.device, run.resumed_bytes))


def _stages(config: TrainSimConfig, env: Env, reward: RewardModel, run: Run, threads: int) -> None:
    shifts = Shifts(config.sim, env, threads) if config.evaluation.shift_episodes else None
    with run.clock("demonstrations"):  # First, so that a fault in them shows at once.
        episodes = _demonstrations(config, env, run.policy) if run.pending("imitation") else []
        snapshots = _snapshots(config, env, run, episodes)
    if run.pending("imitation"):
        if not config.checkpoint:
            run.policy.fit_demonstrations(episodes)
        if run.pending("grounding"):
            _ground(config, env, run)
            run.finish("grounding")
        _imitate(config, episodes, run)
        run.export("imitation")
        run.finish("imitation")
    if run.pending("before"):
        run.finish("before", _examine(config, env, shifts, run, "before"))
    if run.pending("rl"):
        _reinforce(config, env, reward, snapshots, run)
        run.export("final")
        run.finish("rl")
    if run.pending("after"):
        run.finish("after", _examine(config, env, shifts, run, "after"))


def _inherited(path: str, given: PolicyConfig) -> PolicyConfig:
    """The settings of the policy at `path`, if a run can start from it."""
    saved = read_trained(path, tensors=False)
    if not has_finished(saved, "imitation"):
        raise HoneError(f"{path} stopped before imitation ended. Resume it by its own command.")
    if given not in (ModularConfig(), saved.config):
        raise HoneError("A checkpoint= brings its own policy settings. Leave out it or them.")
    return saved.config


def _new_policy(config: TrainSimConfig, env: Env) -> Policy:
    if config.checkpoint:
        return vla.load(config.checkpoint)
    with seeded(config.seed):
        policy = config.policy.build(env.spec).eval()
    if isinstance(policy, BlackBox):
        raise policy.cannot_learn()
    return policy


def _demonstrations(config: TrainSimConfig, env: Env, policy: Policy) -> list[Episode]:
    if config.src:
        return demonstrations.from_store(config.src, policy.spec)
    if config.checkpoint or not config.imitation.steps:
        return []
    return demonstrations.from_expert(env, config.imitation.demos_per_task, config.seed)


def _snapshots(config: TrainSimConfig, env: Env, run: Run, episodes: list[Episode]) -> Snapshots:
    """Along what is imitated, which `episodes` are unless that is over. Else the expert's."""
    if not config.starts.along_demonstrations or not run.pending("rl"):
        return {}
    episodes = episodes or _demonstrations(config, env, run.policy)
    per_task = config.imitation.demos_per_task
    return demonstrations.moments(
        env, episodes or demonstrations.from_expert(env, per_task, config.seed)
    )


def _ground(config: TrainSimConfig, env: Env, run: Run) -> None:
    settings, grounder = config.grounding, run.policy.grounder()
    if grounder is None or config.checkpoint or not settings.steps:
        return
    say(f"Rendering {settings.scenes} still scenes to ground the vision on")
    with run.clock("grounding"), thawed(grounder):
        scenes = render_scenes(env, settings.scenes, config.seed)
        objective = Grounding(grounder, scenes, env.tasks, settings.queries)
        learner = SupervisedLearner(objective, settings, config.seed)
        note = "error {error_mm:.1f} mm"
        run.follow("grounding", settings.steps, learner, partial(fit, learner), note)


def _imitate(config: TrainSimConfig, episodes: list[Episode], run: Run) -> None:
    if not episodes:
        return
    say(f"Imitating {len(episodes)} demonstrations")
    with run.clock("imitation"):
        memory = config.memory
        cloning = Cloning(run.policy, episodes, memory.cache_bytes, memory.micro_batch)
        learner = SupervisedLearner(cloning, config.imitation, config.seed)
        note = "loss {loss:.4f}"
        run.follow("imitation", config.imitation.steps, learner, partial(fit, learner), note)


def _reinforce(
    config: TrainSimConfig, env: Env, reward: RewardModel, snapshots: Snapshots, run: Run
) -> None:
    algo, policy, reference = config.algo, run.policy, None
    if algo.kl.penalty:
        reference = Reference(policy, read(checkpoint_path(run.folder, "imitation")).weights)
    learner = OnPolicyLearner(
        policy,
        algo,
        privileged_size=env.privileged().shape[1],
        seed=config.seed,
        reference=reference,
        micro_batch=config.memory.micro_batch,
    )
    collector = LocalCollector(
        env, policy, reward, algo.needs_bootstrap, run.clock, config.memory.cache_bytes
    )
    picker = TrainingStarts(config.starts, env.tasks, config.seed, snapshots)
    loop = partial(improve, collector, learner, picker, algo, clock=run.clock)
    saved = Beside(learner, "starts", picker)
    run.follow("rl", algo.iterations, saved, loop, "success {success:.0%} while exploring")


def _examine(
    config: TrainSimConfig, env: Env, shifts: Shifts | None, run: Run, label: str
) -> dict[str, Any]:
    settings = config.evaluation
    with run.clock("evaluation"):
        result = evaluate(env, run.policy, settings.episodes, config.seed)
    say(f"{_HEADINGS[label]}: {describe(result)}")
    if warning := coverage(env.tasks, settings.episodes):
        say(warning)
    if shifts:
        with run.clock("evaluation"):
            result["shifts"] = shifts.evaluate(run.policy, settings.shift_episodes, config.seed)
        say(table(result["shifts"]))
    with run.clock("videos"):
        starts = held_out(env.tasks, min(settings.videos, settings.episodes), config.seed)
        films = film(env, run.policy, starts, run.folder.path, label)
    return {"evaluation": result, "films": [asdict(one) for one in films]}


def _conclude(run: Run) -> dict[str, Any]:
    """Write the report, and then the summary, which marks the run as finished."""
    ledger, wall = run.ledger, run.wall_seconds
    exams = {heading: ledger.finished[label] for label, heading in _HEADINGS.items()}
    seconds = ledger.seconds | {
        "start-up and the rest": max(wall - sum(ledger.seconds.values()), 0)
    }
    page = write_report(
        run.folder,
        {heading: exam["evaluation"] for heading, exam in exams.items()},
        {heading: [Film(**one) for one in exam["films"]] for heading, exam in exams.items()},
        {"RL episodes": f"{ledger.episodes:,}", "Time": duration(wall)},
        seconds,
    )
    summary = {
        **{label: ledger.finished[label]["evaluation"] for label in _HEADINGS},
        "episodes": ledger.episodes,
        "env_steps": ledger.env_steps,
        "wall_seconds": run.wall_seconds,
        "seconds": seconds,
    }
    write_json(run.folder.path / "summary.json", summary)
    say(f"Report: {page}")
    return summary
