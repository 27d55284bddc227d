"""`atc`: its result lines and its exit status. Scripts look for both, so they are GE's."""

from __future__ import annotations

import io
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from ge.cli.display import plain
from ge.pyatc import _flags, _modes
from gecore.errors import GeError

_STARTED = "ATC start working now, please wait for a moment."
_SUCCEEDED = "ATC run success, welcome to the next use."
_FAILED = "ATC run failed, Please check the detail log, Try 'atc --help' for more information"
_FAILURE_STATUS = 255

# Messages give their advice in Python's terms.
_AS_FLAGS = {
    "pass its value in `constants=`": "make it a constant of the model",
    'as in input_shape="': 'as in --input_shape="',
}


def main(cmdline_argv0: str | None = None, args: Sequence[str] | None = None) -> NoReturn:
    """Runs atc and exits. Without `cmdline_argv0` and `args`, the arguments are the process's."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    print(_STARTED, flush=True)
    failure = _run(sys.argv[1:] if cmdline_argv0 is None and args is None else args or ())
    print("...", _SUCCEEDED if failure is None else f"{_FAILED}\n{_printable(failure)}", sep="\n", flush=True)
    sys.exit(0 if failure is None else _FAILURE_STATUS)


def _run(arguments: Sequence[str]) -> str | None:
    """Gives the coded message of a failure."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = lambda message, *where, **more: _tell(f"WARNING: {message}")
            flags = _flags.parse(arguments)
            if flags is None:
                print(_flags.usage())
            else:
                _modes.run(flags)
        return None
    except _flags.UsageError as error:
        _tell(f"ERROR: {error}")
        return f"E10001: {error}"
    except GeError as error:
        message = str(error)
        for advice, flag in _AS_FLAGS.items():
            message = message.replace(advice, flag)
        return f"E10001: {message}"
    except KeyboardInterrupt:
        reason = "interrupted"
    except MemoryError:
        reason = "out of memory"
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        reason = f"a bug in graph-engine: {type(error).__name__}: {error} (`python -X dev -m ge.pyatc` shows where)"
    return f"E19999: Inner Error!\n{reason}"


def _printable(message: str) -> str:
    return "\n".join(map(plain, message.split("\n")))


def _tell(message: str) -> None:
    print(_printable(message), file=sys.stderr)


if __name__ == "__main__":
    main()
