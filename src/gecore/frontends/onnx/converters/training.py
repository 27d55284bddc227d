"""Converters of the optimisers, whose nodes list any number of tensors, then their gradients, then their states."""

from __future__ import annotations

from typing import Any

from gecore.errors import GeError
from gecore.frontends.onnx.registry import converts
from gecore.ir.graph import Value
from gecore.ops.declaration import Operator
from gecore.ops.onnx.training import Adagrad, Adam, Momentum


def _declare(optimiser: Operator[..., Any]) -> None:
    roles = len(optimiser.ports) - 2

    @converts(optimiser.body.__name__, domain="ai.onnx.preview.training")
    def convert(rate: Value, step: Value, *tensors: Value, **attributes: Any) -> list[Value]:
        count, surplus = divmod(len(tensors), roles)
        if surplus:
            raise GeError(f"after R and T it needs {roles} inputs for each tensor, but has {len(tensors)}")
        results = [optimiser(rate, step, *tensors[place::count], **attributes) for place in range(count)]
        return [value for role in zip(*results) for value in role]


_declare(Adagrad)
_declare(Adam)
_declare(Momentum)
