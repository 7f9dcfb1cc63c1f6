"""The stages of `train-critic`: grounding, a teacher's preferences, training, calibration."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from math import isnan
from pathlib import Path
from typing import Annotated, Any

import torch

from algos.cluster.local import ClusterConfig
from algos.optim import seeded, unfrozen
from algos.reports.critic_page import write_critic_report
from algos.reward_critics import calibration, datasets, preferences, validation
from algos.reward_critics.config import CriticTraining
from algos.reward_critics.datasets import CriticDataset
from algos.reward_critics.objective import RewardCriticObjective, batched
from algos.runners.collect import CollectConfig, collect
from algos.runners.config import TrainSimConfig
from algos.runners.rewards import CRITIC
from algos.runners.run import Run, checkpoint_path
from algos.runners.stages import Stage, run_stages
from algos.supervised.behaviour_cloning import ImitationConfig
from algos.supervised.grounding import GroundingConfig, grounding_learner
from algos.supervised.trainer import SupervisedLearner
from algos.tracking.folder import RunFolder
from algos.tracking.progress import say
from algos.tracking.wandb_log import WandbConfig
from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from vla import checkpoint as policies
from vla.agents.adapted import Adapted, base_of
from vla.backbones.vision import VisionConfig
from vla.config import IF_SET, NonNegative, Seed, Tracked
from vla.critics import checkpoint
from vla.critics.critic import without_depth
from vla.critics.network import CriticNetwork, NetworkConfig
from vla.critics.trained import TrainedCritic
from vla.data.formats.opening import open_for_policy
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.files import read_json
from vla.modular import ModularConfig, ModularPolicy
from vla.policy import Policy, PolicyConfig, Tensors

FREE = ("cluster", "wandb", "tensorboard", "save_seconds")
EPISODES, PLAYER = "episodes", "player"
"""Folders in the run's."""


@dataclass
class PlayerConfig:
    policy: PolicyConfig = field(default_factory=ModularConfig)
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    imitation: ImitationConfig = field(default_factory=ImitationConfig)


@dataclass(kw_only=True)
class TrainCriticConfig(CriticTraining, Tracked):
    out: str
    """The run folder. The same settings on the same folder resume."""
    seed: Annotated[int, Seed] = 0
    """Decides the first weights, the episodes that are held out, and every start."""
    src: str | None = None
    """A dataset in any format that Hone reads, or images in SRC/success and SRC/failure."""
    checkpoint: str | None = None
    """A policy, whose backbone the critic copies. With no `src`, it collects the episodes."""
    instruction: str | None = None
    """The task, for images and for episodes that do not say."""
    read: Reading = field(default_factory=Reading)
    sim: EnvConfig = field(default_factory=MujocoConfig)
    """To collect episodes and ground in. A `checkpoint` brings its own."""
    player: PlayerConfig = field(default_factory=PlayerConfig)
    """With neither `src` nor `checkpoint`, this policy is first trained as in train-sim."""
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    tensorboard: bool = field(default=False, kw_only=True, metadata=IF_SET)
    """Also write the metrics for `tensorboard --logdir OUT`."""
    save_seconds: Annotated[float, NonNegative] = 10.0
    """Seconds between checkpoints, and so about the most work that a kill can lose."""


def train_in(
    config: TrainCriticConfig, folder: RunFolder, policy: str | None, began: float | None = None
) -> dict[str, Any]:
    """`policy` is a checkpoint, for its backbone and its episodes. Returns the summary."""
    if (summary_path := folder.path / "summary.json").exists():
        return dict(read_json(summary_path))

    began = began or time.monotonic()
    with (
        Run(folder, config, began, read_notes=_notes) as run,
        ExitStack() as stack,
    ):
        runner = CriticRunner(config, run, policy, stack)
        run_stages(run, runner, runner.stages)
        return run.complete(runner.summarize())


def _notes(file: Path) -> dict[str, Any]:
    return checkpoint.read(file, tensors=False).notes


