"""A critic's training as a run: get episodes, ground, ask, fit, calibrate, and sit the exam."""

import time
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from math import isnan
from pathlib import Path
from typing import Annotated, Any

import torch

from algos.cluster.local import ClusterConfig
from algos.jobs.collect import CollectConfig, collect
from algos.optim import seeded, unfrozen
from algos.reports.critic_page import write_critic_report
from algos.reward_critics import calibration, datasets, preferences, validation
from algos.reward_critics.config import CriticTraining
from algos.reward_critics.datasets import CriticDataset
from algos.reward_critics.objective import RewardCriticObjective, batched
from algos.runners.run import Run, checkpoint_path, complete
from algos.supervised.grounding import GroundingConfig, grounding_learner
from algos.supervised.trainer import ImitationConfig, SupervisedLearner, fit
from algos.tracking.folder import RunFolder
from algos.tracking.progress import say
from algos.tracking.wandb_log import WandbConfig
from sims.env import EnvConfig
from sims.mujoco.env import MujocoConfig
from vla import checkpoint as policies
from vla.agents.adapted import Adapted, base_of
from vla.backbones.vision import VisionConfig
from vla.config import NonNegative, Seed
from vla.critics import checkpoint
from vla.critics.network import CriticNetwork, NetworkConfig
from vla.critics.trained import TrainedCritic
from vla.data.formats.opening import open_for_policy
from vla.data.reading import Reading
from vla.errors import HoneError
from vla.files import read_json
from vla.modular import ModularConfig, ModularPolicy
from vla.policy import Policy, PolicyConfig, Tensors

FREE = ("cluster", "wandb", "save_seconds")
EPISODES, PLAYER = "episodes", "player"
"""Folders in the run's."""


@dataclass
class PlayerConfig:
    policy: PolicyConfig = field(default_factory=ModularConfig)
    grounding: GroundingConfig = field(default_factory=GroundingConfig)
    imitation: ImitationConfig = field(default_factory=ImitationConfig)


@dataclass(kw_only=True)
class TrainCriticConfig(CriticTraining):
    out: str
    """The run folder. The same settings on the same folder resume."""
    seed: Annotated[int, Seed] = 0
    """Decides the first weights, the episodes that are held out, and every start."""
    src: str | None = None
    """A dataset in any format that Hone reads, or pictures in SRC/success and SRC/failure."""
    checkpoint: str | None = None
    """A policy. It lends its backbone, and if there is no `src`, it plays the episodes."""
    instruction: str | None = None
    """The task, for pictures and for episodes that do not say."""
    read: Reading = field(default_factory=Reading)
    sim: EnvConfig = field(default_factory=MujocoConfig)
    """To play in, and to ground in. On the command line, a `checkpoint` brings its own."""
    player: PlayerConfig = field(default_factory=PlayerConfig)
    """With neither `src` nor `checkpoint`, this policy is first taught as in train-sim."""
    cluster: ClusterConfig = field(default_factory=ClusterConfig)
    wandb: WandbConfig = field(default_factory=WandbConfig)
    save_seconds: Annotated[float, NonNegative] = 10.0
    """About the most work that a kill can lose."""


def teach(
    config: TrainCriticConfig, folder: RunFolder, policy: str | None, began: float | None = None
) -> dict[str, Any]:
    """`policy` is the checkpoint of the one that there is. Returns the summary."""
    if (summary_path := folder.path / "summary.json").exists():
        return dict(read_json(summary_path))

    def work(run: Run) -> dict[str, Any]:
        with ExitStack() as stack:
            return School(config, run, policy, stack).teach()

    return complete(
        work,
        folder,
        {},
        config.wandb,
        save_seconds=config.save_seconds,
        began=began or time.monotonic(),
        read_notes=lambda file: checkpoint.read(file, tensors=False).notes,
    )


