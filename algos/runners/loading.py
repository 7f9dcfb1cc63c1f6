"""The policy that a job rolls out: a checkpoint's, or one that needs no training here."""

import torch

from algos.runners.run import read_trained
from sims.env import EnvConfig
from vla.agents.adapted import AdaptedConfig
from vla.checkpoint import read
from vla.errors import HoneError
from vla.policy import Policy, PolicyConfig
from vla.pretrained.tuning import with_precision
from vla.spec import Spec


def load_policy(
    checkpoint: str | None, config: PolicyConfig | None, spec: Spec, device: torch.device
) -> Policy:
    if checkpoint and not config:
        return read_trained(checkpoint).policy().to(device)
    if config and not checkpoint:
        if not config.pretrained:
            raise HoneError("That policy= is untrained. Train it, and give its checkpoint=.")
        return with_precision(config, device).build(spec).eval().to(device)
    raise HoneError("Give a checkpoint= or a policy=, and not both.")


def sim_for(sim: EnvConfig, checkpoint: str | None, config: PolicyConfig | None) -> EnvConfig:
    """`sim`, as it suits the policy that `load_policy` will give, if there is one."""
    policy = read(checkpoint, tensors=False).config if checkpoint else config
    policy = policy.base if isinstance(policy, AdaptedConfig) else policy
    return sim.suited_to(policy) if policy else sim
