"""What holds imitation back: its length, its noise, or the number of demonstrations.

Each variant trains a new head on one run's grounded vision.

    python benchmarks/imitation.py [RUN]
"""

import argparse
from dataclasses import replace

from _shared import overall, report, trained

import vla
from algos.cluster.local import ClusterConfig
from algos.evaluation import evaluate
from algos.optim import seeded
from algos.supervised import demonstrations
from algos.supervised.behaviour_cloning import BehaviourCloning, ImitationConfig
from algos.supervised.trainer import SupervisedLearner, fit
from sims.env import Env
from sims.mujoco.env import MujocoConfig
from vla.backbones.compact import CompactConfig
from vla.files import read_json
from vla.modular import ModularConfig
from vla.policy import Policy

_USUAL = ImitationConfig()
_QUIET = ModularConfig(CompactConfig(offset_jitter=0, state_jitter=0))
VARIANTS = {
    "default": (_USUAL, ModularConfig()),
    "4x_steps": (replace(_USUAL, steps=4 * _USUAL.steps), ModularConfig()),
    "16x_steps": (replace(_USUAL, steps=16 * _USUAL.steps), ModularConfig()),
    "4x_steps_no_jitter": (replace(_USUAL, steps=4 * _USUAL.steps), _QUIET),
    "4x_steps_50_demos": (
        replace(_USUAL, steps=4 * _USUAL.steps, demos_per_task=50),
        ModularConfig(),
    ),
}


def imitate(
    env: Env, grounded: Policy, settings: ImitationConfig, config: ModularConfig, seed: int
) -> dict[str, object]:
    with seeded(seed):
        policy = config.build(env.spec).eval()
    vision, source = policy.grounder(), grounded.grounder()
    assert vision is not None
    assert source is not None
    vision.load_state_dict(source.state_dict())
    episodes = demonstrations.from_expert(env, settings.demos_per_task, seed)
    policy.fit_demonstrations(episodes)
    *_, (_, last) = fit(SupervisedLearner(BehaviourCloning(policy, episodes), settings, seed))
    return overall(evaluate(env, policy, seed=seed)) | {"loss": last["loss"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", nargs="?", help="of the default suite; without it, one is trained")
    with (
        trained(parser.parse_args().run) as run,
        MujocoConfig().build(ClusterConfig().claim()[0]) as env,
    ):
        grounded, seed = vla.load(run), read_json(run / "run.json")["config"]["seed"]
        report({name: imitate(env, grounded, *pair, seed) for name, pair in VARIANTS.items()})


if __name__ == "__main__":
    main()
