"""From datasets in any format to one: Hone's own store, or LeRobot, Minari or HDF5."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from algos.tracking import progress
from algos.tracking.destination import HDF5_FILE, Destination, real_path
from vla.config import Bound, Fraction, Seed
from vla.data import card
from vla.data.alignment import Alignment
from vla.data.episode import Episode
from vla.data.formats.opening import HDF5, open_dataset
from vla.data.formats.writing import ExportOptions, Writer
from vla.data.merging import merge, require_distinct
from vla.data.reading import Reading
from vla.data.selection import (
    EpisodeSelection,
    Filter,
    hold_out,
    no_episodes_error,
    select_episodes,
    split,
)
from vla.data.statistics import DatasetStats
from vla.data.store import EpisodeStore
from vla.data.video import Encoding
from vla.errors import HoneError, require_extra
from vla.files import user_path, write_bytes, write_text
from vla.spec import Spec
from vla.words import counted

Episodes = Iterable[tuple[str, Episode]]
Write = Callable[[Episodes, Path, Spec], list[str]]
_PNG_PIXELS = 256 * 256


@dataclass
class ConvertConfig:
    src: tuple[str, ...]
    """A dataset in any format that Hone reads, or a run folder. Repeat it to merge several."""
    out: str
    """A new or empty folder. It appears whole, or not at all."""
    overwrite: bool = False
    """Replace the dataset at `out`, once the new one is whole."""
    valid: Annotated[float | None, Bound(lambda x: 0 <= x < 1, "from 0 to below 1")] = None
    """The share of the episodes to hold out. By default, those that the sources hold out."""
    seed: Annotated[int, Seed] = 0
    """Picks those."""
    license: str | None = None
    """A licence's file to carry along, besides those that are found in the sources."""
    only: Filter = field(default_factory=Filter)
    read: Reading = field(default_factory=Reading)


@dataclass
class ImportDatasetConfig(ConvertConfig):
    video: Encoding | None = None
    """Any of video.codec, video.crf and video.keyframes stores the frames as video."""
    png: bool = False
    """Store frames of any size as PNG. By default, those over 256 x 256 pixels become video."""

    def __post_init__(self) -> None:
        if self.png and self.video:
            raise HoneError("png=true stores no video. Leave out either it or the video. keys.")


@dataclass
class ExportDatasetConfig(ConvertConfig):
    format: Literal["lerobot", "minari", "hdf5"] | None = None
    """lerobot, minari or hdf5. By default lerobot, unless `out` is a file in .hdf5 or .h5."""
    flat: bool = False
    """For hdf5: D4RL's flat arrays, in place of robomimic's groups."""
    gamma: Annotated[float, Fraction] = 0.99
    """The discount of the returns-to-go."""
    video: Encoding = field(default_factory=Encoding)


@dataclass(frozen=True)
class Form:
    """How a dataset is written."""

    kind: str
    """A key of `card.FORMATS`."""
    write: Write
    settings: Sequence[str] = ()
    """For its card."""
    revise: Callable[[int, Episode], Episode] = lambda number, episode: episode
    """Given each episode with its number in the source."""
    files: Mapping[str, bytes] = field(default_factory=dict)
    """More to put beside the card."""


def import_dataset(config: ImportDatasetConfig) -> dict[str, Any]:
    """Returns the folder, and counts of what it holds."""
    return _convert(config, Destination(real_path(config.out), config.overwrite), stored(config))


def export_dataset(config: ExportDatasetConfig) -> dict[str, Any]:
    """Returns the folder or file, counts of what it holds, and what the format could not."""
    out = Destination(
        real_path(config.out), config.overwrite, Path(config.out).suffix.lower() in HDF5
    )
    return _convert(config, out, exported(config, out))


def stored(config: ImportDatasetConfig) -> Form:
    return Form("hone", partial(_store, config))


def exported(config: ExportDatasetConfig, out: Destination) -> Form:
    single = out.single
    kind = config.format or ("hdf5" if single or config.flat else "lerobot")
    if kind != "hdf5" and (single or config.flat):
        what = f"out={config.out}" if single else "flat=true"
        raise HoneError(f"{what} is for format=hdf5, and not for {kind}. Change one of them.")
    writer = _writer(kind)
    if kind != "lerobot" and config.video != Encoding():
        progress.say(f"format={kind} holds no video, so the video. keys change nothing.")

    def write(episodes: Episodes, path: Path, spec: Spec) -> list[str]:
        plan = ExportOptions(spec, out.path.name, config.gamma, config.video, config.flat)
        return writer(episodes, path / HDF5_FILE if kind == "hdf5" and not single else path, plan)

    settings = [f"gamma={config.gamma:g}"]
    if kind == "lerobot":
        settings += [f"video.{key}={value}" for key, value in vars(config.video).items()]
    return Form("flat" if config.flat else kind, write, settings)


