"""Code for scalar expressions and integer expressions, one vector of elements at a time."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from gecore.backends.cpu.kernels.frame import Address, Frame
from gecore.backends.cpu.language import elementwise, vecmath
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Atom, Compound, Dim, Symbol
from gecore.ops import primitives as p
from gecore.ops.declaration import OPERATORS
from gecore.planning.elements import Apply, BesideOne, Decay, Element, Literal, Load, Lookup, Position, Total, walk
from gecore.planning.kernels import Axes, Nest, extent


def register_dtype(dtype: DType) -> DType:
    """The type in which sums of `dtype` are kept."""
    return DType.F32 if dtype in (DType.F16, DType.BF16) else dtype


# How many vectors are worked on side by side where each step would wait for the one before.
CHAINS = 4


def is_costly(element: Element) -> bool:
    """Whether an element takes many steps, as exp and division do."""
    declaration = OPERATORS.get(f"prim::{element.op}") if isinstance(element, Apply) else None
    return isinstance(declaration, p.Elementwise) and declaration.costly


def cycles(elements: Iterable[Element]) -> int:
    """Roughly how long these elements take for one vector."""
    return sum(8 if is_costly(element) else 1 for element in elements if not isinstance(element, Literal | Total))


def compound(e: Emitter, atom: Compound, a: Val, b: Val) -> Val:
    """A quotient, remainder, minimum or maximum. Division rounds down, and never traps."""
    if atom.op in ("min", "max"):
        return e.minimum(a, b) if atom.op == "min" else e.maximum(a, b)
    if not symbolic.below(0, atom.b):
        b = e.maximum(b, 1)
    quotient = a // b if symbolic.at_most(0, atom.a) else e.select(a < 0, ~(~a // b), a // b)
    return quotient if atom.op == "//" else a - quotient * b


def in_loop(atom: Atom) -> bool:
    """Whether a loop changes it."""
    return any(symbol.extent is not None for symbol in atom.symbols)


@functools.lru_cache(maxsize=1 << 12)
def split_offset(offset: Dim) -> tuple[Dim, Dim]:
    """The part of an offset that no loop changes, and the rest."""
    fixed = symbolic.from_terms({m: f for m, f in symbolic.terms_of(offset).items() if not any(map(in_loop, m))})
    return fixed, offset - fixed


@functools.lru_cache(maxsize=1 << 12)
def lane_stride(offset: Dim, axis: Symbol, lanes: int) -> Dim | None:
    """The distance between the lanes of a vector that starts at a multiple of `lanes`, if it is always the same."""
    if (stride := symbolic.stride_of(offset, axis)) is not None:
        return stride
    vector, lane = Symbol.index("vector", symbolic.ceil_div(extent(axis), lanes)), Symbol.index("lane", lanes)
    stride = symbolic.stride_of(symbolic.substitute(offset, {axis: vector.dim * lanes + lane.dim}), lane)
    return None if stride is None or vector in symbolic.symbols_of(stride) else stride


def inside(scope: Scope, position: Dim, size: Dim) -> Val:
    """Whether `0 <= position < size`, in one comparison."""
    e = scope.frame.e
    return e.bitcast(scope.index(position), DType.U64) < e.bitcast(scope.index(size), DType.U64)


def _applied(e: Emitter, element: Apply, operands: Sequence[Val]) -> Val:
    if isinstance(element, Decay):
        return vecmath.exp_of_negative(e, operands[0])
    if isinstance(element, BesideOne):
        return (vecmath.exp_beside_one if element.op == "exp" else vecmath.erf_beside_one)(e, operands[0])
    if element.op in ("cast", "bitcast"):
        return (elementwise.cast if element.op == "cast" else elementwise.bitcast)(e, operands[0], element.dtype)
    return elementwise.apply(e, element.op, *operands)


def finish_together(target: Element, body: Element, vectors: Sequence[tuple[Scope, Val]]) -> None:
    """`Scope.finish` for several whole vectors, each with its total, as if they were one long one.

    The steps of a function like exp each wait for the one before. Side by side, they fill one another's waits.
    """
    scopes = [replace(scope.at({}), total=total) for scope, total in vectors]
    e, lanes = scopes[0].frame.e, scopes[0].lanes

    @functools.cache
    def value(element: Element) -> Val:
        if isinstance(element, Apply):
            return _applied(e, element, [value(operand) for operand in element.operands])
        if isinstance(element, Literal):
            return scopes[0].value(element)
        return e.concatenate([e.splat(scope.value(element), lanes) for scope in scopes])

    result = e.splat(value(body), lanes * len(scopes))
    for number, scope in enumerate(scopes):
        scope.store(target, e.shuffle(result, None, range(number * lanes, (number + 1) * lanes)))


@dataclass(frozen=True)
class Scope:
    """A place inside a kernel's loops.

    If a vector runs along `axis`, its index here is that of the first lane, a multiple of `lanes`, and only
    the first `count` lanes exist. What does not depend on that axis stays a scalar.
    """

    frame: Frame
    indices: Mapping[Symbol, Val] = field(default_factory=dict)
    axis: Symbol | None = None
    lanes: int = 1
    count: Val | int | None = None
    total: Val | None = None
    computed: dict[Element, Val] = field(default_factory=dict)

    def at(self, indices: Mapping[Symbol, Val]) -> Scope:
        """The place inside further loops."""
        return replace(self, indices={**self.indices, **indices}, computed=dict(self.computed))

    def along(self, axis: Symbol, first: Val, lanes: int, count: Val | int | None = None) -> Scope:
        """The place of one vector."""
        return replace(self.at({axis: first}), axis=axis, lanes=lanes, count=count)

    def unflattened(self, axes: Axes, flat: Val) -> Scope:
        """The place at step `flat` of these nested loops."""
        indices = {}
        for axis in reversed(axes[1:]):
            size = self.frame.number(extent(axis))
            quotient = flat // size
            indices[axis], flat = flat - quotient * size, quotient
        return self.at(indices | dict.fromkeys(axes[:1], flat))

    def consecutive(self, axes: Axes, flat: Val, count: int) -> list[Scope]:
        """`unflattened` for several steps in a row. Carrying is cheaper than dividing again."""
        e, places = self.frame.e, [self.unflattened(axes, flat)]
        while len(places) < count:
            indices, carry = dict(places[-1].indices), e.index(1)
            for axis in reversed(axes[1:]):
                wraps = (indices[axis] + carry).eq(self.frame.number(extent(axis)))
                indices[axis], carry = e.select(wraps, 0, indices[axis] + carry), e.select(wraps, e.index(1), 0)
            places.append(self.at(indices | {axis: indices[axis] + carry for axis in axes[:1]}))
        return places

    @contextlib.contextmanager
    def loops(self, axes: Axes, spans: Mapping[Symbol, tuple[Val, Val]] | None = None) -> Iterator[Scope]:
        """Nested machine loops, each over its whole axis unless it has a span."""
        with contextlib.ExitStack() as stack:
            ends = ((spans or {}).get(axis) or (0, self.frame.number(extent(axis))) for axis in axes)
            yield self.at({axis: stack.enter_context(self.frame.e.loop(*span)) for axis, span in zip(axes, ends)})

    def vectors(
        self, axis: Symbol, widths: Iterable[int], write: Callable[[Scope], None], span: tuple[Val, Val] | None = None
    ) -> None:
        """Have `write` fill a loop over `axis` for each of the falling `widths` in turn, and the last part vector.

        A `span` of the axis starts at a multiple of the greatest width, and ends at one or at the axis's end.
        """
        e, left = self.frame.e, extent(axis)  # `left`: what the loops so far leave over at the axis's end
        start, stop = span or (e.index(0), self.frame.number(left))
        for width in widths:
            if not symbolic.below(left, width):
                whole = stop & -width if stop.constant is None else e.index(int(stop.constant) & -width)
                with e.loop(start, whole, width) as first:
                    write(self.along(axis, first, width))
                start, left = whole, left % width
        if left != 0:
            with e.when(start < stop):
                write(self.along(axis, start, width, left if isinstance(left, int) else stop - start))

    def index(self, dim: Dim, spread: bool = False) -> Val:
        """An integer expression at the first lane or, with `spread`, at every lane."""
        return functools.reduce(operator.add, self._terms(dim, spread))

    def _terms(self, dim: Dim, spread: bool = False) -> list[Val]:
        """Those of outer loops come first and a constant last, so that neighbouring places share all the rest."""
        (fixed, varying), constant, terms = split_offset(dim), 0, []
        for monomial, factor in [((), fixed), *symbolic.ordered_terms(varying)]:
            number = self.frame.number(symbolic.from_terms({tuple(a for a in monomial if not in_loop(a)): 1}) * factor)
            atoms = [self._atom(atom, spread) for atom in filter(in_loop, monomial)]
            if len(atoms) == 1 and number.constant is not None:
                atoms[0], offset = atoms[0].without_offset
                constant += offset * int(number.constant)
            term = functools.reduce(operator.mul, atoms, number)
            if term.constant is not None and term.lanes == 1:
                constant += int(term.constant)
            else:
                terms.append((term.lanes, max((atom.age for atom in atoms), default=0), term))
        return [*(term for *_, term in sorted(terms, key=lambda x: x[:2])), self.frame.e.index(constant)]

    def _atom(self, atom: Atom, spread: bool) -> Val:
        if isinstance(atom, Compound):
            return compound(self.frame.e, atom, self.index(atom.a, spread), self.index(atom.b, spread))
        assert isinstance(atom, Symbol)
        first = self.indices[atom]
        return first + self.frame.e.iota(self.lanes) if spread and atom == self.axis else first

    def address(self, load: Load) -> Ptr:
        """Where the first lane of a load is."""
        fixed, varying = split_offset(load.dims[0])
        start = self.frame.pointer(Address(load.buffer, fixed))
        return functools.reduce(lambda at, term: at.at(term, load.dtype), self._terms(varying), start)

    def _stride(self, load: Load) -> Dim | None:
        if any(self.indices[symbol].lanes > 1 for symbol in symbolic.symbols_of(load.dims[0]) & self.indices.keys()):
            return None
        return 0 if self.axis is None or self.lanes == 1 else lane_stride(load.dims[0], self.axis, self.lanes)

    def _scattered(self, load: Load) -> tuple[Ptr, Val, Val | None]:
        """The base, the offsets and the mask of a load whose lanes lie anywhere."""
        fixed, varying = split_offset(load.dims[0])
        return self.frame.pointer(Address(load.buffer, fixed)), self.index(varying, spread=True), self.mask

    @property
    def mask(self) -> Val | None:
        """True in the lanes that exist; None if all do."""
        return None if self.count is None else self.frame.e.first_lanes(self.count, self.lanes)

    def load(self, load: Load) -> Val:
        """Read memory."""
        e, stride = self.frame.e, self._stride(load)
        if stride is None:
            base, offsets, mask = self._scattered(load)
            return e.gather(base, load.dtype, offsets, mask)
        if stride == 0:
            return e.load(self.address(load), load.dtype)
        if stride == 1:
            return e.load(self.address(load), load.dtype, self.lanes, self.count)
        return e.load_strided(self.address(load), load.dtype, self.lanes, self.index(stride), self.count)

    def load_if(self, valid: Val, load: Load, padding: Ptr) -> Val:
        """Read memory if the scalar `valid` holds, and otherwise the vector at `padding`."""
        e = self.frame.e
        if self._stride(load) == 1:
            return e.load(e.select(valid, self.address(load), padding), load.dtype, self.lanes, self.count)
        value = e.variable(e.load(padding, load.dtype, self.lanes))
        with e.when(valid):
            value.set(e.splat(self.load(load), self.lanes))
        return value.get()

    def store(self, target: Element, value: Val) -> None:
        """Write memory."""
        if isinstance(target, Lookup):
            return self._looked_up(target).store(target.operands[0], value)
        assert isinstance(target, Load)
        e, stride = self.frame.e, self._stride(target)
        value = e.splat(value, self.lanes)
        if stride is None:
            base, offsets, mask = self._scattered(target)
            e.scatter(base, offsets, value, mask)
        elif stride == 1 or self.lanes == 1:
            e.store(self.address(target), value, self.count)
        else:
            e.store_strided(self.address(target), value, self.index(stride), self.count)
        return None

    def finish(self, target: Element, body: Element, total: Val) -> None:
        """Store the body of a kernel whose reduction came to `total`."""
        scope = replace(self.at({}), total=total)
        scope.store(target, scope.value(body))

    def finish_columns(self, nest: Nest, column: Symbol, totals: Ptr, span: tuple[Val, Val], width: int) -> None:
        """`finish` a span of columns, which is one of the pieces of this width, from totals that lie in memory."""
        dtype = register_dtype(next(x.dtype for x in walk([nest.body]) if isinstance(x, Total)))
        e, lanes = self.frame.e, self.frame.target.lanes(dtype)

        def write(vector: Scope) -> None:
            vector.finish(nest.target, nest.body, e.load(totals.at(vector.indices[column], dtype), dtype, vector.lanes))

        widest = min(width & -width, CHAINS * lanes)
        whole = extent(column) % width == 0
        self.vectors(column, [widest if whole else lanes], write, span)

    def value(self, element: Element) -> Val:
        """Compute an element, or give what was computed for it before."""
        if element not in self.computed:
            self.computed[element] = self._compute(element)
        return self.computed[element]

    def _compute(self, element: Element) -> Val:
        e = self.frame.e
        if isinstance(element, Literal):
            return e.const(element.value, element.dtype)
        if isinstance(element, Load):
            return self.load(element)
        if isinstance(element, Position):
            return self.index(element.dims[0], spread=True)
        if isinstance(element, Lookup):
            return self._looked_up(element).value(element.operands[0])
        if isinstance(element, Total):
            assert self.total is not None
            return elementwise.cast(e, self.total, element.dtype)
        assert isinstance(element, Apply)
        return _applied(e, element, [self.value(operand) for operand in element.operands])

    def _looked_up(self, lookup: Lookup) -> Scope:
        """The place where a lookup's symbols have their checked values. A bad index is reported, and 0 used."""
        e, indices = self.frame.e, {}
        for symbol, choice in zip(lookup.symbols, lookup.operands[1:], strict=True):
            given, size = e.convert(self.value(choice), DType.I64), self.frame.number(extent(symbol))
            index = e.select(given < 0, given + size, given)
            outside = e.bitcast(index, DType.U64) >= e.bitcast(size, DType.U64)
            mask = self.mask if given.lanes > 1 else None
            reported = outside if mask is None else outside & mask
            with self.frame.fault(e.any(reported), lookup) as values:
                values += e.fold_lanes(e.select(reported, given, 0), lambda a, b: e.select(a.ne(0), a, b)), size
            indices[symbol] = e.select(outside, 0, index)
        return self.at(indices)

    def hoist(self, roots: Iterable[Element]) -> None:
        """Compute now all parts of these elements that no further loop changes."""
        open_symbols: dict[Element, frozenset[Symbol | None]] = {}
        for element in walk(roots):
            found: set[Symbol | None] = {None} if isinstance(element, Total) else set()
            found.update(*map(symbolic.symbols_of, element.dims), *(open_symbols[x] for x in element.operands))
            found -= {*self.indices, *(element.symbols if isinstance(element, Lookup) else ())}
            open_symbols[element] = frozenset(s for s in found if s is None or s.extent is not None)
            if not open_symbols[element]:
                self.value(element)
