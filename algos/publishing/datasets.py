"""Which of the files in a dataset's folder are the dataset."""

import re
from pathlib import Path

from algos.publishing.cards import dataset_card
from algos.publishing.upload import Upload
from algos.tracking import manifest
from vla.data.card import CARD, DOC_FILES
from vla.data.formats.opening import HDF5, open_dataset
from vla.data.limits import path_within
from vla.data.reading import Reading
from vla.data.store import INDEX
from vla.errors import HoneError
from vla.files import read_json

_LEROBOT = "meta/info.json"
_FILES = {
    INDEX: r"dataset\.json|splits\.json|episodes/\d+\.safetensors",
    _LEROBOT: r"meta/.*\.(json|jsonl|parquet)|data/.*\.parquet|videos/.*\.mp4",
    "data/metadata.json": r"data/(main_data\.hdf5|(\d+/)?(metadata\.json|[^/]*\.arrow))",
}
"""By the file that marks a format."""
_HDF5_FILES = r"[^/]*\.(hdf5|h5)"
_DOCS = r"README\.md|(?i:licen[cs]e|copying|notice)([-.][^/]*)?"


def dataset_upload(src: Path, repo: str, reading: Reading, licence: str | None) -> Upload:
    """A run folder stands for the episodes that it recorded. A dataset's own card is kept."""
    with open_dataset(src, reading) as dataset:
        root = dataset.path
        mark = next((name for name in _FILES if (root / name).is_file()), None)
        upload = _one_file(root) if root.is_file() else _folder(root, mark)
        if not any(name.lower().endswith(HDF5) for name in upload.files) and not mark:
            raise HoneError(
                f"{src} is a {dataset.format} dataset, whose files may hold more than episodes. "
                "Convert it with `hone export-dataset`, and push that."
            )
        if CARD not in upload.files:
            upload.files[CARD] = dataset_card(repo, dataset, mark == _LEROBOT, licence)
        elif licence:
            raise HoneError(f"{src} has a card of its own. State the licence in its {CARD}.")
    return upload


def _one_file(file: Path) -> Upload:
    docs = {name: file.with_name(f"{file.name}.{name}") for name in DOC_FILES}
    return Upload("dataset", {file.name: file, **{n: f for n, f in docs.items() if f.is_file()}})


def _folder(root: Path, mark: str | None) -> Upload:
    upload, patterns = Upload("dataset", {}), [_FILES[mark] if mark else _HDF5_FILES, _DOCS]
    if mark == _LEROBOT:
        info = read_json(root / mark)
        upload.tag = info.get("codebase_version")
        # The frames of a video feature there are only left over from encoding it.
        images = (key for key, own in info["features"].items() if own.get("dtype") == "image")
        patterns += [rf"images/{re.escape(key)}/.*\.(png|jpe?g|tiff?)" for key in images]
    belongs = re.compile("|".join(patterns)).fullmatch
    for name, file in manifest.files_in(root).items():
        hidden = any(part.startswith(".") for part in name.split("/"))
        if file.is_dir() and name.partition("/")[0] in ("meta", "data", "videos", "episodes"):
            raise HoneError(f"{file} is a link to a folder. Copy the dataset whole, and push that.")
        if belongs(name) and not hidden:
            upload.files[name] = path_within(root, name)
        elif not hidden:
            upload.left_out.append(name)
    return upload
