"""Sorting: a heap of the places that are wanted, which needs no more memory and has no bad case."""

from __future__ import annotations

from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.ir.dtypes import DType
from gecore.planning.kernels import Sort, extent, volume


def write_sort(frame: Frame, kernel: Sort) -> None:
    """Write the kernel's code."""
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
