from dataclasses import dataclass
from pathlib import Path

import pytest

from algos.jobs.convert_dataset import ImportDatasetConfig
from scripts import cli, settings
from vla.config import Texts, build


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("collect out=a seed=1 +seed=2", "seed is given as both 1 and 2"),
        ("collect out=a sim=mujoco sim=warp", "Give sim= once"),
        ("train-sim -m seed=0,1 seed=2", "Give seed= once"),
        ("train-sim reward=progress reward.critic=a reward.critic.checkpoint=b", "both a and b"),
        ("score src=a src=b", "Give src= once"),
        ("score src=a critic=. critic.checkpoint=b", "Give critic= once"),
        ("calibrate src=a src=b", "Give src= once"),
        ("compare x/seed=0 x/seed=1 out=a out=b", "Give out= once"),
        ("setup-sim libero assets=true assets=false", "Give assets= once"),
        ("collect out=a sim=gymnasium sim.kwargs={g:1,a:{g:2},g:3}", "repeats 'g'"),
        ("collect out=a sim.tasks=[{cube:red},{cube:red,cube:blue}]", "repeats 'cube'"),
    ],
)
def test_a_key_with_two_values_is_refused(words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert cli.main(words.split(), (said := []).append) == 2
    assert message in said[0]
    assert not list(Path().iterdir())


def test_the_same_value_twice_and_a_key_in_two_mappings_are_no_repeats(capsys):
    kwargs = "sim.kwargs={a:{g:1},b:{g:'x,g:y'},c:[g:1,g:1],g:3}"
    assert cli.main(["collect", "seed=1", "seed=1", "sim=gymnasium", kwargs, "--help"]) == 0
    assert '"b":{"g":"x,g:y"}' in capsys.readouterr().out


def test_lists_of_text_merge_in_their_order_and_stay_literal():
    words = ["src=[b], ${c}", "only.task=x", "+src=a", "out=o", "only.task=y,z"]
    config = build(
        ImportDatasetConfig,
        settings.compose(ImportDatasetConfig, settings.parse("import_dataset", words)),
    )
    assert (config.src, config.only.task) == (("[b], ${c}", "a"), ("x", "y,z"))


@pytest.mark.parametrize(
    ("words", "src"), [(["src=a"], "a"), (["src=null"], None), (["src=a", "src=b"], ("a", "b"))]
)
def test_a_key_that_takes_one_text_or_several_passes_them_on(words, src):
    @dataclass
    class Job:
        src: Texts | None = None

    line = settings.parse("serve", words)
    assert line.arguments() == words
    assert build(Job, {"src": settings.compose(Job, line)["src"]}).src == src
