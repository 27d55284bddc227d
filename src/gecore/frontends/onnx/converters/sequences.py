"""Converters of the operators on sequences and optionals."""

from __future__ import annotations

from collections.abc import Sequence

from onnx import GraphProto, TensorProto, TypeProto

from gecore.errors import GeError
from gecore.frontends.onnx.containers import (
    Item,
    Listed,
    Maybe,
    Packed,
    as_tensor,
    empty_optional,
    kind_of,
    merged,
    packed,
    sizes_of,
    width_of,
)
from gecore.frontends.onnx.converters.control import convert_body, loop
from gecore.frontends.onnx.converters.shapes import shape_of
from gecore.frontends.onnx.registry import Site, constant, converts
from gecore.frontends.onnx.tensors import dtype_of
from gecore.ir.graph import Value
from gecore.ops import slicing
from gecore.ops.arrays import axis_of
from gecore.ops.onnx import sequences as ops
from gecore.ops.shapes import Identity, Squeeze

# A split into more parts than this is packed, as a node for each part would make compiling slow.
_MOST_LISTED = 256


def _sequence(item: Item) -> Listed | Packed:
    if not isinstance(item, Listed | Packed):
        raise GeError(f"it needs a sequence, but is given {kind_of(item)}")
    return item


def _known_place(position: Value, length: int, last: int) -> int | None:
    """A position as a place from 0 to `last`, if it is known."""
    if position.constant is None or position.constant.size != 1 or not position.dtype.is_integer:
        return None
    place = int(position.constant.item())
    if not -length <= place <= last:
        raise GeError(f"position {place} is out of range for a sequence of length {length}")
    return place + length if place < 0 else place


@converts("Identity", takes_containers=True)
def _identity(x: Item) -> list[Item]:
    return [Identity(x) if isinstance(x, Value) else x]


@converts("SequenceEmpty")
def _empty(*, dtype: int = TensorProto.FLOAT) -> list[Item]:
    return [Listed(dtype_of(dtype), ())]


@converts("SequenceConstruct")
def _construct(*items: Value) -> list[Item]:
    if len({item.dtype for item in items}) > 1:
        raise GeError(f"the items must be of one type, but are {', '.join(str(item.dtype) for item in items)}")
    return [Listed(items[0].dtype, items)]


@converts("SequenceLength", takes_containers=True)
def _length(given: Item) -> Value:
    sequence = _sequence(given)
    if isinstance(sequence, Listed):
        return constant(len(sequence.items))
    return Squeeze(shape_of(sequence.shapes, end=1), axis=[0])


@converts("SequenceAt", takes_containers=True)
def _at(given: Item, position: Item) -> Value:
    sequence, position = _sequence(given), as_tensor(position, "the position")
    if isinstance(sequence, Listed):
        place = _known_place(position, len(sequence.items), len(sequence.items) - 1)
        if place is not None:
            return sequence.items[place]
    sequence = packed(sequence)
    return ops.SequenceAt(sequence.elements, sequence.shapes, position, sizes=sequence.sizes)


@converts("SequenceInsert", takes_containers=True)
def _insert(given: Item, item: Item, position: Item | None = None) -> list[Item]:
    sequence, item = _sequence(given), as_tensor(item, "the new item")
    position = None if position is None else as_tensor(position, "the position")
    if item.dtype is not sequence.dtype:
        raise GeError(f"a sequence of {sequence.dtype} cannot hold {item.type}")
    if isinstance(sequence, Listed):
        items = sequence.items
        place = len(items) if position is None else _known_place(position, len(items), len(items))
        if place is not None:
            return [Listed(item.dtype, (*items[:place], item, *items[place:]))]
    sequence = packed(sequence)
    kinds = merged([*sequence.kinds, sizes_of(item.shape)])
    tensors = ops.SequenceInsert(sequence.elements, sequence.shapes, item, position, width=width_of(kinds))
    return [Packed(*tensors, kinds)]


@converts("SequenceErase", takes_containers=True)
def _erase(given: Item, position: Item | None = None) -> list[Item]:
    sequence, position = _sequence(given), as_tensor(position or constant(-1), "the position")
    if isinstance(sequence, Listed):
        items = sequence.items
        if (place := _known_place(position, len(items), len(items) - 1)) is not None:
            return [Listed(sequence.dtype, (*items[:place], *items[place + 1 :]))]
    sequence = packed(sequence)
    return [Packed(*ops.SequenceErase(sequence.elements, sequence.shapes, position), sequence.kinds)]


