"""Converters of the operators that run in Python. Their strings are handles by now: see `frontends.onnx.strings`."""

from __future__ import annotations

from typing import Any

from gecore.frontends.onnx.registry import converts, same_name
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.graph import Value
from gecore.ops.onnx import host

# Of the nodes that stand in for a Cast to or from strings.
CASTS = "graph-engine"

same_name(host.ImageDecoder, host.RegexFullMatch, host.StringConcat, host.StringNormalizer, host.StringSplit)


@converts("FormatNumbers", domain=CASTS)
def _format_numbers(x: Value, like: Value | None = None, **attributes: Any) -> Value:
    return host.FormatNumbers(x)


@converts("ParseNumbers", domain=CASTS)
def _parse_numbers(x: Value, like: Value | None = None, *, to: int = 0, **attributes: Any) -> Value:
    return host.ParseNumbers(x, dtype=like.dtype if like else dtype_of(to))
