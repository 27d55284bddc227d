"""A right side that is computed from packed weights, such as those of 4 bits, while the product runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.scope import Scope, register_dtype
from gecore.backends.cpu.kernels.tiling import Tiling
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.ir.symbolic import Dim
from gecore.planning.elements import Apply, Element, Load, symbols_in, walk
from gecore.planning.kernels import Axes, Contraction, extent, volume

# The last depth axis counts the numbers in a word. Up to this many are written out one by one.
_MOST_UNROLLED = 8


class UnpackedOnUse:
    """One block of one panel at a time: into scratch memory, or straight into the sums of a lone row."""

    bytes = 0  # no ready panels stream from the model's file

    def __init__(self, frame: Frame, kernel: Contraction, tiling: Tiling, block_depth: Dim) -> None:
        self.e, self.kernel, self.tiling, self.dtype = frame.e, kernel, tiling, kernel.right.dtype
        self.memory = frame.scratch(block_depth * volume(kernel.depth[1:]) * tiling.width * self.dtype.size)
        self.streamed = [x for x in walk([kernel.right]) if isinstance(x, Load) and kernel.column in symbols_in(x)]

    def block(self, scope: Scope, panel: Val, first: Val, stop: Val) -> Ptr:
        """The part of a panel for steps `first` to `stop` of the first depth axis."""
        e, lanes, next_step = self.e, self.tiling.lanes, self.e.variable(self.memory)

        def store(vectors: Sequence[Scope]) -> None:
            for number, vector in enumerate(vectors):
                e.store(next_step.get().at(number * lanes, self.dtype), e.splat(vector.value(self.kernel.right), lanes))
            next_step.set(next_step.get().at(self.tiling.width, self.dtype))

        turns = self._turns(scope)
        with e.loop(first, stop) as step:
            self._each_step(self._vectors(scope, panel, step), self.kernel.depth[1:], turns, store)
        return self.memory

    def row_sums(self, row: Scope, panel: Val) -> list[Val]:
        """The sums of one row with a panel. Each weight is used once, so unpacking it is nearly all the work.

        The sum of x * (c * q + z) * s is that of (x * c) * q, plus z times that of x, all times s. So scales and
        zero points are applied once for each step of the first depth axis, and c once for all the columns.
        """
        e, kernel, tiling, dtype = self.e, self.kernel, self.tiling, register_dtype(self.dtype)
        core, outer = _without_block_constants(kernel.right, kernel.depth[1:])
        shared = None
        if isinstance(core, Apply) and core.op == "mul" and kernel.column not in symbols_in(core.operands[1]):
            core, shared = core.operands
        zero = e.const(0, dtype, tiling.lanes)
        totals, turns = [e.variable(zero) for _ in range(tiling.vectors)], self._turns(row)
        with e.loop(0, row.index(extent(kernel.depth[0]))) as step:
            partials, left_sum = [e.variable(zero) for _ in totals], e.variable(zero)

            def add(vectors: Sequence[Scope]) -> None:
                factor = e.splat(e.convert(vectors[0].value(kernel.left), dtype), tiling.lanes)
                left_sum.set(left_sum.get() + factor)
                if shared is not None:
                    factor = factor * e.convert(vectors[0].value(shared), dtype)
                for partial, vector in zip(partials, vectors, strict=True):
                    partial.set(e.fma(factor, e.convert(vector.value(core), dtype), partial.get()))

            vectors = self._vectors(row, panel, step)
            self._each_step(vectors, kernel.depth[1:], turns, add)
            for total, partial, vector in zip(totals, partials, vectors, strict=True):
                result, weight = partial.get(), left_sum.get()
                for op, operand in outer:
                    constant = e.convert(vector.value(operand), dtype)
                    if op == "mul":
                        result, weight = result * constant, weight * constant
                    else:
                        result = e.fma(weight, constant if op == "add" else -constant, result)
                total.set(total.get() + result)
        return [total.get() for total in totals]

    def _turns(self, scope: Scope) -> list[Scope]:
        """The steps of a short last axis, with what depends on them alone: LLVM will not hoist loads past stores."""
        last, size = self.kernel.depth[-1], extent(self.kernel.depth[-1])
        count = size if len(self.kernel.depth) > 1 and isinstance(size, int) and size <= _MOST_UNROLLED else 0
        turns = [scope.at({last: self.e.index(turn)}) for turn in range(count)]
        for turn in turns:
            turn.hoist([self.kernel.right])
        return turns

    def _vectors(self, scope: Scope, panel: Val, step: Val) -> list[Scope]:
        """The places of a panel's vectors at one step of the first depth axis."""
        column, lanes, width = self.kernel.column, self.tiling.lanes, self.tiling.width
        here, columns = scope.at({self.kernel.depth[0]: step}), scope.index(extent(column))
        starts = (panel * width + offset for offset in range(0, width, lanes))
        return [here.along(column, x, lanes, None if extent(column) % width == 0 else columns - x) for x in starts]

    def _each_step(
        self, vectors: Sequence[Scope], axes: Axes, turns: Sequence[Scope], use: Callable[[Sequence[Scope]], None]
    ) -> None:
        """Loops over further depth axes, with each load as far out as it can be."""
        column = self.kernel.column
        for vector in vectors:
            waiting = [load for load in self.streamed if load not in vector.computed]
            vector.hoist([self.kernel.right])
            # What the next panel reads at the same step arrives from memory while this one is worked on.
            later = vector.at({column: vector.indices[column] + self.tiling.width})
            for load in waiting:
                if load in vector.computed:
                    self.e.prefetch(later.address(load), level=2)
        if not axes:
            use(vectors)
        elif len(axes) == 1 and turns:
            for turn in turns:
                use([replace(x.at(turn.indices), computed=x.computed | turn.computed) for x in vectors])
        else:
            with self.e.loop(0, vectors[0].index(extent(axes[0]))) as step:
                self._each_step([vector.at({axes[0]: step}) for vector in vectors], axes[1:], turns, use)


def _without_block_constants(weight: Element, inner: Axes) -> tuple[Element, list[tuple[str, Element]]]:
    """What is left of a weight without the factors and terms that these axes leave alone, and those, inmost first."""
    outer: list[tuple[str, Element]] = []
    while isinstance(weight, Apply) and weight.op in ("add", "sub", "mul"):
        if not symbols_in(weight.operands[1]).isdisjoint(inner):
            break
        outer.insert(0, (weight.op, weight.operands[1]))
        weight = weight.operands[0]
    return weight, outer
