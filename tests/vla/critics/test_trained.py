"""The references that a trained critic is shown."""

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from tests.episodes import SPEC, made_up, paint_of
from vla.critics.critic import Clip
from vla.critics.trained import TrainedCritic, _references
from vla.data.episode import Source
from vla.data.store import EpisodeStore


def test_a_demonstration_with_no_label_serves_only_where_no_success_is_known(tmp_path):
    store = EpisodeStore.create(tmp_path / "shown", SPEC)
    told = [("lift", None), ("lift", False), ("push", None), ("lift", True), ("lift", True)]
    for number, (instruction, success) in enumerate(told):
        shown = replace(made_up(number), sources=np.full(5, Source.OPERATOR, np.uint8))
        store.append(replace(shown, instruction=instruction, success=success, ending="terminated"))
    clips = _references(str(store.folder))
    numbers = {clip.instruction: paint_of(clip.frames["front"][0]) // 300 for clip in clips}
    assert numbers == {"lift": 3, "push": 2}


def test_the_first_instruction_with_no_reference_is_warned_of():
    critic = TrainedCritic(
        Mock(threshold=0.5), [Clip.of(made_up(number))[0] for number in range(2)]
    )
    with pytest.warns(UserWarning, match="no success for 'wave'") as said:
        assert [critic._reference(words) for words in ("wave", "bow")] == [None, None]
    assert len(said) == 1
