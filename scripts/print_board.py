"""Write the ChArUco board that calibrate looks for, as a PDF to print.

hone print-board paper=letter out=board.pdf
"""

if __name__ == "__main__":
    import _clone

    _clone.run("print-board")

from collections.abc import Sequence

from algos.jobs.calibrate import PrintConfig, print_board

from . import settings


def main(arguments: Sequence[str]) -> int:
    return settings.run(__doc__, "calibrate", arguments, PrintConfig, print_board)
