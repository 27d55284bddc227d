"""Convolutions by Winograd's algorithm.

A unit of work is one block of patches and one panel of filters. The block's inputs are transformed once for each
thread that works on it; then come one matrix product for each place in the patch, and the transform back. A transform
takes one axis at a time, in place, so that each of its loops walks through a few runs of memory.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from gecore.backends.cpu.kernels.frame import Frame, pieces_for_threads
from gecore.backends.cpu.kernels.product import Product
from gecore.backends.cpu.kernels.scope import Scope, inside
from gecore.backends.cpu.kernels.tiling import Span, choose_tiling
from gecore.backends.cpu.language.vector import Emitter, Val
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Load, Matrices, Total
from gecore.planning.kernels import Axes, Contraction, Winograd, extent, flattened, volume
from gecore.planning.memory import typical
from gecore.planning.transforms import POINTS

F32 = DType.F32
# Each block streams all the weights, which costs too much with fewer patches than this.
_FEWEST_PATCHES, _MOST_PATCHES = 24, 60
_LINE = 16  # floats
_Reader = Callable[[Scope], Val]  # of one vector of channels, at one place of a patch


def write_winograd(frame: Frame, kernel: Winograd) -> None:
    """Write the kernel's code."""
    _Writer(frame, kernel).write()


def _axes(name: str, sizes: Sequence[Dim]) -> Axes:
    return tuple(Symbol.index(f"{name}{number}", size) for number, size in enumerate(sizes))


