"""The one exception that users' mistakes raise."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager


class GeError(RuntimeError):
    """A fault in a model, a file, an option or an input. The message names the cause and what to do."""

    def __init__(
        self,
        message: str,
        error_message: str | None = None,
        api_name: str | None = None,
        context: Mapping[str, object] | None = None,
    ) -> None:
        super().__init__(message)
        self.error_message = error_message
        self.api_name = api_name
        self.context = dict(context or {})


def nearest(name: str, known: Iterable[str], prefix: str = "") -> str:
    """The end of a message about an unknown name."""
    import difflib  # kept out of the time that loading takes

    folded = {each.lower(): each for each in known}
    found = difflib.get_close_matches(name.lower(), folded, 1, 0.5)
    return f": did you mean '{prefix}{folded[found[0]]}'?" if found else ""


def place_in_users_code(error: BaseException) -> str:
    """The end of a message: the last line that ran of the first file outside the engine, if there is one."""
    folder = os.path.dirname(__file__)
    ours = (folder + os.sep, os.path.join(os.path.dirname(folder), "ge", ""), contextmanager.__code__.co_filename)
    file, line, step = "", 0, error.__traceback__
    while step is not None:
        name = step.tb_frame.f_code.co_filename
        if name == file or not (file or name.startswith(ours)):
            file, line = name, step.tb_lineno
        step = step.tb_next
    return f" ({file}, line {line})" if file else ""


@contextmanager
def blaming_users_code(what: str) -> Iterator[None]:
    """Turn whatever a user's function raises into a GeError. `what` names the function, as in "its expansion"."""
    try:
        yield
    except GeError:
        raise
    except Exception as error:
        raise GeError(f"{what} raised {type(error).__name__}: {error}{place_in_users_code(error)}") from error
