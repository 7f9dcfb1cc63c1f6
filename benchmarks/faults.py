"""The whole default job on two Ray nodes, while its workers are killed and a node is lost.

    python benchmarks/faults.py [SETTING ...]

Each node is a network namespace with one core. A worker is killed every minute, each role in turn.
At RL's tenth iteration, the second node is killed whole. It comes back a minute later.
"""

import itertools
import json
import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
from _network import network
from _shared import interval, report, rl_rows

_ROLES = ("Simulator", "Inference", "Learner")
_SECONDS, _NODE_ITERATION = 60, 10


def main() -> None:
    settings, rng, events = ["cluster=hybrid", *sys.argv[1:]], random.Random(0), []
    with network(pair=True) as (head, other), TemporaryDirectory() as folder:
        for host in (head, other):
            host.start_ray(head)
        arguments = [*settings, f"cluster.address={head.ray_address}", f"out={folder}"]
        driver = head.train(arguments, stdout=subprocess.PIPE)
        began = killed = time.monotonic()
        roles, lost, back, works_again = itertools.cycle(_ROLES), None, False, False

        def note(what: str) -> None:
            done = len(rl_rows(Path(folder)))
            events.append(
                {"second": round(time.monotonic() - began), "iteration": done, "what": what}
            )
            print(events[-1], flush=True)

        while driver.poll() is None:
            time.sleep(0.5)
            if time.monotonic() - killed >= _SECONDS:
                role = next(roles)
                if workers := head.workers(role) + other.workers(role):
                    with suppress(psutil.NoSuchProcess):
                        rng.choice(workers).kill()
                    killed = time.monotonic()
                    note(f"killed: {role}")
            if lost is None and len(rl_rows(Path(folder))) >= _NODE_ITERATION:
                held = [role for role in _ROLES if other.workers(role)]
                other.crash()
                lost = time.monotonic()
                note(f"node lost, with: {', '.join(held)}")
            if lost and not back and time.monotonic() - lost >= _SECONDS:
                other.start_ray(head)
                back = True
                note("node back")
            if back and not works_again and any(map(other.workers, _ROLES)):
                works_again = True
                note("node has workers again")
        printed = driver.communicate()[0]
        if driver.returncode:
            raise SystemExit(driver.returncode)
    summary = json.loads(printed.splitlines()[-1])
    ends = {label: interval(summary[label]) for label in ("before", "after")}
    report(
        {"settings": settings, **ends, "wall_seconds": summary["wall_seconds"], "events": events}
    )


if __name__ == "__main__":
    main()
