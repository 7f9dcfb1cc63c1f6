"""Grounding for the open-vocabulary policy: its detector, tagger, matcher and tracker.

The simulator labels objects and words for this step alone. The policy acts on pixels and text.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from algos.optim import Terms, loss_term, seeded
from algos.rollout.starts import Purpose, RoundRobin
from algos.supervised.trainer import FitConfig, SupervisedLearner, SupervisedObjective, fit
from sims.env import Env, HasExpert, HasReferringLabels
from vla.errors import HoneError
from vla.modular import ModularPolicy
from vla.open_vocabulary.backbone import OpenVocabularyBackbone, OpenVocabularyVision
from vla.open_vocabulary.detector import Detections, halved
from vla.open_vocabulary.tagger import Tagger, labels_of
from vla.policy import Policy, Tensors, join, moved, nest, take, unnest
from vla.referring import Sentence, text_of

_STRIDE, _STEPS, _NOISE = 3, 36, 0.5
"""Actions from one frame to the next; those in a rollout; and the most noise that one adds to the
expert's, as a share of half their range."""
_MATCHED = 128
"""Photos on which the matcher is calibrated. Each costs a pass of the image-text model."""
_POSITION_NOISE, _DISPLACED = 0.003, (0.15, 0.03)
"""Metres of error in the first position that the tracker is given; and the share of objects that
have since been displaced, with the metres."""
_LEAST_SENTENCES = 40


def open_vocabulary_of(policy: Policy) -> OpenVocabularyVision | None:
    backbone = policy.backbone if isinstance(policy, ModularPolicy) else None
    return backbone.vision if isinstance(backbone, OpenVocabularyBackbone) else None


