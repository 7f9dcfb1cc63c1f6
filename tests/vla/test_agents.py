"""A base and an agent as one policy."""

import threading

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import vla
from algos.rollout.actors import Actor, ResidualActor, actor_for
from algos.rollout.episodes import roll_out
from tests.families import draw, observe
from tests.toys import HEADS, SPEC, PointConfig, StateConfig, point_policy
from vla import checkpoint
from vla.agents.adapted import adapt
from vla.agents.direct import DirectConfig
from vla.agents.residual import ResidualConfig
from vla.agents.steering import SteeringConfig
from vla.backbones.compact import CompactConfig
from vla.backbones.plain import PlainConfig
from vla.backbones.vision import VisionConfig
from vla.data.start import Start
from vla.errors import HoneError
from vla.families.remote import RemoteConfig
from vla.modular import ModularConfig
from vla.server import PolicyServer

STARTS = [Start("homing", seed) for seed in range(7)]


def base(head="gaussian", spec=SPEC):
    return ModularConfig(StateConfig(), HEADS[head], 3).build(spec).eval()


def stirred(policy):
    with torch.no_grad():
        for parameter in policy.trainable().values():
            parameter += 0.1 * torch.randn_like(parameter)
    return policy


def actions(actor, env):
    return roll_out(env, actor, STARTS).outcome["actions"][:, : env.max_steps]


@pytest.mark.parametrize("head", HEADS)
def test_a_new_residual_is_its_base_to_the_last_bit(head):
    env, own = PointConfig(num_envs=7, radius=0).build(), base(head)
    alone = actions(Actor(own, env, explore=False), env)
    policy = adapt(own, ResidualConfig(), None)
    assert actions(actor_for(policy, env, explore=False), env).equal(alone)
    assert not actions(actor_for(policy, env, explore=True), env).equal(alone)
    assert all(name.startswith("agent.") for name in policy.trainable())
    assert policy.release().trainable()


def test_a_correction_is_bounded_and_the_sum_is_cut_to_the_range():
    agent = adapt(base(), ResidualConfig(scale=0.1), None).agent
    row = {"proposed": 0.3 * torch.tensor([[0.95, 0.0]])}
    raw = torch.tensor([[0.8, -1.0]]).atanh().clamp(-20, 20).requires_grad_()
    assert_close(agent.choice(raw, row), torch.tensor([[1.0, -0.1]]))
    assert_close(agent.action(raw, row), torch.tensor([[0.3, -0.03]]))
    (inwards,), (outwards,) = (
        torch.autograd.grad(sign * agent.choice(raw, row)[0, 0], raw) for sign in (1, -1)
    )
    assert inwards[0, 0] > 0
    assert not outwards.any()


def test_a_client_that_gives_the_plan_back_acts_as_the_actor_does(tmp_path):
    checkpoint.save(stirred(adapt(base(), ResidualConfig(), None)), tmp_path / "p.safetensors")
    policy, env = vla.load(tmp_path / "p.safetensors"), PointConfig(radius=0).build()
    (episode,) = roll_out(env, actor_for(policy, env, explore=False), STARTS[:1]).episodes()
    server, kept = PolicyServer(policy, {}, "go home"), {}
    for step, action in enumerate(episode.actions):
        answer = server.answer({"observation/state": episode.states[step], **kept})
        assert answer["actions"] == pytest.approx(action[None], abs=1e-6)
        assert len(answer["planned"]) == 2 - step % 3
        kept = {"planned": answer["planned"]}
    fresh = server.answer({"observation/state": episode.states[1]})["actions"]
    assert fresh == pytest.approx(policy.act({}, episode.states[1], "go home"))
    for nonsense in ("soon", np.zeros((2, 5)), np.full((1, 2), np.nan), np.zeros(2)):
        with pytest.raises(HoneError, match="planned must be"):
            server.answer({"observation/state": episode.states[0], "planned": nonsense})


def test_a_served_residual_plays_remotely_as_it_does_here():
    env, policy = PointConfig(radius=0).build(), stirred(adapt(base(), ResidualConfig(), None))
    with PolicyServer(policy, {}, None).listen("127.0.0.1", 0) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        remote = RemoteConfig(f"ws://127.0.0.1:{server.socket.getsockname()[1]}").build(env.spec)
        played = [actions(actor_for(one, env, explore=False), env) for one in (policy, remote)]
    assert torch.allclose(*played, atol=1e-5)


def test_probing_leaves_the_first_steps_to_the_base():
    env, policy = PointConfig(radius=0).build(), stirred(adapt(base(), ResidualConfig(), None))
    probed = actions(ResidualActor(policy, env, explore=False, probe=5), env)
    same = (probed == actions(Actor(policy.base, env, explore=False), env)).all(-1)
    assert same.equal(same.cumprod(1).bool())
    assert len(same.sum(1).unique()) > 1
    assert same.sum(1).max() <= 5


@pytest.mark.parametrize("shared", [True, False])
def test_steering_gives_the_flow_its_start(shared):
    policy = stirred(adapt(base("flow_sde"), SteeringConfig(bound=2, shared=shared), None))
    observation = observe(SPEC)
    _, sample = draw(policy, observation)
    noise = torch.randn(3, *policy.base.noise_shape)
    noise[:, 0] = 2 * sample.trace["choice"].reshape(3, -1, 2)
    theirs = policy.base.sample(policy.base.encode(observation), noise, explore=False)
    assert_close(sample.actions, theirs.actions)
    assert sample.trace["choice"].shape == (3, 2 if shared else 6)


def test_a_discrete_gripper_is_at_one_end_or_the_other_and_flips_only_in_exploring(env):
    policy = adapt(base(spec=env.spec), DirectConfig(flips=0.25), None)
    policy.agent.gripper[-1].bias.data[1] = 1
    observation = observe(env.spec, ["go"] * 400)
    best, tried = (draw(policy, observation, explore=e)[1].actions[:, 0, -1] for e in (False, True))
    assert (best == 1).all()
    assert tried.unique().tolist() == [0, 1]
    assert tried.mean() == pytest.approx(0.75, abs=0.06)


@pytest.mark.parametrize("kind", ["Dinov2", "ResNet"])
def test_a_pretrained_encoder_is_cached_frozen_and_named_by_the_checkpoint(env, tmp_path, kind):
    import transformers

    sizes = {
        "Dinov2": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2},
        "ResNet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
    }
    config = getattr(transformers, f"{kind}Config")(**sizes[kind])
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    (tmp_path / "preprocessor_config.json").write_text("{}")
    encoder = VisionConfig(str(tmp_path), image_size=56, grid=2)
    policy = stirred(adapt(base(spec=env.spec), DirectConfig(), encoder))
    _, sample = draw(policy, observe(env.spec))
    assert sample.trace["encoded/grids"].shape == (3, 2, 4, 16)
    assert policy.base is None
    checkpoint.save(policy, file := tmp_path / "p.safetensors")
    assert not any("embeddings" in k or "convolution" in k for k in checkpoint.read(file).weights)
    assert_close(draw(vla.load(file), observe(env.spec))[1].actions, sample.actions)


def test_what_cannot_be_adapted_says_why(env):
    with pytest.raises(HoneError, match="DSRL steers a flow"):
        adapt(point_policy(), SteeringConfig(), None)
    with pytest.raises(HoneError, match="must be grounded first"):
        adapt(base(spec=env.spec), ResidualConfig(), CompactConfig())
    with pytest.raises(HoneError, match=r"algo\.agent\.state: no state field 'x'"):
        adapt(base(), ResidualConfig(state=("x",)), PlainConfig())
