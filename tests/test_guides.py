"""Each guide, from its first command to its last. The robot lab's is in real/ros/."""

import json
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file

import vla
from scripts.arguments import overridden
from tests import tiny_openvla, tiny_pi
from tests.algos.cluster.conftest import namespaces  # noqa: F401
from tests.commands import ROOT, TINY, hone, metrics, start
from tests.guides import blocks, steps
from tests.peers import call_lerobot, lerobot_python
from tests.scripts.conftest import call  # noqa: F401
from tests.sims.test_libero import RUN, assets  # noqa: F401
from vla.data.store import EpisodeStore

pytestmark = pytest.mark.slow
ONE = ("cluster.threads=1", "cluster.device=cpu")


@pytest.mark.heavy
def test_a_researcher_compares_ppo_and_grpo_on_ray(namespaces, tmp_path):  # noqa: F811
    (tmp_path / "mine.py").write_text(blocks("docs/extending.md", "python")[0])
    (tmp_path / "hover.yaml").write_text(blocks("docs/extending.md", "yaml")[0])
    few = ("algo.iterations=2", "algo.episodes=16", "grounding.steps=10", "imitation.steps=50")
    small = [word for word in TINY if not word.startswith("cluster.")]
    check, sweep, shifts = steps(
        "researcher", [], [*small, *few, "cluster.slots=1"], ["episodes=4", "videos=0", *ONE]
    )
    done = hone(*check, cwd=tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr
    with namespaces() as (host,):
        program = (sys.executable, ROOT / "scripts" / "train_sim.py", *overridden(sweep[1:]))
        inside = ("env", "-C", tmp_path, f"PYTHONPATH={tmp_path}")
        said = host.start(*inside, *program, stdout=subprocess.PIPE).communicate()[0]
    summary = json.loads(said)
    assert summary["finished"]
    assert [len(own["runs"]) for own in summary["settings"]] == [3, 3]
    page = (tmp_path / "runs/hover/report.html").read_text()
    assert all(f"algo={name}" in page for name in ("ppo", "grpo"))
    last = metrics(tmp_path / "runs/hover/algo=grpo,seed=2")[-1]
    assert (last["return"] < last["success"], "seconds/physics" in last) == (True, True)
    done = hone(*shifts, cwd=tmp_path)
    assert "camera" in json.loads(done.stdout or "{}").get("shifts", done.stderr)


@pytest.mark.long
def test_an_offline_user_rewards_trains_and_exports(call, tmp_path):  # noqa: F811
    chance, files = np.random.default_rng(0), []
    for number in range(12):  # A lamp is turned up, by a hand that sometimes dawdles.
        action = chance.choice([0.0, 1.0], (12, 1), p=[0.3, 0.7]).astype(np.float32)
        level = action.cumsum(0) / action.sum()
        frames = np.broadcast_to(20 + 200 * level[..., None, None], (12, 32, 32, 3))
        columns = {"action": action, "observation.state": level}
        files.append(tmp_path / f"{number}.safetensors")
        save_file(columns | {"observation.images.top": frames.astype(np.uint8, "C")}, files[-1])
    kinds = {"observation.images.top": "video"}
    call_lerobot("write_dataset", tmp_path / "data/mine", files, ["light it"] * 12, 10, kinds)
    critic = ("backbone=plain", "fit.steps=150", "fit.batch_size=16", *ONE)
    learning = ("imitation.steps=10", "algo.steps=10", "algo.values.steps=10", *ONE)
    said = [call(*own) for own in steps("offline", [], critic, [], learning, [], [])]
    assert [own.status for own in said] == [0] * 6, [own.err for own in said]
    assert said[1].summary["voc"] > 0.9
    assert vla.load("runs/awr").spec.control_hz == 10
    paid = sum(float(episode.rewards.sum()) for episode in EpisodeStore("data/rewarded"))
    assert paid > 1
    readers = blocks("docs/guides/offline.md", "python")
    for python, code in zip((lerobot_python(), sys.executable), readers, strict=True):
        offline = f"import os; os.environ.update(HF_HUB_OFFLINE='1', HF_HOME={str(tmp_path)!r})\n"
        done = subprocess.run([python, "-I", "-c", offline + code], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert float(done.stdout) == pytest.approx(paid, abs=1e-3)


@pytest.mark.heavy
@pytest.mark.parametrize("family", ["pi0", "oft"])
def test_an_owner_tunes_exports_and_serves_a_checkpoint(call, assets, family):  # noqa: F811
    (source := Path("models/mine")).mkdir(parents=True)
    if family == "pi0":
        tiny_pi.save_openpi(family, source)
        small = [f"policy.horizon={tiny_pi.HORIZON}", "policy.steps=2", "policy.max_tokens=160"]
    else:
        tiny_openvla.write(source, l1=True)
        small = ["policy.prompt_length=160"]  # A token is a letter.
    Path("mine.yaml").write_text(blocks("docs/guides/pretrained.md", "yaml")[family == "oft"])
    small += [f"sim.assets={assets}", "sim.tasks=[0]"]
    look = [*small, *(word for word in RUN if word.startswith("sim.")), "episodes=1", "videos=0"]
    *first, serve = steps(
        "pretrained", ["assets=false"], [*look, *ONE], [*small, *RUN], [], ["port=0", *ONE]
    )
    for words in first:
        done = call(*words)
        assert done.status == 0, done.err
    assert [row["policy_steps"] for row in metrics(Path("runs/tuned"))] == [1, 1]
    with start(*serve) as server:
        try:
            url = "policy.url=ws://{host}:{port}".format(**json.loads(server.stdout.readline()))
            remote = ("policy=remote", url, *(w for w in look if not w.startswith("policy.")))
            assert call("evaluate", "sim=libero", *remote, *ONE).summary["episodes"] == 1
        finally:
            server.send_signal(signal.SIGINT)
    tuned = vla.load("runs/tuned")
    again = type(tuned.config)(**vars(tuned.config) | {"source": "models/tuned"}).build(tuned.spec)
    seen = tiny_openvla.observation(tuned.spec)
    noise = torch.randn(len(seen), *tuned.noise_shape)
    ours, theirs = (own.sample(own.encode(seen), noise, explore=False) for own in (tuned, again))
    torch.testing.assert_close(ours.actions, theirs.actions, atol=1e-3, rtol=0)
