"""π0 and π0.5 as policies: scoring, tuning, and whole runs."""

import pytest
import torch

from scripts import cli
from tests import families, tiny_pi
from vla import checkpoint
from vla.pretrained.tuning import Tuning

both = pytest.mark.parametrize("family", ["pi0", "pi05"])


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folders = {f: tiny_pi.save_openpi(f, tmp_path_factory.mktemp(f)) for f in ("pi0", "pi05")}
    tiny_pi.edit(folders["pi05"] / "config.json", discrete_state_input=True)
    return folders


@pytest.fixture
def build(saved):
    settings = {"steps": 3, "max_tokens": 110}
    return lambda family, **more: tiny_pi.build(family, saved[family], **settings | more)


@both
@pytest.mark.parametrize("method", ["sde", "noise"])
@pytest.mark.parametrize(("mode", "temperature"), [("frozen", 1.0), ("lora", 1.6)])
def test_it_scores_as_it_sampled(build, family, method, mode, temperature):
    policy = build(family, method=method, temperature=temperature, tuning=Tuning(mode))
    families.assert_scores_as_sampled(policy)


@both
def test_it_sees_every_camera(build, family):
    families.assert_sees_every_camera(build(family))


@both
def test_the_room_for_the_prompt_changes_no_action(build, family):
    tiny_pi.assert_near(*(tiny_pi.actions(build(family, max_tokens=n)) for n in (100, 150)))


def test_a_padded_state_is_told_as_lerobot_once_did(build):
    seen = tiny_pi.observation()
    binned, padded = (build("pi05", prompt_state=s)._prompts(seen)[0] for s in ("binned", "padded"))
    assert padded == binned.replace(";", " 128" * 24 + ";")


@both
def test_with_the_vlm_frozen_only_the_expert_runs_again(build, family):
    policy = build(family)
    encoded, sample = families.draw(policy, families.observe(policy.spec))
    tokens = {"pi0": 48, "pi05": 110}[family]  # A multiple of 16, or else max_tokens.
    assert encoded["cache"].shape == (3, 2, 2, 1, 2 * 16 + tokens, 8)
    assert {name.partition(".")[0] for name in policy.trainable()} == {"expert"}
    del policy.vlm
    policy.score(encoded, sample.trace).log_prob.sum().backward()
    assert all(p.grad.abs().max() > 0 for p in policy.trainable().values())


@both
@pytest.mark.parametrize("mode", ["lora", "full"])
def test_gradient_checkpointing_changes_no_gradient(build, family, mode):
    gradients, kept = [], []
    for on in (False, True):
        torch.manual_seed(0)
        policy, sizes = build(family, tuning=Tuning(mode, gradient_checkpointing=on)), []
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t, sizes=sizes: sizes.append(t.numel()) or t, lambda t: t
        ):
            gradients.append(families.gradients(policy))
        kept.append(sum(sizes))
    torch.testing.assert_close(*gradients)
    assert kept[1] < 0.8 * kept[0]
    for part in ("vision_tower", "projector", "language_model"):
        assert any(g.abs().max() > 0 for n, g in gradients[0].items() if part in n), part


@pytest.mark.parametrize(
    ("family", "mode"), [("pi0", "frozen"), ("pi0", "full"), ("pi05", "frozen"), ("pi05", "lora")]
)
def test_bfloat16_stays_near_float32_and_learns(build, family, mode):
    exact, policy = build(family), build(family, tuning=Tuning(mode, "bfloat16", True))
    gap = (tiny_pi.actions(policy) - tiny_pi.actions(exact)).abs().mean()
    assert 1e-4 < gap < 0.1
    assert all(g.isfinite().all() for g in families.gradients(policy).values())
    if mode == "frozen":
        assert policy.encode(tiny_pi.observation())["cache"].dtype == torch.bfloat16


def test_a_checkpoint_leaves_out_the_frozen_weights(build, tmp_path):
    policy = tiny_pi.train(build("pi05", tuning=Tuning("lora")))
    checkpoint.save(policy, file := tmp_path / "policy.safetensors")
    stored = checkpoint.read(file)
    assert all("lora_" in name for name in stored.weights if name.startswith("vlm."))
    assert torch.equal(tiny_pi.actions(stored.policy()), tiny_pi.actions(policy))


@pytest.mark.gpu
@both
@pytest.mark.parametrize("mode", ["frozen", "lora"])
def test_a_gpu_agrees_with_the_cpu(build, family, mode):
    policy = build(family, tuning=Tuning(mode))
    seen = families.observe(policy.spec)
    _, sample = families.draw(policy, seen)
    encoded = policy.cuda().encode(seen.to(torch.device("cuda")))
    score = policy.score(encoded, {name: t.cuda() for name, t in sample.trace.items()})
    torch.testing.assert_close(score.log_prob.cpu(), sample.log_prob, rtol=0, atol=0.05)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "algo", "words"),
    [
        ("pi0", "ppo", ()),
        ("pi0", "grpo", ("policy.method=noise", "policy.tuning.mode=full")),
        ("pi05", "ppo", ("policy.method=noise", "policy.tuning.mode=lora")),
        ("pi05", "grpo", ()),
    ],
)
def test_it_trains_in_the_simulator(saved, tmp_path, family, algo, words):
    source = (f"policy={family}", f"policy.source={saved[family]}", "policy.chunk=6")
    run, out = tmp_path / "run", tmp_path / "export"
    sizes = ("policy.steps=2", "policy.max_tokens=120")
    policy = families.assert_trains(run, algo, *source, *sizes, *words)
    assert cli.main(["export-policy", f"checkpoint={run}", f"out={out}"]) == 0
    again = tiny_pi.build(family, out, policy.spec, max_tokens=120)
    tiny_pi.assert_near(tiny_pi.actions(again), tiny_pi.actions(policy))
