import signal

import pytest

from algos.tracking import signals


@pytest.mark.parametrize(("number", "saves"), [(signal.SIGTERM, True), (signal.SIGINT, False)])
def test_a_second_ctrl_c_stops_at_once_but_the_echo_of_a_sigterm_does_not(number, saves):
    saved = []

    def work():
        with signals.deferred():
            signal.raise_signal(number)
            signal.raise_signal(number)
            saved.append(True)

    with pytest.raises(signals.Stopped):
        work()
    assert bool(saved) == saves
