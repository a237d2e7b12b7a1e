"""The command line. Each command parses its flags, calls the layers below, and prints the result."""

import errno
import os
import signal
import sys
import warnings
from importlib import import_module
from itertools import takewhile
from typing import NoReturn

import click

from kbisect.base import process
from kbisect.base.errors import KbisectError, Stopped
from kbisect.base.redaction import without_credentials
from kbisect.base.text import one_line

# The commands in each module of this package.
_MODULES = {
    "run": "run",
    "compare": "compare",
    "check": "check",
    "findings": "explain reduce replay recheck",
    "board": "list show claim release note merge split defer",
    "work": "next work",
    "team": "team",
    "nightly": "nightly gate blame report",
    "selftest": "selftest",
    "setup": "init doctor cache",
}


class _LazyGroup(click.Group):
    """Imports a command's module only when that command is wanted, so that each starts fast."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(" ".join(_MODULES.values()).split())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module in (module for module, names in _MODULES.items() if cmd_name in names.split()):
            found = vars(import_module(f"{__name__}.{module}")).values()
            return next(one for one in found if isinstance(one, click.Command) and one.name == cmd_name)
        return None


@click.group(
    cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
@click.version_option(package_name="kbisect")
def kbisect() -> None:
    """Find the functions of Linux, or of any C project, that a C compiler breaks.

    Exit status: 0 clean or done, 1 findings, 2 wrong usage or settings, 3 could not decide.
    """


def main() -> NoReturn:
    process.stop_on_signals()
    if not os.environ.get("KBISECT_DEBUG"):
        warnings.simplefilter("ignore")  # a library's warnings are for developers, not for users
    status = invoke(sys.argv[1:])
    process.kill_children()
    sys.exit(status)


def invoke(arguments: list[str]) -> int:
    """Run the command line and give its exit status. Every error is caught here and printed as one line."""

    def complain(message: str, status: int) -> int:
        message = one_line(without_credentials(message), 1000)
        print(f"kbisect: {message}", file=sys.stderr)
        if "--json" in takewhile(lambda word: word != "--", arguments):
            from kbisect.report.terminal import print_json

            print_json({"error": message, "status": status})
        return status

    try:
        return kbisect.main(arguments, prog_name="kbisect", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return 2
    except click.ClickException as error:
        return complain(f"{error.format_message().rstrip('.')}; see --help", 2)
    except KbisectError as error:
        return complain(str(error), error.exit_status)
    except Stopped as stop:
        return complain(
            f"stopped by {signal.Signals(stop.signal_number).name}; run it again to resume",
            128 + stop.signal_number,
        )
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT)
        cure = "free space or run `kbisect cache prune`" if full else "mend that and run again"
        return complain(f"{error.filename or 'system error'}: {error.strerror or error}; {cure}", 3)
    except Exception as error:  # Python's own status for this, 1, would read as "findings"
        if os.environ.get("KBISECT_DEBUG"):
            sys.excepthook(type(error), error, error.__traceback__)
        return complain(f"internal error: {error!r}; please report it, with KBISECT_DEBUG=1 set", 3)
