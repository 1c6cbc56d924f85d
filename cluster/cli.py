"""The `lcm` command: its exit status, and what users see of an error."""

import logging
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Sequence
from typing import NoReturn

from cluster.arguments import heeds_settings, parse
from cluster.commands import COMMANDS
from lcm.errors import InputError
from pipelines.settings import to_yaml
from pipelines.text import printable_lines

DONE, FAILED, BAD_INPUT = 0, 1, 2


def main() -> NoReturn:
    if "--verbose" not in sys.argv:  # Ray logs each retry, and each error that it is about to raise, at length.
        logging.disable()
        warnings.simplefilter("ignore")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    status = run(sys.argv[1:])
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(status)  # Ray is shut down. Unloading torch takes a second, and an interrupted thread could hang.


def run(words: Sequence[str]) -> int:
    """Carry out a command line, and return its exit status."""
    try:
        arguments, settings = parse(words)
        if arguments.dry_run:
            given = {name: value for name, value in vars(arguments).items() if value not in (None, [])}
            print("".join(f"# {name}: {value!r}\n" for name, value in given.items() if name != "dry_run"), end="")
            print(to_yaml(settings) if heeds_settings(arguments.command) else "", end="")
        else:
            COMMANDS[arguments.command](arguments, settings)
    except SystemExit as stop:  # --help, or Ray's answer to SIGTERM
        return FAILED if stop.code else DONE
    except KeyboardInterrupt:
        return _fail("interrupted", FAILED)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return FAILED
    except Exception as error:
        cause = getattr(error, "cause", None) or error  # Ray wraps what a task raises, and adds its traceback.
        if isinstance(cause, InputError):
            return _fail(str(cause), BAD_INPUT)
        if not _speaks_for_itself(cause):
            traceback.print_exc()
        return _fail(str(cause).strip().rpartition("\n")[2] or type(cause).__name__, FAILED)
    return DONE


def _speaks_for_itself(error: BaseException) -> bool:
    """Our own errors are written for users, and so are the system's. Any other is a bug, and needs its traceback."""
    return isinstance(error, OSError) or type(error).__module__.partition(".")[0] in ("lcm", "pipelines", "tune")


def _fail(message: str, status: int) -> int:
    print(printable_lines(f"lcm: {message}"), file=sys.stderr)
    return status
