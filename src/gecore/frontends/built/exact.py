"""Attributes and types, between a typed graph's terms and GE's.

GE's terms cannot say everything: floats have 32 bits, there are no symbols, and some element types have no name.
What they would lose is kept beside them in the text form, and counts for as long as nobody edits what stands for it.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Mapping
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.frontends.built.prototypes import Attribute, Kind, Prototype, as_float32
from gecore.ir import symbolic
from gecore.ir.built import UNKNOWN_SIZE, Descriptor, EmptyList, TensorData
from gecore.ir.dtypes import Array, DType
from gecore.ir.ge_enums import NUMPY_TYPES, DataType, numpy_type
from gecore.ir.graph import Graph, Node, Requirement
from gecore.ir.symbolic import Dim, Expr, Symbol
from gecore.ir.text import parse_attribute, show_attribute
from gecore.ir.types import TensorType
from gecore.ops.declaration import OPERATORS

# Attributes of nodes. Every operator that comes from a typed graph has the first, and is taken as it stands.
EXACT_ATTRIBUTES = "_exact_attributes"
SOURCE_NAME = "_source_name"  # where several nodes stand for one of the source model
DEFAULT = "_default"  # of an input that a caller may leave out
OPERAND_FROM_END = "_operand_from_end"  # of a subgraph's input that is typed like this operand of its node
IS_KNOWN = "_is_known"  # of such an input, if the operand's content is known inside too
OUTPUT_NAMES = "_output_names"  # of NetOutput
# Of descriptors.
EXACT_TYPE = "_exact_type"
TENSOR_NAME = "_tensor_name"
# Of graphs.
REQUIREMENTS = "_requirements"
FIRST_SERIAL = "_first_serial"  # from which on new symbols can be numbered

_DATA_TYPES = {dtype: data_type for data_type, dtype in NUMPY_TYPES.items()}


def descriptor_for(declared: TensorType, *, exactly: bool = False) -> Descriptor:
    """With `exactly`, `exact_type` gives the type back."""
    sizes = tuple(size if isinstance(size, int) else UNKNOWN_SIZE for size in declared.shape)
    data_type = _DATA_TYPES.get(declared.dtype.numpy, DataType.DT_UNDEFINED)
    descriptor = Descriptor(sizes, data_type=data_type, origin_shape=sizes)
    if exactly and (UNKNOWN_SIZE in sizes or data_type is DataType.DT_UNDEFINED):
        descriptor.attrs[EXACT_TYPE] = show_attribute(declared)
    return descriptor


def exact_type(descriptor: Descriptor) -> TensorType | None:
    """The type that a descriptor stands for, if it could not say all of it and has not been changed since."""
    declared = _parsed(descriptor.attrs, EXACT_TYPE)
    if not isinstance(declared, TensorType):
        return None
    plain = descriptor_for(declared)
    return declared if (plain.shape, plain.data_type) == (descriptor.shape, descriptor.data_type) else None


def tensor_for(array: Array) -> TensorData:
    """Shares the array's memory if that is dense."""
    descriptor = descriptor_for(TensorType(DType.of(array.dtype), array.shape), exactly=True)
    return TensorData(descriptor, np.ascontiguousarray(array).reshape(-1).view(np.uint8))


def array_of(tensor: TensorData) -> Array:
    declared = exact_type(tensor.descriptor)
    if declared is None or tensor.data.size != declared.size * declared.dtype.size:
        return tensor.array
    return tensor.data.view(declared.dtype.numpy).reshape(tensor.descriptor.shape)


def source_name(node: Node) -> str:
    """What messages and profiles call a node as built."""
    return str(node.attrs.get(SOURCE_NAME, node.name))


def built_attributes(node: Node, prototype: Prototype) -> dict[str, Any]:
    """The attributes of a typed node, but for its subgraphs, as a node as built holds them. Defaults are filled in."""
    declared, attrs, exact = {each.name: each for each in prototype.attributes}, {}, []
    subgraphs = {each.name for each in prototype.subgraphs}
    operator = OPERATORS[node.op]
    for name, value in operator.complete(node.attrs).items():
        if name in subgraphs or (value is None and operator.attributes[name] is None):
            continue
        if (held := _held(value, declared.get(name))) is not None:
            attrs[name] = held
        if held is None or not (isinstance(held, TensorData) or _reads_back(held, declared.get(name), value)):
            exact.append((name, value))
    return attrs | {EXACT_ATTRIBUTES: show_attribute(tuple(exact)) if exact else ""}


