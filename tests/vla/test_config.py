import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from algos.jobs.train_sim import TrainSimConfig
from vla.config import Positive, build, dump
from vla.errors import HoneError
from vla.heads.gaussian import GaussianConfig
from vla.heads.head import HeadConfig


@dataclass
class Settings:
    rate: Annotated[float, Positive] = 1.0
    count: int | None = 1
    flag: bool = False
    name: str = ""
    mode: Literal["fast", "slow"] = "fast"
    pair: tuple[int, float] = (1, 2.0)
    file: Path | None = None
    head: HeadConfig = field(default_factory=GaussianConfig)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=3), inner),
    max_leaves=4,
)


def test_the_whole_config_survives_json():
    config = TrainSimConfig("out")
    assert build(TrainSimConfig, json.loads(json.dumps(dump(config, TrainSimConfig)))) == config


def test_numbers_are_taken_as_people_write_them():
    built = build(Settings, {"rate": "1e-4", "count": 2e3, "head": {"hidden": [8]}})
    assert built == Settings(1e-4, 2000, head=GaussianConfig((8,)))
    assert type(built.count) is int


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"rat": 1}, "Unknown key 'rat'. Did you mean 'rate'"),
        ({"head": {"sdt": 1}}, "Unknown key 'head.sdt'. Did you mean 'std'"),
        ({"rate": 0}, "rate must be above 0"),
        ({"rate": float("nan")}, "rate must be a finite number"),
        ({"rate": 10**400}, "rate must be a finite number"),
        ({"rate": None}, "rate must be a finite number"),
        ({"count": 1.5}, "count must be a whole number"),
        ({"count": True}, "count must be a whole number"),
        ({"flag": "yes"}, "flag must be true or false"),
        ({"mode": "fats"}, "Did you mean 'fast'"),
        ({"pair": [1]}, "pair must be a list of 2"),
        ({"head": {"hidden": [8, -1]}}, "head.hidden.1 must be above 0"),
        ({"head": {"_target_": "vla.such.Head"}}, "cannot import 'vla.such.Head'"),
        ({"head": {"_target_": "vla.heads.head.HeadConfig"}}, "that defines build"),
    ],
)
def test_mistakes_are_named(data, message):
    with pytest.raises(HoneError, match=message):
        build(Settings, data)


def test_a_field_may_be_a_path_and_a_type_that_cannot_be_stored_is_named():
    assert build(Settings, dump(Settings(file=Path("a/b")), Settings)).file == Path("a/b")
    with pytest.raises(HoneError, match=r"x is declared as <class 'set'>, but a config may"):
        build(set, [1], "x")


def test_a_target_that_is_no_config_is_never_called(tmp_path):
    with pytest.raises(HoneError, match="must name a dataclass that subclasses HeadConfig"):
        build(HeadConfig, {"_target_": "os.mkdir", "path": str(tmp_path / "made")})
    assert not (tmp_path / "made").exists()


@given(st.sampled_from([*vars(Settings()), "_target_"]), JSON)
def test_any_value_is_either_taken_whole_or_refused_by_name(key, value):
    try:
        built = build(Settings, {key: value})
    except HoneError as error:
        assert key in str(error)  # noqa: PT017
    else:
        assert build(Settings, dump(built, Settings)) == built
