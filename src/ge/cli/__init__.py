"""The `ge` command. Every failure ends here, as one message and an exit status."""

from __future__ import annotations

import io
import os
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence

from ge.cli.arguments import UsageError, parse_arguments
from ge.cli.display import plain
from ge.cli.inspecting import FailedCheck
from gecore.errors import GeError

# Messages give their advice in Python's terms.
_AS_FLAGS = {
    "in `constants=`": "with --constant NAME=FILE.npy",
    'as in input_shape="': 'as in --input-shape="',
}


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command, and returns the exit status: 1 for a failure, 2 for bad usage."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *where, **more: _tell(f"warning: {message}")
            arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
            _run(arguments)
        return 0
    except UsageError as error:
        _tell(f"error: {error}")
        return 2
    except GeError as error:
        message = str(error)
        for advice, flag in _AS_FLAGS.items():
            message = message.replace(advice, flag)
    except KeyboardInterrupt:
        message = "interrupted"
    except MemoryError:
        message = "out of memory"
    except Exception as error:
        if sys.flags.dev_mode:
            raise
        message = f"a bug in graph-engine: {type(error).__name__}: {error} (`python -X dev -m ge` shows where)"
    _tell(f"error: {message}")
    return 1


def _run(arguments: Namespace) -> None:
    try:
        _write(arguments.command(arguments))
    except FailedCheck as failure:
        _write(failure.report)
        raise


def _write(text: str) -> None:
    try:
        print(text, flush=True)
    except OSError as error:
        # Python flushes again at exit, and would report the same fault with a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise GeError(f"cannot write to standard output: {error.strerror}") from None


def _tell(message: str) -> None:
    print("ge:", "\n".join(map(plain, message.split("\n"))), file=sys.stderr)
