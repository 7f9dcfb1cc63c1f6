import json
import shutil
import subprocess
import sys

import huggingface_hub
import pytest

from scripts.arguments import overridden
from tests import tiny_openvla, tiny_pi
from tests.commands import ROOT, TINY, hone, needed
from vla import checkpoint
from vla.families.openvla.oft import OFTConfig
from vla.families.pi.layout import PALIGEMMA


@pytest.mark.slow
@pytest.mark.heavy
def test_a_node_with_no_network_trains_on_what_was_fetched(tmp_path, monkeypatch):
    cut_off = [needed(shutil.which("unshare"), "unshare"), "--map-root-user", "--net"]
    needed(subprocess.run([*cut_off, "true"]).returncode == 0, "network namespaces")
    for name in ("HONE_TEXT_MODEL", "HF_HUB_CACHE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    words = (*TINY, "grounding.steps=2", "imitation.steps=2", "algo.iterations=1")
    words += ("evaluation.episodes=1", "evaluation.videos=0")
    fetch = hone("prefetch", *words, cwd=tmp_path)
    assert fetch.returncode == 0, fetch.stderr
    assert json.loads(fetch.stdout)["cache"] == str(tmp_path / "cache" / "hub")
    command = [*cut_off, sys.executable, ROOT / "scripts" / "train_sim.py", *overridden(words)]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """Serves the folders in `tmp_path` by their names, and lists what it was asked for."""
    asked = []

    def download(name, revision, allow_patterns, **_):
        asked.append((name, revision, allow_patterns))
        return tmp_path / "hub" / name

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.delenv("HONE_MODELS", raising=False)
    return asked


def test_a_checkpoints_model_and_adapter_are_fetched(call, hub, tmp_path):
    tiny_openvla.write(tmp_path / "hub/lab/model", pixels=224)
    tiny_openvla.write_adapter(tmp_path / "hub/lab/adapter")
    config = OFTConfig(source="lab/model", revision="v2", adapter="lab/adapter")
    checkpoint.save(config.build(tiny_openvla.robot()), "tuned.safetensors")
    assert len(call("prefetch", "checkpoint=tuned.safetensors").summary["fetched"]) == 2
    assert hub[:2] == hub[2:]


def test_a_tokenizer_that_is_not_beside_the_weights_is_fetched(call, hub, tmp_path):
    (folder := tmp_path / "hub/lab/pi").mkdir(parents=True)
    tiny_pi.save_openpi("pi0", folder)
    (words := tmp_path / "hub" / PALIGEMMA).mkdir(parents=True)
    next(folder.glob("*tokenizer.model")).unlink()
    tiny_pi.tokenizer().save_pretrained(words)
    tiny_pi.build("pi0", "lab/pi")
    (folder / "model.safetensors").write_text("Never read.")
    assert call("prefetch", "-m", "seed=0,1", "policy=pi0", "policy.source=lab/pi").summary
    assert [name for name, *_ in hub] == ["lab/pi", PALIGEMMA] * 2
    assert hub[:2] == hub[2:]


def test_smolvla_brings_the_settings_of_its_vlm_and_not_its_weights(call, hub, tmp_path):
    for name in ("smol", "vlm"):
        (tmp_path / "hub/lab" / name).mkdir(parents=True)
    config = {"type": "smolvla", "vlm_model_name": "lab/vlm"}
    config |= {"input_features": {}, "output_features": {}}
    (tmp_path / "hub/lab/smol/config.json").write_text(json.dumps(config))
    assert call("prefetch", "policy=smolvla", "policy.source=lab/smol").summary
    weights = {name: "*.safetensors" in patterns for name, _, patterns in hub}
    assert weights == {"lab/smol": True, "lab/vlm": False}


def test_the_teacher_of_a_runs_own_critic_is_fetched(call, hub):
    teacher = ("_target_=vla.critics.prompted.siglip.Siglip", "model=lab/teacher")
    words = (f"critic_training.teacher.{word}" for word in teacher)
    assert call("prefetch", "policy=plain", "reward=progress", *words).summary
    assert [name for name, *_ in hub] == ["lab/teacher"]


def test_a_simulator_that_is_not_set_up_gets_its_command(call, monkeypatch, tmp_path):
    monkeypatch.setenv("HONE_SIM_HOME", str(tmp_path))
    outcome = call("prefetch", "sim=libero", "policy=plain")
    assert (outcome.status, len(json.loads(outcome.out)["missing"])) == (1, 2)
    assert "hone setup-sim libero" in outcome.err
