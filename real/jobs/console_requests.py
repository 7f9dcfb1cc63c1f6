"""The job's end of the console's requests. A thread answers them, whatever the job is busy with."""

import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from real.env import RobotEnv
from real.local_socket import Message, RequestListener
from real.robot_setup import RobotSetup
from real.task import LABELS

_POLL_PERIOD = 0.02


def answer(env: RobotEnv, message: Message) -> Message:
    """The result of a correction is published in the run's status."""
    asked, number = message.get("request"), message.get("number")
    if asked == "pause":
        env.client.request_pause()
    elif asked in LABELS and isinstance(number, int):
        env.buttons.change(number, asked)
    elif asked != "ping":
        return {"refusal": "The console has no such request."}
    return {"refusal": ""}


@contextmanager
def answering(setup: RobotSetup, env: RobotEnv) -> Iterator[None]:
    def serve() -> None:
        while not over.wait(_POLL_PERIOD):
            listener.poll(partial(answer, env))
            env.buttons.poll()

    over, thread = threading.Event(), threading.Thread(target=serve, name="requests", daemon=True)
    with closing(RequestListener(setup, "job")) as listener:
        thread.start()
        try:
            yield
        finally:
            over.set()
            thread.join()
