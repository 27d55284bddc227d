"""Initialising the engine for sessions, with the options that hold for all of them."""

from __future__ import annotations

from collections.abc import Mapping

from ge import _extensions
from ge._ge_options import interpret
from ge.error import reported_as
from gecore.errors import GeError

__all__ = ["GeApi"]


class GeApi:
    _options: dict[str, str] | None = None

    @classmethod
    def ge_initialize(cls, config: Mapping[str, str]) -> int:
        """Returns 0. Until `ge_finalize`, a further call changes nothing."""
        if isinstance(config, Mapping) and not config:
            raise TypeError('config must not be empty: pass, say, {"ge.graphRunMode": "0"}')
        with reported_as("GEInitialize"):
            interpret(config)
            _extensions.initialise("sessions")
        if GeApi._options is None:
            GeApi._options = dict(config)
        return 0

    @classmethod
    def ge_finalize(cls) -> int:
        """Returns 0, even if there is nothing to finalise."""
        GeApi._options = None
        _extensions.finalise("sessions")
        return 0


def global_options() -> dict[str, str]:
    if GeApi._options is None:
        raise GeError("GE is not initialised: call GeApi.ge_initialize first")
    return GeApi._options
