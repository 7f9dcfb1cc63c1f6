import importlib.util
import os

import pytest
import torch

from sims import interpreters
from sims.maniskill.batch import open_batch
from sims.maniskill.env import ManiSkillConfig
from tests.commands import needed
from vla.errors import HoneError


@pytest.fixture(scope="session")
def installed():
    needed(importlib.util.find_spec("mani_skill"), 'the extra "maniskill"')
    if not (os.environ.get("VK_ICD_FILENAMES") or torch.cuda.is_available()):
        try:
            interpreters.install("maniskill")
        except HoneError as error:
            needed(None, f"a Vulkan driver: {error}")


@pytest.fixture
def batch(installed):
    """Makes the GPU's Env on the CPU. It has no camera, since a process's first frame is slow."""

    def make(**settings):
        config = ManiSkillConfig(**{"cameras": {}, "exact": False, **settings})
        return open_batch(config, 1, gpu=False)

    return make
