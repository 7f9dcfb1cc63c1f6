"""Hone's fast renderer against each simulator's own: CPU time of a frame, and pixel error.

python benchmarks/render.py [--sims metaworld gym_hil libero] [--libero-assets FOLDER]

Each simulator runs in the Python that `hone setup-sim` makes. `speedup` is the lesser of
Meta-World's and gym-hil's. LIBERO is left out, with a note, if it has not been set up.
"""

import argparse
import json
import os
import subprocess
import sys
from typing import Any

from _shared import ROOT, report

from sims import interpreters
from sims.mujoco import gl
from vla.errors import HoneError

SIMS = ("metaworld", "gym_hil", "libero")


def measure(sim: str, episodes: int, assets: str | None) -> dict[str, Any]:
    more = [assets or str(interpreters.assets(sim))] if sim == "libero" else []
    script = ROOT / "benchmarks" / "_render_side.py"
    single = {"LP_NUM_THREADS": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(
        [str(interpreters.python(sim)), str(script), sim, str(episodes), *more],
        env=os.environ | single | {"MUJOCO_GL": gl.backend(), "PYTHONPATH": str(ROOT)},
        stdout=subprocess.PIPE,
    )
    if done.returncode:
        sys.exit(done.returncode)
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sims", nargs="+", choices=SIMS, default=SIMS)
    parser.add_argument("--episodes", type=int, default=4)
    parser.add_argument("--libero-assets", metavar="FOLDER", help="as sim.assets")
    given, found = parser.parse_args(), {}
    for sim in given.sims:
        try:
            found[sim] = measure(sim, given.episodes, given.libero_assets)
        except HoneError as error:
            if sim != "libero":
                sys.exit(str(error))
            print(f"LIBERO is left out. {error}", file=sys.stderr)
        else:
            print(sim, found[sim], file=sys.stderr, flush=True)
    both = [found[sim]["speedup"] for sim in SIMS[:2] if sim in found]
    report({"speedup": min(both) if len(both) == 2 else None, **found})


if __name__ == "__main__":
    main()
