"""The exception of the session, global and offline-compile APIs."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

from gecore.errors import GeError

__all__ = ["GeError", "get_ge_error_msg", "raise_ge_error"]

_pending = threading.local()


def get_ge_error_msg() -> str:
    """Why this thread's last call of those APIs failed, or "" if it did not."""
    return str(getattr(_pending, "text", ""))


def raise_ge_error(api_name: str, status: int | None = None, **context: object) -> NoReturn:
    """Raises GeError with the pending text. `status` is ignored."""
    text = get_ge_error_msg()
    parts = (f"{api_name} failed", ", ".join(f"{key}={value}" for key, value in context.items()), text)
    raise GeError("; ".join(filter(None, parts)), text, api_name, context) from None


@contextmanager
def reported_as(api_name: str, **context: object) -> Iterator[None]:
    """Turns a GeError of the engine into one of this API."""
    _pending.text = ""
    try:
        yield
    except (GeError, MemoryError) as error:
        _pending.text = str(error) if isinstance(error, GeError) else "there is not enough memory"
        raise_ge_error(api_name, None, **context)
