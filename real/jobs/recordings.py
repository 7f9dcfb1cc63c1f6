"""The datasets that a robot's jobs record into, at the cameras' own resolution."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from algos.rollout.recording import Record, encoding
from algos.rollout.video import Video, write_video
from algos.tracking.progress import say
from real.env import RobotEnv
from vla.data.start import Start
from vla.data.store import INDEX, EpisodeStore

_SMALL = 128 * 128
"""Pixels. Larger frames are kept as video by default: as PNG they take a core, and much disk."""


def store_for(record: Record | None, folder: Path, env: RobotEnv) -> EpisodeStore:
    """One that is there already keeps its encoding, and the sizes of its frames."""
    cameras = env.cameras()
    sizes = {c.name: (c.height, c.width) for c in env.spec.cameras}
    if (folder / INDEX).exists():
        stored = {camera.name: camera for camera in EpisodeStore(folder).spec.cameras}
        own, cameras = cameras, tuple(stored.get(camera.name, camera) for camera in cameras)
        if own != cameras:
            say(f"{folder} was begun with {', '.join(map(str, cameras))}, so frames are resized.")
    if record is None and any(camera.height * camera.width > _SMALL for camera in cameras):
        record = "video"
    return EpisodeStore.create(folder, replace(env.spec, cameras=cameras), encoding(record), sizes)


def in_order(store: EpisodeStore, starts: Sequence[Start]) -> list[int]:
    """The places of its episodes, by their `starts`. One that was redone is stored out of turn."""
    turns = {start: turn for turn, start in enumerate(starts)}
    own = [store.read(place, ()).start for place in range(len(store))]
    return sorted(range(len(store)), key=lambda place: turns.get(own[place], len(turns)))  # type: ignore[arg-type]


def export_videos(store: EpisodeStore, places: Sequence[int], run: Path, label: str) -> list[Video]:
    """Of episodes that have been recorded already, from the first camera."""
    made: list[Video] = []
    for camera in store.spec.cameras[:1]:
        for place in places:
            episode, coming = store.stream(place, [camera.name])
            frames, file = (own[camera.name] for own in coming), f"videos/{label}_{len(made)}.mp4"
            made.append(write_video(run, file, episode, frames, store.spec.control_hz))
    return made
