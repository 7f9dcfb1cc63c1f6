"""One of a team of two. It does each case alone and in the team, and prints how they differ.

python -m tests.algos.cluster.two_ranks RANK FOLDER
"""

import copy
import json
import os
import sys
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import FSDPModule
from torch.utils._python_dispatch import TorchDispatchMode

from algos.cluster.distributed import DDPStrategy, FSDPStrategy
from algos.cluster.offload import Offload
from algos.on_policy.config import KLConfig, OnPolicyConfig, ValueFunctionConfig
from algos.on_policy.learner import OnPolicyLearner
from algos.on_policy.reference import ReferencePolicy
from algos.optim import seeded
from algos.runners import shards
from algos.strategy import Strategy, full_tensor, is_sharded, local_tensor
from algos.supervised import demonstrations
from algos.supervised.behaviour_cloning import BehaviourCloning, Examples
from algos.supervised.trainer import FitConfig, SupervisedLearner
from sims.mujoco.env import MujocoConfig
from sims.tasks.pick_place import suite
from tests import tiny_openvla, tiny_pi
from tests.toys import HEADS, SPEC, HeightReward, PointConfig, Rig, StateConfig
from vla import checkpoint
from vla.families.openvla.oft import OFTConfig
from vla.modular import ModularConfig
from vla.pretrained.tuning import BLOCK, Tuning

CPU = torch.device("cpu")
TEAMS = {"ddp": partial(DDPStrategy, CPU), "fsdp": partial(FSDPStrategy, CPU, unit=64)}
PPO = OnPolicyConfig(
    episodes=24, epochs=2, minibatches=3, critic=ValueFunctionConfig(True, (15,), warmup=1)
)
GRPO = OnPolicyConfig("group", episodes=24, group_size=4, epochs=2, length_norm=True, ratio="chunk")
LARGE = replace(PPO, episodes=3, epochs=1, minibatches=1, lr=1e-5)


@dataclass
class Case:
    algo: OnPolicyConfig = None
    first: int = 16
    """Episodes that the first member has. Their lengths differ too, and chunks are cut short."""
    model: str = "gaussian"
    micro_batch: int | None = None
    cache: float = 1e9


CASES = {
    "ppo": Case(PPO),
    "grpo": Case(GRPO, model="autoregressive"),
    "one episode, in micro-batches": Case(PPO, 23, "flow_sde", micro_batch=5),
    "no episodes": Case(PPO, 24),
    "a reference": Case(replace(PPO, kl=KLConfig(penalty=0.5), entropy=0.1, ratio="token"), 7),
    "undone": Case(replace(PPO, lr=1.0, kl=KLConfig(None, 1e-4))),
    "pi05": Case(LARGE, 1, "pi05", micro_batch=2, cache=0),
    "oft": Case(LARGE, 2, "oft", micro_batch=2),
    "imitation": Case(micro_batch=3),
}


def build(model, folder, dtype="float32"):
    """The policy, the simulator and the reward."""
    if model in HEADS:
        return ModularConfig(StateConfig(), HEADS[model], 3).build(SPEC).eval(), PointConfig(), None
    sim = MujocoConfig([replace(suite()[0], max_steps=6)], num_envs=3, image_size=16)
    with sim.build() as env:
        common = {"statistics": "fresh", "chunk": 4}
        if model == "pi05":
            source = tiny_pi.save_openpi(model, folder)
            policy = tiny_pi.build(
                model,
                source,
                env.spec,
                steps=2,
                tuning=Tuning("full", dtype, gradient_checkpointing=True),
                **common,
            )
        else:
            source = str(tiny_openvla.write(folder, pixels=28))
            policy = OFTConfig(
                source=source, tuning=Tuning("lora", dtype, gradient_checkpointing=True), **common
            ).build(env.spec)
    return policy.eval(), sim, HeightReward()


def watched(learner):
    """A list that gets the gradients of each of its steps."""
    seen, apply = [], learner._optimizer.apply

    def spy(*arguments):
        named = learner.objective.named_parameters()
        seen.append({name: full_tensor(p.grad).clone() for name, p in named if p.grad is not None})
        return apply(*arguments)

    learner._optimizer.apply = spy
    return seen


def gap(one, other):
    assert one.keys() == other.keys()
    return max(
        float((full_tensor(one[name]) - full_tensor(other[name])).abs().max()) for name in one
    )


def learn(case, policy, rollout, team):
    """The learner, its gradients, and its update, in which the rollout is stale after the first."""
    if case.algo is None:
        episodes = demonstrations.from_expert(PointConfig().build(), 8, 0)
        cloning = BehaviourCloning(
            policy, Examples.of(policy, episodes, micro_batch=case.micro_batch)
        )
        learner = SupervisedLearner(cloning, FitConfig(3, 13), 0, team)
        return learner, watched(learner), learner.update
    options = (
        {"reference": ReferencePolicy(policy, policy.trainable())} if case.algo.kl.penalty else {}
    )
    size = rollout.decisions.columns["seen"]["privileged"].shape[1]
    learner = OnPolicyLearner(
        policy,
        case.algo,
        privileged_size=size,
        micro_batch=case.micro_batch,
        strategy=team,
        **options,
    )
    mine = (torch.arange(len(rollout)) >= case.first) == team.rank
    own = rollout.keep(mine) if team.size > 1 and mine.any() else rollout
    return learner, watched(learner), partial(learner.update, own, spare=not mine.any())


