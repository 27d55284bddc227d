"""Converters of ONNX Runtime's own operators."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from gecore.errors import GeError
from gecore.frontends.onnx.registry import CONVERTERS, Converter, Site
from gecore.ir.graph import Value
from gecore.ops.declaration import Operator
from gecore.ops.microsoft import attention, layers, quantised, rotary


class _Unschemed(Converter):
    """onnx has no schemas of these operators, so a node's attributes are checked against the declaration."""

    def __init__(self, operator: Operator[..., Any]) -> None:
        super().__init__(operator)
        parameters = inspect.signature(operator.body).parameters
        self._kinds = {name: parameters[name].annotation for name in operator.attributes}

    def __call__(
        self, inputs: Sequence[Value | None], given: Mapping[str, Any], defaults: Mapping[str, Any], site: Site
    ) -> Sequence[Value]:
        for name, value in given.items():
            if name not in self._kinds:
                raise GeError(f"the attribute {name}={value!r} is not supported")
            is_ints = isinstance(value, tuple) and all(isinstance(item, int) for item in value)
            if (found := "Sequence[int]" if is_ints else type(value).__name__) != self._kinds[name]:
                raise GeError(f"the attribute '{name}' must be of type {self._kinds[name]}, not {found}")
        return super().__call__(inputs, given, defaults, site)


_OPERATORS: tuple[Operator[..., Any], ...] = (
    attention.Attention,
    attention.GroupQueryAttention,
    attention.MultiHeadAttention,
    layers.BiasGelu,
    layers.EmbedLayerNormalization,
    layers.FastGelu,
    layers.FusedMatMul,
    layers.Gelu,
    layers.QuickGelu,
    layers.SkipLayerNormalization,
    layers.SkipSimplifiedLayerNormalization,
    quantised.GatherBlockQuantized,
    quantised.MatMulNBits,
    rotary.RotaryEmbedding,
)
CONVERTERS.update({(layers.DOMAIN, operator.body.__name__): _Unschemed(operator) for operator in _OPERATORS})
# ONNX Runtime puts this one into the default domain.
CONVERTERS["", "SimplifiedLayerNormalization"] = _Unschemed(layers.SimplifiedLayerNormalization)
