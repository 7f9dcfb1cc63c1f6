import json
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from scripts import cli
from scripts.arguments import overridden
from tests import tiny_openvla as tiny
from tests.families import (
    SMALL_RUN,
    assert_scores_as_sampled,
    assert_sees_every_camera,
    assert_trains,
    draw,
    gradients,
    observe,
)
from vla.errors import HoneError
from vla.families.openvla.oft import OFTConfig
from vla.families.openvla.policy import OpenVLAConfig
from vla.policy import take
from vla.pretrained.tuning import Tuning
from vla.pretrained.weights import read_weights, write_weights

SPEC = tiny.robot(frame=(32, 32))
KINDS = ("openvla", "tokens", "l1")
TUNED = (("openvla", "lora"), ("tokens", "full"), ("l1", "lora"))


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("openvla")
    tokens = tiny.write(folder / "tokens", pixels=28)
    return {
        "openvla": tokens,
        "tokens": tokens,
        "l1": tiny.write(folder / "l1", l1=True, pixels=28),
    }


@pytest.fixture
def make(sources):
    def make(kind, spec=SPEC, source=None, **options):
        family = OpenVLAConfig if kind == "openvla" else OFTConfig
        return family(source=str(source or sources[kind]), **options).build(spec).eval()

    return make


@pytest.fixture
def copy(sources, tmp_path):
    """Of the checkpoint with an L1 head, for a test to change."""
    return Path(shutil.copytree(sources["l1"], tmp_path / "copy"))


def change_json(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def change_weights(folder, changes):
    weights = read_weights(folder) | changes
    write_weights(folder, {name: t for name, t in weights.items() if t is not None})


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("mode", "temperature"), [("frozen", 1.0), ("lora", 1.6)])
def test_scores_are_those_of_sampling_and_every_camera_counts(make, kind, mode, temperature):
    policy = make(kind, temperature=temperature, tuning=Tuning(mode))
    assert_scores_as_sampled(policy)
    assert_sees_every_camera(policy)


@pytest.mark.parametrize("kind", ["openvla", "tokens"])
def test_features_keep_no_other_hidden_state_alive(make, kind):
    policy = make(kind, tuning=Tuning("full"))
    encoded, sample = draw(policy, observe(policy.spec))
    features = policy.score(encoded, sample.trace).features
    assert features.untyped_storage().nbytes() == features.nbytes


def test_tokens_are_drawn_with_their_probabilities_at_the_temperature(make):
    policy, count = make("tokens", temperature=1.6, horizon=1), 4000
    encoded = take(policy.encode(observe(policy.spec)), torch.zeros(count, dtype=torch.long))
    tokens = policy.sample(encoded, torch.randn(count, 1, 7), explore=True).trace["tokens"]
    every = {"tokens": torch.arange(256)[:, None, None].expand(-1, 1, 7)}
    cold = make("tokens", horizon=1).score(take(encoded, torch.arange(256)), every).log_prob
    assert cold.exp().sum(0).allclose(torch.ones(1, 7))
    shares = torch.nn.functional.one_hot(tokens, 256).float().mean(0).permute(2, 0, 1)
    assert (shares - (cold / 1.6).softmax(0)).abs().max() < 0.02
    assert (shares - cold.exp()).abs().max() > 0.04


def test_actions_become_upstreams_tokens(make):
    head = make("openvla").head
    tokens = head.tokenize(torch.tensor([-1.5, -1, 0, 0.5, 1]))
    assert (tokens + head.ids.start).tolist() == [31999, 31999, 31872, 31808, 31744]
    centres = torch.tensor([-0.996078, -0.996078, 0, 0.501961, 0.996078])
    torch.testing.assert_close(head.values[tokens], centres)


@pytest.mark.parametrize(("kind", "mode"), TUNED)
def test_gradient_checkpointing_gives_the_same_gradients(make, kind, mode):
    plain, saving = (
        tiny.as_if_trained(make(kind, tuning=Tuning(mode, gradient_checkpointing=on)))
        for on in (False, True)
    )
    found = gradients(plain)
    torch.testing.assert_close(gradients(saving), found)
    assert found.keys() == plain.trainable().keys()
    assert all(gradient.any() for name, gradient in found.items() if "qkv" in name)


