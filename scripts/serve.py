"""Serve a checkpoint over openpi's websocket protocol.

hone serve checkpoint=runs/ppo-seed0
hone serve checkpoint=runs/ppo-seed0 port=8001 keys.front=observation/image
"""

if __name__ == "__main__":
    import _clone

    _clone.run("serve")

from collections.abc import Sequence
from contextlib import suppress

from algos.jobs.serve import ServeConfig, serve

from . import settings


def main(arguments: Sequence[str]) -> int:
    with suppress(KeyboardInterrupt):  # That is how a server is meant to end.
        settings.command(__doc__, "serve", ServeConfig, serve)(arguments)
    return 0
