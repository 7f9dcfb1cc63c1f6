"""Checks that every published family has to pass."""

import json
from dataclasses import replace

import torch

import vla
from algos.feature_cache import FeatureCache, Features
from scripts import cli
from scripts.arguments import overridden
from tests.commands import metrics
from vla import checkpoint
from vla.agents.adapted import adapt
from vla.agents.residual import ResidualConfig
from vla.agents.steering import SteeringConfig
from vla.modular import ModularPolicy
from vla.observation import Observation
from vla.policy import take
from vla.pretrained.tuning import Tuning

INSTRUCTIONS = ["pick up the red cube", "put the blue cube on the white plate, please", "go"]
SMALL_RUN = (
    "sim.num_envs=4",
    "sim.image_size=32",
    *(f"sim.tasks.{task}.max_steps=32" for task in range(6)),
    "policy.statistics=fresh",
    "imitation.demos_per_task=1",
    "imitation.steps=3",
    "imitation.batch_size=4",
    "algo.iterations=1",
    "algo.episodes=4",
    "algo.epochs=1",
    "algo.minibatches=2",
    "algo.lr=1e-5",
    "algo.critic.warmup=0",
    "algo.kl.undo=null",
    "reward._target_=tests.toys.HeightReward",
    "evaluation.episodes=1",
    "evaluation.videos=0",
    "cluster.device=cpu",
    "cluster.threads=1",
)


def observe(spec, instructions=INSTRUCTIONS, seed=0):
    """Random pictures and states, one for each instruction."""
    generator, count = torch.Generator().manual_seed(seed), len(instructions)
    images = {
        c.name: torch.randint(256, (count, c.height, c.width, 3), generator=generator).byte()
        for c in spec.cameras
    }
    return Observation(
        images, torch.randn(count, spec.state_size, generator=generator), instructions
    )


@torch.no_grad()
def draw(policy, observation, seed=0, explore=True):
    generator = torch.Generator().manual_seed(seed)
    noise = torch.randn(len(observation), *policy.noise_shape, generator=generator)
    encoded = policy.encode(observation)
    return encoded, policy.sample(encoded, noise, explore=explore)


def assert_scores_as_sampled(policy):
    """In the batch, and for each row alone, whose prompt then needs less padding."""
    observation = observe(policy.spec)
    encoded, sample = draw(policy, observation)
    score = policy.score(encoded, sample.trace)
    assert sample.actions.shape == (3, policy.chunk, policy.spec.action_size)
    assert score.entropy.shape == sample.log_prob.shape == sample.actions.shape
    assert score.features.shape == (3, policy.width)
    torch.testing.assert_close(score.log_prob, sample.log_prob, rtol=0, atol=1e-4)
    if not isinstance(policy, ModularPolicy):  # Which the learner scores again.
        torch.testing.assert_close(sample.features, score.features, rtol=0, atol=1e-4)
    cached = []
    for rows in torch.arange(3)[:, None]:
        own = policy.encode(observation[rows])
        alone = policy.score(own, take(sample.trace, rows)).log_prob
        torch.testing.assert_close(alone, sample.log_prob[rows], rtol=0, atol=1e-4)
        cached.append(FeatureCache().keep(observation[rows], own))
    joined = policy.score(Features.join(cached).read(policy), sample.trace).log_prob
    torch.testing.assert_close(joined, sample.log_prob, rtol=0, atol=1e-4)


def assert_sees_every_camera(policy):
    observation, others = observe(policy.spec), observe(policy.spec, seed=1)
    _, sample = draw(policy, observation)
    for name, image in others.images.items():
        changed = replace(observation, images=observation.images | {name: image})
        gap = policy.score(policy.encode(changed), sample.trace).log_prob - sample.log_prob
        assert (gap.abs().amax((1, 2)) > 1e-3).all(), name


def gradients(policy):
    """Of one fixed draw's log-probability. Every trainable weight must be float32."""
    encoded, sample = draw(policy, observe(policy.spec))
    policy.zero_grad()
    policy.score(encoded, sample.trace).log_prob.sum().backward()
    assert {p.dtype for p in policy.trainable().values()} == {torch.float32}
    return {name: p.grad for name, p in policy.trainable().items() if p.grad is not None}


def assert_takes_an_agent(policy):
    """A residual reads its features and starts out as it. A flow can be steered too."""
    observation = observe(policy.spec)
    encoded, own = draw(policy, observation, explore=False)
    features = policy.score(encoded, own.trace).features
    residual = adapt(policy, ResidualConfig(), None)
    row, limits = residual.row(observation), residual.agent.action_norm
    torch.testing.assert_close(row["features"], features)
    noise = torch.zeros(len(observation), residual.agent_noise)
    corrected = residual.correct(row, own.actions[:, :1], noise, explore=False)
    assert corrected.actions.equal(own.actions[:, :1].clamp(limits.low, limits.high))
    if policy.is_flow:
        steered = adapt(policy, SteeringConfig(), None)
        one, other = (draw(steered, observation, seed)[1].actions for seed in (0, 1))
        assert one.shape == own.actions.shape
        assert not one.equal(other)
    residual.release()


def assert_trains(out, algo, *words):
    """Imitation and then `algo` move the policy of `words`, on a robot that is new to it."""
    group = ("algo.group_size=2",) if algo == "grpo" else ()
    assert (
        cli.main(
            overridden(["train-sim", *SMALL_RUN, f"algo={algo}", *group, *words, f"out={out}"])
        )
        == 0
    )
    first, last = metrics(out)[0], metrics(out)[-1]
    assert (first["stage"], first["skipped"]) == ("imitation", 0)
    assert last["policy_steps"] > 0
    assert last["log_prob_gap_max"] < 1e-4
    before = checkpoint.read(out / "checkpoints" / "imitation.safetensors").weights
    policy = vla.load(out)
    assert any(not torch.equal(p, before[name]) for name, p in policy.trainable().items())
    assert json.loads((out / "summary.json").read_text())["episodes"] >= 4
    assert_takes_an_agent(policy)
    return policy


def tuned(load, act, nudge, spec, mode, vision):
    """A nudged policy in that mode, and its gradients, which checkpointing must leave alike."""
    observation = observe(spec)
    policy = load(tuning=Tuning(mode, lora_rank=2, lora_alpha=3), tune_vision=vision)
    torch.testing.assert_close(act(policy, observation), act(load(), observation))
    tuning = replace(policy.config.tuning, gradient_checkpointing=True)
    thrifty = load(tuning=tuning, tune_vision=vision)
    thrifty.load_state_dict(nudge(policy).state_dict())
    own = gradients(policy)
    torch.testing.assert_close(gradients(thrifty), own)
    assert own.keys() == policy.trainable().keys()
    return policy, own
