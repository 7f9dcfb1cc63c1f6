"""Write the ChArUco board that calibrate looks for, as a PDF to print.

hone print-board paper=letter out=board.pdf
"""

if __name__ == "__main__":
    import _clone

    _clone.run("print-board")

from algos.jobs.calibrate import PrintConfig, print_board

from . import settings

main = settings.command(__doc__, "calibrate", PrintConfig, print_board)
