"""The docs' examples run, and what they name exists."""

import json
import re
import subprocess
import sys

import pytest

from tests.commands import ROOT, TINY, hone, metrics
from tests.guides import blocks
from vla import checkpoint
from vla.data.store import EpisodeStore
from vla.modular import ModularConfig

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def block(page, language):
    return blocks(page, language)[0]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https:)([^)#]*)(?:#([^)]+))?\)", page.read_text("utf-8"))
    for path, anchor in links:
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.+)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", own).replace(" ", "-") for own in headings]


def test_the_manual_is_short():
    written = [page for page in PAGES if ROOT / "docs/reference" not in page.parents]
    assert sum(len(page.read_text("utf-8").split()) for page in written) <= 35_000


@pytest.mark.slow
@pytest.mark.long
def test_the_readmes_example_plays_an_episode(env, tmp_path):
    file = tmp_path / "runs" / "ppo-seed0" / "checkpoints" / "final.safetensors"
    checkpoint.save(ModularConfig().build(env.spec), file)
    command = [sys.executable, "-c", block("README.md", "python")]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("success: False\n", "")


@pytest.mark.slow
@pytest.mark.long
def test_a_users_own_operator_takes_over(tmp_path):
    (tmp_path / "mine.py").write_text(block("docs/off-policy.md", "python"))
    words = ("experiment=hil", "operator._target_=mine.NoDiving", "operator.fastest=0", "out=run")
    sizes = [word for word in TINY if not word.startswith("algo.")]
    done = hone("train-sim", *words, *sizes, "algo.episodes=1", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    (episode,) = EpisodeStore(tmp_path / "run" / "practice")
    assert episode.actions[:, 2].min() == 0
    assert json.loads(done.stdout)["operator_steps"] == (episode.actions[:, 2] == 0).sum() > 0


@pytest.mark.slow
@pytest.mark.long
def test_a_users_own_task_and_reward_train(tmp_path):
    (tmp_path / "mine.py").write_text(block("docs/extending.md", "python"))
    (tmp_path / "hover.yaml").write_text(block("docs/extending.md", "yaml"))
    done = hone("train-sim", "experiment=hover.yaml", *TINY, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert list(json.loads(done.stdout)["after"]["tasks"]) == ["hover_red", "hover_blue"]
    last = metrics(tmp_path / "runs" / "hover-seed0")[-1]
    assert last["return"] < last["success"]
