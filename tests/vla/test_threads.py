import threading
from copy import deepcopy
from functools import partial

import pytest
import torch

from algos.optim import seeded, unfrozen
from algos.supervised.grounding import GroundingConfig, grounding_learner
from sims.mujoco.env import MujocoConfig
from vla.modular import ModularConfig
from vla.threads import run_tasks, task_threads


def test_tasks_run_side_by_side_in_this_threads_grad_mode():
    both = threading.Barrier(2, timeout=20)

    def task(number):
        both.wait()
        return number, torch.is_grad_enabled(), torch.get_num_threads()

    with task_threads(2), torch.no_grad():
        assert run_tasks([partial(task, n) for n in range(2)]) == [(0, False, 1), (1, False, 1)]
        assert run_tasks([]) == []


def test_no_task_waits_for_a_thread_that_has_no_core():
    """The pool's one thread is held up in the last task until all the others are done."""
    done = threading.Event()
    with task_threads(2):
        found = run_tasks([int, int, done.set, partial(done.wait, 20)])
    assert found == [0, 0, None, True]


def test_an_error_reaches_the_caller_and_torch_gets_its_threads_back():
    torch.set_num_threads(2)
    try:
        with pytest.raises(ZeroDivisionError), task_threads(2):
            run_tasks([int, lambda: 1 / 0])
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(1)


def test_grounding_gives_the_same_weights_on_any_number_of_cores():
    config, ends = GroundingConfig(steps=3, batch_size=4, scenes=8, optimizer="soap"), []
    with MujocoConfig(num_envs=8, image_size=16).build() as env:
        with seeded(0):
            start = ModularConfig().build(env.spec).grounder()
        for cores in (1, 3):
            with task_threads(cores), unfrozen(vision := deepcopy(start)):
                learner = grounding_learner(vision, env, config, 0)
                assert all(learner.update(step) for step in range(3))
            ends.append(dict(vision.named_parameters()))
    torch.testing.assert_close(*ends, rtol=0, atol=0)
    assert not any(torch.equal(ends[0][name], p) for name, p in start.eyes.named_parameters("eyes"))
