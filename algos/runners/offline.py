"""Where an offline run's stages take place. It needs a simulator only to ground, judge or play."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save
from torch import Tensor

from algos.off_policy.config import OffPolicyConfig
from algos.off_policy.learner import LearnerArgs
from algos.offline import action_error, awr, recap, values
from algos.offline.compatibility import require_compatible
from algos.offline.config import AdvantageConfig, CloningConfig
from algos.offline.learner import OfflineLearner, fill_replay
from algos.offline.split import DatasetSplit, split
from algos.optim import seeded
from algos.rollout.actors import Actor
from algos.rollout.episodes import Keep, roll_out
from algos.rollout.recording import FOLDER
from algos.rollout.starts import Purpose, RoundRobin
from algos.runners.checkpoint_selection import CheckpointSelection
from algos.runners.config import TrainSimConfig
from algos.runners.offline_config import TrainOfflineConfig
from algos.runners.run import Loop, Run, cannot_resume, checkpoint_path
from algos.runners.trainer import LocalTrainer
from algos.supervised import demonstrations
from algos.supervised.demonstrations import Demonstrations, Mixture
from algos.supervised.trainer import (
    BehaviourCloning,
    Examples,
    FitConfig,
    Objective,
    SupervisedLearner,
    behaviour_cloning,
    fit,
)
from algos.tracking import progress
from algos.validation import ValidationScores
from vla import checkpoint
from vla.agents.adapted import Adapted, adapt
from vla.backbones.general import GeneralBackbone
from vla.data.dataset import Dataset
from vla.data.episode import Episode
from vla.data.formats.opening import open_dataset
from vla.data.store import EpisodeStore
from vla.default_instruction import NEGATIVE
from vla.files import write_bytes
from vla.modular import ModularPolicy
from vla.policy import Tensors, nest, unnest
from vla.spec import Spec

_FIRST_START = 2**24
"""Beyond any that `collect` will reach."""
_PLAYED_AT_ONCE = 100
_VALUES = "error {value_loss:.2f}, and {held_out_value_loss:.2f} on other episodes"
_Figures = Callable[[], dict[str, float]]


class Library(LocalTrainer):
    train: DatasetSplit
    valid: DatasetSplit

    def __init__(
        self, offline: TrainOfflineConfig, shared: TrainSimConfig, dataset: Dataset, run: Run
    ) -> None:
        """`shared` has those of the settings that a Workshop reads."""
        super().__init__(shared, run.folder.path, *shared.cluster.claim(), run.clock)
        self._offline, self._dataset, self._run = offline, dataset, run
        self.selection = CheckpointSelection(run, self.export, None)

    def prepare(self) -> None:
        """All that could be refused is tried now, before any training."""
        config, algo, dataset = self._offline, self._offline.algo, self._dataset
        self.load()
        spec = self.policy.spec
        require_compatible(dataset, spec)
        if config.sim:
            spec.require(self.env.spec, user="the policy", source="the simulator")
        only = isinstance(algo, CloningConfig) and algo.successes_only
        self.train, self.valid = split(
            dataset, spec, config.valid, config.seed, successes_only=only
        )
        self._given = self.train
        if self.config.validation_episodes and (config.sim or len(self.valid)):
            self.selection = replace(self.selection, validate=self.validate)
        if not isinstance(algo, CloningConfig):
            self.train.require_rewards()
        if isinstance(algo, OffPolicyConfig):
            demonstrations.require_replayable(self.train, algo)
            if not isinstance(self.policy, Adapted):
                with seeded(config.seed):
                    adapt(self.policy, algo.agent, None).release()
        everything = (episode for _, episode in dataset.episodes(frames=False))
        demonstrations.require_room(everything, self.policy, config.memory, self._folder)
        progress.say(f"Training on {len(self.train)} episodes, and holding out {len(self.valid)}")
        if self._pending("imitation"):
            self.fit_statistics(self._followed(), self.env.tasks if config.sim else ())

    def begin(self) -> dict[str, float]:
        """Leave grounding, whose dropout would blur the first held-out figures. Returns those."""
        self._end_stage()
        return self.held_out()

    def imitate(self) -> None:
        self._end_stage()
        if self._offline.imitation.steps:
            mixture: Mixture = [(self.train, 1)]
            (_, share), *own = self._with_own(mixture) if self._offline.sim else mixture
            others = ((self._encoded(part), rest) for part, rest in own)
            objective = behaviour_cloning(self.policy, [(self._examples, share), *others])
            is_general = isinstance(getattr(self.policy, "backbone", None), GeneralBackbone)
            soap = is_general and not self._offline.checkpoint
            settings = self._offline.imitation.eased(self.own_success)
            self._fit("imitation", objective, settings, self.held_out, soap=soap)

    def held_out(self, weights: Tensor | None = None) -> dict[str, float]:
        """How well the policy imitates the episodes that were held out, if any were."""
        if not len(self.valid) or not (weights is None or weights.any()):
            return {}
        return action_error.held_out_metrics(self.policy, self._unseen, weights)

    def validate(self, name: str) -> ValidationScores:
        """With no simulator, by the held-out episodes: their successes, if they have any."""
        if self._offline.sim:
            return super().validate(name)
        won = [episode.success for episode in self.valid.episodes(frames=False) if len(episode)]
        examples = self._encoded(self.valid) if isinstance(self.policy, Adapted) else self._unseen
        counted = torch.tensor([bool(success) or not any(won) for success in won])
        return action_error.action_scores(self.policy, examples, counted)

    def play(self, number: int) -> None:
        """Bring the recording up to what round `number` learns from."""
        algo, env = self._advantage, self.env
        store = EpisodeStore.create(self._folder / FOLDER, env.spec)
        picker = RoundRobin(env.tasks, Purpose.DEMONSTRATION, self.config.seed, reword=True)
        actor, end = Actor(self.policy, env, explore=True), number * algo.episodes
        for first in range(max(store.next_number, end - algo.episodes), end, _PLAYED_AT_ONCE):
            starts = picker.pick(_FIRST_START + first, min(_PLAYED_AT_ONCE, end - first))
            rollout = replace(roll_out(env, actor, starts, Keep(frames="all")), version=number)
            demonstrations.store_valid(store, rollout, first)

    def take_in(self) -> None:
        """Train on all that has been played, too."""
        played = open_dataset(self._folder / FOLDER)
        self.train = replace(self._given, parts=(*self._given.parts, (played, range(len(played)))))
        vars(self).pop("_examples", None)

    def judge(self, stage: str) -> None:
        """Fit the values, and keep the advantages of the examples, the held-out ones last."""
        algo, everything = self._advantage, self._everything()
        with seeded(self.config.seed):
            objective = values.ValueRegression(self.policy, everything, algo, len(self._examples))
        self.learner = learner = values.ValuesLearner(objective, algo.values, self.config.seed)
        self._run.follow(self, stage, algo.values.steps, partial(fit, learner), _VALUES)
        found = {"advantages": objective.advantages().cpu(), "size": objective.size.cpu()}
        write_bytes(self._advantages, save(found))

    def tune(self, stage: str) -> None:
        algo, policy = self._advantage, self.policy
        try:
            found = load_file(self._advantages)
        except (OSError, SafetensorError) as error:
            raise cannot_resume(f"{self._advantages} is missing or damaged.") from error
        every = found["advantages"].to(policy.device)
        known = len(self._examples)
        objective: BehaviourCloning
        if algo.use == "weight":
            weights = awr.awr_weights(every, algo)
            objective = awr.WeightedBC(policy, self._examples, weights[:known])
        else:
            weights = recap.recap_positives(every, self._everything().labels, algo.positive).float()
            objective = self._conditioned(weights[:known] == 0, found["size"].item())
        own = weights[:known].double()
        share = {"effective_share": (own.mean().square() / own.square().mean()).item()}
        config = replace(self._offline.imitation, steps=algo.steps)
        self._fit(stage, objective, config, lambda: share | self.held_out(weights[known:]))

    def drill(self, algo: OffPolicyConfig) -> None:
        """The policy is frozen, and an agent learns on it."""
        self._end_stage()
        if not isinstance(policy := self.policy, Adapted):
            with seeded(self.config.seed):
                self.policy = policy = adapt(policy, algo.agent, None).to(self._device)
            policy.agent.fit_demonstrations(self._followed())
        replay = fill_replay(self._folder / "replay", policy, self.train)
        unseen = fill_replay(self._folder / "replay" / "held_out", policy, self.valid)
        room = self._offline.memory.cache_bytes
        brief = LearnerArgs(algo, policy.shape, replay.folder, self.config.seed, room)
        self.learner = drill = OfflineLearner(brief, policy, unseen)
        self._follow("critics", algo.offline_updates, drill, dict, "value {value:.3f}")

    def export(self, name: str) -> None:
        """An agent's checkpoint keeps its critics, for practice to go on with."""
        notes: dict[str, object] = self._run.notes
        state: Tensors = {}
        if isinstance(algo := self._offline.algo, OffPolicyConfig) and isinstance(
            self.learner, OfflineLearner
        ):
            state = nest("learning", unnest("learning", self.learner.state_dict()))
            notes = notes | {"critics": algo.shape_of_critics}
        checkpoint.save(self.policy, checkpoint_path(self._folder, name), notes, state)

    @property
    def _spec(self) -> Spec:
        return self.env.spec if self._offline.sim else self._dataset.spec

    @property
    def _teaching_size(self) -> int:
        return super()._teaching_size if self._offline.sim else 0

    def _followed(self) -> list[Episode]:
        return list(self.train.episodes(frames=False))

    @property
    def _advantage(self) -> AdvantageConfig:
        assert isinstance(self._offline.algo, AdvantageConfig)
        return self._offline.algo

    @property
    def _advantages(self) -> Path:
        return self._folder / "advantages.safetensors"

    @cached_property
    def _examples(self) -> Examples:
        return self._encoded(self.train)

    @cached_property
    def _unseen(self) -> Examples:
        return self._encoded(self.valid)

    def _everything(self) -> Examples:
        return self._examples + self._unseen if len(self.valid) else self._examples

    def _encoded(self, corpus: Demonstrations, endings: Iterator[str] | None = None) -> Examples:
        algo, memory = self._offline.algo, self._offline.memory
        gamma = algo.gamma if isinstance(algo, AdvantageConfig) else None
        share = min(len(corpus) / (len(self.train) + len(self.valid)), 1)
        cache = memory.dataset_cache(self._folder, share)
        with self._clock("reading"):
            return Examples.of(self.policy, corpus, cache, memory.micro_batch, gamma, endings)

    def _conditioned(self, negative: Tensor, size: float) -> BehaviourCloning:
        policy, examples = self.policy, self._examples
        if isinstance(policy, ModularPolicy):
            marked = replace(examples, labels=examples.labels | {"negative": negative})
            return recap.ConditionedBC(policy, marked, size)
        del examples, self._examples  # Or two sets of features would be held.
        endings = (NEGATIVE * bad for bad in negative.tolist())
        return BehaviourCloning(policy, self._encoded(self.train, endings))

    def _fit(
        self,
        stage: str,
        objective: Objective,
        config: FitConfig,
        figures: _Figures,
        *,
        soap: bool = False,
    ) -> None:
        self.learner = learner = SupervisedLearner(objective, config, self.config.seed, soap=soap)
        self._follow(stage, config.steps, partial(fit, learner), figures, "loss {loss:.4f}")

    def _follow(self, stage: str, steps: int, loop: Loop, figures: _Figures, note: str) -> None:
        """With `figures` at each tenth of the way, and a checkpoint at each of the snapshots."""

        def watched(first: int) -> Iterator[tuple[int, dict[str, float]]]:
            for done, metrics in loop(first):
                is_end = done == steps
                keep = _passes(first, done, steps, self._offline.snapshots)
                keep |= is_end and stage != "imitation"  # Which has a checkpoint of its own.
                if keep or _passes(first, done, steps, 10):
                    metrics |= figures()
                if keep:
                    self.export(name := f"{stage}-step{done}")
                    if not (is_end and stage == "imitation"):
                        metrics |= self.selection.consider(name)
                first = done
                yield done, metrics

        with self._clock(stage.rstrip("-0123456789")):
            self._run.follow(self, stage, steps, watched, note)


def _passes(before: int, now: int, steps: int, marks: int) -> bool:
    return before * marks // steps < now * marks // steps
