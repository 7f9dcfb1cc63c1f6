"""Videos of a policy's rollouts."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from algos.rollout.actors import actor_for
from algos.rollout.episodes import roll_out
from sims.env import Env, HasViewer
from vla.data import video
from vla.data.episode import Episode
from vla.data.start import Start
from vla.files import write_bytes
from vla.frames import shown
from vla.policy import Policy

SIZE = 256
_ENCODING = video.Encoding("h264", crf=22, keyframes=250)
_HOLD_SECONDS = 1.0
"""The last frame stays up this long, so that the outcome can be seen in a looping video."""


@dataclass(frozen=True)
class Video:
    file: str
    """Relative to the run folder."""
    instruction: str
    success: bool
    steps: int


def record_videos(
    env: Env, policy: Policy, starts: Sequence[Start], run: Path, label: str
) -> list[Video]:
    """Roll out `starts` as evaluation does, and write `run`/videos/`label`_N.mp4 for each."""
    frames: list[list[NDArray[np.uint8]]] = [[] for _ in starts]

    def watch(mask: Tensor, episode: Tensor) -> None:
        for number, image in zip(episode[mask].tolist(), _view(env, mask), strict=True):
            frames[number].append(image)

    if not starts or not (isinstance(env, HasViewer) or env.spec.cameras):
        return []
    rollout = roll_out(env, actor_for(policy, env, explore=False), starts, watch=watch)
    return [
        write_video(run, f"videos/{label}_{number}.mp4", episode, own, env.spec.control_hz)
        for number, (episode, own) in enumerate(zip(rollout.episodes(), frames, strict=True))
    ]


def write_video(
    run: Path, file: str, episode: Episode, frames: Iterable[NDArray[np.uint8]], rate: float
) -> Video:
    def held() -> Iterator[NDArray[np.uint8]]:
        for step, seen in enumerate(frames):
            frame = _captioned(seen, episode.subtasks_at([step])[0])
            yield frame
        yield from [frame] * round(_HOLD_SECONDS * rate)

    write_bytes(run / file, encode(held(), rate))
    return Video(file, episode.instruction, bool(episode.success), len(episode))


def encode(frames: Iterable[NDArray[np.uint8]], rate: float) -> bytes:
    """RGB frames as H.264 in MP4, which every browser plays. They want 4:2:0, and so even sides."""
    even = (np.pad(f, ((0, f.shape[0] % 2), (0, f.shape[1] % 2), (0, 0)), "edge") for f in frames)
    return video.encode(even, rate, _ENCODING)


def _captioned(frame: NDArray[np.uint8], text: str) -> NDArray[np.uint8]:
    """With `text` in a strip along its bottom, if there is any, and the frame has room."""
    if not text or min(frame.shape[:2]) < SIZE:
        return frame
    frame, font = frame.copy(), cv2.FONT_HERSHEY_SIMPLEX
    scale = min(0.45, (frame.shape[1] - 8) / cv2.getTextSize(text, font, 1, 1)[0][0])
    frame[-20:] //= 4
    cv2.putText(frame, text, (4, len(frame) - 6), font, scale, (255, 255, 255), 1, cv2.LINE_AA)
    return frame


def _view(env: Env, mask: Tensor) -> NDArray[np.uint8]:
    """The simulator's viewer, or else the policy's first camera, RGB if it has any."""
    if isinstance(env, HasViewer):
        return env.view(mask, SIZE).cpu().numpy()
    camera = (env.spec.rgb_cameras or env.spec.cameras)[0]
    return shown(env.observe(mask).images[camera.name].cpu().numpy())
