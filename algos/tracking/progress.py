"""What a person watching a command sees. It all goes to stderr, which leaves stdout for results."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

_LOG_SECONDS = 15
"""Where there is no terminal to redraw, as in a cluster's log, a line is printed this often."""


def _console() -> Console:
    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(text: str) -> None:
    _console().print(text)


@contextmanager
def bar(
    title: str, total: int, done: int = 0, *, at_most: bool = False
) -> Iterator[Callable[[int, str], None]]:
    """Yields a function that takes the amount now done, and a few words on how it is going.

    With `at_most`, the work may end long before `total`, so no remaining time is shown.
    """
    console = _console()
    began = printed = time.monotonic()
    progress = Progress(
        TextColumn(f"{title:<10}", markup=False),
        BarColumn(24),
        MofNCompleteColumn(),
        TextColumn("{task.description}", markup=False),
        console=console,
        refresh_per_second=2,
        disable=not console.is_interactive,
    )
    task = progress.add_task("", total=total, completed=done)

    def advance(count: int, note: str) -> None:
        nonlocal printed
        now = time.monotonic()
        left = (now - began) / max(count - done, 1) * (total - count)
        forecast = "" if at_most else f"{duration(left)} left"
        timing = forecast if count < total else f"took {duration(now - began)}"
        progress.update(task, completed=count, description=f"{note}  {timing}")
        if progress.disable and (count == total or now - printed > _LOG_SECONDS):
            console.print(f"{title:<10} {count}/{total}  {note}  {timing}")
            printed = now

    if progress.disable:
        yield advance
    else:
        with progress:
            yield advance


def duration(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    if minutes >= 60:
        return f"{minutes // 60} h {minutes % 60} min"
    return f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