def compare(case, make_team, folder):
    (own := folder / str(dist.get_rank())).mkdir(parents=True)
    with seeded(0):
        policy, sim, reward = build(case.model, own)
    rollout = None
    if case.algo:
        rig = Rig(case.algo, sim, policy, reward, case.cache, reference=policy)
        rollout = rig.collector.collect(tries(rig, case.algo))
        rig.env.close()
    sides = []
    for team in (Strategy(), make_team()):
        learner, gradients, update = learn(case, mine := copy.deepcopy(policy), rollout, team)
        for step in range(3):
            metrics = update(step)
            offload = Offload()
            offload.leave([*mine.parameters(), *learner.state_dict().values()])
            offload.restore()
        sides.append((mine, learner, gradients, metrics))
    (alone, single, expected, said), (policy, learner, found, metrics) = sides

    file = folder / "latest.safetensors"
    shards.save(team, policy, file, {"ledger": {}}, learner.state_dict())
    team.sizes(0)
    saved = checkpoint.read(file)
    learner.load_state_dict(shards.state(saved, team.shard))
    gaps = [gap(one, other) for one, other in zip(expected, found, strict=True)]
    first = next(i for i, step in enumerate(found) if any(n.startswith("policy") for n in step))
    learns = list(policy.trainable().values())
    return {
        "steps": len(found),
        "gradients": max(gaps[: first + 1]),
        "later gradients": max(gaps),
        "largest": max(float(g.abs().max()) for step in expected for g in step.values()),
        "metrics": max(abs(said[n] - metrics[n]) / max(1, abs(said[n])) for n in said),
        "saved weights": gap(alone.trainable(), {n: saved.weights[n] for n in alone.trainable()}),
        "saved state": gap(single.state_dict(), shards.state(saved, lambda tensor: tensor)),
        "resumed state": gap(single.state_dict(), learner.state_dict()),
        "held": sum(local_tensor(p).numel() for p in learns) / sum(p.numel() for p in learns),
        "sharded": all(map(is_sharded, learns)),
    }


def traffic(model, folder):
    """FSDP's collectives in a step of three micro-batches in bfloat16, and its error."""
    (own := folder / str(dist.get_rank())).mkdir(parents=True)
    with seeded(0):
        policy, sim, reward = build(model, own, "bfloat16")
    rig = Rig(LARGE, sim, policy, reward)
    rollout = rig.collector.collect(tries(rig, LARGE))
    rig.env.close()
    encoded, trace = rollout.decisions.features.read(policy), rollout.decisions.columns["trace"]
    gradients = []
    for team in (Strategy(), TEAMS["fsdp"]()):
        team.adopt(mine := copy.deepcopy(policy))

        def loss(mine=mine, size=team.size):
            return mine.score(encoded, trace).log_prob.mean() / size

        with Collectives() as seen:
            for last in (False, False, True):
                team.backward(loss, last=last)
        named = mine.trainable().items()
        gradients.append({name: full_tensor(p.grad) for name, p in named if p.grad is not None})
    units = [m for m in mine.modules() if isinstance(m, FSDPModule)]
    blocks = [m for m in mine.modules() if BLOCK in vars(m)]
    inside = {inner for block in blocks for inner in block.modules()}
    return {
        "error": gap(*gradients) / max(float(g.abs().max()) for g in gradients[0].values()),
        "units": len(units) + 1,
        "blocks": len(blocks),
        "by block": [m for m in units if m in inside] == blocks,
        **seen.counts,
    }


class Collectives(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.counts = Counter()

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "c10d":
            self.counts[f"{'gather' if 'gather' in str(func) else 'reduce'} {args[0].dtype}"] += 1
        return func(*args, **kwargs or {})


def tries(rig, algo):
    picked = rig.picker.pick(0, algo.episodes // algo.group_size)
    return [replace(start, trial=n) for start in picked for n in range(algo.group_size)]


if __name__ == "__main__":
    rank, folder = int(sys.argv[1]), Path(sys.argv[2])
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    for strategy, make_team in TEAMS.items():
        for number, (name, case) in enumerate(CASES.items()):
            result = compare(case, make_team, folder / f"{strategy}{number}")
            print(json.dumps({"strategy": strategy, "case": name, **result}), flush=True)
    for model in ("pi05", "oft"):
        result = traffic(model, folder / model)
        print(json.dumps({"strategy": "fsdp", "case": f"{model} traffic", **result}), flush=True)
    dist.barrier()
    os._exit(0)  # Tearing gloo down can abort the process, once its peer has gone.