def typed_attributes(node: Node, prototype: Prototype, sizes: Mapping[Symbol, Dim]) -> dict[str, Any]:
    """The attributes of a node as built, but for its subgraphs, as its operator takes them.

    `sizes` says what the symbols of the inputs have become.
    """
    declared = {each.name: each for each in prototype.attributes}
    subgraphs = {each.name for each in prototype.subgraphs}
    exact, attrs = dict(_rows(node.attrs, EXACT_ATTRIBUTES, 2)), {}
    for name in OPERATORS[node.op].attributes:
        if name in exact and repr(_held(exact[name], declared.get(name))) == repr(node.attrs.get(name)):
            attrs[name] = resized(exact[name], sizes)
        elif name in node.attrs and name not in subgraphs:
            attrs[name] = _typed(node.attrs[name], declared.get(name))
    return attrs


def write_requirements(typed: Graph, built: Graph) -> None:
    if typed.requirements:
        rows = tuple((each.left, each.relation, each.right, each.reason) for each in typed.requirements.values())
        built.notes.attrs[REQUIREMENTS] = show_attribute(rows)


def read_requirements(built: Graph, sizes: Mapping[Symbol, Dim]) -> list[Requirement]:
    rows = _rows(built.notes.attrs, REQUIREMENTS, 4)
    if not all(
        isinstance(a, int | Expr) and r in ("==", "!=", "<=") and isinstance(b, int | Expr) for a, r, b, _ in rows
    ):
        raise GeError(f"the attribute '{REQUIREMENTS}' is damaged")
    return [Requirement(resized(a, sizes), relation, resized(b, sizes), str(why)) for a, relation, b, why in rows]


def resized(item: Any, sizes: Mapping[Symbol, Dim]) -> Any:
    """An attribute or a type with these symbols replaced."""
    if isinstance(item, tuple):
        return tuple(resized(each, sizes) for each in item)
    if isinstance(item, TensorType):
        return TensorType(item.dtype, resized(item.shape, sizes))
    if isinstance(item, np.ndarray) and item.dtype == object:
        return np.array([resized(each, sizes) for each in item.flat], object).reshape(item.shape)
    return symbolic.substitute(item, sizes) if isinstance(item, Expr) else item


def _held(value: Any, declared: Attribute | None) -> Any:
    """The nearest that GE has to a value; None if it has nothing like it."""
    if declared is not None and declared.kind is Kind.BOOL and not declared.depth and isinstance(value, int):
        return bool(value)
    with contextlib.suppress(TypeError, ValueError, KeyError):
        return _plain(value) if declared is None else declared.stored(_plain(value))
    return None


def _plain(value: Any) -> Any:
    if isinstance(value, tuple):
        items = tuple(map(_plain, value))
        nested = any(isinstance(row, tuple) and any(type(item) is not int for item in row) for row in items)
        if nested or len({isinstance(item, tuple) or type(item) for item in items}) > 1:
            raise TypeError
        return items or EmptyList.of("int")
    if isinstance(value, DType):
        return _DATA_TYPES[value.numpy]
    if isinstance(value, np.ndarray) and value.dtype != object:
        return tensor_for(value)
    if isinstance(value, float):
        return as_float32(value)
    if isinstance(value, str | bytes) or (isinstance(value, int) and -(2**63) <= value < 2**63):
        return value
    raise TypeError


def _reads_back(held: Any, declared: Attribute | None, value: Any) -> bool:
    return repr(_typed(held, declared)) == repr(value)


def _typed(value: object, declared: Attribute | None) -> Any:
    def convert(item: Any) -> Any:
        if isinstance(item, tuple):
            return tuple(map(convert, item))
        if isinstance(item, DataType) or (declared is not None and declared.kind is Kind.TYPE):
            return DType.of(numpy_type(DataType(item)))
        if isinstance(item, float):
            return float(str(np.float32(item)))  # the 0.1 that was meant, which matters beside float64
        return array_of(item) if isinstance(item, TensorData) else item

    try:
        return convert(value if declared is None else declared.stored(value))
    except TypeError as error:
        raise GeError(str(error)) from None


def _rows(attrs: Mapping[str, Any], key: str, width: int) -> tuple[Any, ...]:
    rows = _parsed(attrs, key)
    if rows is None:
        return ()
    if not isinstance(rows, tuple) or not all(isinstance(row, tuple) and len(row) == width for row in rows):
        raise GeError(f"the attribute '{key}' is damaged")
    return rows


def _parsed(attrs: Mapping[str, Any], key: str) -> Any:
    try:
        return _parse(text) if isinstance(text := attrs.get(key), str) and text else None
    except GeError as error:
        raise GeError(f"the attribute '{key}' is damaged: {error}") from None


_parse = functools.lru_cache(maxsize=256)(parse_attribute)  # the layers of a model repeat their attributes
