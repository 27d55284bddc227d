"""`ge.profile`, `ge.verify` and `ge.report`: their arguments, and the model and the inputs that they work on."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import ge
from ge._files import is_compiled
from ge.cli.random_inputs import random_inputs
from gecore.errors import GeError
from gecore.inspection import profile as profiling
from gecore.inspection.profile import Profile
from gecore.runtime.feeds import by_name
from gecore.runtime.image import MAGIC
from gecore.runtime.model import Model

if TYPE_CHECKING:
    from gecore.runtime.model import Feeds

__all__ = ["Profile", "profile"]


def profile(model: object, feeds: Feeds | None = None, *, seconds: float = 1.0, **options: Any) -> Profile:
    """Times each kernel of a model, and holds it against this machine's measured limits.

    Args:
        model: a `ge.Model`, an .om, or anything that `ge.compile` takes. A model with state goes on from its state.
        feeds: as for `Model.run`. By default they are random.
        seconds: how long to keep running. Measuring the limits takes up to a second more.
        options: for `ge.compile`.
    """
    if not isinstance(seconds, Real) or not 0 <= seconds < math.inf:
        raise GeError(f"seconds must be a number from 0, not {seconds!r}")
    compiled = _already_compiled(model, options) or ge.compile(model, **options)  # type: ignore[arg-type]
    given = _feeds(compiled, feeds)
    return profiling.profile(compiled._native, compiled.info, lambda: compiled.run(given), seconds)


def _already_compiled(model: object, options: Mapping[str, Any]) -> Model | None:
    """The model, if it is a `Model` or an .om."""
    if isinstance(model, str | os.PathLike):
        if "\0" in os.fsdecode(model) or not is_compiled(os.fsdecode(model)):
            return None
    elif isinstance(model, bytes | bytearray | memoryview):
        if bytes(model[: len(MAGIC)]) != MAGIC:
            return None
    elif not isinstance(model, Model):
        return None
    if options:
        raise GeError(f"the model is already compiled, so {', '.join(options)} cannot change it: give its source")
    return model if isinstance(model, Model) else ge.load(model)


def _feeds(model: Model, feeds: Feeds | None) -> Mapping[str, Any]:
    return random_inputs(model.inputs, None, 0) if feeds is None else dict(by_name(feeds, model.inputs))
