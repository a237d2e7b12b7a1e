"""Values that flow from one thread to another."""

from concurrent.futures import CancelledError

import pytest

from kbisect.base.channel import Channel


def test_a_writer_waits_until_its_value_is_dealt_with():
    channel, steps = Channel(), []

    def write():
        for number in range(2):
            channel.put(number)
            steps.append("next")
        return "done"

    with channel.fed_by(write) as result:
        for number in channel:
            steps.append(number)
    assert (steps, result.result()) == ([0, "next", 1, "next"], "done")


def test_a_reader_that_fails_ends_the_writer():
    channel = Channel()
    with pytest.raises(ZeroDivisionError), channel.fed_by(lambda: channel.put(0)) as result:
        for number in channel:
            divmod(1, number)
    assert isinstance(result.exception(), CancelledError)
