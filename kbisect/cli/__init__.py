"""The command line: parse, call, print. Commands import what they need, so that each starts fast."""

import errno
import os
import signal
import sys
from typing import NoReturn

import click

from kbisect import process
from kbisect.cli import board, findings, nightly, run, setup
from kbisect.errors import KbisectError, Stopped
from kbisect.text import one_line


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="kbisect")
def kbisect() -> None:
    """Find the files of a Linux kernel that a C compiler breaks.

    Exit status: 0 clean or done, 1 findings, 2 wrong usage or settings, 3 could not decide.
    """


for _module in (run, findings, board, nightly, setup):
    for _command in _module.COMMANDS:
        kbisect.add_command(_command)


def main() -> NoReturn:
    process.stop_on_signals()
    try:
        status = kbisect.main(prog_name="kbisect", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        status = 2
    except click.ClickException as error:
        status = _complain(f"{error.format_message().rstrip('.')}; see --help", 2)
    except KbisectError as error:
        status = _complain(str(error), error.exit_status)
    except Stopped as stop:
        status = _complain(
            f"stopped by {signal.Signals(stop.signal_number).name}; run it again to resume",
            128 + stop.signal_number,
        )
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = "free space or run `kbisect cache prune`" if full else "mend that and run again"
        status = _complain(f"{error.filename or 'system error'}: {error.strerror or error}; {cure}", 3)
    except Exception as error:  # Python's own status for this, 1, would read as "findings"
        if os.environ.get("KBISECT_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        status = _complain(f"internal error: {error!r}; please report it, with KBISECT_DEBUG=1 set", 3)
    process.kill_children()
    sys.exit(status)


def _complain(message: str, status: int) -> int:
    print(f"kbisect: {one_line(message, 1000)}", file=sys.stderr)
    if "--json" in sys.argv[: (sys.argv + ["--"]).index("--")]:  # noqa: RUF005
        from kbisect.report.terminal import print_json

        print_json({"error": one_line(message, 1000), "status": status})
    return status
