"""`hone COMMAND key=value ...`. It finds the command, and turns errors into messages."""

import importlib
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from importlib import metadata

from vla.errors import HoneError, is_out_of_memory, suggest
from vla.trust import allowing

from .arguments import key_of, refuse_repeats, values_of

BEGAN = time.monotonic()
"""Before torch is imported, so that a run's time is that of the whole command."""
COMMANDS = {
    "train-sim": "train a policy in simulation: imitation, then RL",
    "train-real": "improve a policy on a robot over ROS 2, with a person in the loop",
    "train-offline": "train a policy on recorded episodes: imitation, or offline RL",
    "train-critic": "train a critic that judges progress and success from pictures",
    "compare": "compare runs of train-sim in one report",
    "evaluate": "measure a checkpoint's success on held-out starts",
    "score": "draw a critic's progress beside a video, or write its rewards into a dataset",
    "collect": "record episodes of the scripted expert, of a checkpoint, or of a person",
    "inspect-dataset": "say what a dataset holds, and write a page to browse it",
    "import-dataset": "copy datasets of any format into Hone's own store",
    "export-dataset": "write episodes as a LeRobot, Minari or HDF5 dataset",
    "print-board": "write a ChArUco board to print",
    "calibrate": "find a camera's intrinsics and poses from pictures of that board",
    "build-twin": "build a simulator of your own scene from such pictures",
    "identify-twin": "fit a twin's delay, gains, friction and masses to a robot's episodes",
    "replay": "play a robot's episodes in its twin, and measure the gap",
    "widen": "warp a few demonstrations to new layouts in a twin",
    "map-failures": "find where a checkpoint fails in a twin, as starts for the robot",
    "stand-in": "photograph a simulated stand-in for reality, to try a twin on",
    "deploy": "run a checkpoint on a robot over ROS 2",
    "node": "run one of a robot's nodes by itself: safety, console or a simulated robot",
    "request": "arm, stop or release a robot from the command line",
    "serve": "serve a checkpoint over openpi's websocket protocol",
    "export-policy": "write a tuned published VLA in the layout of its own tools",
    "prefetch": "download what train-sim will need, for nodes with no network",
    "setup-sim": "set up a simulator that needs an environment of its own",
    "check-sim": "check that a simulator keeps the Env contract",
    "doctor": "check this machine or a robot, and say how to fix what fails",
}
USAGE = (
    "usage: hone COMMAND [key=value ...]\n\n"
    + "".join(f"  {name:<16} {purpose}\n" for name, purpose in COMMANDS.items())
    + "\n`hone COMMAND --help` lists a command's keys. Any command also takes trust=MODULE, which"
    "\nlets a checkpoint have that module imported."
)
_MEMORY_FULL = "These settings need more memory than there is. Lower the sizes that you have given."
_GPU_FULL = "The GPU is full. Lower memory.micro_batch, memory.cache_gb or sim.num_envs."


def _complain(words: str) -> None:
    print(words, file=sys.stderr)


def main(
    arguments: Sequence[str] | None = None, complain: Callable[[str], None] = _complain
) -> int:
    """The exit status: 0 when done, 2 for bad input, and 128 + N when stopped by signal N."""
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "--version"):
        print(f"hone {metadata.version('hone-vla')}" if command == "--version" else USAGE)
        return 0
    share_cores()
    try:
        if command not in COMMANDS:
            raise HoneError(f"There is no command {command!r}. {suggest(command, COMMANDS)}")
        # The others of compare are paths, and a sweep's have = in them.
        refuse_repeats([word for word in rest if command != "compare" or key_of(word) == "out"])
        with allowing(values_of("trust", rest)):
            script = importlib.import_module(f".{command.replace('-', '_')}", __package__)
            status = int(script.main([word for word in rest if key_of(word) != "trust"]))
        sys.stdout.flush()
        return status
    except HoneError as error:
        complain(f"hone: {error}")
        return 2
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        on_gpu = type(error).__name__ == "OutOfMemoryError"
        complain(f"hone: {_GPU_FULL if on_gpu else _MEMORY_FULL}\n{error}")
        return 2
    except KeyboardInterrupt as stop:
        notes = getattr(stop, "__notes__", ["The same command goes on from what was saved."])
        _complain(f"\nhone: stopped. {notes[0]}")
        return 128 + int(getattr(stop, "number", signal.SIGINT))
    except BrokenPipeError:  # As in `| head`. Python would try to flush again on its way out.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE


def share_cores() -> None:
    """Let torch's idle threads sleep after a moment. It reads this when it is imported.

    By default they spin for long, and two runs on the same cores then take 30 times as long.
    """
    if not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & set(os.environ):
        os.environ.update(OMP_WAIT_POLICY="passive", GOMP_SPINCOUNT="10000")
