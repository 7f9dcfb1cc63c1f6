"""What a VLM policy owes to its keypoint detector: its success with the VLM's summary gated off.

python benchmarks/locator_alone.py runs/smolvlm-seed0
"""

import argparse
from pathlib import Path

import torch
from _shared import interval, report

import vla
from algos.cluster.local import ClusterConfig
from algos.evaluation import evaluate
from sims.mujoco.env import MujocoConfig
from vla.files import read_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path, help="a finished run of experiment=smolvlm")
    run = parser.parse_args().run
    policy, after = vla.load(run), read_json(run / "summary.json")["after"]
    if (gate := dict(policy.named_parameters()).get("backbone.gate")) is None:
        parser.error(f"The policy of {run} is not a VLM with a locator.")
    with torch.no_grad():
        gate.zero_()
    seed = read_json(run / "run.json")["config"]["seed"]
    with MujocoConfig().build(ClusterConfig().claim()[0]) as env:
        shut = evaluate(env, policy, after["episodes"], seed)
    report({"as_trained": interval(after), "gate_shut": interval(shut)})


if __name__ == "__main__":
    main()
