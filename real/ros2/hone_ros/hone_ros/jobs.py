"""From launch arguments to processes. Hone checks the settings, and says which nodes they need.

`launch` is imported only where it is used, so that the same processes can be started without it.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

COMMANDS = {"teleop": "collect", "train": "train-real", "evaluate": "evaluate", "deploy": "deploy"}
"""By launch file."""
_ARGUMENTS = {
    "robot": "The name of a robot, or its .yaml file.",
    "checkpoint": "The folder of a run.",
    "teleop": "The name of the teleoperation device, or its .yaml file.",
    "experiment": "The name of an experiment, or its .yaml file.",
    "algo": "The name of an algorithm, or its .yaml file.",
    "out": "The folder to write to.",
    "episodes": "How many episodes to run.",
    "instruction": "What the robot is told to do.",
    "simulate": "true to use a simulated robot.",
    "dry_run": "true to send the robot nothing.",
    "args": "Further key=value settings, quoted as in a shell.",
    "hone": "The hone executable.",
}
_OF_LAUNCH = ("launch-prefix", "launch-prefix-filter", "emulate_tty", "sigkill_timeout")
_SAVE_SECONDS = 60
"""From SIGINT to SIGTERM, for the job."""


class LaunchError(Exception):
    """`ros2 launch` shows its message with no traceback, and exits with 1."""


def declared(job: str) -> dict[str, str]:
    """A launch file's arguments, and what they mean."""
    foreign = ("episodes",) if job == "train" else ("experiment", "algo")
    return {name: meaning for name, meaning in _ARGUMENTS.items() if name not in foreign}


def hone_command(job: str, arguments: Mapping[str, str]) -> list[str]:
    """For the launch file `job`.launch.py. An argument that is empty is not passed."""
    if unknown := [name for name in arguments if name not in declared(job)]:
        raise LaunchError(
            f"{job}.launch.py has no argument {unknown[0]!r}. It takes {', '.join(declared(job))}. "
            'Give any other setting as args:="key=value".'
        )
    given = {name: arguments[name] for name in declared(job) if arguments.get(name)}
    hone = os.path.expanduser(given.pop("hone", "hone"))
    try:
        further = shlex.split(given.pop("args", ""))
    except ValueError as error:
        raise LaunchError(f"Cannot split args into words: {error}.") from error
    keys = {"instruction": "task.instructions"}
    words = [f"{keys.get(name, name)}={value}" for name, value in given.items()]
    return [hone, COMMANDS[job], *words, *further]


def processes(job: str, arguments: Mapping[str, str]) -> list[dict[str, Any]]:
    """The helper nodes and then the job, each with a name, command, variables and respawn."""
    command = hone_command(job, arguments)
    try:
        done = subprocess.run([*command, "--plan"], capture_output=True, text=True)
    except OSError as error:
        raise LaunchError(
            f"Cannot run {command[0]}: {error.strerror}. Activate Hone's environment, or give "
            "hone:=PATH."
        ) from error
    if done.returncode:
        raise LaunchError(done.stderr.strip() or f"{command[0]} exited with {done.returncode}.")
    try:
        nodes = json.loads(done.stdout)
    except ValueError as error:
        raise LaunchError(f"{command[0]} gave no plan, but: {done.stdout.strip()}") from error
    for node in nodes:  # The launcher would go on without one that it cannot start.
        if not shutil.which(program := node["command"][0]):
            raise LaunchError(f"The {node['name']} node needs {program}, which is not here.")
    main = {"name": job, "command": [*command, "nodes=false"], "variables": {}, "respawn": False}
    launcher = {"HONE_LAUNCHER": str(os.getpid())}  # Each ends with it, however it ends.
    return [one | {"variables": one["variables"] | launcher} for one in (*nodes, main)]


def describe(job: str) -> Any:
    from launch import LaunchDescription
    from launch.actions import DeclareLaunchArgument, OpaqueFunction

    defaults = {"robot": None, "hone": "hone"}
    arguments = [
        DeclareLaunchArgument(name, default_value=defaults.get(name, ""), description=meaning)
        for name, meaning in declared(job).items()
    ]
    return LaunchDescription([*arguments, OpaqueFunction(function=_start, args=[job])])


def _start(context: Any, job: str) -> list[Any]:
    from launch.actions import ExecuteProcess

    names = list(declared(job))
    # The launcher accepts any name, so a mistyped dry_run would move the robot. But where another
    # package's launch file includes this one, the other names are its own.
    if "hone_ros" in sys.argv:
        typed = [word.partition(":=")[0] for word in context.argv]
        names += [name for name in typed if name not in _OF_LAUNCH]
    planned = processes(job, {name: context.launch_configurations[name] for name in names})
    return [
        ExecuteProcess(
            name=process["name"],
            cmd=process["command"],
            additional_env={"PYTHONUNBUFFERED": "1", **process["variables"]},
            output="screen",
            respawn=process["respawn"],
            respawn_delay=1.0,
            on_exit=None if process["respawn"] else _end,
            sigterm_timeout=str(_SAVE_SECONDS if process is planned[-1] else 5),
        )
        for process in planned
    ]


def _end(event: Any, context: Any) -> Any:
    from launch.actions import Shutdown

    if context.is_shutdown:
        return None
    if event.returncode:  # A Shutdown would leave the launcher's own status at 0.
        raise LaunchError(f"{event.process_name} exited with {event.returncode}.")
    return Shutdown(reason=f"{event.process_name} has finished")
