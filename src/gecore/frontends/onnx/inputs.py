"""The types of a model's inputs: what the file declares, and what the caller gives instead."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping, Sequence

import numpy as np
import onnx

from gecore.errors import GeError
from gecore.frontends.onnx.files import Model
from gecore.frontends.onnx.ordering import initializers_of
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.dtypes import Array, DType
from gecore.ir.symbolic import DIM_LIMIT, Dim, Symbol, as_symbol
from gecore.ir.types import Shape

# Old exporters list every weight as an input. Those above this many elements stay constants, so that they are packed.
DEFAULT_LIMIT = 1024

# A size, the name of a symbolic one, or None for one without a name.
DeclaredShape = tuple[int | str | None, ...]
GivenShapes = Mapping[str, Sequence[Dim | None]]

# Exporters write these for any unknown size, so two of them need not be equal.
_PLACEHOLDERS = ("", "?", "-1", "None")


def declared_inputs(model: Model) -> dict[str, DeclaredShape | None]:
    """The inputs that a caller must feed, in order, each with its declared shape; None if even the rank is open."""
    stored = initializers_of(model.proto.graph)
    return {value.name: declared_shape(value) for value in model.proto.graph.input if value.name not in stored}


def overridable_inputs(model: Model) -> list[str]:
    """The inputs whose initializer is only a default."""
    stored = initializers_of(model.proto.graph)
    names = [value.name for value in model.proto.graph.input if value.name in stored and model.proto.ir_version >= 4]
    return [name for name in names if math.prod(stored[name].dims) <= DEFAULT_LIMIT]


def declared_dtype(value: onnx.ValueInfoProto) -> DType:
    """An input's element type."""
    kind = value.type.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        raise GeError(
            f"the input '{value.name}' is of the kind {kind.removesuffix('_type')}, but compiled code takes only "
            "tensors: run the model through ge.onnx_backend, or give it tensor inputs in that one's place"
        )
    if kind != "tensor_type":
        found = f"is of the kind {kind.removesuffix('_type')}" if kind else "has no type"
        raise GeError(f"the input '{value.name}' {found}, but only tensors are supported")
    return dtype_of(value.type.tensor_type.elem_type, f"the input '{value.name}'")


def declared_shape(value: onnx.ValueInfoProto) -> DeclaredShape | None:
    """An input's shape, as the file has it."""

    def size(dim: onnx.TensorShapeProto.Dimension) -> int | str | None:
        if dim.HasField("dim_value"):
            return dim.dim_value if dim.dim_value >= 0 else None
        return None if dim.dim_param in _PLACEHOLDERS else str(dim.dim_param)

    tensor = value.type.tensor_type
    return tuple(map(size, tensor.shape.dim)) if tensor.HasField("shape") else None


def check_names(given: Iterable[str], inputs: Mapping[str, object], shown: Iterable[str], option: str) -> None:
    """Refuse an option that names something other than an input."""
    for name in given:
        if name not in inputs:
            raise GeError(f"{option} names '{name}', but the model's inputs are {', '.join(map(repr, shown))}")


def constant_for(value: onnx.ValueInfoProto, given: object) -> Array:
    """The caller's constant for an input."""
    return fitted_constant(given, declared_dtype(value), value.name)


def fitted_constant(given: object, dtype: DType, name: str) -> Array:
    """A private copy of the caller's constant, in the input's type. Floats may round, but nothing else may change."""
    array = np.asarray(given)
    if array.dtype.kind in "biuf" or array.dtype == dtype.numpy:
        with np.errstate(all="ignore"):
            converted = array.astype(dtype.numpy)
        if dtype.is_float or np.array_equal(converted, array):
            return converted
    raise GeError(f"the constant for '{name}' is {array.dtype}, and does not fit the input's type, {dtype}")


def _check_given(name: str, declared: DeclaredShape | None, given: Sequence[Dim | None], overrides: bool) -> None:
    def show(shape: Iterable[object]) -> str:
        return f"[{', '.join('?' if size is None else str(size) for size in shape)}]"

    problem = f"the shape {show(given)} does not fit the input '{name}'"
    for size in given:
        if size is not None and not (0 <= size <= DIM_LIMIT if isinstance(size, int) else as_symbol(size)):
            raise GeError(f"{problem}: {size} is neither a symbol nor a size from 0 to {DIM_LIMIT}")
    if declared is None:
        return
    problem += f", which the model declares as {show(declared)}"
    if len(declared) != len(given):
        raise GeError(f"{problem}: its rank is {len(declared)}")
    for axis, (old, new) in enumerate(zip(declared, given, strict=True)):
        if isinstance(old, int) and new is not None and new != old and not overrides:
            raise GeError(f"{problem}: axis {axis} is fixed at {old}")


def _one_symbol(name: str, symbols: Sequence[Symbol]) -> Dim:
    lo, hi = max(symbol.lo for symbol in symbols), min(symbol.hi for symbol in symbols)
    if lo > hi:
        raise GeError(f"the ranges given for the dimension '{name}' have no size in common")
    return Symbol(symbols[0].name, lo, hi).dim


def resolve_shapes(
    declared: Mapping[str, DeclaredShape | None], given: GivenShapes, overridden: Container[str] = ()
) -> dict[str, Shape]:
    """Each input's shape, of sizes and bare symbols.

    What is given for a named dimension also holds wherever else that name is left open. Symbols given for
    one name become one symbol, in the range that they share. Only for the inputs in `overridden` may a given size
    replace a fixed one.
    """
    offers: dict[str, list[Dim]] = {}
    for name, shape in given.items():
        _check_given(name, declared[name], shape, name in overridden)
        for old, new in zip(declared[name] or (), shape, strict=False):
            if isinstance(old, str) and new is not None:
                offers.setdefault(old, []).append(new)
    ranges = {name: [s for s in map(as_symbol, sizes) if s] for name, sizes in offers.items()}
    taken = {size for shape in declared.values() for size in shape or () if isinstance(size, str)}
    taken |= {s.name for shape in given.values() for size in shape if size is not None and (s := as_symbol(size))}

    def resolve(owner: str, axis: int, old: int | str | None, new: Dim | None) -> Dim:
        if isinstance(new, int):
            return new
        if isinstance(old, str):
            return _one_symbol(old, ranges[old]) if ranges.get(old) else offers.get(old, [Symbol(old).dim])[0]
        if new is not None:
            return new
        if old is not None:
            return old
        fresh = f"{owner}_{axis}"
        while fresh in taken:
            fresh += "_"
        taken.add(fresh)
        return Symbol(fresh).dim

    shapes = {}
    for name, olds in declared.items():
        if olds is None and name not in given:
            raise GeError(
                f"the model does not say how many axes the input '{name}' has: give its shape, "
                f'as in input_shape="{name}:1,3,-1,-1"'
            )
        news = given[name] if name in given else [None] * len(olds or ())
        pairs = zip([None] * len(news) if olds is None else olds, news, strict=True)
        shapes[name] = tuple(resolve(name, axis, old, new) for axis, (old, new) in enumerate(pairs))
    return shapes
