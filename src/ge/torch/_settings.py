"""The options of the backend, checked."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from torch import fx

from ge import _options
from gecore.errors import GeError
from gecore.frontends.torch.segments import SegmentSource

# These go to `ge.compile` as they are.
_PASSED_ON = ("cache", "debug", "precision", "reuse_memory", "streams", "target")
_OWN = ("freeze", "strict", "threads")


@dataclass(frozen=True)
class Settings:
    freeze: bool = False
    strict: bool = False
    threads: int | None = None  # None: as many as PyTorch uses
    compile_options: Mapping[str, Any] = field(default_factory=dict)
    decompositions: Mapping[Any, Callable[..., Any]] = field(default_factory=dict)  # the user's own
    gears_go_together: bool = True  # whether the nth size of one axis comes only with the nth of the others
    run_eagerly: bool = False
    dump: Callable[[fx.GraphModule, Sequence[SegmentSource]], None] | None = None

    def with_options(self, options: object) -> Settings:
        """These settings, and on top of them the `options` of `torch.compile`."""
        if not isinstance(options, Mapping):
            raise GeError(f'options must be a dict such as {{"freeze": True}}, not {options!r}')
        known = sorted((*_OWN, *_PASSED_ON))
        for name in options:
            if name not in known:
                close = "".join(f" Did you mean '{each}'?" for each in difflib.get_close_matches(str(name), known, 1))
                raise GeError(f"the ge backend has no option {name!r}.{close} Its options are {', '.join(known)}")
        threads = options.get("threads", self.threads)
        if threads is not None and (type(threads) is not int or threads < 1):
            raise GeError(f"threads must be None or a whole number from 1, not {threads!r}")
        return replace(
            self,
            freeze=_options.read_switch("freeze", options.get("freeze", self.freeze)),
            strict=_options.read_switch("strict", options.get("strict", self.strict)),
            threads=threads,
            compile_options={**self.compile_options, **{name: options[name] for name in _PASSED_ON if name in options}},
        )
