"""Episodes to 80% with chosen exercises, as a fraction of those with uniform starts.

python benchmarks/curriculum.py --keep runs/races
python benchmarks/curriculum.py experiment=multitask --sides sparse curriculum along --level 0.9

Every start picker begins from the same BC policy, and all its episodes count, exercises too.
Success is that of the whole task, on the validation starts, which only measure. The side with
uniform starts is `sparse` of rewards.py, and with the same --keep it runs once for both.
"""

import argparse

from _race import SPARSE, add_options, figures, races
from _shared import report

PICKERS = {
    "model": "starts.exercises.chooser=model",
    "rule": "starts.exercises.chooser=rule",
    "curriculum": "starts.curriculum=true",
    "along": "starts.along_demonstrations=0.3",
}
SIDES = {"sparse": SPARSE} | {name: (*SPARSE, word) for name, word in PICKERS.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add_options(parser, [*SIDES], ["sparse", "model"])
    options = parser.parse_args()
    report(figures(races(SIDES, options), dict.fromkeys(PICKERS, "sparse"), options.level, {}))


if __name__ == "__main__":
    main()
