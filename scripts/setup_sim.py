"""Set up a simulator that needs a Python environment of its own.

    hone setup-sim NAME
    hone setup-sim NAME assets=false    # without its meshes, if you have them: see sim.assets

It is quick when there is nothing to do. Everything goes under HONE_SIM_HOME, which is
~/.cache/hone/sims by default. To undo it, remove that folder.
"""

if __name__ == "__main__":
    import _clone

    _clone.run("setup-sim")

import sys
from collections.abc import Sequence

from sims import interpreters
from vla.errors import HoneError
from vla.files import to_json


def main(arguments: Sequence[str]) -> int:
    if {"-h", "--help"} & set(arguments):
        names = (f"  {name:<12}{recipe.about}" for name, recipe in interpreters.RECIPES.items())
        print(f"{__doc__}\nNAME is one of:", *names, sep="\n")
        return 0
    given = [word for word in arguments if word not in ("assets=true", "assets=false")]
    if len(given) != 1:
        raise HoneError(
            f"setup-sim takes one name, of: {', '.join(interpreters.RECIPES)}. "
            "Its only key is assets=false."
        )
    name = given[0].removeprefix("sim=")
    folder = interpreters.install(name, say=_say)
    assets = None if "assets=false" in arguments else interpreters.download(name, say=_say)
    print(to_json({"name": name, "folder": str(folder), "assets": assets and str(assets)}))
    return 0


def _say(doing: str) -> None:
    print(f"setup-sim: {doing}", file=sys.stderr, flush=True)
