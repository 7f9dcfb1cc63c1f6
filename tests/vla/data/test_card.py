import pytest

from tests.episodes import SPEC, made_up
from vla.data import card
from vla.data.formats.opening import open_dataset
from vla.data.selection import EpisodeSelection
from vla.data.statistics import DatasetStats
from vla.data.store import EpisodeStore


@pytest.mark.parametrize("relative", [True, False])
def test_only_the_folders_above_a_source_are_hidden(tmp_path, monkeypatch, relative):
    monkeypatch.chdir(tmp_path)
    src = "data/demos" if relative else tmp_path / "data/demos"
    EpisodeStore.create(src, SPEC).append(made_up(0))
    (survey := DatasetStats(SPEC)).add("first", made_up(0))
    with open_dataset(src) as dataset:
        dataset.skipped[1] = f"{src}, episode 1: data/1.parquet lacks sensor_data/rgb."
        choices, credit = [EpisodeSelection(dataset, [0])], card.Attribution([dataset.path])
        text = card.write("out", "hone", survey, choices, credit, [], [])
    assert "- demos, episode 1: data/1.parquet lacks sensor_data/rgb." in text
