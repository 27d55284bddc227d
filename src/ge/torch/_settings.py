"""The options of the backend, checked."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gecore.errors import GeError

# These go to `ge.compile` as they are.
_PASSED_ON = ("cache", "debug", "precision", "reuse_memory", "streams", "target", "threads")
_OWN = ("freeze", "strict")

REPORTED: set[str] = set()  # the operators that a warning has named, since Dynamo was last reset


@dataclass(frozen=True)
class Settings:
    freeze: bool = False
    strict: bool = False
    compile_options: Mapping[str, Any] = field(default_factory=dict)
    decompositions: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)  # the user's own
    gears_go_together: bool = True  # whether the nth size of one axis comes only with the nth of the others
    run_eagerly: bool = False
    dump: tuple[Path, str] | None = None  # a folder, and the kind of file

    def with_options(self, options: object) -> Settings:
        """These settings, and on top of them the `options` of `torch.compile`."""
        if not isinstance(options, Mapping):
            raise GeError(f'options must be a dict such as {{"freeze": True}}, not {options!r}')
        known = sorted((*_OWN, *_PASSED_ON))
        for name in options:
            if name not in known:
                close = "".join(f" Did you mean '{each}'?" for each in difflib.get_close_matches(str(name), known, 1))
                raise GeError(f"the ge backend has no option {name!r}.{close} Its options are {', '.join(known)}")
            if name in _OWN and options[name] not in (False, True):
                raise GeError(f"{name} must be True or False, not {options[name]!r}")
        return replace(
            self,
            freeze=bool(options.get("freeze", self.freeze)),
            strict=bool(options.get("strict", self.strict)),
            compile_options={**self.compile_options, **{name: options[name] for name in _PASSED_ON if name in options}},
        )
