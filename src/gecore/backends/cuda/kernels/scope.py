"""Code for scalar expressions and integer expressions, one tile of elements at a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from gecore.backends.cpu.kernels.scope import in_loop, split_offset
from gecore.backends.cuda.kernels import elementwise
from gecore.backends.cuda.kernels.program import (
    COLUMNS,
    PROGRAM_NUMBER,
    ROWS,
    Program,
    Report,
    Val,
    index_type,
    type_name,
)
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Atom, Compound, Dim, Symbol
from gecore.ops import primitives as p
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Apply, Element, Literal, Load, Lookup, Padded, Position, Total
from gecore.planning.kernels import Axes, extent, volume


def power_of_two(size: Dim) -> int:
    """The least one that holds a size at its largest."""
    return 1 << max(symbolic.bounds(size)[1] - 1, 0).bit_length()


@dataclass(frozen=True)
class Scope:
    """A place inside a kernel's loops, where each axis of the tile stands for some of them.

    A kernel that finishes whole rows numbers them by `row`. What it stores of a row that fits one tile is `kept` in
    registers for the later stages, and goes to a scratch buffer only if some stage reads it in another order.
    """

    program: Program
    indices: Mapping[Symbol, Val] = field(default_factory=dict)
    shape: tuple[int, int] = (1, 1)
    masks: Mapping[int, Val] = field(default_factory=dict)  # for an axis of the tile: which of its lanes exist
    row: Symbol | None = None
    row_axes: Axes = ()
    across: Mapping[Symbol, Dim] = field(default_factory=dict)  # the loops that lie whole along the columns
    kept: dict[tuple[Buffer, Dim], Val] = field(default_factory=dict)
    total: Val | None = None
    reducer: str = "add"  # whose identity is the padding
    computed: dict[Element | Dim, Val] = field(default_factory=dict)

    def at(self, indices: Mapping[Symbol, Val]) -> Scope:
        """The place inside further loops."""
        computed = dict(self.computed) if self.indices.keys().isdisjoint(indices) else {}
        return replace(self, indices={**self.indices, **indices}, computed=computed)

    def unflattened(self, axes: Axes, flat: Val) -> Scope:
        """The place at step `flat` of these nested loops."""
        program, indices = self.program, {}
        for axis in reversed(axes[1:]):
            size = program.number(extent(axis))
            dtype = DType.I64 if DType.I64 in (flat.dtype, size.dtype) else DType.I32
            indices[axis] = program.define(f"{flat} % {size}", dtype, flat)
            flat = program.define(f"{flat} // {size}", dtype, flat)
        indices |= dict.fromkeys(axes[:1], flat)
        return self.at({axis: program.convert(index, index_type(axis.hi)) for axis, index in indices.items()})

    def program_at(self, axes: Axes) -> Scope:
        """Make the grid one program for each step of these loops."""
        self.program.grid = volume(axes)
        return self.unflattened(axes, self.program.define(PROGRAM_NUMBER, DType.I32))

    def lanes(self, side: int, size: Dim, length: int, start: Val | None) -> tuple[Scope, Val]:
        """Lay `length` steps of a loop over `size` along one side of the tile, and give their numbers."""
        program, dtype = self.program, index_type(symbolic.bounds(size)[1] + length)
        steps = f"tl.arange(0, {length})[{':, None' if side == ROWS else 'None, :'}]"
        flat = program.convert(program.define(steps, DType.I32, axes=[side]), dtype)
        if start is not None:
            flat = program.define(f"{program.convert(start, dtype)} + {flat}", dtype, flat)
        masks = {other: mask for other, mask in self.masks.items() if other != side}
        if size % length != 0:
            masks[side] = program.define(f"{flat} < {program.number(size)}", DType.BOOL, flat)
        shape = (length, self.shape[COLUMNS]) if side == ROWS else (self.shape[ROWS], length)
        return replace(self, masks=masks, shape=shape, across={}), flat

    def along(self, side: int, axes: Axes, length: int, start: Val | None) -> Scope:
        """The place of `length` steps of nested loops, from step `start` on."""
        scope, flat = self.lanes(side, volume(axes), length, start)
        return scope.unflattened(axes, flat)

    @contextmanager
    def pieces(self, size: Dim, length: int) -> Iterator[Val | None]:
        """A loop over `size` in steps of `length`. Gives each step's start, or None if one step is all."""
        least, most = symbolic.bounds(size)
        if least >= 1 and most <= length:
            yield None
        else:
            with self.program.loop(size, length) as start:
                yield start

    def columns(self, axes: Axes, width: int, start: Val | None) -> Scope:
        """The place of one of the `pieces` of nested loops, along the columns."""
        scope = self.along(COLUMNS, axes, width, start)
        if start is not None:
            return scope
        flat: Dim = Symbol.index(f"one of {width} columns", volume(axes)).dim
        across = {}
        for axis in reversed(axes[1:]):
            across[axis], flat = flat % extent(axis), flat // extent(axis)
        return replace(scope, across=across | dict.fromkeys(axes[:1], flat))

    @contextmanager
    def share(self, size: Dim, length: int, first: Dim, count: Dim) -> Iterator[Val]:
        """A loop over at most `count` of the steps of one over `size`, from `first` on and `length` at a time."""
        part = self.index(first), self.index(symbolic.minimum(first + count, size))
        with self.program.loop(size + count, length, part) as start:
            yield start

    @contextmanager
    def sweep(self, axes: Axes, width: int) -> Iterator[Scope]:
        """All steps of nested loops, `width` at a time along the columns."""
        with self.pieces(volume(axes), width) as start:
            yield self.columns(axes, width, start) if axes else self.at({})

    @contextmanager
    def steps(self, axes: Axes) -> Iterator[Scope]:
        """All steps of nested loops, one at a time."""
        with self.program.loop(volume(axes), 1) as step:
            yield self.unflattened(axes, step)

    def index(self, dim: Dim) -> Val:
        """An integer expression, in 32 bits if its bounds allow that."""
        program, (fixed, varying) = self.program, split_offset(dim)
        if varying == 0:
            return program.number(fixed)
        if dim not in self.computed:
            dtype, terms = index_type(_reach(dim)), []
            for monomial, factor in symbolic.ordered_terms(varying):
                steady = symbolic.from_terms({tuple(atom for atom in monomial if not in_loop(atom)): factor})
                factors = [self._atom(atom) for atom in monomial if in_loop(atom)]
                terms.append(factors if steady == 1 else [*factors, program.number(steady)])
            terms += [[program.number(fixed)]] if fixed != 0 else []
            text = " + ".join(" * ".join(str(program.convert(x, dtype)) for x in term) for term in terms)
            self.computed[dim] = program.define(text, dtype, *(x for term in terms for x in term))
        return self.computed[dim]

    def _atom(self, atom: Atom) -> Val:
        if isinstance(atom, Symbol):
            return self.indices[atom]
        assert isinstance(atom, Compound)
        program, dtype = self.program, index_type(max(_reach(atom.a), _reach(atom.b)))
        a, b = (program.convert(self.index(side), dtype) for side in (atom.a, atom.b))
        if atom.op in ("min", "max"):
            return elementwise.apply(program, atom.op, a, b)
        if not symbolic.below(0, atom.b):
            b = program.define(f"tl.maximum({b}, 1)", dtype, b)
        if symbolic.at_most(0, atom.a):
            return program.define(f"{a} {atom.op} {b}", dtype, a, b)
        quotient = f"tl.where({a} < 0, ~(~{a} // {b}), {a} // {b})"  # Triton rounds toward zero
        return program.define(quotient if atom.op == "//" else f"{a} - {quotient} * {b}", dtype, a, b)

    def value(self, element: Element) -> Val:
        """Compute an element, or give what was computed for it before."""
        if element not in self.computed:
            self.computed[element] = self._compute(element)
        return self.computed[element]

    def _compute(self, element: Element) -> Val:
        program = self.program
        if isinstance(element, Literal):
            return program.constant(element.value, element.dtype)
        if isinstance(element, Load):
            return self._load(element)
        if isinstance(element, Padded):
            return self._padded(element)
        if isinstance(element, Position):
            return program.convert(self.index(element.dims[0]), DType.I64)
        if isinstance(element, Lookup):
            return self.looked_up(element).value(element.operands[0])
        if isinstance(element, Total):
            assert self.total is not None
            return elementwise.cast(program, self.total, element.dtype)
        assert isinstance(element, Apply)
        if element.op in ("cast", "bitcast"):
            convert = elementwise.cast if element.op == "cast" else elementwise.bitcast
            return convert(program, self.value(element.operands[0]), element.dtype)
        if element.op == "pow" and isinstance(power := element.operands[1], Literal) and power.value in (2, 3):
            base = product = program.convert(self.value(element.operands[0]), elementwise.sum_type(element.dtype))
            for _ in range(int(power.value) - 1):
                product = elementwise.apply(program, "mul", product, base)
            return program.convert(product, element.dtype)
        return elementwise.apply(program, element.op, *map(self.value, element.operands))

    def existing(self, axes: frozenset[int], *conditions: Val) -> str | None:
        """The condition that a lane exists along these axes of the tile, and that the others hold."""
        return " & ".join(map(str, [*(mask for side, mask in self.masks.items() if side in axes), *conditions])) or None

    def _address(self, load: Load, axes: frozenset[int] = frozenset()) -> Val:
        """The pointers of a load, as a tile with at least these axes."""
        program = self.program
        if load.buffer.home is Home.SCRATCH:
            assert self.row is not None
            base = program.scratch(load.buffer, extent(self.row))
            varying = self.row.dim * load.buffer.size + load.dims[0]
        else:
            fixed, varying = split_offset(load.dims[0])
            base = program.pointer(load.buffer, fixed)
        offset = self._widened(self.index(varying), axes)
        return Val(f"{base} + {offset}", DType.U64, offset.axes)

    def _widened(self, value: Val, axes: frozenset[int] = frozenset()) -> Val:
        """A value at this tile's full length along its own axes and these, as an address must be to take a mask."""
        axes |= value.axes
        shape = [length if side in axes else 1 for side, length in enumerate(self.shape)]
        return Val(f"tl.broadcast_to({value}, {shape})", value.dtype, axes) if axes else value

    def _place(self, load: Load) -> tuple[Buffer, Dim]:
        """An element of a row, in terms that are the same for all stages."""
        return load.buffer.memory, symbolic.recombine(symbolic.substitute(load.dims[0], self.across))

    def _load(self, load: Load, *conditions: Val, padding: float = 0) -> Val:
        program, memory = self.program, load.buffer.memory
        if memory in program.stored:
            if not conditions and (kept := self.kept.get(self._place(load))) is not None and kept.dtype is load.dtype:
                return replace(kept, zero_outside=False)
            program.reloaded.add(memory)
        program.loaded.add(memory)
        stored = DType.U8 if load.dtype is DType.BOOL else load.dtype
        address = self._address(load, frozenset().union(*(condition.axes for condition in conditions)))
        mask = self.existing(address.axes, *conditions)
        otherwise = f", mask={mask}, other={program.constant(padding, stored)}" if mask else ""
        value = program.define(f"tl.load({address}{otherwise})", stored, address)
        return replace(elementwise.cast(program, value, load.dtype), zero_outside=padding == 0)

    def _padded(self, padded: Padded) -> Val:
        (load,), conditions = padded.operands, []
        assert isinstance(load, Load)
        for position, size in zip(padded.dims, padded.extents, strict=True):
            if not symbolic.at_most(0, position):
                conditions.append(self.program.define(f"{(at := self.index(position))} >= 0", DType.BOOL, at))
            if not symbolic.below(position, size):
                at, end = self.index(position), self.index(size)
                conditions.append(self.program.define(f"{at} < {end}", DType.BOOL, at))
        return self._load(load, *conditions, padding=p.identity(self.reducer, load.dtype))

    def store(self, target: Element, value: Val) -> None:
        """Write memory. Threads that only repeat another's element may lag, so they must have read it first."""
        if isinstance(target, Lookup):
            return self.looked_up(target).store(target.operands[0], value)
        assert isinstance(target, Load)
        program, memory = self.program, target.buffer.memory
        program.stored.add(memory)
        self._keep(target, value)
        if memory.home is Home.SCRATCH and memory not in program.reloaded:
            return None
        if memory in program.loaded:
            program.barrier()
        address = self._address(target, value.axes)
        stored = program.convert(value, DType.U8) if value.dtype is DType.BOOL else value
        mask = self.existing(address.axes)
        program.write(f"tl.store({address}, {stored}{f', mask={mask}' if mask else ''})")
        if memory in program.reloaded:
            program.barrier()
        return None

    def _keep(self, target: Load, value: Val) -> None:
        memory, offset = self._place(target)
        for place in [place for place in self.kept if place[0] is memory]:
            del self.kept[place]
        columns = {symbol for dim in self.across.values() for symbol in symbolic.symbols_of(dim) if in_loop(symbol)}
        loops = {symbol for symbol in symbolic.symbols_of(offset) if in_loop(symbol)}
        is_in_row = loops <= columns.union(() if memory.home is Home.SCRATCH else self.row_axes)
        if self.program.depth == 0 and is_in_row and (COLUMNS not in value.axes or loops & columns):
            self.kept[memory, offset] = value

    def finish(self, target: Element, body: Element, total: Val) -> None:
        """Store the body of a kernel whose reduction came to `total`."""
        scope = replace(self.at({}), total=total)
        scope.store(target, scope.value(body))

    def looked_up(self, lookup: Lookup) -> Scope:
        """The place where a lookup's symbols have their checked values. A bad index is reported, and 0 used."""
        program, indices = self.program, {}
        for axis, (symbol, choice) in enumerate(zip(lookup.symbols, lookup.operands[1:], strict=True)):
            given, size = (program.convert(x, DType.I64) for x in (self.value(choice), program.number(extent(symbol))))
            index = program.define(f"tl.where({given} < 0, {given} + {size}, {given})", DType.I64, given)
            outside = program.define(f"({index} < 0) | ({index} >= {size})", DType.BOOL, given)
            # Any number of lanes may write these words: each index is a bad one, and all have the same size.
            words, mask = program.report(Report(lookup, axis)), self.existing(given.axes, outside)
            program.write(f"tl.store({words} + {self._widened(given)} * 0, {given}, mask={mask})")
            program.write(f"tl.store({words} + 1 + {self._widened(given)} * 0, {size} + 1, mask={mask})")
            dtype = index_type(symbol.hi)
            indices[symbol] = program.define(f"tl.where({outside}, 0, {index}).to({type_name(dtype)})", dtype, given)
        return self.at(indices)


def _reach(dim: Dim) -> int:
    """A bound on the magnitude of an expression and of all its partial results."""
    terms = symbolic.terms_of(dim).items()
    return sum(abs(factor) * math.prod(max(-atom.lo, atom.hi, 1) for atom in atoms) for atoms, factor in terms)
