"""`hone COMMAND key=value ...`. It finds the command, and turns errors into messages."""

import importlib
import os
import signal
import sys
import time
from collections.abc import Callable, Sequence
from importlib import metadata

from vla import hub
from vla.errors import HoneError, is_out_of_memory, suggest
from vla.trust import allowing

from .arguments import key_of, refuse_repeats, values_of

BEGAN = time.monotonic()
"""Taken before torch is imported, so that a run's wall time covers the whole command."""
_SECTIONS = {
    "Training": {
        "make-task": "turn a sentence into a staged task by a language model, and train on it",
        "train-sim": "train a policy in simulation: behaviour cloning, then RL",
        "train-real": "fine-tune a policy by RL on a robot over ROS 2, with human interventions",
        "train-offline": "train a policy on recorded episodes, by behaviour cloning or offline RL",
        "train-critic": "train a reward critic, which predicts progress and success from images",
    },
    "Evaluation and deployment": {
        "evaluate": "measure a checkpoint's success rate on held-out initial states",
        "view": "watch a policy live in the browser, and type it instructions",
        "compare": "compare runs of train-sim in one report",
        "score": "plot a reward critic's progress beside a video, or label a dataset's rewards",
        "serve": "serve a checkpoint over openpi's websocket protocol",
        "export-policy": "write a policy as ONNX, or a published one in its original layout",
        "push": "upload a checkpoint, an export or a dataset to the Hugging Face Hub",
    },
    "Datasets": {
        "collect": "record episodes of the scripted expert, a checkpoint or a teleoperator",
        "inspect-dataset": "summarise and check a dataset, and write a page to browse it",
        "import-dataset": "convert datasets of any supported format to Hone's own",
        "export-dataset": "write episodes as a LeRobot, Minari or HDF5 dataset",
    },
    "Robots": {
        "deploy": "run a checkpoint on a robot over ROS 2",
        "node": "run one ROS 2 node by itself: safety, console or a simulated robot",
        "request": "arm, stop or release a running robot",
    },
    "Digital twins": {
        "print-board": "write a ChArUco calibration board to print",
        "calibrate": "find a camera's intrinsics and poses from images of a ChArUco board",
        "build-twin": "build a simulator of your scene from images of it with a ChArUco board",
        "identify-twin": "fit a twin's delay, gains, friction and masses to a robot's episodes",
        "replay": "replay a robot's episodes in its twin, and measure the sim-to-real gap",
        "widen": "augment a few demonstrations by warping them to new layouts in a twin",
        "map-failures": "find the layouts in a twin from which a checkpoint fails",
        "stand-in": "render photos of a simulated scene, to try the twin pipeline with no robot",
    },
    "Setup": {
        "doctor": "check this machine or a robot, and say how to fix what fails",
        "setup-sim": "install a simulator that needs a Python environment of its own",
        "check-sim": "check that a simulator keeps the Env contract",
        "prefetch": "download what train-sim will need, for nodes with no network",
    },
}
COMMANDS = {name: about for section in _SECTIONS.values() for name, about in section.items()}
USAGE = (
    "usage: hone COMMAND [key=value ...]\n"
    + "".join(
        f"\n{title}:\n" + "".join(f"  {name:<16} {about}\n" for name, about in section.items())
        for title, section in _SECTIONS.items()
    )
    + "\n`hone COMMAND --help` lists a command's keys. Any command also takes trust=MODULE, which"
    "\nallows a checkpoint to import that module."
)
_MEMORY_FULL = "These settings need more memory than there is. Lower the sizes that you have given."
_GPU_FULL = "The GPU is full. Lower memory.micro_batch, memory.cache_gb or sim.num_envs."


def _print_error(message: str) -> None:
    print(message, file=sys.stderr)


def main(
    arguments: Sequence[str] | None = None, print_error: Callable[[str], None] = _print_error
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
        # compare's other arguments are paths, and those of a sweep's runs contain =.
        refuse_repeats([word for word in rest if command != "compare" or key_of(word) == "out"])
        with allowing(values_of("trust", rest)), hub.pinned():
            script = importlib.import_module(f".{command.replace('-', '_')}", __package__)
            status = int(script.main([word for word in rest if key_of(word) != "trust"]))
        sys.stdout.flush()
        return status
    except HoneError as error:
        print_error(f"hone: {error}")
        return 2
    except (RuntimeError, MemoryError) as error:
        if not is_out_of_memory(error):
            raise
        on_gpu = type(error).__name__ == "OutOfMemoryError"
        print_error(f"hone: {_GPU_FULL if on_gpu else _MEMORY_FULL}\n{error}")
        return 2
    except KeyboardInterrupt as stop:
        notes = getattr(stop, "__notes__", ["The same command resumes from what was saved."])
        _print_error(f"\nhone: stopped. {notes[0]}")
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
