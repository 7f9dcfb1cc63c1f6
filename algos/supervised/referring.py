"""Grounding for the open-vocabulary policy: its detector, tagger, matcher and tracker.

The simulator labels objects and words for this step alone. The policy acts on pixels and text.
"""

import random
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from algos.optim import Terms, loss_term, seeded
from algos.rollout.starts import Purpose, RoundRobin
from algos.supervised.trainer import SupervisedObjective
from sims.env import Env, HasExpert, HasReferringLabels
from vla.backbones.text import sentence_encoder
from vla.errors import HoneError
from vla.modular import ModularPolicy
from vla.open_vocabulary.backbone import OpenVocabularyBackbone, OpenVocabularyVision
from vla.open_vocabulary.detector import Detections, halved
from vla.open_vocabulary.image_text import crops
from vla.open_vocabulary.tagger import labels_of
from vla.open_vocabulary.tracker import THUMBNAIL
from vla.policy import Policy, Tensors, join, moved, nest, take, unnest
from vla.referring import Phrase, Sentence, text_of

_STRIDE, _STEPS, _NOISE = 3, 36, 0.5
"""Actions from one frame to the next; those in a rollout; and the most noise that one adds to the
expert's, as a share of half their range."""
_MATCHED = 100
"""Photos on which the matcher is calibrated. Each costs a pass of the image-text model."""
_POSITION_NOISE, _DISPLACED = 0.003, (0.15, 0.03)
"""Metres of error in the first position that the tracker is given; and the share of objects that
have since been displaced, with the metres."""
_WORD = re.compile(r"[a-z]{3,}")


def open_vocabulary_of(policy: Policy) -> OpenVocabularyVision | None:
    backbone = policy.backbone if isinstance(policy, ModularPolicy) else None
    return backbone.vision if isinstance(backbone, OpenVocabularyBackbone) else None


@dataclass(frozen=True)
class _Batch:
    photos: Tensors
    frames: Tensors
    words: list[Tensor]
    tags: list[Tensor]


class ReferringObjective(SupervisedObjective):
    def __init__(self, vision: OpenVocabularyVision, env: Env, frames: int, seed: int) -> None:
        """It collects that many `frames`, and two sentences for every three."""
        super().__init__()
        if not (isinstance(env, HasReferringLabels) and isinstance(env, HasExpert)):
            raise HoneError(
                "policy=open_vocabulary learns from a simulator that labels its objects and its "
                "instructions' words. Use sim=household, or give a checkpoint=."
            )
        self.vision, self._env = vision, env
        self._embeddings: list[Tensor] = []
        self._nouns: list[str] = []
        with seeded(seed):
            photos, seen = zip(*self._collect(env, frames, seed), strict=True)
        self._photos, self._frames = join(photos), join(seen)
        poses = torch.cat([self._photos["positions"], self._photos["sizes"]], -1)
        vision.detector.pose_norm.fit(poses.flatten(0, 1))
        vision.tracker.state_norm.fit(self._frames["state"])

        sentences = env.sentences(max(2 * frames // 3, 1), seed)
        said = {p.text: p.meaning for own in sentences for p in own if p.kind == "noun"}
        meanings = {text: meaning for text, meaning in said.items() if meaning}
        vision.matcher.fit(
            vision.image_text.text, torch.cat(self._embeddings), self._nouns, meanings
        )
        vocabulary, rng = (
            sentence_encoder(vision.config.text_model).vocabulary(),
            random.Random(seed),
        )
        sentences = [substituted(own, vocabulary, rng) for own in sentences]
        self._words = vision.tagger.embed(list(map(text_of, sentences)))
        self._tags = list(map(labels_of, sentences))

    def draw(self, size: int) -> _Batch:
        """`size` frames and as many sentences, and a sixth as many photos."""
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
        rows, device = (
            torch.randint(len(self._words), (size,)).tolist(),
            next(self.parameters()).device,
        )
        words, tags = ([own[row] for row in rows] for own in (self._words, self._tags))
        return _Batch(moved(photos, device), moved(frames, device), words, tags)

    def forward(self, batch: _Batch) -> Terms:
        vision, frames, truth = self.vision, batch.frames, dict(batch.photos)
        detected, misplaced = vision.detector.losses(truth.pop("pixels"), Detections(**truth))
        tagged, right = vision.tagger.losses(batch.words, batch.tags)
        images, target, pixels = (unnest(key, frames) for key in ("images", "target", "pixels"))
        offset, seen = vision.tracker(images, frames["state"], target, pixels)
        error = (offset - frames["offset"]).norm(dim=-1)
        tracked = 10 * error / (0.05 + frames["offset"].norm(dim=-1)) + 0.3 * seen
        return {
            "detector_loss": loss_term(detected),
            "tagger_loss": loss_term(tagged, weight=0.3),
            "loss": loss_term(tracked),
            "error_mm": loss_term(1000 * error.detach(), weight=0),
            "detector_error_mm": loss_term(1000 * misplaced, weight=0),
            "sentences_right": loss_term(right.float(), weight=0),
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
        for row in range(min(_MATCHED - len(self._embeddings), len(photos))):
            self._embeddings.append(self.vision.embed(photos[row], labels.boxes[row]))
            self._nouns += labels.nouns[row]
        boxes = (labels.boxes[:, :1] + torch.randn(len(photos), 1, 4)).tolist()
        cut = [
            crops(photo.numpy(), own, THUMBNAIL) for photo, own in zip(photos, boxes, strict=True)
        ]
        truth = Detections(labels.boxes, labels.positions, labels.sizes, labels.movable)
        target = {"position": labels.positions[:, 0], "size": labels.sizes[:, 0]}
        thumbnails = torch.cat(list(map(torch.from_numpy, cut)))
        return {"pixels": halved(photos)} | vars(truth), target | {"thumbnail": thumbnails}


def substituted(sentence: Sentence, vocabulary: Sequence[str], rng: random.Random) -> Sentence:
    """With random words for some, so that the tagger goes by a word's place too."""

    def other(phrase: Phrase) -> str:
        if phrase.kind == "noun" and rng.random() < 0.3:
            kept = [phrase.text] * (rng.random() < 0.15)
            return " ".join([*rng.choices(vocabulary, k=1 + (rng.random() < 0.2)), *kept])
        if phrase.kind:
            return phrase.text
        return _WORD.sub(
            lambda w: rng.choice(vocabulary) if rng.random() < 0.08 else w[0], phrase.text
        )

    return tuple(replace(phrase, text=other(phrase)) for phrase in sentence)