class ReferringObjective(SupervisedObjective):
    def __init__(self, vision: OpenVocabularyVision, env: Env, frames: int, seed: int) -> None:
        """It collects that many `frames`, and a sentence for every four."""
        super().__init__()
        if not (isinstance(env, HasReferringLabels) and isinstance(env, HasExpert)):
            raise HoneError(
                "policy=open_vocabulary learns from a simulator that labels its objects and its "
                "instructions' words. Use sim=household, or give a checkpoint=."
            )
        self.vision, self._env = vision, env
        is_new = vision.matcher.nouns is None
        self._to_match = _MATCHED * is_new
        self._embeddings: list[Tensor] = []
        self._nouns: list[str] = []
        with seeded(seed):
            photos, seen = zip(*self._collect(env, frames, seed), strict=True)
        self._photos, self._frames = join(photos), join(seen)
        poses = torch.cat([self._photos["positions"], self._photos["sizes"]], -1)
        vision.detector.pose_norm.fit(poses.flatten(0, 1))
        vision.tracker.state_norm.fit(self._frames["state"])

        if is_new:
            self._fit_language(env.sentences(max(frames // 4, _LEAST_SENTENCES), seed), seed)
        vision.tagger.requires_grad_(False).eval()

    def _fit_language(self, sentences: Sequence[Sentence], seed: int) -> None:
        """The tagger has a short run of its own: a long one would only fit the known words."""
        vision = self.vision
        embed, phrases = vision.image_text.text, [p for own in sentences for p in own]
        nouns, colours = (
            {p.text: p.meaning for p in phrases if p.kind == kind and p.meaning}
            for kind in ("noun", "colour")
        )
        vision.matcher.fit(embed, torch.cat(self._embeddings), self._nouns, nouns)
        vision.colours.fit_words(embed, colours)
        settings = FitConfig(len(sentences) // 5, 24, 3e-3)
        for _ in fit(
            SupervisedLearner(_TaggingObjective(vision.tagger, sentences), settings, seed)
        ):
            pass

    def draw(self, size: int) -> tuple[Tensors, Tensors]:
        """`size` frames, and a sixth as many photos."""
        photos = take(self._photos, torch.randint(len(self._photos["boxes"]), (-(-size // 6),)))
        frames = take(self._frames, torch.randint(len(self._frames["state"]), (size,)))
        # Swapped colour channels make new objects of the known ones.
        order = torch.randperm(3) if torch.rand(()) < 0.5 else torch.arange(3)
        photos["pixels"] = photos["pixels"][:, order].contiguous(memory_format=torch.channels_last)
        frames |= {key: x[..., order] for key, x in frames.items() if x.dtype == torch.uint8}
        share, far = _DISPLACED
        noise = torch.where(
            torch.rand(size, 1) < share, torch.tensor([far, far, 0]), _POSITION_NOISE
        )
        frames["target/position"] = frames["target/position"] + noise * torch.randn(size, 3)
        frames["target/size"] = frames["target/size"] + 0.002 * torch.randn(size, 3)
        device = next(self.parameters()).device
        return moved(photos, device), moved(frames, device)

    def forward(self, batch: tuple[Tensors, Tensors]) -> Terms:
        vision, truth, frames = self.vision, dict(batch[0]), batch[1]
        named = vision.colours.classify(truth.pop("thumbnails").flatten(0, 1))
        misnamed = functional.cross_entropy(named, truth.pop("colours").flatten(), reduction="none")
        detected, misplaced = vision.detector.losses(truth.pop("pixels"), Detections(**truth))
        images, target, pixels = (unnest(key, frames) for key in ("images", "target", "pixels"))
        offset, seen = vision.tracker(images, frames["state"], target, pixels)
        error = (offset - frames["offset"]).norm(dim=-1)
        tracked = 10 * error / (0.05 + frames["offset"].norm(dim=-1)) + 0.3 * seen
        return {
            "detector_loss": loss_term(detected),
            "colour_loss": loss_term(misnamed),
            "loss": loss_term(tracked),
            "error_mm": loss_term(1000 * error.detach(), weight=0),
            "detector_error_mm": loss_term(1000 * misplaced, weight=0),
        }

    def _collect(self, env: Env, frames: int, seed: int) -> Iterator[tuple[Tensors, Tensors]]:
        """The labelled photos and frames of each batch of noisy expert rollouts."""
        assert isinstance(env, HasReferringLabels)
        assert isinstance(env, HasExpert)
        picker, count, first = RoundRobin(env.tasks, Purpose.GROUNDING, seed), env.num_envs, 0
        low, high = torch.tensor([env.spec.action.low, env.spec.action.high])
        while frames > 0:
            env.reset(picker.pick(first, count))
            first, running = first + count, torch.ones(count, dtype=torch.bool)
            photos, target = self._first_look(env, running)
            level, seen = _NOISE * torch.rand(count, 1) * (high - low) / 2, []
            for _ in range(0, _STEPS, _STRIDE):
                if not running.any():
                    break
                observation, labels = env.observe(running), env.objects(running)
                cameras = self.vision.tracker.cameras
                offset = self.vision.tracker.from_tool(labels.positions[:, 0], observation.state)
                seen.append(
                    {"state": observation.state, "offset": offset}
                    | nest("images", {name: observation.images[name] for name in cameras})
                    | nest("pixels", {name: labels.pixels[name][:, 0] for name in cameras})
                    | nest("target", take(target, running))
                )
                frames -= len(offset)
                noise = level * torch.randn_like(level)
                for _ in range(_STRIDE):
                    step = env.step((env.expert() + noise)[:, None])
                    running &= ~(step.terminated | step.truncated)[:, 0]
            yield photos, join(seen)

    def _first_look(self, env: HasReferringLabels, everyone: Tensor) -> tuple[Tensors, Tensors]:
        """The labelled photos, and what the tracker is told of each one's first object."""
        photos, labels = self._env.observe().images[self.vision.config.photo], env.objects(everyone)
        for row in range(min(self._to_match - len(self._embeddings), len(photos))):
            self._embeddings.append(self.vision.embed(photos[row], labels.boxes[row]))
            self._nouns += labels.nouns[row]
        boxes = labels.boxes + torch.randn_like(labels.boxes)
        thumbnails = torch.stack(list(map(self.vision.thumbnails, photos, boxes)))
        truth = Detections(labels.boxes, labels.positions, labels.sizes, labels.movable)
        seen = {"pixels": halved(photos), "thumbnails": thumbnails, "colours": labels.colours}
        target = {"position": labels.positions, "size": labels.sizes, "thumbnail": thumbnails}
        return seen | vars(truth), {key: own[:, 0] for key, own in target.items()}


class _TaggingObjective(SupervisedObjective):
    def __init__(self, tagger: Tagger, sentences: Sequence[Sentence]) -> None:
        super().__init__()
        self.tagger, self._tags = tagger, list(map(labels_of, sentences))
        self._words = tagger.embed(list(map(text_of, sentences)))
        tagger.fit_statistics(sentences, self._words)

    def draw(self, size: int) -> list[int]:
        return torch.randint(len(self._words), (size,)).tolist()

    def forward(self, batch: list[int]) -> Terms:
        words, tags = ([own[row] for row in batch] for own in (self._words, self._tags))
        return {"loss": loss_term(self.tagger.losses(words, tags))}