def train_for_run(config: TrainSimConfig, run: Path) -> dict[str, Any]:
    """The reward critic of an RL run, from its BC policy's episodes. On Ray, in the driver."""
    say("The reward names no trained critic, so one is trained now.")
    own = TrainCriticConfig(
        **vars(config.critic_training),
        out=str(run / CRITIC),
        seed=config.seed,
        sim=config.sim,
        cluster=config.cluster.here(),
        save_seconds=config.save_seconds,
    )
    with RunFolder(own.out, "train-critic", own, FREE) as folder:
        summary = train_in(own, folder, str(checkpoint_path(run, "imitation")))
    return {key: value for key, value in summary.items() if "seconds" not in key}


class CriticRunner:
    _data: CriticDataset
    network: CriticNetwork

    def __init__(
        self, config: TrainCriticConfig, run: Run, policy: str | None, stack: ExitStack
    ) -> None:
        self._config, self._run, self._policy, self._stack = config, run, policy, stack
        self._folder, (self._threads, self._device) = run.folder.path, config.cluster.claim()
        self._learner: SupervisedLearner | None = None
        self._state: Tensors = {}
        self._classifies = config.labels == "verdicts"

    def stages(self) -> Iterator[Stage]:
        config, run, answers = self._config, self._run, self._folder / "preferences.json"
        teacher = config.teacher.build() if config.teacher and run.pending("asking") else None
        settings = self._settings()
        with run.clock("episodes"):
            self._data = self._dataset()
        self._load(settings)

        def ask() -> object:
            assert teacher
            preferences.query_teacher(teacher, self._data, config.pairs, config.seed, answers)
            return preferences.count_answers(answers)

        yield Stage("grounding", self._ground, "grounding")
        if teacher:
            yield Stage("asking", ask, "preferences")
        yield Stage("training", partial(self._train, answers))

    def summarize(self) -> dict[str, Any]:
        """Calibrate the critic, save it, and evaluate it on the held-out episodes."""
        run, data = self._run, self._data
        with run.clock("evaluation"):
            self._calibrate()
            checkpoint.save(self.network, checkpoint_path(self._folder, "final"), {}, {})
            predictions = validation.predict(TrainedCritic(self.network), data, self._config.seed)
        metrics = validation.compute_metrics(predictions, float(self.network.threshold))
        say(", ".join(f"{name} {value:.2f}" for name, value in metrics.items() if not isnan(value)))
        say(f"Report: {write_critic_report(run.folder, predictions, metrics)}")
        asked = run.state.finished.get("asking")
        return {
            **metrics,
            "episodes": {part: len(numbers) for part, numbers in data.splits.items()},
            **({"preferences": asked} if asked else {}),
            "wall_seconds": run.wall_seconds,
            "seconds": run.state.seconds,
        }

    def save(self, path: Path, notes: dict[str, Any], beside: Tensors | None) -> None:
        state = self._learner.state_dict() if self._learner and beside is not None else {}
        checkpoint.save(self.network, path, notes, state)

    def resume(self) -> Tensors:
        assert self._learner
        self._learner.load_state_dict(self._state)
        return {}

    def _settings(self) -> NetworkConfig:
        config = self._config
        backbone = config.backbone or VisionConfig()
        if self._policy and not config.backbone:
            policy = base_of(policies.read(self._policy, tensors=False).config)
            if not isinstance(policy, ModularConfig):
                raise HoneError(
                    "That policy has no backbone that sees without the robot's state. Give the "
                    "critic its own, as in backbone=vlm."
                )
            backbone = policy.backbone
        if config.src and datasets.has_images(config.src):
            if config.labels not in ("time", "verdicts"):
                raise HoneError(f"Single images have no {config.labels}. Leave out labels=.")
            self._classifies = True
        frames = 0 if self._classifies else config.reference_frames
        return NetworkConfig(backbone, config.width, frames, progress=not self._classifies)

    def _dataset(self) -> CriticDataset:
        config, src = self._config, self._config.src
        if src and datasets.has_images(src):
            return datasets.from_images(
                src, config.instruction, config.read.image_size, config.valid
            )
        if not src:
            src = str(self._folder / EPISODES)
            if not Path(src, "summary.json").exists():
                settings = CollectConfig(src, config.episodes, self._policy, seed=config.seed)
                settings = replace(settings, sim=config.sim, cluster=config.cluster)
                collect(replace(settings, explore=True, reword=True, run_on=True))
        reading = replace(config.read, instruction=config.instruction or config.read.instruction)
        dataset = self._stack.enter_context(open_for_policy(src, reading))
        large = any(max(c.height, c.width) > datasets.SIDE for c in dataset.layout.cameras)
        if large and not (reading.image_size or self._policy):
            say(f"Frames are read at {datasets.SIDE} pixels a side, unless read.image_size is set.")
            reading = replace(reading, image_size=datasets.SIDE)
            dataset = self._stack.enter_context(open_for_policy(src, reading))
        if config.src:
            say(dataset.describe())
        found = datasets.from_dataset(dataset, config, config.seed)
        if dataset.skipped:
            say(dataset.skip_log())
        return found

    def _load(self, settings: NetworkConfig) -> None:
        """The network as it was last saved, or else a new one."""
        if (latest := checkpoint_path(self._folder, "latest")).exists():
            saved = checkpoint.read(latest)
            self.network, self._state = saved.network().to(self._device), saved.state
            return
        policy: Policy | None = None
        spec = self._data.spec
        if self._policy and not self._config.backbone:
            policy = policies.read(self._policy).policy()
            policy = (isinstance(policy, Adapted) and policy.base) or policy
            needed = {camera.name for camera in policy.spec.rgb_cameras}
            if missing := needed - {camera.name for camera in spec.rgb_cameras}:
                raise HoneError(
                    f"The policy's backbone needs the camera {min(missing)!r}, which the data "
                    "lacks. Name it with read.cameras, or give the critic a backbone= of its own."
                )
            spec = policy.spec
        with seeded(self._config.seed):
            self.network = settings.build(without_depth(spec)).eval().to(self._device)
        backbone, paraphrases = self.network.sight.backbone, list(self._data.paraphrases.values())
        if isinstance(policy, ModularPolicy):
            backbone.load_state_dict(policy.backbone.state_dict())
            backbone.check_instructions(paraphrases)
        else:
            backbone.fit_instructions(paraphrases)

    def _ground(self) -> None:
        config, grounder = self._config, self.network.sight.backbone.grounder()
        settings = config.grounding.suited_to(config.backbone)
        if not (grounder and config.backbone and settings.fit.steps):
            return
        with config.sim.build(self._threads) as env, unfrozen(grounder):
            self.network.spec.require(
                env.spec, user="the critic", source="the simulator that grounds it"
            )
            say(f"Rendering {settings.scenes} still scenes to ground the critic's vision on")
            learner = grounding_learner(grounder, env, settings, config.seed)
            self._fit("grounding", learner, "error {error_mm:.1f} mm")

    def _train(self, answers: Path) -> None:
        config = self._config
        say(f"Reading {len(self._data.splits['train'])} episodes to train on")
        with self._run.clock("reading"):
            data = datasets.classifier_frames(self._data) if self._classifies else self._data
            pairs = preferences.load_pairs(answers) if config.teacher else None
            objective = RewardCriticObjective(self.network, data, config.wrong, config.seed, pairs)
        with self._run.clock("training"):
            learner = SupervisedLearner(objective, config.fit, config.seed)
            self._fit("training", learner, "done {done:.3f}")

    def _fit(self, stage: str, learner: SupervisedLearner, note: str) -> None:
        self._learner = learner
        self._run.fit(self, stage, learner, note)
        self._learner = None

    def _calibrate(self) -> None:
        critic, network = TrainedCritic(self.network), self.network
        cases = [
            (logits, torch.from_numpy(clip.done))
            for clips in batched(self._data.clips("calibration"))
            for clip, (_, logits) in zip(clips, critic.read([t.clip for t in clips]), strict=True)
        ]
        logits, truth = map(torch.cat, zip(*cases, strict=True))
        known = truth.isfinite()
        network.calibration.copy_(calibration.platt(logits[known], truth[known] == 1))
        undone = [
            network.done_probability(x[y == 0]).max().item() for x, y in cases if (y == 0).any()
        ]
        network.threshold.fill_(calibration.threshold(undone, self._config.false_alarms))
