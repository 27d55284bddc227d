"""Writing down the kernel of each root: its loops, and the expression for one element."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Node, Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.ir.types import Shape
from gecore.ops import primitives as p
from gecore.ops.bounds import is_below_its_maximum
from gecore.ops.declaration import Index, primitive_of
from gecore.ops.primitives.views import reshape_index
from gecore.planning.buffers import Order
from gecore.planning.elements import (
    Apply,
    BesideOne,
    Decay,
    Element,
    Literal,
    Lookup,
    Matrices,
    Padded,
    Position,
    Read,
    Total,
)
from gecore.planning.fusion import Fusion
from gecore.planning.kernels import Axes, Contraction, Nest, Sort, Stage, Window, Winograd
from gecore.planning.layout import moving_axes
from gecore.planning.options import PlanOptions
from gecore.planning.products import has_small_groups, is_depthwise, is_unpacked, weights_of, widens_on_load
from gecore.planning.transforms import Transforms, transformed_weights
from gecore.planning.winograd import choose_transforms


def lower(root: Value, fusion: Fusion, orders: Mapping[Value, Order], options: PlanOptions) -> list[Nest]:
    """The work that writes a root. Tensors are still read by name and index."""
    return _Lowering(root, fusion, orders).nests(options)


def _axes(index: Iterable[Dim]) -> Axes:
    """The loops behind an index that `_Lowering.index` made."""
    return tuple(symbol for dim in index if (symbol := symbolic.as_symbol(dim)))


def _broadcast(index: Index, shape: Shape) -> Index:
    return tuple(0 if size == 1 else i for i, size in zip(index, shape, strict=True))


def _with(index: Index, axes: Sequence[int], others: Iterable[Dim]) -> Index:
    replaced = dict(zip(axes, others, strict=True))
    return tuple(replaced.get(axis, i) for axis, i in enumerate(index))


def _uniform(array: Array) -> bool:
    return all(size == 1 or stride == 0 for size, stride in zip(array.shape, array.strides, strict=True))


def _kind_of(node: Node) -> type[Apply]:
    """Some functions take fewer steps where only a part of their range matters."""
    if node.op not in (p.exp.key, p.erf.key) or node.output.dtype is not DType.F32:
        return Apply
    if node.op == p.exp.key and is_below_its_maximum(node.operands[0]):
        return Decay
    terms = (
        reader.operands[1 - port].constant if reader.op == p.add.key else None for reader, port in node.output.uses
    )
    return (
        BesideOne
        if all(term is not None and _uniform(term) and list(term.flat[:1]) == [1] for term in terms)
        else Apply
    )


class _Lowering:
    def __init__(self, root: Value, fusion: Fusion, orders: Mapping[Value, Order]) -> None:
        assert root.producer is not None
        self.root, self.node = root, root.producer
        self.fusion, self.orders = fusion, orders
        self.anchor: Node | None = None
        self.views: tuple[Node, ...] = ()
        if root in fusion.anchors:
            self.anchor, self.views = fusion.anchors[root]
        self.names = {self.node.name: None}
        self.known: dict[tuple[Value, Index], Element] = {}
        self.anchor_index: Index = ()
        self.loops = 0

    def loop(self, size: Dim) -> Symbol:
        self.loops += 1
        return Symbol.index(f"i{self.loops}", size)

    def index(self, shape: Iterable[Dim]) -> Index:
        """A new loop for each axis, but for those of size 1."""
        return tuple(0 if size == 1 else self.loop(size).dim for size in shape)

    def nests(self, options: PlanOptions) -> list[Nest]:
        own = primitive_of(self.node)
        if own is p.scatter:
            return self.scatter()
        if own is p.scan or own is p.argsort:
            return [self.along_line()]
        if self.anchor is None or primitive_of(self.anchor) is p.reduce:
            return [self.stage()]
        if primitive_of(self.anchor) is p.matmul:
            return [self.matmul(self.anchor)]
        is_window = primitive_of(self.anchor) is p.window or is_depthwise(self.anchor)
        if is_window or (options.machine.windows_mix_channels and has_small_groups(self.anchor)):
            return [self.window(self.anchor)]
        x = self.anchor.operands[0]
        channels_last = moving_axes(self.orders[x], x.shape)[-1:] == (1,)
        transforms = choose_transforms(self.anchor, options) if options.winograd and channels_last else None
        return [self.by_patches(self.anchor, transforms) if transforms else self.convolution(self.anchor)]

    def element(self, value: Value, index: Index) -> Element:
        """The expression for one element of a value."""
        if (value, index) not in self.known:
            self.known[value, index] = self._element(value, index)
        return self.known[value, index]

    def _element(self, value: Value, index: Index) -> Element:
        node, array = value.producer, value.constant
        if array is not None and array.size and _uniform(array):
            return Literal(value.dtype, value=(array.view("u1") if value.dtype.is_coded else array).flat[0].item())
        if node is None or node.op == p.const.key or (value in self.fusion.roots and value is not self.root):
            return Read(value.dtype, dims=index, value=value)
        self.names[node.name] = None
        declaration = primitive_of(node)
        if node is self.anchor:
            self.anchor_index = index
            return Total(value.dtype)
        if declaration.source_index is not None:
            return self.element(node.operands[0], declaration.source_index(node, index))
        if declaration is p.copy:
            return self.element(node.operands[0], index)
        if declaration is p.iota:
            return Position(DType.I64, dims=index)
        if declaration is p.dims:
            return _table(node.attrs["value"], index, value.dtype)
        if declaration is p.gather:
            return self.lookup(node, node.operands[1:], index, None)
        operands = tuple(self.element(x, _broadcast(index, x.shape)) for x in node.operands)
        return _kind_of(node)(value.dtype, operands, op=declaration.name)

    def stored(self, value: Value, index: Index) -> Read:
        """An element of an operand that fusion keeps in memory, behind views at most."""
        while value not in self.fusion.roots and (node := value.producer) is not None:
            source_index = primitive_of(node).source_index
            if source_index is None and not widens_on_load(node):
                break
            value, index = node.operands[0], source_index(node, index) if source_index else index
        return Read(value.dtype, dims=index, value=value)

    def lookup(self, node: Node, indices: Sequence[Value], index: Index, written: Value | None) -> Lookup:
        """The element of a gather's table, or else of the `written` result of a scatter, that the indices choose."""
        x, axes = node.operands[0], node.attrs["axes"]
        symbols = tuple(self.loop(x.shape[axis]) for axis in axes)
        place = _broadcast(_with(index, axes, (symbol.dim for symbol in symbols)), x.shape)
        found = self.element(x, place) if written is None else Read(x.dtype, dims=place, value=written)
        choices = (self.element(tensor, _broadcast(index, tensor.shape)) for tensor in indices)
        return Lookup(x.dtype, (found, *choices), symbols=symbols, name=node.name)

    def common(self, index: Index, body: Element) -> dict[str, Any]:
        """The fields that every nest has. Call it last, when all names are known."""
        target = Read(self.root.dtype, dims=index, value=self.root)
        names = dict.fromkeys([*([self.anchor.name] if self.anchor else ()), *reversed(self.names)])
        return {"names": tuple(names), "target": target, "body": body}

    def in_layout(self, index: Index, value: Value) -> Axes:
        return _axes(index[axis] for axis in self.orders[value])

    def stage(self) -> Stage:
        index = self.index(self.root.shape)
        body, axes = self.element(self.root, index), self.in_layout(index, self.root)
        if self.anchor is None:
            return Stage(axes=axes, **self.common(index, body))
        x, over = self.anchor.operands[0], self.anchor.attrs["axes"]
        steps = self.index(x.shape[axis] for axis in over)
        term = self.element(x, _with(self.anchor_index, over, steps))
        reduced = self.in_layout(_with((0,) * x.rank, over, steps), x)
        in_columns = any(axis not in over for axis in moving_axes(self.orders[x], x.shape)[-1:])
        reducer, common = self.anchor.attrs["reducer"], self.common(index, body)
        return Stage(axes=axes, reduced=reduced, reducer=reducer, term=term, in_columns=in_columns, **common)

    def along_line(self) -> Nest:
        """A scan or a sort."""
        x, axis, attrs = self.node.operands[0], self.node.attrs["axis"], self.node.attrs
        line = self.loop(x.shape[axis])
        across = self.index(_with(x.shape, [axis], [1]))
        index, axes = _with(across, [axis], [line.dim]), self.in_layout(across, self.root)
        term = self.element(x, index)
        if primitive_of(self.node) is p.argsort:
            rank = self.loop(self.root.shape[axis])
            common = self.common(_with(across, [axis], [rank.dim]), term)
            return Sort(axes=axes, line=line, rank=rank, descending=attrs["descending"], **common)
        common = self.common(index, Total(x.dtype))
        return Stage(axes=axes, reduced=(line,), reducer=attrs["reducer"], term=term, running=True, **common)

    def scatter(self) -> list[Nest]:
        x, updates, *indices = self.node.operands
        everywhere, index = self.index(x.shape), self.index(updates.shape)
        start = Stage(
            axes=self.in_layout(everywhere, self.root), **self.common(everywhere, self.element(x, everywhere))
        )
        target, body = self.lookup(self.node, indices, index, self.root), self.element(updates, index)
        if (reducer := self.node.attrs["reducer"]) != "set":
            body = Apply(x.dtype, (target, body), op=reducer)
        return [start, Stage(names=tuple(self.names), target=target, body=body, axes=_axes(index), serial=True)]

    def epilogue(self, index: Index) -> dict[str, Any]:
        """The target and the body, given the index of the anchor's element."""
        for view in self.views:
            if primitive_of(view) is p.transpose:
                index = tuple(index[axis] for axis in view.attrs["perm"])
            else:
                index = reshape_index(index, view.operands[0].shape, view.output.shape)
        return self.common(index, self.element(self.root, index))

    def matmul(self, node: Node) -> Contraction:
        a, b = node.operands
        *leading, row = self.index(node.output.shape[:-1])
        column, depth = self.loop(b.shape[-1]), self.loop(a.shape[-1])
        left = self.stored(a, _broadcast((*leading, row, depth.dim), a.shape))
        own = _broadcast(tuple(leading), b.shape[:-2])  # the axes along which the right side changes
        right: Element
        if is_unpacked(b):
            right = self.element(b, (*own, depth.dim, column.dim))
        elif (weights := weights_of(b)) is None:
            right = self.stored(b, (*own, depth.dim, column.dim))
        else:
            which = reshape_index(own, b.shape[:-2], (symbolic.product(b.shape[:-2]),))
            right = Matrices(DType.of(weights.dtype), dims=which, array=weights)
        rows = tuple(axis for axis in _axes([*leading, row]) if axis not in _axes(own))
        rest = self.epilogue((*leading, row, column.dim))
        return Contraction(batch=_axes(own), rows=rows, column=column, depth=(depth,), left=left, right=right, **rest)

    def padded(self, node: Node, leading: Index, places: Index, taps: Index) -> Padded:
        """The input of a convolution or a window, under one tap of the window at `places`."""
        x, attrs = node.operands[0], node.attrs
        steps = zip(places, attrs["strides"], taps, attrs["dilations"], attrs["pads"], strict=True)
        spatial = tuple(place * stride + tap * dilation - pads[0] for place, stride, tap, dilation, pads in steps)
        stored = self.stored(x, (*leading, *spatial))
        return Padded(stored.dtype, (stored,), spatial, extents=x.shape[2:])

    def convolution(self, node: Node) -> Contraction:
        (x, w), groups = node.operands, node.attrs["groups"]
        filters = w.shape[0] // groups
        image, group, channel = self.index((x.shape[0], groups, w.shape[1]))
        places, taps = self.index(node.output.shape[2:]), self.index(w.shape[2:])
        column = self.loop(filters)
        produced = group * filters + column.dim
        left: Element = self.padded(node, (image, group * w.shape[1] + channel), places, taps)
        unpadded = all(pair == (0, 0) for pair in node.attrs["pads"])
        if unpadded:
            left = left.operands[0]
        # The sum walks the input as it lies in memory. Channels are `w`'s axis 1, as they are `x`'s.
        channels_first = unpadded and moving_axes(self.orders[x], x.shape)[-1:] != (1,)
        summed = range(1, w.rank) if channels_first else (*range(2, w.rank), 1)
        index = (produced, channel, *taps)
        right: Element
        if (weights := weights_of(w)) is None:
            right = self.stored(w, index)
        else:
            grouped = weights.reshape(groups, len(weights) // groups, *weights.shape[1:])
            array = grouped.transpose(0, *(axis + 1 for axis in summed), 1)
            right = Matrices(DType.of(weights.dtype), dims=(group,), array=array)
        depth, rest = _axes(index[axis] for axis in summed), self.epilogue((image, produced, *places))
        rows = _axes([image, *places])
        return Contraction(batch=_axes([group]), rows=rows, column=column, depth=depth, left=left, right=right, **rest)

    def by_patches(self, node: Node, transforms: Transforms) -> Winograd:
        x, w = node.operands
        assert w.constant is not None
        image, column, *places = map(self.loop, node.output.shape)
        channel, *source_places = map(self.loop, x.shape[1:])
        return Winograd(
            image=image,
            places=tuple(places),
            column=column,
            channel=channel,
            source_places=tuple(source_places),
            pads=tuple(before for before, _ in node.attrs["pads"]),
            source=self.stored(x, tuple(axis.dim for axis in (image, channel, *source_places))),
            transforms=transforms,
            window=w.constant[0, 0].size,
            weights=transformed_weights(w.constant, transforms),
            **self.epilogue(tuple(axis.dim for axis in (image, column, *places))),
        )

    def window(self, node: Node) -> Window:
        image, channel, *places = (self.loop(size) for size in node.output.shape)
        w = node.operands[1] if len(node.inputs) > 1 else None
        taps = tuple(map(self.loop, node.attrs["sizes"] if w is None else w.shape[2:]))
        here, tap = tuple(axis.dim for axis in places), tuple(axis.dim for axis in taps)
        source = self.padded(node, (image.dim, channel.dim), here, tap)
        member = None if w is None or w.shape[1] == 1 else self.loop(w.shape[1])
        weight = None if w is None else self.element(w, (channel.dim, member.dim if member else 0, *tap))
        return Window(
            rows=(image, *places[:-1]),
            width=places[-1],
            channel=channel,
            taps=taps,
            reducer=node.attrs.get("reducer", "add"),
            source=source,
            weight=weight,
            member=member,
            **self.epilogue((image.dim, channel.dim, *here)),
        )


def _table(sizes: Array, index: Index, dtype: DType) -> Element:
    """One of a few dimensions, chosen by an index."""
    (place,) = reshape_index(index, sizes.shape, (sizes.size,))

    def among(first: int, items: list[Dim]) -> Element:
        if len(items) <= 1:
            return Position(DType.I64, dims=tuple(items or [0]))
        half = len(items) // 2
        limits = Position(DType.I64, dims=(place,)), Position(DType.I64, dims=(first + half,))
        choices = among(first, items[:half]), among(first + half, items[half:])
        return Apply(DType.I64, (Apply(DType.BOOL, limits, op="lt"), *choices), op="select")

    flat = list(np.ravel(sizes))
    chosen = among(place, [flat[place]]) if isinstance(place, int) and flat else among(0, flat)
    return chosen if dtype is DType.I64 else Apply(dtype, (chosen,), op="cast")