@pytest.mark.parametrize(("kind", "mode"), [*TUNED, ("openvla", "frozen"), ("l1", "frozen")])
def test_bfloat16_is_near_float32(make, kind, mode):
    exact, rough = (make(kind, tuning=Tuning(mode, dtype)) for dtype in ("float32", "bfloat16"))
    observation = observe(exact.spec)
    _, sample = draw(exact, observation)
    encoded = rough.encode(observation)
    assert 0 < (rough.score(encoded, sample.trace).log_prob - sample.log_prob).abs().mean() < 0.2
    assert rough.imitation_loss(encoded, sample.actions).isfinite().all()
    assert all(gradient.isfinite().all() for gradient in gradients(rough).values())


@pytest.mark.parametrize(
    ("kind", "options", "kept"),
    [
        ("l1", {}, {"hidden"}),
        ("openvla", {}, {"patches", "words"}),
        ("l1", {"tuning": Tuning("lora"), "freeze_vision": True}, {"patches", "words"}),
        ("l1", {"tuning": Tuning("lora")}, {"images", "words"}),
        ("tokens", {"proprio": True, "statistics": "fresh"}, {"patches", "words"}),
    ],
)
def test_encode_runs_all_that_is_frozen_and_nothing_that_learns(make, kind, options, kept):
    policy = make(kind, **options)
    before = policy.encode(observe(policy.spec))
    assert set(before) - {"present"} == {"state", *kept}
    for parameter in policy.trainable().values():
        parameter.data += 1
    torch.testing.assert_close(policy.encode(observe(policy.spec)), before, rtol=0, atol=0)


def test_a_shorter_chunk_is_the_start_of_the_horizon(make):
    whole, short = (draw(make("l1", chunk=n), observe(SPEC), explore=False)[1] for n in (8, 3))
    torch.testing.assert_close(short.actions, whole.actions[:, :3])


@pytest.mark.parametrize("kind", KINDS)
def test_imitation_adapts_it_to_a_new_robot_and_the_export_keeps_it(make, kind, tmp_path):
    spec = tiny.robot(size=3, state=2, frame=(32, 32), joints=True)
    options = {"relative_to": "proprio"} | (
        {} if kind == "openvla" else {"horizon": 2, "stop_token": False}
    )
    policy = make(kind, spec, statistics="fresh", tuning=Tuning("lora", lora_rank=4), **options)
    observation = observe(spec)
    encoded = tiny.as_if_trained(policy).encode(observation)
    actions = policy.embodiment.to_robot(torch.rand(3, policy.chunk, 3) - 0.5, observation.state)
    optimizer = torch.optim.Adam(policy.trainable().values(), 1e-2)
    for step in range(60):
        optimizer.param_groups[0]["lr"] = 1e-2 * min(1, (60 - step) / 20)  # Or L1 never settles.
        optimizer.zero_grad()
        policy.imitation_loss(encoded, actions).mean().backward()
        optimizer.step()
    learned = draw(policy, observation, explore=False)[1].actions
    assert (learned - actions).abs().mean() < 0.1
    policy.export(tmp_path)
    again = draw(make(kind, spec, tmp_path), observation, explore=False)[1].actions
    torch.testing.assert_close(again, learned, rtol=0, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "algo", "mode"),
    [
        ("openvla", "ppo", "lora"),
        ("openvla", "grpo", "frozen"),
        ("tokens", "grpo", "full"),
        ("l1", "ppo", "frozen"),
    ],
)
def test_train_sim_imitates_and_improves(sources, tmp_path, kind, algo, mode):
    assert_trains(
        tmp_path,
        algo,
        "policy=openvla" if kind == "openvla" else "policy=openvla_oft",
        f"policy.source={sources[kind]}",
        f"policy.tuning.mode={mode}",
        "policy.tuning.dtype=float32",
        "policy.temperature=1.6",
    )


def test_statistics_are_found_by_key(make, copy):
    def low(**options):
        return make("l1", source=copy, **options).embodiment.action.statistics()["q01"]

    def published(name):
        return tiny.statistics(name)[name]["action"]["q01"]

    assert low() == low(unnorm_key="libero_spatial") == published(tiny.KEY)
    with pytest.raises(HoneError, match=f"no statistics 'libero_spacial'.*mean '{tiny.KEY}'"):
        low(unnorm_key="libero_spacial")
    (copy / "dataset_statistics.json").unlink()
    assert low(unnorm_key="viola") == published("viola")
    with pytest.raises(HoneError, match=r"policy\.unnorm_key to one of bridge_orig, viola"):
        low()
    change_json(copy / "config.json", norm_stats={"old": {"action": {"mean": [0] * 7}}})
    with pytest.raises(HoneError, match=r"old\.action of .* lacks the statistics q01 and q99"):
        low()
    change_json(copy / "config.json", norm_stats=None)
    with pytest.raises(HoneError, match="has no statistics"):
        low()


