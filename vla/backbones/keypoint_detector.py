"""A language-conditioned keypoint detector: finds the K objects that an instruction names.

The instruction becomes one query per object. In each camera a query gives a heat map over a
convolutional feature map, or says that the object is out of view. A small network then turns the
keypoints and the robot's state into the object's offset from the gripper.

In keys and weight names it is `locator`, its heads are `eyes` and its text queries are `reader`.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn import functional

from vla import memory
from vla.backbones.orientation import OrientationDecoder
from vla.backbones.relative_positions import DetectorConfig
from vla.backbones.text_queries import TextQueries, WordEncoder
from vla.errors import HoneError
from vla.layers import mlp
from vla.observation import ABSENT, LabelledScenes, Observation
from vla.policy import Grounder, Tensors
from vla.precision import while_training
from vla.spec import Camera, Spec
from vla.threads import run_branches
from vla.transforms import StandardizeState

STRIDE = 4
"""Pixels for each cell of a feature map."""
_CELLS = 16
"""The least side of a map that is made from patches."""
_SAMPLES = 2000
"""Scenes from which the patches' statistics are computed."""
_DESCRIPTOR = 6
"""The size of a keypoint's descriptor, which encodes such properties as an object's size."""
_CPU_CELLS = 2**14
"""Cells per forward pass on a CPU. More would not fit its cache, and would need fresh pages."""
_UNIT = 0.1
"""The metres in a unit of the last layer."""


@dataclass(frozen=True)
class Detection:
    """One camera's output for N queries in each of B images."""

    log_prob: Tensor
    """[B, N, cells + 1]: the object's heat map. The last entry is "out of view"."""
    pixel: Tensor
    """[B, N, 2]: its image coordinates, if it is in view."""
    summary: Tensor
    """[B, N, 3 + _DESCRIPTOR]."""