@converts("ConcatFromSequence", takes_containers=True)
def _concat(given: Item, *, axis: int, new_axis: int) -> Value:
    sequence = _sequence(given)
    if isinstance(sequence, Packed):
        tensors = sequence.elements, sequence.shapes
        return ops.ConcatFromSequence(*tensors, sizes=sequence.sizes, axis=axis, new_axis=new_axis)
    if not (items := sequence.items):
        raise GeError("an empty sequence cannot be joined")
    if new_axis:
        return slicing.Pack(items, axis=axis, N=len(items))
    return slicing.ConcatD(items, concat_dim=axis, N=len(items))


def _listed_parts(x: Value, split: Value | None, axis: int, keepdims: bool) -> Sequence[Value] | None:
    """The parts of a split, if their number is known and small."""
    length = x.shape[axis]
    if split is None and not keepdims:
        if not isinstance(length, int) or not 0 < length <= _MOST_LISTED:
            return None
        return slicing.Unpack(x, num=length, axis=axis)
    if split is None or split.rank == 0:
        step = 1 if split is None else 0 if split.constant is None else int(split.constant)
        if not isinstance(length, int) or not 0 < length <= step * _MOST_LISTED:
            return None
        split = constant([min(step, length - start) for start in range(0, length, step)])
    count = split.type.size
    if not isinstance(count, int) or not 0 < count <= _MOST_LISTED:
        return None
    return slicing.SplitV(x, split, constant(axis), num_split=count)


@converts("SplitToSequence")
def _split(x: Value, split: Value | None = None, *, axis: int, keepdims: int) -> list[Item]:
    axis = axis_of(axis, x.rank)
    if (parts := _listed_parts(x, split, axis, bool(keepdims))) is not None:
        return [Listed(x.dtype, tuple(parts))]
    sizes, cut = sizes_of(x.shape), (-1,) if split is not None else (1,) if keepdims else ()
    kinds = frozenset([(*sizes[:axis], *cut, *sizes[axis + 1 :])])
    return [Packed(*ops.SplitToSequence(x, split, axis=axis, keepdims=keepdims), kinds)]


@converts("SequenceMap", takes_containers=True)
def _map(*inputs: Item, body: GraphProto, site: Site) -> Sequence[Item]:
    first = _sequence(inputs[0])
    if len({len(x.items) for x in inputs if isinstance(x, Listed)}) > 1:
        raise GeError("the sequences must have one length")

    def mapped(position: Value) -> list[Value]:
        arguments = [x if isinstance(x, Value) else _at(x, position) for x in inputs]
        return [as_tensor(y, "each output of the body") for y in convert_body(body, site, *arguments)]

    if isinstance(first, Listed) and first.items:
        rows = [mapped(constant(place)) for place in range(len(first.items))]
        return [Listed(column[0].dtype, column) for column in zip(*rows)]
    empty = [Listed(dtype_of(y.type.tensor_type.elem_type, f"the body's output '{y.name}'"), ()) for y in body.output]
    if isinstance(first, Listed):
        return empty

    def turn(position: Value, goes_on: Value, *results: Item) -> list[Item]:
        return [goes_on, *(_insert(result, y)[0] for result, y in zip(results, mapped(position), strict=True))]

    return loop(_length(first), None, empty, turn)


@converts("Optional", takes_containers=True)
def _optional(x: Item | None = None, *, type: TypeProto | None = None) -> list[Item]:
    return [x or empty_optional()]


@converts("OptionalHasElement", takes_containers=True)
def _has_element(x: Item | None = None) -> Value:
    return x.present if isinstance(x, Maybe) else constant(x is not None, bool)


@converts("OptionalGetElement", takes_containers=True)
def _get_element(x: Item) -> list[Item]:
    if not isinstance(x, Maybe):
        return [x]
    if x.content is None:
        raise GeError("the optional is empty")
    if isinstance(x.content, Value):
        return [ops.OptionalGetElement(x.present, x.content)]
    sequence = packed(x.content)
    return [Packed(sequence.elements, ops.OptionalGetElement(x.present, sequence.shapes), sequence.kinds)]
