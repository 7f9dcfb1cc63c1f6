"""Inference that runs ahead, and the joins between its chunks."""

import math
import threading
from dataclasses import replace

import pytest
import torch
from torch.testing import assert_close

from algos.ahead import InferenceConfig, paced_actor, soft_mask
from tests.toys import PointConfig, point_policy
from vla.data.start import Start
from vla.errors import HoneError
from vla.heads.sampler import FlowSampler


def test_the_mask_is_one_while_frozen_and_then_fades():
    fade = [share * math.expm1(share) / (math.e - 1) for share in (3 / 4, 2 / 4, 1 / 4)]
    assert soft_mask(2, 5).tolist() == pytest.approx([1, 1, *fade])
    assert soft_mask(9, 2).tolist() == pytest.approx([1, 1])


def test_guidance_draws_a_gaussians_flow_to_the_plan_and_what_goes_with_it():
    """Every action of a chunk is one N(0, 1) number, so the first decides the rest."""
    covariance = torch.ones(4, 4) + 1e-4 * torch.eye(4)

    def field(x, time):
        t = float(time[0, 0])
        gain = (t * torch.eye(4) - (1 - t) * covariance) @ torch.linalg.inv(
            t**2 * torch.eye(4) + (1 - t) ** 2 * covariance
        )
        return gain @ x, None

    sampler = FlowSampler("sde", 50, 0.0, (0.1, 0.2), 1.0, (4, 1), (4, 1))
    noise, planned = torch.randn(64, *sampler.noise_shape), torch.full((64, 2, 1), 1.5)
    free = sampler.guided(field, noise, planned, torch.zeros(2))
    assert_close(free, sampler.sample(field, noise, explore=False).actions, atol=1e-3, rtol=0)
    guided = sampler.guided(field, noise, planned, torch.ones(2))
    assert (free - 1.5).abs().mean() > 1
    assert (guided - 1.5).abs().mean() < 0.2


class Timetable:
    """A policy's nth chunk is n.00, n.01 and so on, and takes it `delay` steps."""

    def __init__(self, delay, join="abrupt"):
        self.env, self.delay = PointConfig(num_envs=1).build(), delay
        self.asked, self.age, self.ready = 0, 0, threading.Semaphore()
        policy = point_policy(chunk=9)
        sample = policy.sample

        def numbered(*arguments, **options):
            assert self.ready.acquire(timeout=5)
            self.asked += 1
            actions = (self.asked + torch.arange(9) / 100)[None, :, None].expand(1, 9, 2)
            return replace(sample(*arguments, **options), actions=actions)

        policy.sample = numbered
        self.actor = paced_actor(policy, self.env, InferenceConfig(True, join), explore=False)
        self.env.reset(starts := [Start(self.env.tasks[0].name, 0)])
        self.actor.begin(torch.tensor([0]), starts)

    def take(self, count):
        taken = []
        for _ in range(count):
            self.age += bool(self.actor._pending)
            if self.age == self.delay:
                self.ready.release()
                self.actor._pending.result()
                self.age = 0
            self.actor.decide(torch.tensor([0]), self.env.observe())()
            taken.append(round(float(self.actor.take(1)[0, 0, 0]), 2))
        return taken

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.ready.release()


def test_a_chunk_is_entered_where_time_has_got_to():
    with Timetable(delay=2) as table:
        assert table.take(10) == [1, 1.01, 1.02, 1.03, 1.04, 2.02, 2.03, 2.04, 3.02, 3.03]


def test_a_smooth_join_fades_from_the_last_chunk_to_the_next():
    with Timetable(delay=2, join="smooth") as table:
        taken = table.take(8)
    assert 1.05 < taken[5] < taken[6] < taken[7] < 2.04


def test_after_an_intervention_no_older_plan_is_followed():
    with Timetable(delay=2) as table:
        table.take(4)
        table.actor.intervened(torch.ones(1, 2))
        assert table.take(4) == [0, 0, 0, 3]


def test_a_policy_without_chunks_is_refused():
    with pytest.raises(HoneError, match="for a policy with chunks"):
        paced_actor(point_policy(1), PointConfig().build(), InferenceConfig(True), explore=False)
