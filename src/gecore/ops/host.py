"""Operators that run in Python: their expansion is a call of a host function (`gecore.runtime.host`).

@operator()
def Positives(x: Value) -> Value:
    return call_host("mine:positives", [x], [(x.dtype, [None])])[0]
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.ops import primitives as p
from gecore.ops.declaration import builder

# A size is known when the call starts, or else the function decides it: None, or a name for one that occurs twice.
ResultType = tuple[DType, Sequence[Dim | str | None]]


def call_host(
    function: str,
    operands: Sequence[Value],
    results: Sequence[ResultType],
    *,
    options: Mapping[str, object] | None = None,
    effects: bool = False,
    operator: str | None = None,
) -> list[Value]:
    """Have the model call `function(*operands, **options)` each time that it gets here.

    Calls with `effects` all happen, in the order in which they were added. Any other may be moved, and is dropped if
    nobody reads its results. `operator` is what the summary lists: by default, the function's name without its prefix.
    """
    decided: dict[object, Symbol] = {}

    def dim(size: Dim | str | None) -> Dim:
        if size is not None and not isinstance(size, str):
            return size
        key = len(decided) if size is None else size
        if key not in decided:
            decided[key] = builder().new_symbol()
        return decided[key].dim

    try:
        encoded = json.dumps(dict(options or {}), sort_keys=True)
    except (TypeError, ValueError) as error:
        raise GeError(
            f"a host function's options must be numbers, strings, or lists or dicts of them: {error}"
        ) from None
    shapes = [tuple(map(dim, shape)) for _, shape in results]
    outputs = p.host(
        operands,
        function=function,
        operator=operator or function.partition(":")[2] or function,
        dtypes=[dtype for dtype, _ in results],
        shapes=shapes,
        binds=list(decided.values()),
        options=encoded,
        effects=effects,
    )
    return list(outputs)
