"""The shipped group options that only one command accepts."""

from vla.errors import HoneError

from .settings import CommandLine

OFFLINE = {"algo": ("awr", "imitation", "recap", "successes"), "experiment": ("offline",)}
CRITIC_EXPERIMENTS = ("progress_critic", "progress_critic_vlm", "success_classifier")
ROBOT_EXPERIMENTS = ("ros_hil", "ros_ppo", "ros_so101")


def refuse(line: CommandLine, command: str, **options: tuple[str, ...]) -> None:
    """Raise if one of these options of another `command` was chosen, and hide them from --help."""
    for group, names in options.items():
        if (chosen := line.choices.get(group)) in names:
            raise HoneError(f"{group}={chosen} is for {command}. Use that command.")
        line.options[group] = [name for name in line.options[group] if name not in names]
