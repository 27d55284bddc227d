"""3x3 convolutions by Winograd's algorithm.

A unit of work is one block of squares and one panel of filters. The block's inputs are transformed once for each
thread that works on it; then come one matrix product for each place in the square, and the transform back.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gecore.backends.cpu.kernels.frame import Frame, pieces_for_threads
from gecore.backends.cpu.kernels.product import Product
from gecore.backends.cpu.kernels.scope import Scope, inside
from gecore.backends.cpu.kernels.tiling import choose_tiling
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Load, Matrices, Total
from gecore.planning.kernels import Contraction, Winograd, extent, volume
from gecore.planning.memory import typical
from gecore.planning.winograd import POINTS

F32 = DType.F32
# Each block streams all the weights, which costs too much with fewer squares than this.
_FEWEST_SQUARES, _MOST_SQUARES = 24, 60
_LINE = 16  # floats


def write_winograd(frame: Frame, kernel: Winograd) -> None:
    """Write the kernel's code."""
    _Writer(frame, kernel).write()


class _Writer:
    def __init__(self, frame: Frame, kernel: Winograd) -> None:
        self.frame, self.e, self.kernel = frame, frame.e, kernel
        self.side, self.lanes = kernel.tile + 2, frame.target.lanes(F32)
        places, channels, filters = kernel.weights.shape
        across = (
            Symbol.index(f"square{axis.name}", symbolic.ceil_div(extent(axis), kernel.tile)) for axis in kernel.places
        )
        self.squares = (kernel.image, *across)
        count = volume(self.squares)
        self.top, self.square = Symbol.index("top", count), Symbol.index("square", count)
        self.place = Symbol.index("place", places)
        shape = Contraction(
            names=kernel.names,
            target=kernel.target,
            body=Total(F32),
            batch=(),
            rows=(self.square,),
            column=kernel.column,
            depth=(kernel.channel,),
            left=kernel.source,
            right=kernel.source,
        )
        tiling = choose_tiling(shape, frame.target, ())
        self.width, self.panel = tiling.width, Symbol.index("panel", -(-filters // tiling.width))
        fitting = frame.target.l2_bytes // 2 // (places * (channels + tiling.width) * F32.size)
        most = (
            _MOST_SQUARES
            if kernel.weights.nbytes > 4 * frame.target.l2_bytes
            else min(max(fitting, _FEWEST_SQUARES), _MOST_SQUARES)
        )
        blocks = -(-max(typical(count), 1) // most)
        blocks += blocks % 2 if blocks > 1 else 0
        self.block = -(-count // blocks) if isinstance(count, int) else most // tiling.rows * tiling.rows
        self.lane = Symbol.index("filter", self.width)
        self.inputs, self.outputs = self.spread(kernel.channel, channels), self.spread(self.lane, self.width)
        padded = np.pad(kernel.weights, [(0, 0), (0, 0), (0, -filters % self.width)])
        panels = padded.reshape(places, channels, -1, self.width).transpose(2, 0, 1, 3)
        right = Matrices(F32, dims=(self.panel.dim * places + self.place.dim,), array=panels)
        product = replace(
            shape, target=self.outputs, batch=(self.panel, self.place), column=self.lane, left=self.inputs, right=right
        )
        self.product = Product(frame, product, replace(tiling, block_rows=self.block))

    def spread(self, last: Symbol, length: int) -> Load:
        """An element of scratch memory for [places, block, length]."""
        # Each place starts an odd number of cache lines after the last, or all would fall into one set.
        step = (-(-self.block * length // _LINE) | 1) * _LINE
        offset = self.place.dim * step + (self.square.dim - self.top.dim) * length + last.dim
        return Load(F32, dims=(offset,), buffer=Buffer(Home.SCRATCH, F32, extent(self.place) * step))

    def write(self) -> None:
        e, frame, count = self.e, self.frame, volume(self.squares)
        block = Symbol.index("block", symbolic.ceil_div(count, self.block))
        tiling, each = self.product.tiling, extent(self.place) * self.block * self.product.row_cycles
        pieces = pieces_for_threads(volume((block, self.panel)), self.block // (2 * tiling.rows))
        piece = Symbol.index("piece", pieces)
        with e.loop(*frame.share(volume((block, piece, self.panel)), each)) as unit:
            scope = Scope(frame).unflattened((block, piece, self.panel), unit)
            top = scope.indices[block] * self.block
            span = tiling.cover(e, top, e.minimum(top + self.block, scope.index(count)))
            if pieces != 1:
                span = tiling.piece(e, span, scope.indices[piece], scope.index(pieces))
            scope = scope.at({self.top: span.top})
            with (
                frame.unless_prepared(unit // scope.index(extent(self.panel))),
                e.loop(span.top, span.bottom) as square,
            ):
                self.transform_inputs(scope.at({self.square: square}).unflattened(self.squares, square))
            with e.when(span.tiles > 0), scope.loops((self.place,)) as place:
                self.product.write(place, span, e.index(0))
            with e.loop(span.top, span.bottom) as square:
                self.transform_outputs(scope.at({self.square: square}).unflattened(self.squares, square))

    def corner(self, scope: Scope) -> list[Val]:
        """The first output of the square at hand."""
        return [scope.indices[axis] * self.kernel.tile for axis in self.squares[1:]]

    def transform_inputs(self, scope: Scope) -> None:
        e, kernel = self.e, self.kernel
        source = kernel.source
        assert isinstance(source, Load)
        zeros: Ptr = e.stack(self.lanes * F32.size)
        e.store(zeros, e.const(0, F32, self.lanes))
        lines = []  # along each axis: the positions, and whether they lie in the input
        for first, pad, axis in zip(self.corner(scope), kernel.pads, kernel.source_places):
            positions = [first - scope.index(pad) + step for step in range(self.side)]
            lines.append([({axis: at}, inside(scope.at({axis: at}), axis.dim, extent(axis))) for at in positions])

        def write(vector: Scope) -> None:
            def row(y: dict[Symbol, Val], valid: Val) -> list[Val]:
                return [vector.at(y | x).load_if(valid & also, source, zeros) for x, also in lines[1]]

            rows = [_forward(e, row(*line), kernel.tile) for line in lines[0]]
            for x, column in enumerate(zip(*rows)):
                for y, value in enumerate(_forward(e, column, kernel.tile)):
                    vector.at({self.place: e.index(y * self.side + x)}).store(self.inputs, value)

        scope.vectors(kernel.channel, [self.lanes], write)

    def transform_outputs(self, scope: Scope) -> None:
        e, kernel, tile = self.e, self.kernel, self.kernel.tile
        results = e.stack(tile * tile * self.width * F32.size)
        with e.loop(0, self.width, self.lanes) as lane:
            vector = scope.along(self.lane, lane, self.lanes)

            def row(y: int) -> list[Val]:
                return [
                    vector.at({self.place: e.index(y * self.side + x)}).load(self.outputs) for x in range(self.side)
                ]

            rows = [_backward(e, row(y), tile) for y in range(self.side)]
            for x, column in enumerate(zip(*rows)):
                for y, value in enumerate(_backward(e, column, tile)):
                    e.store(results.at(lane + (y * tile + x) * self.width, F32), value)
        start = scope.indices[self.panel] * self.width
        span = start, e.minimum(start + self.width, scope.index(extent(kernel.column)))
        (top, left), (height, width) = self.corner(scope), (scope.index(extent(axis)) for axis in kernel.places)
        with e.loop(0, e.minimum(height - top, tile)) as dy, e.loop(0, e.minimum(width - left, tile)) as dx:
            totals = results.at((dy * tile + dx) * self.width - start, F32)
            scope.at(dict(zip(kernel.places, (top + dy, left + dx)))).finish_columns(
                kernel, kernel.column, totals, span, self.width
            )


def _combination(e: Emitter, factors: Sequence[float], values: Sequence[Val]) -> Val:
    """The sum of the products, in as few instructions as it takes."""
    (factor, total), *others = sorted(((f, v) for f, v in zip(factors, values) if f), key=lambda term: term[0] != 1)
    total = total if factor == 1 else total * factor
    for factor, value in others:
        total = total + value if factor == 1 else total - value if factor == -1 else e.fma(value, factor, total)
    return total


def _forward(e: Emitter, line: Sequence[Val], tile: int) -> list[Val]:
    """Each result weighs the inputs by the coefficients of the polynomial that is zero at all the other points."""

    def vanishing(points: Sequence[float]) -> list[float]:
        """The coefficients, in powers of x**2, of the polynomial with the roots plus and minus `points`."""
        return list(np.atleast_1d(np.poly([point * point for point in points]))[::-1])

    results = [_combination(e, vanishing(POINTS[tile]), line[0::2])]
    for point in POINTS[tile]:
        others = vanishing([other for other in POINTS[tile] if other != point])
        even, odd = _combination(e, others, line[2::2]), _combination(e, others, line[1::2])
        results += [_combination(e, [1, sign * point], [even, odd]) for sign in (1, -1)]
    return [*results, _combination(e, vanishing(POINTS[tile]), line[1::2])]


def _backward(e: Emitter, line: Sequence[Val], tile: int) -> list[Val]:
    """Output j weighs each point's value by the point to the power j."""
    pairs = list(zip(line[1:-1:2], line[2:-1:2]))
    halves = [[plus + minus for plus, minus in pairs], [plus - minus for plus, minus in pairs]]
    ends = [line[0], line[-1]]
    return [
        _combination(e, [j == 0, j == tile - 1, *(point**j for point in POINTS[tile])], [*ends, *halves[j % 2]])
        for j in range(tile)
    ]
