"""The compiler behind the C and C++ libraries, which start it as a process: native/compiler/helper.h is the other end.

It answers requests on the socket that is its standard input, and ends when that closes.
"""

from __future__ import annotations

import contextlib
import os
import select
import signal
import socket
import sys
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence

from ge._helper import offline
from ge._helper.frames import Frame, Frames, receive, send, text_of
from ge._helper.sessions import HelperSession
from gecore.errors import GeError


def serve() -> None:
    connection = socket.socket(fileno=os.dup(0))
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    _close_inherited_files(connection.fileno())
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # it is for the program to decide what Ctrl-C does
    threading.Thread(target=_exit_on_hangup, args=[connection], daemon=True).start()
    warnings.showwarning = lambda message, *where, **more: print(f"ge: warning: {message}", file=sys.stderr)

    session = HelperSession()
    verbs: dict[str, Callable[..., Frames]] = {
        each.__name__: each
        for each in (
            *(offline.check, offline.infer, offline.dump, offline.dump_to_file),
            *(offline.parse_file, offline.parse_bytes, offline.build),
            *(session.add_graph, session.remove_graph, session.compile_graph, session.run_graph),
            *(session.variables, session.close_session),
        )
    }
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            send(connection, _answer(verbs, receive(connection)))


def _answer(verbs: dict[str, Callable[..., Frames]], request: Sequence[Frame]) -> Frames:
    verb, folder, *arguments = request
    with contextlib.suppress(OSError):  # the program's folder may be gone
        os.chdir(text_of(folder))
    try:
        return [b"", *verbs[text_of(verb)](*arguments)]
    except GeError as error:
        message = str(error)
    except MemoryError:
        message = "there is not enough memory"
    except Exception as error:
        if sys.flags.dev_mode:
            traceback.print_exc()
        message = f"a bug in graph-engine: {type(error).__name__}: {error} (PYTHONDEVMODE=1 shows where)"
    return [message.encode(errors="backslashreplace") or b"the compiler has failed"]


def _close_inherited_files(kept: int) -> None:
    """Or else a pipe or a lock that the program closes would stay open here."""
    for number in map(int, os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else ()):
        with contextlib.suppress(OSError):
            if number > 2 and number != kept and os.get_inheritable(number):
                os.close(number)


def _exit_on_hangup(connection: socket.socket) -> None:
    """Even in the middle of a compilation, which nobody waits for any more."""
    poll = select.poll()
    poll.register(connection, select.POLLRDHUP)
    poll.poll()
    with contextlib.suppress(OSError, AttributeError):
        sys.stdout.flush()  # what a user's pass has printed
    os._exit(0)