class _Writer:
    def __init__(self, frame: Frame, kernel: Winograd) -> None:
        self.frame, self.e, self.kernel, self.lanes = frame, frame.e, kernel, frame.target.lanes(F32)
        (places, depth, filters), transforms = kernel.weights.shape, kernel.transforms
        self.across = _axes("across", [x.patches(extent(axis)) for x, axis in zip(transforms, kernel.places)])
        self.segments = _axes("segment", [x.segments for x in transforms])
        self.points = _axes("point", [x.side for x in transforms])  # they number the places in a patch
        self.count = volume((kernel.image, *self.across))
        self.top, self.patch = Symbol.index("top", self.count), Symbol.index("patch", self.count)
        step = Symbol.index("step", depth)
        shape = Contraction(
            names=kernel.names,
            target=kernel.target,
            body=Total(F32),
            batch=(),
            rows=(self.patch,),
            column=kernel.column,
            depth=(step,),
            left=kernel.source,
            right=kernel.source,
        )
        tiling = choose_tiling(shape, frame.target, ())
        self.width, self.panel = tiling.width, Symbol.index("panel", -(-filters // tiling.width))
        self.block, self.lane = self.block_height(tiling.rows), Symbol.index("filter", self.width)
        inputs, outputs = self.spread(depth), self.spread(self.width)
        self.inputs, self.outputs = inputs(flattened((*self.segments, kernel.channel))), outputs(self.lane.dim)
        padded = np.pad(kernel.weights, [(0, 0), (0, 0), (0, -filters % self.width)])
        panels = padded.reshape(places, depth, -1, self.width).transpose(2, 0, 1, 3)
        batch = (self.panel, *self.points)
        right = Matrices(F32, dims=(flattened(batch),), array=panels)
        product = replace(shape, target=self.outputs, batch=batch, column=self.lane, left=inputs(step.dim), right=right)
        self.product = Product(frame, product, replace(tiling, block_rows=self.block))

    def block_height(self, tile_rows: int) -> int:
        (places, depth, _), cache = self.kernel.weights.shape, self.frame.target.l2_bytes
        fitting = cache // 2 // (places * (depth + self.width) * F32.size)
        most = _MOST_PATCHES if self.kernel.weights.nbytes > 8 * cache else fitting
        most = min(max(most, _FEWEST_PATCHES), _MOST_PATCHES)
        if not isinstance(self.count, int):
            return most // tile_rows * tile_rows
        blocks = 1 if self.count <= most else 2 * max(round(self.count / most / 2), 1)
        return -(-self.count // blocks)

    def spread(self, length: int) -> Callable[[Dim], Load]:
        """Scratch memory for [places, block, length], as a function from the last index to its element."""
        # Each place starts an odd number of cache lines after the last, or all would fall into one set.
        step = (-(-self.block * length // _LINE) | 1) * _LINE
        buffer = Buffer(Home.SCRATCH, F32, volume(self.points) * step)
        row = flattened(self.points) * step + (self.patch.dim - self.top.dim) * length
        return lambda last: Load(F32, dims=(row + last,), buffer=buffer)

    def write(self) -> None:
        e, frame, patches = self.e, self.frame, (self.kernel.image, *self.across)
        block = Symbol.index("block", symbolic.ceil_div(self.count, self.block))
        tiling, each = self.product.tiling, volume(self.points) * self.block * self.product.row_cycles
        pieces = pieces_for_threads(
            volume((block, self.panel)), self.block // _FEWEST_PATCHES, -(-self.block // tiling.rows)
        )
        piece = Symbol.index("piece", pieces)
        with e.loop(*frame.share(volume((block, piece, self.panel)), each)) as unit:
            scope = Scope(frame).unflattened((block, piece, self.panel), unit)
            top = scope.indices[block] * self.block
            span = tiling.cover(e, top, e.minimum(top + self.block, scope.index(self.count)))
            if pieces != 1:
                span = tiling.piece(e, span, scope.indices[piece], scope.index(pieces))
            scope = scope.at({self.top: span.top})
            with frame.unless_prepared(unit // scope.index(extent(self.panel))), e.loop(span.top, span.bottom) as patch:
                here = scope.at({self.patch: patch}).unflattened(patches, patch)
                with here.loops(self.segments) as segment:
                    self.transform_inputs(segment)
            with e.when(span.tiles > 0), scope.loops(self.points) as place:
                self.product.write(place, span, e.index(0))
            self.transform_outputs(scope, span)
            with e.loop(span.top, span.bottom) as patch:
                self.finish(scope.at({self.patch: patch}).unflattened(patches, patch))

    def transform_inputs(self, scope: Scope) -> None:
        """Of one segment of one patch. The first pass reads the source."""
        for number, point in enumerate(x for x in reversed(self.points) if extent(x) != 1):
            with scope.loops(tuple(other for other in self.points if other != point)) as line:
                places = [line.at({point: self.e.index(step)}) for step in range(typical(extent(point)))]
                readers = [partial(self.read_again, x) if number else self.source_reader(x) for x in places]
                line.vectors(self.kernel.channel, [self.lanes], partial(self.transform_line, places, readers))

    def source_reader(self, place: Scope) -> _Reader:
        e, kernel, indices, valid = self.e, self.kernel, {}, self.e.const(True, DType.BOOL)
        axes = zip(kernel.source_places, kernel.transforms, self.across, kernel.pads, self.segments, self.points)
        for axis, x, patch, pad, segment, point in axes:
            position = x.input(patch.dim, segment.dim, point.dim) - pad
            indices[axis], valid = place.index(position), valid & inside(place, position, extent(axis))
        source, zeros = kernel.source, self.frame.zeros(F32, max(typical(extent(kernel.channel)), self.lanes))
        assert isinstance(source, Load)
        if symbolic.stride_of(source.dims[0], kernel.channel) != 1:
            return lambda vector: vector.at(indices).load_if(valid, source, zeros)
        run = e.select(valid, place.at({**indices, kernel.channel: e.index(0)}).address(source), zeros)
        return lambda vector: e.load(run.at(vector.indices[kernel.channel], F32), F32, vector.lanes, vector.count)

    def read_again(self, place: Scope, vector: Scope) -> Val:
        return vector.at(place.indices).load(self.inputs)

    def transform_line(self, places: Sequence[Scope], readers: Sequence[_Reader], vector: Scope) -> None:
        for place, value in zip(places, _forward(self.e, [read(vector) for read in readers])):
            vector.at(place.indices).store(self.inputs, value)

    def transform_outputs(self, scope: Scope, span: Span) -> None:
        """Of a whole block, whose rows follow one another at each place."""
        e = self.e
        done: dict[Symbol, tuple[Val, Val]] = {}  # along these axes, only the first places are left
        for point, transform in zip(self.points, self.kernel.transforms):
            if transform.side == 1:
                continue
            with scope.loops(tuple(other for other in self.points if other != point), done) as line:
                first = {self.patch: span.top, self.lane: e.index(0)}
                runs = [line.at(first | {point: e.index(x)}).address(self.outputs) for x in range(transform.side)]
                with e.loop(0, (span.bottom - span.top) * self.width, self.lanes) as offset:
                    values = [e.load(run.at(offset, F32), F32, self.lanes) for run in runs]
                    for run, value in zip(runs, _backward(e, values, transform.tile)):
                        e.store(run.at(offset, F32), value)
            done[point] = e.index(0), e.index(transform.tile)

    def finish(self, scope: Scope) -> None:
        """The epilogue of one patch."""
        e, kernel, spans, outputs = self.e, self.kernel, {}, {}
        for axis, x, patch, point in zip(kernel.places, kernel.transforms, self.across, self.points):
            left = scope.index(extent(axis)) - scope.index(x.first_output(patch.dim))
            spans[point] = e.index(0), e.minimum((left + (x.dilation - 1)) // x.dilation, x.tile)
            outputs[axis] = x.first_output(patch.dim) + point.dim * x.dilation
        start = scope.indices[self.panel] * self.width
        columns = start, e.minimum(start + self.width, scope.index(extent(kernel.column)))
        with scope.loops(self.points, spans) as place:
            totals = place.at({self.lane: -start}).address(self.outputs)
            output = place.at({axis: place.index(at) for axis, at in outputs.items()})
            output.finish_columns(kernel, kernel.column, totals, columns, self.width)


def _combination(e: Emitter, factors: Sequence[float], values: Sequence[Val]) -> Val:
    """The sum of the products, in as few instructions as it takes."""
    (factor, total), *others = sorted(((f, v) for f, v in zip(factors, values) if f), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in others:
        total = total + value if factor == 1 else total - value if factor == -1 else e.fma(value, factor, total)
    return total


def _forward(e: Emitter, line: Sequence[Val]) -> list[Val]:
    """Each result weighs the inputs by the coefficients of the polynomial that is zero at all the other points."""

    def vanishing(points: Sequence[float]) -> list[float]:
        """The coefficients, in powers of x**2, of the polynomial with the roots plus and minus `points`."""
        return list(np.atleast_1d(np.poly([point * point for point in points]))[::-1])

    points = POINTS[len(line)]
    results = [_combination(e, vanishing(points), line[0::2])]
    for point in points:
        others = vanishing([other for other in points if other != point])
        even, odd = _combination(e, others, line[2::2]), _combination(e, others, line[1::2])
        results += [_combination(e, [1, sign * point], [even, odd]) for sign in (1, -1)]
    return [*results, _combination(e, vanishing(points), line[1::2])]


def _backward(e: Emitter, line: Sequence[Val], tile: int) -> list[Val]:
    """Output j weighs each point's value by the point to the power j."""
    pairs = list(zip(line[1:-1:2], line[2:-1:2]))
    halves = [[plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]]
    ends = [line[0], line[-1]]
    return [
        _combination(e, [j == 0, j == tile - 1, *(point**j for point in POINTS[len(line)])], [*ends, *halves[j % 2]])
        for j in range(tile)
    ]
