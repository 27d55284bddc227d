"""Sorting: a heap of the places that are wanted or, for most of a long line, a merge sort. Neither has a bad case."""

from __future__ import annotations

from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.planning.kernels import Sort, extent, volume

U64 = DType.U64


def write_sort(frame: Frame, kernel: Sort) -> None:
    """Write the kernel's code."""
    merges = kernel.body.dtype.size <= 4 and symbolic.at_most(extent(kernel.line), 16 * extent(kernel.rank))
    (_write_merges if merges and symbolic.at_most(extent(kernel.line), (1 << 32) - 1) else _write_heap)(frame, kernel)


def _write_merges(frame: Frame, kernel: Sort) -> None:
    """Each key goes into one word with its place, so that a merge needs no branch."""
    e, size = frame.e, extent(kernel.line)
    length, halves = frame.number(size), [frame.scratch((size + 1) * U64.size) for _ in range(2)]
    with e.loop(*frame.share(volume(kernel.axes), size * 64)) as unit:
        scope, (source, spare), width = (
            Scope(frame).unflattened(kernel.axes, unit),
            map(e.variable, halves),
            e.variable(e.index(1)),
        )
        with e.loop(0, length) as place:
            rank = _rank(e, _key(scope, kernel, place))
            e.store(
                halves[0].at(place, U64),
                e.convert(~rank if kernel.descending else rank, U64) << 32 | e.bitcast(place, U64),
            )
        with e.forever() as leave:
            run, old, new = width.get(), source.get(), spare.get()
            leave(run >= length)
            with e.loop(0, length, run * 2) as start:
                _merge(e, old, new, start, e.minimum(start + run, length), e.minimum(start + run * 2, length))
            source.set(new)
            spare.set(old)
            width.set(run * 2)
        with e.loop(0, frame.number(extent(kernel.rank))) as step:
            place = e.load(source.get().at(step, U64), DType.I64) & 0xFFFFFFFF
            scope.at({kernel.rank: step}).store(kernel.target, place)


def _rank(e: Emitter, key: Val) -> Val:
    """A uint32 that is in the order of the keys. The two zeros are equal, and NaN is the greatest."""
    if not key.dtype.is_float:
        return e.bitcast(e.convert(key, DType.I32), DType.U32) ^ (1 << 31) * key.dtype.is_signed
    bits = e.bitcast(e.convert(key, DType.F32), DType.I32)
    size = bits & 0x7FFFFFFF
    return e.bitcast(e.select(size > 0x7F800000, 0x7FFFFFFF, e.select(bits < 0, -size, size)), DType.U32) ^ 1 << 31


def _merge(e: Emitter, old: Ptr, new: Ptr, start: Val, middle: Val, stop: Val) -> None:
    """No word is all ones, so that stands for a run's end. The word after the last may be read."""
    cursors = e.variable(start), e.variable(middle)
    with e.loop(start, stop) as place:
        i, j = (cursor.get() for cursor in cursors)
        a, b = (e.load(old.at(at, U64), U64) | -e.convert(at >= end, U64) for at, end in ((i, middle), (j, stop)))
        takes_b = e.convert(b < a, DType.I64)
        e.store(new.at(place, U64), e.minimum(a, b))
        cursors[0].set(i + 1 - takes_b)
        cursors[1].set(j + takes_b)


def _write_heap(frame: Frame, kernel: Sort) -> None:
    e, wanted = frame.e, extent(kernel.rank)
    length, heap = frame.number(wanted), frame.scratch(wanted * DType.I64.size)
    with e.loop(*frame.share(volume(kernel.axes), extent(kernel.line) * 2 + wanted * 64)) as unit:
        scope = Scope(frame).unflattened(kernel.axes, unit)
        with e.loop(0, length) as place:
            e.store(heap.at(place, DType.I64), place)
        with e.loop((length >> 1) - 1, -1, -1) as top:
            _sift_down(scope, kernel, heap, top, length, e.load(heap.at(top, DType.I64), DType.I64))
        if wanted != extent(kernel.line):
            with e.when(length > 0):
                _admit_better(scope, kernel, heap, length)
        with e.loop(length - 1, -1, -1) as last:
            scope.at({kernel.rank: last}).store(kernel.target, e.load(heap, DType.I64))
            _sift_down(scope, kernel, heap, e.index(0), last, e.load(heap.at(last, DType.I64), DType.I64))


def _admit_better(scope: Scope, kernel: Sort, heap: Ptr, size: Val) -> None:
    """Let each later place of the line drive out the heap's worst. It loses a tie, so the keys alone decide."""
    e = scope.frame.e
    worst = e.variable(_key(scope, kernel, e.load(heap, DType.I64)))
    with (
        e.loop(size, scope.index(extent(kernel.line))) as place,
        e.when(_key_before(scope, kernel, _key(scope, kernel, place), worst.get()), likely=False),
    ):
        _sift_down(scope, kernel, heap, e.index(0), size, place)
        worst.set(_key(scope, kernel, e.load(heap, DType.I64)))


def _sift_down(scope: Scope, kernel: Sort, heap: Ptr, top: Val, size: Val, item: Val) -> None:
    """Put `item` into the hole at `top`, or below it, so that each parent comes after its children."""
    e = scope.frame.e
    hole = e.variable(top)
    with e.forever() as leave:
        left = hole.get() * 2 + 1
        leave(left >= size)
        right = e.minimum(left + 1, size - 1)
        left_item, right_item = (e.load(heap.at(child, DType.I64), DType.I64) for child in (left, right))
        later = _before(scope, kernel, left_item, right_item)
        child_item = e.select(later, right_item, left_item)
        leave(_before(scope, kernel, child_item, item))
        e.store(heap.at(hole.get(), DType.I64), child_item)
        hole.set(e.select(later, right, left))
    e.store(heap.at(hole.get(), DType.I64), item)


def _before(scope: Scope, kernel: Sort, a: Val, b: Val) -> Val:
    """Whether place `a` comes before place `b` in the result."""
    x, y = _key(scope, kernel, a), _key(scope, kernel, b)
    return _key_before(scope, kernel, x, y) | (~_key_before(scope, kernel, y, x) & (a < b))


def _key(scope: Scope, kernel: Sort, place: Val) -> Val:
    return scope.at({kernel.line: place}).value(kernel.body)


def _key_before(scope: Scope, kernel: Sort, x: Val, y: Val) -> Val:
    low, high = (y, x) if kernel.descending else (x, y)
    plainly = elementwise.apply(scope.frame.e, "lt", low, high)
    return plainly | (low.eq(low) & high.ne(high)) if low.dtype.is_float else plainly
