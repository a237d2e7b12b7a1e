"""Defines every error that reaches the user. Each message is one line with the cause and the cure."""


class KbisectError(Exception):
    """An error that is shown as one line, and that ends the command with `exit_status`."""

    exit_status = 3


class UsageError(KbisectError):
    """A flag, setting or input file is wrong."""

    exit_status = 2


class Undecided(KbisectError):
    """Trouble with the machine or a tool. It is never a finding and is never cached."""


class MissingTool(Undecided):
    """A program is not installed. The message has the command that installs it."""


class BoardUnreachable(Undecided):
    """The board's repository did not answer, or kept refusing a push."""


class BaselineFails(Undecided):
    """The all-oracle build does not pass, so no mix can be judged."""


class BuildFailed(Undecided):
    """The `build` command did not produce a compiler."""


class Stopped(BaseException):
    """A signal or a time limit ended the work. Like KeyboardInterrupt, it passes `except Exception`."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