def test_a_projector_and_a_critic_among_the_weights_are_understood(make, copy, tmp_path):
    file = copy / "proprio_projector--150000_checkpoint.pt"
    stored = torch.load(file, weights_only=True)
    inside = {name.replace("module", "proprio_projector"): t for name, t in stored.items()}
    change_weights(copy, inside | {"value_head.mlp.0.weight": torch.ones(2, 2)})
    file.unlink()
    moved = make("l1", source=copy)
    torch.testing.assert_close(draw(moved, observe(SPEC))[0], draw(make("l1"), observe(SPEC))[0])
    moved.export(tmp_path)
    assert inside.keys() < read_weights(tmp_path).keys()
    assert (tmp_path / "proprio_projector--latest_checkpoint.pt").exists()


HEAD, UNUSED = "action_head--150000_checkpoint.pt", "vision_backbone.featurizer.norm.bias"
DAMAGE = {
    f"Missing .*{UNUSED}": lambda f: change_weights(f, {UNUSED: None}),
    "Extra .*film.scale": lambda f: change_weights(f, {"film.scale": torch.ones(1)}),
    "uses FiLM": lambda f: (f / "vision_backbone--1_checkpoint.pt").touch(),
    "uses a diffusion head": lambda f: (f / "noisy_action_projector--1_checkpoint.pt").touch(),
    "Keep only the one": lambda f: (f / "action_head--1_checkpoint.pt").touch(),
    f"{HEAD} is cut off": lambda f: (f / HEAD).write_bytes((f / HEAD).read_bytes()[:999]),
    "holds more than tensors": lambda f: torch.save({"spec": SPEC}, f / HEAD),
    "not a module's state_dict": lambda f: torch.save([torch.ones(1)], f / HEAD),
    "(?s)action_head of .*Missing": lambda f: torch.save({"fc.bias": torch.ones(7)}, f / HEAD),
    "vicuna": lambda f: change_json(f / "config.json", llm_backbone_id="vicuna-v15-7b"),
    "config.json is damaged": lambda f: change_json(f / "config.json", text_config=[]),
    "lacks the means": lambda f: (f / "preprocessor_config.json").write_text("{}"),
    "Cannot read .*tokenizer.json": lambda f: (f / "tokenizer.json").unlink(),
    "no merged weights": lambda f: ((f / "config.json").unlink(), (f / "lora_adapter").mkdir()),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_a_bad_checkpoint_is_refused_by_name(make, copy, message):
    DAMAGE[message](copy)
    with pytest.raises(HoneError, match=message):
        make("l1", source=copy)


@pytest.mark.parametrize(
    ("kind", "options", "message"),
    [
        ("l1", {"spec": tiny.robot(cameras=["front"])}, "needs the camera 'wrist'"),
        ("l1", {"spec": tiny.robot(size=4)}, "has 7 dimensions, and this robot has 4"),
        ("l1", {"spec": tiny.robot(state=9)}, "proprio .* 8 dimensions, and this robot has 9"),
        ("tokens", {"action_head": "l1"}, "has no action_head"),
        ("tokens", {"proprio": True}, "has no proprio_projector"),
        ("openvla", {"chunk": 4}, "predicts 1 action"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(make, kind, options, message):
    with pytest.raises(HoneError, match=message):
        make(kind, **options)


def test_the_wrong_family_a_wrong_adapter_and_a_long_prompt_are_refused(make, sources, tmp_path):
    with pytest.raises(HoneError, match="policy=openvla_oft"):
        make("openvla", source=sources["l1"])
    adapter = tiny.write_adapter(tmp_path / "adapter")
    with pytest.raises(HoneError, match=r"does not fit the model at .*patch_embed"):
        make("tokens", adapter=str(adapter))
    change_json(adapter / "adapter_config.json", use_dora=True)
    with pytest.raises(HoneError, match="uses use_dora"):
        make("tokens", adapter=str(adapter))
    with pytest.raises(HoneError, match=r"raise policy\.prompt_length"):
        make("openvla").encode(replace(observe(SPEC), instructions=["go on " * 20] * 3))


def test_fresh_statistics_need_demonstrations_and_the_refusal_leaves_nothing(
    sources, tmp_path, capsys
):
    words = ("policy=openvla", f"policy.source={sources['openvla']}", "imitation.steps=0")
    assert cli.main(overridden(["train-sim", *SMALL_RUN, *words, f"out={tmp_path / 'run'}"])) == 2
    assert "fresh needs demonstrations" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
