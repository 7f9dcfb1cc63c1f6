"""Genesis, with each renderer, beside MuJoCo: speed, and how far paths and frames differ.

python benchmarks/genesis_and_mujoco.py [--device cpu]
"""

import argparse

import torch
from _shared import report
from warp_and_mujoco import agreement, speed

from sims.genesis.env import GenesisConfig
from sims.mujoco.env import MujocoConfig


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="auto", choices=("auto", "cpu", "cuda"))
    device = parser.parse_args().device
    torch.set_num_threads(1)
    figures: dict[str, object] = {}
    for renderer in ("mujoco", "genesis"):
        with (
            GenesisConfig(device=device, renderer=renderer).build() as genesis,
            MujocoConfig(num_envs=genesis.num_envs).build() as mujoco,
        ):
            figures[f"renderer={renderer}"] = {
                "speed": {"genesis": speed(genesis), "mujoco": speed(mujoco)},
                "agreement": agreement(genesis, mujoco),
            }
    report(figures)


if __name__ == "__main__":
    main()
