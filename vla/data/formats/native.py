"""Hone's own episode store, as a Dataset."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from vla.config import build
from vla.data.dataset import Dataset, Frames, MissingFramesError, chosen_cameras
from vla.data.episode import Episode
from vla.data.limits import MAX_EPISODES
from vla.data.reading import Reading
from vla.data.selection import SPLITS
from vla.data.store import INDEX, EpisodeStore, resized
from vla.errors import HoneError
from vla.files import read_json
from vla.spec import Camera
from vla.words import counted


class NativeDataset(Dataset):
    format = "Hone episodes"

    def __init__(self, path: Path, reading: Reading) -> None:
        super().__init__(path, reading)
        for key in ("state", "action", "reward", "success"):
            if getattr(reading, key) is not None:
                raise HoneError(f"{path} is Hone's own, and needs no read.{key}. Leave it out.")
        self._store = EpisodeStore(path)
        if reading.fps not in (None, rate := self._store.spec.control_hz):
            raise HoneError(f"{path} is at {rate:g} Hz, and read.fps is not. Leave it out.")
        spec, self.labels = self._store.spec, [file.name for file in self._store.files]
        if self._store.next_number > MAX_EPISODES:  # A recording's files are not numbered in turn.
            self.labels = [f"episode {number}" for number in range(len(self._store))]
        by_name = {
            camera.name: camera for camera in (spec.cameras if reading.depth else spec.rgb_cameras)
        }
        self._cameras = chosen_cameras({name: name for name in by_name}, reading)
        cameras = (replace(by_name[stored], name=name) for name, stored in self._cameras.items())
        self.layout = replace(spec, cameras=tuple(cameras))
        self._resizes = False
        self._check_missing()
        if (file := path / SPLITS).is_file():
            held = set(build(dict[str, list[str]], read_json(file), str(file)).get("valid", ()))
            self.splits["valid"] = [n for n, f in enumerate(self._store.files) if f.name in held]

    def resize_for(self, cameras: Sequence[Camera]) -> None:
        """Read a robot's recording at the sizes of `cameras`, or else at its own `policy_sizes`."""
        if self.reading.image_size or not (recorded := self._store.policy_sizes):
            return
        sizes = {
            name: recorded[stored] for name, stored in self._cameras.items() if stored in recorded
        }
        sizes |= {camera.name: (camera.height, camera.width) for camera in cameras}
        sized = (
            replace(c.sized(*size), squeezed=True) if (size := sizes.get(c.name)) else c
            for c in self.layout.cameras
        )
        self.layout, self._resizes = replace(self.layout, cameras=tuple(sized)), True
        for cached in ("spec", "_base_spec"):
            vars(self).pop(cached, None)

    def _check_missing(self) -> None:
        store, numbers = self._store, {int(file.stem) for file in self._store.files}
        end = max(store.expected or 0, store.next_number)
        gaps = (n for n in range(end if end <= MAX_EPISODES else 0) if n not in numbers)
        if (first := next(gaps, None)) is None:
            return
        name = f"episodes/{first:06}.safetensors"
        if store.missing:
            lack = f"lacks {store.missing:,} of its {counted(store.expected or 0, 'episode')}"
            if not self.reading.skip_bad:
                raise HoneError(
                    f"{self.path} {lack}, such as {name}. Copy it again, or add "
                    "read.skip_bad=true. If they were removed on purpose, set "
                    f'"episodes" to {len(store)} in its {INDEX}.'
                )
            self.notes.append(f"It {lack}, such as {name}.")
        elif store.expected is None:  # Then a gap may also be an episode that had a fault.
            self.notes.append(f"Files are missing from its numbering, such as {name}.")

    def _read(self, number: int, cameras: Sequence[Camera]) -> tuple[Episode, Frames]:
        names = {camera.name: self._cameras[camera.name] for camera in cameras}
        episode, stream = self._store.stream(number, names.values())
        if cameras and not len(episode.frame_steps):
            raise MissingFramesError("it was recorded with no frames")
        named = ({name: images[stored] for name, stored in names.items()} for images in stream)
        return episode, (resized(images, cameras) for images in named) if self._resizes else named
