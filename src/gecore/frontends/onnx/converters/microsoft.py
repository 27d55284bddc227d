"""Converters of ONNX Runtime's own operators."""

from __future__ import annotations

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from gecore.errors import GeError
from gecore.frontends.onnx.containers import Item
from gecore.frontends.onnx.registry import CONVERTERS, Converter, Site
from gecore.ops.declaration import Operator
from gecore.ops.microsoft import attention, integers, layers, quantised, rotary


def _kind_of(value: object) -> str:
    """An attribute's type, as a declaration would write it."""
    return f"Sequence[{_kind_of(value[0])}]" if isinstance(value, tuple) and value else type(value).__name__


class _Unschemed(Converter):
    """onnx has no schemas of these operators, so a node's attributes are checked against the declaration."""

    def __init__(self, operator: Operator[..., Any]) -> None:
        super().__init__(operator)
        parameters = inspect.signature(operator.body).parameters
        self._kinds = {name: parameters[name].annotation.removesuffix(" | None") for name in operator.attributes}

    def __call__(
        self, inputs: Sequence[Item | None], given: Mapping[str, Any], defaults: Mapping[str, Any], site: Site
    ) -> Sequence[Item]:
        for name, value in given.items():
            if name not in self._kinds:
                raise GeError(f"the attribute {name}={value!r} is not supported")
            is_empty_list = value == () and self._kinds[name].startswith("Sequence")
            if not is_empty_list and (found := _kind_of(value)) != self._kinds[name]:
                raise GeError(f"the attribute '{name}' must be of type {self._kinds[name]}, not {found}")
        return super().__call__(inputs, given, defaults, site)


_OPERATORS: tuple[Operator[..., Any], ...] = (
    attention.Attention,
    attention.GroupQueryAttention,
    attention.MultiHeadAttention,
    integers.DynamicQuantizeLSTM,
    integers.DynamicQuantizeMatMul,
    integers.MatMulIntegerToFloat,
    integers.QAttention,
    integers.QEmbedLayerNormalization,
    layers.BiasGelu,
    layers.EmbedLayerNormalization,
    layers.FastGelu,
    layers.FusedConv,
    layers.FusedGemm,
    layers.FusedMatMul,
    layers.Gelu,
    layers.QuickGelu,
    layers.SkipLayerNormalization,
    layers.SkipSimplifiedLayerNormalization,
    quantised.GatherBlockQuantized,
    quantised.MatMulBnb4,
    quantised.MatMulNBits,
    rotary.RotaryEmbedding,
)
CONVERTERS.update({(layers.DOMAIN, operator.body.__name__): _Unschemed(operator) for operator in _OPERATORS})
# ONNX Runtime puts this one into the default domain.
CONVERTERS["", "SimplifiedLayerNormalization"] = _Unschemed(layers.SimplifiedLayerNormalization)