def _convert(config: ConvertConfig, out: Destination, form: Form) -> dict[str, Any]:
    sources = [user_path(src) for src in config.src]
    out.check(sources)
    with ExitStack() as stack:
        datasets = [stack.enter_context(open_dataset(src, config.read)) for src in sources]
        require_distinct(datasets)
        out.check(sources, [dataset.path for dataset in datasets])
        for dataset in datasets:
            progress.say(dataset.describe())
        credit = card.Attribution(sources, user_path(config.license) if config.license else None)
        return copy(config, out, form, select_episodes(datasets, config.only), credit)


def copy(
    config: ConvertConfig,
    out: Destination,
    form: Form,
    choices: Sequence[EpisodeSelection],
    credit: card.Attribution,
) -> dict[str, Any]:
    """Write `choices`, which are of the sources of `config`."""
    sources, kind = [user_path(src) for src in config.src], form.kind
    datasets, words = [choice.dataset for choice in choices], config.only.words()
    for dataset in datasets:
        dataset.require_rate()
    spec, alignments = merge(datasets)
    for dataset, alignment in zip(datasets, alignments, strict=True):
        for note in alignment.notes:
            progress.say(f"{dataset.path}: {note}")
    if config.valid is not None:
        split(choices, config.valid, config.seed)
        words += [f"valid={config.valid:g}", f"seed={config.seed}"]
    words += form.settings
    survey = DatasetStats(spec, limit=0)
    total = sum(len(choice.numbers) for choice in choices)
    with out.staged(sources) as (new, heed), progress.bar("write", total) as advance:

        def tick(done: int) -> None:
            heed()
            advance(done, f"{survey.frames:,} frames")

        episodes = _stream(choices, alignments, config.only, survey, tick, form)
        losses = form.write(episodes, new.path, spec)
        for choice in choices:
            choice.numbers = [n for n in choice.numbers if n not in choice.dataset.skipped]
            choice.valid.intersection_update(choice.numbers)
        text = card.write(out.path.name, kind, survey, choices, credit, words, losses)
        write_text(new.doc_file(card.CARD), text)
        for name, data in {**credit.files, **form.files}.items():
            write_bytes(new.doc_file(name), data)
    skips = [dataset.skip_log() for dataset in datasets if dataset.skipped]
    count, valid = len(survey.lengths), sum(len(choice.valid) for choice in choices)
    held = f", {valid:,} held out" * bool(valid)
    progress.say("\n".join([*skips, *losses, f"{out.path}: {counted(count, 'episode')}{held}"]))
    return {
        "out": str(out.path),
        "format": card.FORMATS[kind],
        "episodes": count,
        "frames": survey.frames,
        "valid": valid,
        "skipped": [why for dataset in datasets for why in dataset.skipped.values()],
        "notes": losses,
    }


def _stream(
    choices: Sequence[EpisodeSelection],
    alignments: Sequence[Alignment],
    only: Filter,
    survey: DatasetStats,
    tick: Callable[[int], None],
    form: Form,
) -> Iterator[tuple[str, Episode]]:
    """The chosen episodes with their splits, one at a time. `survey` is shown each."""
    pairs = zip(choices, alignments, strict=True)
    order = [(choice, number, own) for choice, own in pairs for number in choice.numbers]
    if form.kind != "hone":
        order.sort(key=lambda entry: entry[1] in entry[0].valid)
    for done, (choice, number, alignment) in enumerate(order, 1):
        for _, episode in choice.dataset.episodes([number]):
            episode = form.revise(number, alignment(episode))
            survey.add(choice.dataset.labels[number], episode)
            yield "valid" if number in choice.valid else "train", episode
            del episode
        tick(done)
    if not survey.frames:
        raise no_episodes_error([choice.dataset for choice in choices], only)


def _store(config: ImportDatasetConfig, episodes: Episodes, out: Path, spec: Spec) -> list[str]:
    large = any(camera.height * camera.width > _PNG_PIXELS for camera in spec.cameras)
    encoding = config.video or (Encoding(keyframes=30) if large and not config.png else None)
    store, valid = EpisodeStore.create(out, spec, encoding), []
    with store.hidden():
        for part, episode in episodes:
            store.append(episode)
            if part == "valid":
                valid.append(len(store) - 1)
        if valid:
            files = store.files
            hold_out(out, [files[number].name for number in valid])
    if encoding and encoding.codec != "lossless" and spec.cameras:
        return [
            f"Frames are {encoding.codec} video at crf {encoding.crf}, which changes pixels a "
            "little. png=true or video.codec=lossless keeps them all."
        ]
    return []


def _writer(kind: str) -> Writer:
    require_extra("data", "pyarrow" if kind == "lerobot" else "h5py")
    if kind == "lerobot":
        from vla.data.formats.lerobot import writer

        return writer.write
    if kind == "minari":
        from vla.data.formats import minari_writer

        return minari_writer.write
    from vla.data.formats import hdf5_writer

    return hdf5_writer.write