class PixelStem(nn.Conv2d):
    """RGB uint8 [B, H, W, 3] to a feature map."""

    def __init__(self, camera: Camera, channels: int) -> None:
        if camera.height % STRIDE or camera.width % STRIDE or min(camera.height, camera.width) < 8:
            raise HoneError(
                f"The compact backbone needs frames whose sides are multiples of {STRIDE}, and at "
                f"least 8, but the camera {camera} is not so. Change sim.image_size."
            )
        super().__init__(3, channels, STRIDE, STRIDE)
        self.cells = (camera.width // STRIDE, camera.height // STRIDE)

    def forward(self, images: Tensor) -> Tensor:
        return super().forward(images.permute(0, 3, 1, 2).float().sub_(112).div_(64))


class Dilated(nn.Conv2d):
    """A 3 x 3 convolution over every second cell."""

    def __init__(self, channels: int) -> None:
        super().__init__(channels, channels, 3, padding=2, dilation=2)

    def forward(self, maps: Tensor) -> Tensor:
        batch, channels, height, width = maps.shape
        if not (self.training and maps.is_cpu) or height % 2 or width % 2:
            return super().forward(maps)
        # It is a plain convolution of four interleaved maps, whose gradient takes half the time.
        cells = maps.permute(0, 2, 3, 1).reshape(batch, height // 2, 2, width // 2, 2, channels)
        apart = cells.permute(0, 2, 4, 1, 3, 5).flatten(0, 2).permute(0, 3, 1, 2)
        apart = functional.conv2d(apart, self.weight, self.bias, padding=1)
        cells = apart.permute(0, 2, 3, 1).unflatten(0, (batch, 2, 2)).permute(0, 3, 1, 4, 2, 5)
        return cells.reshape(batch, height, width, channels).permute(0, 3, 1, 2)


class PatchStem(nn.Linear):
    """A vision transformer's `side` x `side` patches [B, P, width] to a finer feature map."""

    def __init__(self, side: int, width: int, channels: int) -> None:
        self._side, self._split = side, math.ceil(_CELLS / side)
        super().__init__(width, channels * self._split**2)
        self.cells = (side * self._split,) * 2
        self.mean = nn.Buffer(torch.zeros(side**2, width))
        self.scale = nn.Buffer(torch.ones(width))

    def fit(self, patches: Tensor) -> None:
        """Set each patch's mean. Most of a patch's features encode only its position."""
        patches = patches[:_SAMPLES, -len(self.mean) :].float()
        self.mean.copy_(patches.mean(0))
        self.scale.copy_(patches.var(0, correction=0).mean(0).sqrt().clamp(min=1e-3))

    def forward(self, patches: Tensor) -> Tensor:
        grid = (patches[:, -len(self.mean) :] - self.mean) / self.scale  # Without a class token.
        grid = super().forward(grid).unflatten(1, (self._side, self._side)).permute(0, 3, 1, 2)
        return functional.pixel_shuffle(grid, self._split)


class HeatmapHead(nn.Module):
    def __init__(self, stem: nn.Module, cells: tuple[int, int], channels: int) -> None:
        """`cells` are the width and the height of the map that `stem` gives."""
        super().__init__()
        self.maps = nn.Sequential(
            stem,
            nn.ReLU(inplace=True),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(inplace=True),
            Dilated(channels),
            nn.ReLU(),
        )
        for layer in self.maps[::2].children():
            nn.init.kaiming_normal_(layer.get_parameter("weight"), nonlinearity="relu")
        self.looks = nn.Linear(channels, 2 + _DESCRIPTOR)
        self.cells = cells
        across, down = ((2 * torch.arange(n) + 1) / n - 1 for n in self.cells)
        centres = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1).flatten(0, 1)
        self.grid = nn.Buffer(centres, persistent=False)

    def forward(self, images: Tensor, queries: Tensor, prior: Tensor | None = None) -> Detection:
        """`queries` are [B, N, channels + 1]; the last number is the logit of "out of view".

        A `prior` [B, N, cells] is added to the cells' logits.
        """
        size = max(_CPU_CELLS // len(self.grid), 1) if images.is_cpu else len(images)
        inputs = (images, queries[..., :-1], *(() if prior is None else (prior,)))
        parts = map(self._attend, *(own.split(size) for own in inputs))
        logits, position, found = map(torch.cat, zip(*parts, strict=True))
        log_prob = torch.cat([logits, queries[..., -1:]], -1).log_softmax(-1)
        refinement, descriptor = self.looks(found).split([2, _DESCRIPTOR], -1)
        pixel = position + 0.05 * refinement
        seen = 1 - log_prob[..., -1:].exp()
        summary = torch.cat([seen, 3 * seen * pixel, seen * descriptor], -1)
        return Detection(log_prob, pixel, summary)

    def _attend(
        self, images: Tensor, queries: Tensor, prior: Tensor | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Each query's logits over the cells, and its expected position and features."""
        with while_training(self, images.device):
            maps = self.maps(images)
        cells = maps.permute(0, 2, 3, 1).flatten(1, 2).to(queries.dtype)
        # In this order the cells' gradient has its channels last, as the convolutions want it.
        logits = (cells @ queries.mT).mT.contiguous()
        logits = logits if prior is None else logits + prior
        weights = logits.softmax(-1)
        return logits, weights @ self.grid, weights @ cells

    def loss(self, detection: Detection, pixel: Tensor) -> Tensor:
        """[B, N]: cross-entropy with the four cells around `pixel`, and the distance from it."""
        inside = (pixel.abs() < 1).all(-1)
        (width, height), (x, y) = self.cells, pixel.clamp(self.grid[0], self.grid[-1]).split(1, -1)
        across = (1 - (x - self.grid[:width, 0]).abs() * width / 2).clamp(min=0)
        down = (1 - (y - self.grid[::width, 1]).abs() * height / 2).clamp(min=0)
        target = (down[..., None] * across[..., None, :]).flatten(-2)
        found = -(target * detection.log_prob[..., :-1]).sum(-1)
        distance = (detection.pixel - pixel.clamp(-1, 1)).abs().sum(-1)
        return torch.where(inside, found + 5 * distance, -detection.log_prob[..., -1])


class KeypointDetector(Grounder):
    def __init__(
        self,
        spec: Spec,
        config: DetectorConfig,
        words: WordEncoder,
        word_width: int,
        stems: Iterable[PixelStem | PatchStem],
        to_patches: Callable[[Tensor], Tensor] | None = None,
        vocabulary: Callable[[], Sequence[str]] = tuple,
    ) -> None:
        """It starts frozen. If the stems read patches and not frames, `to_patches` makes those."""
        super().__init__()
        self.cameras, self.objects = [camera.name for camera in spec.cameras], config.things
        cameras, channels, turns = len(self.cameras), config.channels, config.turns
        self.reader = TextQueries(words, word_width, self.objects, cameras, channels, config.skills)
        self.eyes = nn.ModuleList(HeatmapHead(stem, stem.cells, channels) for stem in stems)
        self.state_norm = StandardizeState(spec)
        self._to_patches, self._vocabulary = to_patches, vocabulary
        inputs = cameras * (3 + _DESCRIPTOR) + spec.state_size + self.objects
        self._orientation = OrientationDecoder(spec) if turns else None
        self.place = mlp(inputs, (128, 128), OrientationDecoder.OUTPUTS if turns else 3)
        self.requires_grad_(False).eval()

    def vocabulary(self) -> Sequence[str]:
        return self._vocabulary()

    def prepare(self, scenes: LabelledScenes) -> LabelledScenes:
        scenes = _pad_labels(scenes, self.objects)
        if (to_patches := self._to_patches) is None:
            return scenes
        shape = (len(scenes.state), *to_patches(scenes.images[self.cameras[0]][:1]).shape[1:])
        needed = torch.float16.itemsize * len(self.cameras) * math.prod(shape)
        if needed > (free := memory.available(torch.device("cpu"))):
            raise HoneError(
                f"The scenes' patches need {memory.size(needed)}, and {memory.size(free)} is free. "
                "Lower grounding.scenes or policy.backbone.image_size."
            )
        patches = {name: torch.empty(shape, dtype=torch.float16) for name in self.cameras}
        for name, whole in patches.items():
            for frames, part in zip(scenes.images[name].split(64), whole.split(64), strict=True):
                part.copy_(to_patches(frames))
        return replace(scenes, images=patches)

    def forward(self, observation: Observation) -> Tensors:
        """The "offsets" [B, K, 3] from the gripper (m), and any "skill" probabilities."""
        queries, skill = self.reader.cached(observation.instructions)
        found = self._locate(observation.images, observation.state, queries)[0]
        return found | ({"skill": skill} if self.reader.verb is not None else {})

    def each(self, observation: Observation, instructions: Sequence[str]) -> Tensors:
        """`forward`, with a row for each instruction. Each observation has as many, in turn."""
        queries, skill = self.reader.cached(instructions)
        queries = queries.reshape(len(observation), -1, queries.shape[-1])
        found = self._locate(observation.images, observation.state, queries)[0]
        count = len(instructions) // len(observation)
        tilt = {"tilt": found.pop("tilt").repeat_interleave(count, 0)} if "tilt" in found else {}
        found = {key: x.reshape(len(instructions), self.objects, -1) for key, x in found.items()}
        return found | tilt | ({"skill": skill} if self.reader.verb is not None else {})

    def detect(self, images: Tensors, instructions: Sequence[Sequence[str]]) -> Tensor:
        """[B, Q, detection_size]: the 2D detections alone, for Q lists of B instructions."""
        queries, skills = zip(*map(self.reader.cached, instructions), strict=True)
        if self._to_patches:
            images = {name: self._to_patches(images[name]) for name in self.cameras}
        found = [detection.summary for detection in self._detections(images, torch.cat(queries, 1))]
        seen = torch.cat(found, -1).unflatten(1, (len(instructions), -1)).flatten(2)
        return torch.cat([seen, torch.stack(skills, 1)], -1)

    @property
    def detection_size(self) -> int:
        skills = self.reader.verb.out_features if self.reader.verb else 0
        return self.objects * len(self.eyes) * (3 + _DESCRIPTOR) + skills

    def fit_statistics(self, scenes: LabelledScenes) -> None:
        key = f"policy.backbone.{'locator.' * bool(self._to_patches)}"
        if (named := scenes.offsets.shape[2]) != self.objects:
            raise HoneError(
                f"A task names {named} objects, but the policy looks for at most {self.objects}. "
                f"Set {key}things={named}."
            )
        kinds = 0 if scenes.skills is None else int(scenes.skills.max()) + 1
        if self.reader.verb is not None and not 0 < kinds <= self.reader.verb.out_features:
            raise HoneError(f"The tasks are of {kinds} kinds. Set {key}skills={kinds}.")
        if self._orientation and scenes.headings is None:
            raise HoneError(f"Some tasks give no orientations of objects. Set {key}turns=false.")
        self.state_norm.fit(scenes.state)
        for name, head in zip(self.cameras, self.eyes, strict=True):
            if isinstance(stem := head.get_submodule("maps.0"), PatchStem):
                stem.fit(scenes.images[name])

    def errors(self, scenes: LabelledScenes, instructions: Sequence[str]) -> tuple[Tensor, Tensor]:
        queries = self.reader(instructions).flatten(0, 1).expand(len(scenes.state), -1, -1)
        found, detections = self._locate(scenes.images, scenes.state, queries)
        offsets, truth = found["offsets"], scenes.offsets.flatten(1, 2)
        present = (truth.norm(dim=-1) < ABSENT).float()  # Of the rest, learn only "out of view".
        error = (offsets - truth).norm(dim=-1) * present / present.mean().clamp(min=1e-3)
        loss = 10 * error / (0.05 + truth.norm(dim=-1))  # What is near must be known best.
        if self._orientation and scenes.headings is not None:
            headings = scenes.headings.flatten(1, 2)
            loss = loss + present * self._orientation.loss(found, truth, headings)
        for name, head, detection in zip(self.cameras, self.eyes, detections, strict=True):
            assert isinstance(head, HeatmapHead)
            loss = loss + 0.3 * head.loss(detection, scenes.pixels[name].flatten(1, 2))
        shape = scenes.offsets.shape[:3]
        loss = loss.reshape(shape)
        if self.reader.verb is not None and scenes.skills is not None:
            logits = self.reader.skill(instructions)
            loss = loss + functional.cross_entropy(logits, scenes.skills, reduction="none")[:, None]
        return loss, error.detach().reshape(shape)

    def _detections(self, images: Tensors, queries: Tensor) -> list[Detection]:
        def detect(head: nn.Module, frames: Tensor, query: Tensor) -> Sequence[Tensor]:
            return [*vars(head(frames, query)).values()]

        pairs = zip(self.eyes, self.cameras, strict=True)
        cameras = [partial(detect, head, images[name]) for head, name in pairs]
        return [Detection(*own) for own in run_branches(cameras, queries.chunk(len(cameras), -1))]

    def _locate(
        self, images: Tensors, state: Tensor, queries: Tensor
    ) -> tuple[Tensors, list[Detection]]:
        """Estimates [B, N, ...] for `queries` [B, N, size], which cycle through the K objects."""
        batch, count = queries.shape[:2]
        detections = self._detections(images, queries)
        which = torch.eye(self.objects, device=state.device).repeat(batch, count // self.objects, 1)
        robot = self.state_norm(state)[:, None].expand(-1, count, -1)
        inputs = torch.cat([*(detection.summary for detection in detections), robot, which], -1)
        placed = _UNIT * self.place(inputs)
        found = self._orientation(placed, state) if self._orientation else {"offsets": placed}
        return found, detections


def _pad_labels(scenes: LabelledScenes, objects: int) -> LabelledScenes:
    """With labels for at least `objects`. An instruction that names fewer repeats its last one.

    So the head sees a zero offset to each object that is not named, and not an untrained output.
    """
    count = scenes.offsets.shape[2]
    if not count:
        raise HoneError("No task names an object for the policy to find. Give each some targets.")
    named = (scenes.offsets.norm(dim=-1) < ABSENT).any(0)
    slots = torch.arange(count, device=named.device)
    last = (slots * named).amax(1, keepdim=True)
    source = torch.arange(max(objects, count), device=named.device).minimum(last)
    queries = torch.arange(len(source), device=named.device)[:, None]
    return replace(
        scenes,
        offsets=scenes.offsets[:, queries, source],
        pixels={name: per_camera[:, queries, source] for name, per_camera in scenes.pixels.items()},
        headings=None if scenes.headings is None else scenes.headings[:, queries, source],
    )