class School:
    network: CriticNetwork

    def __init__(
        self, config: TrainCriticConfig, run: Run, policy: str | None, stack: ExitStack
    ) -> None:
        self._config, self._run, self._policy, self._stack = config, run, policy, stack
        self._folder, (self._threads, self._device) = run.folder.path, config.cluster.claim()
        self._learner: SupervisedLearner | None = None
        self._state: Tensors = {}
        self._classifies = config.labels == "verdicts"

    def teach(self) -> dict[str, Any]:
        config, run, answers = self._config, self._run, self._folder / "preferences.json"
        asks = config.teacher if run.pending("asking") else None
        teacher = asks.build() if asks else None
        settings = self._settings()
        with run.clock("episodes"):
            whole = self._material()
        self._load(settings, whole)
        if run.pending("grounding"):
            with run.clock("grounding"):
                self._ground()
            run.finish(self, "grounding")
        if teacher:
            with run.clock("asking"):
                preferences.query_teacher(teacher, whole, config.pairs, config.seed, answers)
            run.finish(self, "asking", preferences.count_answers(answers))
        if run.pending("training"):
            say(f"Reading {len(whole.splits['train'])} episodes to train on")
            with run.clock("reading"):
                lessons = datasets.classifier_frames(whole) if self._classifies else whole
                liked = preferences.load_pairs(answers) if config.teacher else None
                objective = RewardCriticObjective(
                    self.network, lessons, config.wrong, config.seed, liked
                )
            with run.clock("training"):
                self._follow(
                    "training",
                    SupervisedLearner(objective, config.fit, config.seed),
                    "done {done:.3f}",
                )
            run.finish(self, "training")
        with run.clock("exam"):
            self._calibrate(whole)
            checkpoint.save(self.network, checkpoint_path(self._folder, "final"), {}, {})
            papers = validation.predict(TrainedCritic(self.network), whole, config.seed)
        marks = validation.compute_metrics(papers, float(self.network.threshold))
        say(", ".join(f"{name} {value:.2f}" for name, value in marks.items() if not isnan(value)))
        say(f"Report: {write_critic_report(run.folder, papers, marks)}")
        asked = run.ledger.finished.get("asking")
        return {
            **marks,
            "episodes": {part: len(numbers) for part, numbers in whole.splits.items()},
            **({"preferences": asked} if asked else {}),
            "wall_seconds": run.wall_seconds,
            "seconds": run.ledger.seconds,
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
            lender = base_of(policies.read(self._policy, tensors=False).config)
            if not isinstance(lender, ModularConfig):
                raise HoneError(
                    "That policy has no backbone that sees without the robot's state. Give the "
                    "critic its own, as in backbone=vlm."
                )
            backbone = lender.backbone
        if config.src and datasets.has_images(config.src):
            if config.labels not in ("time", "verdicts"):
                raise HoneError(f"Single pictures have no {config.labels}. Leave out labels=.")
            self._classifies = True
        frames = 0 if self._classifies else config.reference_frames
        return NetworkConfig(backbone, config.width, frames, progress=not self._classifies)

    def _material(self) -> CriticDataset:
        config, src = self._config, self._config.src
        if src and datasets.has_images(src):
            return datasets.from_images(
                src, config.instruction, config.read.image_size, config.valid
            )
        if not src:
            src, cluster = str(self._folder / EPISODES), config.cluster
            if not Path(src, "summary.json").exists():
                playing = CollectConfig(
                    src, config.episodes, self._policy, sim=config.sim, cluster=cluster
                )
                collect(replace(playing, seed=config.seed, explore=True, reword=True, run_on=True))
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

    def _load(self, settings: NetworkConfig, whole: CriticDataset) -> None:
        """The network as it was last saved, or else a new one."""
        if (latest := checkpoint_path(self._folder, "latest")).exists():
            saved = checkpoint.read(latest)
            self.network, self._state = saved.network().to(self._device), saved.state
            return
        lender: Policy | None = None
        spec = whole.spec
        if self._policy and not self._config.backbone:
            lender = policies.read(self._policy).policy()
            lender = (isinstance(lender, Adapted) and lender.base) or lender
            if missing := {c.name for c in lender.spec.cameras} - {c.name for c in spec.cameras}:
                raise HoneError(
                    f"The policy's backbone needs the camera {min(missing)!r}, which the data "
                    "lacks. Name it with read.cameras, or give the critic a backbone= of its own."
                )
            spec = lender.spec
        with seeded(self._config.seed):
            self.network = settings.build(spec).eval().to(self._device)
        backbone, paraphrases = self.network.sight.backbone, list(whole.paraphrases.values())
        if isinstance(lender, ModularPolicy):
            backbone.load_state_dict(lender.backbone.state_dict())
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
            self._follow("grounding", learner, "error {error_mm:.1f} mm")

    def _follow(self, stage: str, learner: SupervisedLearner, note: str) -> None:
        self._learner = learner
        self._run.follow(self, stage, learner.config.steps, partial(fit, learner), note)
        self._learner = None

    def _calibrate(self, whole: CriticDataset) -> None:
        critic, network = TrainedCritic(self.network), self.network
        cases = [
            (logits, torch.from_numpy(take.done))
            for takes in batched(whole.clips("calibration"))
            for take, (_, logits) in zip(takes, critic.read([t.clip for t in takes]), strict=True)
        ]
        logits, truth = map(torch.cat, zip(*cases, strict=True))
        known = truth.isfinite()
        network.calibration.copy_(calibration.platt(logits[known], truth[known] == 1))
        undone = [
            network.done_probability(x[y == 0]).max().item() for x, y in cases if (y == 0).any()
        ]
        network.threshold.fill_(calibration.threshold(undone, self._config.false_alarms))
