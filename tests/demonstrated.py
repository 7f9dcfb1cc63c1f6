"""Demonstrations from arrays, and small policies that imitate them."""

from dataclasses import replace

import numpy as np
import torch

from tests.toys import HEADS
from vla.backbones.plain import PlainConfig
from vla.data.episode import Episode, Source
from vla.modular import ModularConfig
from vla.observation import Observation
from vla.spec import ActionSpec, Spec, StateField


def spec_for(actions, states=None, **meaning):
    """As a dataset that tells nothing has: the limits are the extremes of `actions` [E, T, A]."""
    size, low, high = actions.shape[-1], actions.min((0, 1)), actions.max((0, 1))
    names, limits = tuple(f"a{i}" for i in range(size)), (low - (low == high), high + (low == high))
    limits = (tuple(own.tolist()) for own in limits)
    action = ActionSpec(names, ("unknown",) * size, *limits, "unknown", False, "unknown", "none")
    state = StateField("state", 1 if states is None else states.shape[-1], "unknown")
    return Spec((), (state,), replace(action, **meaning), 10.0)


def shown(actions, states, instructions=("go",)):
    """The episodes take `instructions` in turn."""
    return [
        Episode(
            instructions[number % len(instructions)],
            np.float32(own),
            np.float32(state),
            {},
            np.zeros(0, np.int64),
            np.full(len(own), Source.UNKNOWN, np.uint8),
        )
        for number, (own, state) in enumerate(zip(actions, states, strict=True))
    ]


def policy_for(spec, head=HEADS["gaussian"], backbone=None):
    return ModularConfig(backbone or PlainConfig(), head, chunk=1).build(spec).eval()


def imitated(policy, episodes, steps=150):
    policy.fit_demonstrations(episodes)
    policy.fit_instructions([[text] for text in dict.fromkeys(e.instruction for e in episodes)])
    states = torch.cat([torch.tensor(e.states) for e in episodes])
    actions = torch.cat([torch.tensor(e.actions) for e in episodes])[:, None]
    encoded = policy.encode(
        Observation({}, states, [e.instruction for e in episodes for _ in e.actions])
    )
    optimizer = torch.optim.Adam(policy.trainable().values())
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 2e-2 * (1 - step / steps)
        optimizer.zero_grad()
        policy.imitation_loss(encoded, actions).mean().backward()
        optimizer.step()
    return policy
