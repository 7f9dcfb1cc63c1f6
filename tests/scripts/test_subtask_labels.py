from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.episodes import SPEC, assert_same, made_up
from tests.peers import call_lerobot
from vla.data.episode import subtasks_of
from vla.data.formats.opening import open_dataset
from vla.data.reading import Reading
from vla.data.store import EpisodeStore
from vla.data.trimming import without_steps
from vla.errors import HoneError

BLIND = replace(SPEC, cameras=(), control_hz=29.97)
EPISODES = [
    made_up(0, spec=BLIND),
    replace(made_up(1, 7, BLIND), subtasks=((0, "open it"), (2, "Zoë's turn"), (6, "open it"))),
    made_up(2, spec=BLIND),
    replace(made_up(3, 6, BLIND), subtasks=((1, "close it"), (4, ""))),
]


def stored(folder):
    store = EpisodeStore.create(folder, BLIND)
    for episode in EPISODES:
        store.append(episode)


@given(st.lists(st.sampled_from(["", "a", "b"]), max_size=8))
def test_labels_of_steps_become_changes_and_back(texts):
    episode = replace(made_up(0, spec=BLIND), subtasks=subtasks_of(texts))
    episode.check(BLIND)
    assert episode.subtasks_at(range(len(texts))) == texts


def test_subtasks_out_of_order_are_refused():
    with pytest.raises(HoneError, match="sub-tasks begin must rise"):
        replace(EPISODES[0], subtasks=((2, "a"), (2, "b"))).check(BLIND)


def test_trimming_moves_the_labels_with_their_steps():
    trimmed, _ = without_steps(EPISODES[1], [], np.array([1, 0, 1, 1, 0, 0, 0], bool))
    assert trimmed.subtasks == ((0, "open it"), (1, "Zoë's turn"), (3, "open it"))


def test_subtasks_can_be_read_as_the_instructions(tmp_path):
    stored(tmp_path)
    with open_dataset(tmp_path, Reading(subtasks=True)) as dataset:
        whole = EPISODES[3].instruction
        assert dataset.read(3).instructions_at(range(6)) == [whole, *["close it"] * 3, whole, whole]
        assert_same(dataset.read(0), EPISODES[0])


@pytest.mark.parametrize(
    "words", [["out=x"], ["out=x", "format=minari"], ["out=x.h5"], ["out=x.h5", "flat=true"]]
)
def test_subtasks_outlast_an_export_beside_the_instruction(call, words):
    stored("a")
    out = call("export-dataset", "src=a", *words).summary["out"]
    assert call("import-dataset", f"src={out}", "out=b").status == 0
    for back, episode in zip(EpisodeStore("b"), EPISODES, strict=True):
        assert_same(back, episode)


@pytest.mark.slow
@pytest.mark.long
def test_lerobot_finds_each_steps_subtask_and_keeps_them_when_it_edits(call, tmp_path):
    stored("a")
    assert call("export-dataset", "src=a", f"out={tmp_path / 'x'}").status == 0
    expected = [[e.instruction, text] for e in EPISODES for text in e.subtasks_at(range(len(e)))]
    assert call_lerobot("read_subtasks", tmp_path / "x") == expected
    call_lerobot("edit_dataset", tmp_path / "x", tmp_path / "merged", [0, 2])
    with open_dataset(tmp_path / "merged") as dataset:
        found = [episode.subtasks for _, episode in dataset.episodes()]
    assert found == [episode.subtasks for episode in (*EPISODES[1::2], *EPISODES)]
