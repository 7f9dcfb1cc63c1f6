"""`experiment=household` from the command line, at a tiny size."""

import json

import pytest

import vla
from sims.household.env import HouseholdConfig
from tests.commands import hone
from tests.tiny_critics import tiny_siglip
from vla.data.start import Start
from vla.open_vocabulary.backbone import OpenVocabularyConfig
from vla.server import PolicyServer

pytestmark = pytest.mark.slow
TINY = (
    "sim.num_envs=4",
    "sim.max_steps=30",
    "sim.tasks=[name,avoid]",
    f"policy.backbone.word_model={OpenVocabularyConfig.text_model}",
    "grounding.scenes=40",
    "grounding.steps=4",
    "grounding.batch_size=6",
    "imitation.demos_per_task=1",
    "imitation.steps=5",
    "algo.iterations=1",
    "algo.episodes=16",
    "evaluation.episodes=2",
    "evaluation.videos=1",
    "cluster.device=cpu",
    "cluster.threads=1",
)


@pytest.mark.long
def test_a_run_reports_every_split_and_its_policy_says_why_it_refuses(tmp_path):
    (models := tmp_path / "siglip").mkdir()
    model = f"policy.backbone.image_text_model={tiny_siglip(models)[0]}"
    done = hone("train-sim", "experiment=household", *TINY, model, "out=run", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    after = json.loads(done.stdout)["after"]
    assert list(after["splits"]) == ["unseen_words", "unseen_objects", "absent"]
    assert all(after[name] == split["success"] for name, split in after["splits"].items())
    assert "unseen_objects" in (tmp_path / "run" / "report.html").read_text()

    policy = vla.load(tmp_path / "run")
    assert isinstance(policy.config.backbone, OpenVocabularyConfig)
    with HouseholdConfig(num_envs=1).build() as env:
        env.reset([Start("name", 0)])
        seen = env.observe()
    request = {f"observation/{name}": frames[0].numpy() for name, frames in seen.images.items()}
    request |= {"observation/state": seen.state[0].numpy(), "prompt": "!"}
    with pytest.warns(UserWarning, match="holds still"):
        answer = PolicyServer(policy, {}, None).answer(request)
    assert answer["refusal"]
    assert not answer["actions"][:, :3].any()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["sim=household", "sim.split=unseen_objects"], "held out for evaluate"),
        (["policy=open_vocabulary", "sim.num_envs=1"], "needs a photo of the scene"),
    ],
)
def test_what_cannot_work_is_refused(tmp_path, words, message):
    done = hone("train-sim", *words, cwd=tmp_path)
    assert done.returncode
    assert message in done.stderr
    assert "Traceback" not in done.stderr
