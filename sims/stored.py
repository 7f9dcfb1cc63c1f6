"""A simulator's settings as an earlier release stored them."""

from contextlib import suppress
from typing import Any

from sims.env import EnvConfig
from vla.config import field_types, resolve
from vla.errors import HoneError


def implied(sim: Any) -> dict[str, Any]:
    """The keys that stored settings lack, and whose defaults are not how that release behaved."""
    if isinstance(sim, dict) and "renderer" not in sim:
        with suppress(HoneError):  # Building the config will say what is wrong.
            # Other simulators have a key of this name, and always had.
            if "fast" in str(field_types(resolve(EnvConfig, sim, "sim")).get("renderer")):
                return {"renderer": "own"}
    return {}
