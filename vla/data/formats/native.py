"""Hone's own episode store, as a Dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from vla.data.dataset import (
    MAX_EPISODES,
    Dataset,
    MissingFramesError,
    chosen_cameras,
    fitted,
    require_size,
)
from vla.data.episode import Episode
from vla.data.reading import Reading
from vla.data.store import EpisodeStore
from vla.errors import HoneError
from vla.spec import Camera


class NativeDataset(Dataset):
    format = "Hone episodes"

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        for key in ("state", "action", "reward", "success", "fps"):
            if getattr(reading, key) is not None:
                raise HoneError(f"{path} is Hone's own, and needs no read.{key}. Leave it out.")
        self._store = EpisodeStore(path)
        spec, self.labels = self._store.spec, [file.name for file in self._store.files]
        if self._store.next_number > MAX_EPISODES:  # A recording's files are not numbered in turn.
            self.labels = [f"episode {number}" for number in range(len(self._store))]
        own = {camera.name: camera for camera in spec.cameras}
        self._cameras = chosen_cameras({name: name for name in own}, reading)
        cameras = (replace(own[stored], name=name) for name, stored in self._cameras.items())
        self.layout = replace(spec, cameras=tuple(cameras))

    def _read(self, number: int, cameras: Sequence[Camera]) -> Episode:
        episode = self._store.read(number, [self._cameras[camera.name] for camera in cameras])
        if cameras and not episode.frames:
            raise MissingFramesError("it was recorded with no frames")
        frames = {camera.name: episode.frames[self._cameras[camera.name]] for camera in cameras}
        if cameras and self.reading.image_size:
            require_size(len(episode.frame_steps), cameras=cameras)
            for camera in cameras:
                resized = [fitted(frame, camera, self.reading) for frame in frames[camera.name]]
                frames[camera.name] = np.stack(resized)
        return replace(episode, frames=frames)
