"""A driver that prints what one worker inherits, and what becomes of its slow and its hung call.

python -m tests.algos.cluster.one_worker ADDRESS
"""

import json
import os
import sys
import time

import torch

from algos.cluster.config import RayConfig
from algos.cluster.remote import RemoteObject, joined
from algos.retry import Lost

STALL = 4


def work(layer, seconds, *, hangs):
    for _ in range(10 * seconds):
        time.sleep(0.1)
        if not hangs:
            layer(torch.zeros(1))
    return "done"


if __name__ == "__main__":
    with joined(config := RayConfig(address=sys.argv[1])):
        remote = RemoteObject(config, lambda _: torch.nn.Linear(1, 1), 240)
        seen = {"variables": remote.call(lambda _: dict(os.environ))}
        remote._seconds = STALL  # Now that it has started.
        for name, seconds in (("slow", 2 * STALL), ("hung", 10 * STALL)):
            try:
                seen[name] = remote.call(work, seconds, hangs=name == "hung")
            except Lost as error:
                seen[name] = str(error)
        remote.close()
    print(json.dumps(seen))
