"""Dot instructions: each 32-bit lane holds a few narrow numbers, whose products are added to one wide sum."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from dataclasses import dataclass

from gecore.backends.cpu.language.values import Ptr, Val, register_type, vector_of
from gecore.backends.cpu.language.vector import Emitter
from gecore.backends.cpu.target import Target
from gecore.ir.dtypes import DType

WORD_BYTES = 4
U8, I8, I16, BF16 = DType.U8, DType.I8, DType.I16, DType.BF16


@dataclass(frozen=True)
class Dot:
    """Integer sums are exact and wrap. Those of bfloat16 are float32, and take subnormal numbers for zero."""

    left: DType
    right: DType
    feature: str  # LLVM's name for what the processor needs
    lanes: int
    intrinsic: str
    adds: bool = True  # to the sum by itself; if not, that takes another instruction, and another register
    saturates: bool = False  # it gives 16 bits for each half of a lane: see `kernels.outliers`

    @property
    def total(self) -> DType:
        return DType.F32 if self.left.is_float else DType.I32

    @property
    def group(self) -> int:
        """How many numbers a lane holds."""
        return WORD_BYTES // self.left.size


# The best come first.
_DOTS = (
    Dot(U8, I8, "avx512vnni", 16, "x86.avx512.vpdpbusd.512"),
    Dot(U8, I8, "avxvnni", 8, "x86.avx512.vpdpbusd.256"),
    Dot(U8, I8, "avx512bw", 16, "x86.avx512.pmaddubs.w.512", adds=False, saturates=True),
    Dot(U8, I8, "avx2", 8, "x86.avx2.pmadd.ub.sw", adds=False, saturates=True),
    Dot(I8, I8, "dotprod", 4, "aarch64.neon.sdot.v4i32.v16i8"),
    Dot(I16, I16, "avx512vnni", 16, "x86.avx512.vpdpwssd.512"),
    Dot(I16, I16, "avxvnni", 8, "x86.avx512.vpdpwssd.256"),
    Dot(I16, I16, "avx512bw", 16, "x86.avx512.pmaddw.d.512", adds=False),
    Dot(I16, I16, "avx2", 8, "x86.avx2.pmadd.wd", adds=False),
    Dot(I16, I16, "sse3", 4, "x86.sse2.pmadd.wd", adds=False),
    Dot(BF16, BF16, "avx512bf16", 16, "x86.avx512bf16.dpbf16ps.512"),
    Dot(BF16, BF16, "bf16", 4, "aarch64.neon.bfdot.v4f32.v8bf16"),
)
_TILE_DOTS = (Dot(U8, I8, "amx-int8", 16, "x86.tdpbusd"), Dot(BF16, BF16, "amx-bf16", 16, "x86.tdpbf16ps"))


def vector_dot(target: Target, left: DType) -> Dot | None:
    """The best instruction on vectors for a left side of this type."""
    return _best(_DOTS, target, left)


def tile_dot(target: Target, left: DType) -> Dot | None:
    """The instruction on AMX's tile registers for a left side of this type."""
    return _best(_TILE_DOTS, target, left)


def _best(dots: Sequence[Dot], target: Target, left: DType) -> Dot | None:
    """A user's target may keep to narrower vectors than its features have."""
    fitting = (dot for dot in dots if dot.lanes <= target.lanes(dot.total))
    return next((dot for dot in fitting if dot.left is left and target.has(dot.feature)), None)


def add_dots(e: Emitter, dot: Dot, lefts: Sequence[Val], rights: Sequence[Val], total: Val) -> Val:
    """`total` plus the products in each lane. The operands are words: int32 that hold the narrow numbers."""
    if not dot.saturates:
        for left, right in zip(lefts, rights, strict=True):
            total = _apply(e, dot, left, right, total) if dot.adds else total + _apply(e, dot, left, right)
        return total
    halves = functools.reduce(operator.add, (_apply(e, dot, *pair) for pair in zip(lefts, rights, strict=True)))
    pairs = next(x for x in _DOTS if x.left is I16 and x.feature == dot.feature)
    return total + _apply(e, pairs, e.reinterpret(halves, DType.I32), e.const(0x10001, DType.I32))


def _apply(e: Emitter, dot: Dot, left: Val, right: Val, *total: Val) -> Val:
    """The instruction, as often as it takes for so many lanes."""
    e.require(dot.feature)
    narrow = vector_of("bfloat" if dot.left is BF16 else f"i{8 * dot.left.size}", dot.lanes * dot.group)
    dtype, lanes = (I16, 2 * dot.lanes) if dot.saturates else (dot.total, dot.lanes)
    whole, results = [*e.unify(left, right), *total], []
    for start in range(0, whole[0].lanes, dot.lanes):
        parts = [x if x.lanes == dot.lanes else e.shuffle(x, None, range(start, start + dot.lanes)) for x in whole]
        operands = [(x.type, x.name) for x in parts[2:]]
        operands += [(narrow, e.define_pure(f"bitcast {word.typed} to {narrow}")) for word in parts[:2]]
        call = e.declared_call(f"llvm.{dot.intrinsic}", register_type(dtype, lanes), *operands)
        results.append(e.compute(call, dtype, lanes))
    return e.concatenate(results)


class Tiles:
    """AMX's eight registers, each of 16 rows of 64 bytes. They belong to a function from here until `release`."""

    ROWS, ROW_BYTES, COUNT = 16, 64, 8

    def __init__(self, e: Emitter, dot: Dot) -> None:
        self.e, self.dot = e, dot
        e.require("amx-tile", dot.feature)
        # The configuration: palette 1, then from byte 16 each tile's bytes in a row, and from byte 48 its rows.
        layout = e.stack(64)
        e.store(layout, e.insert(e.const(0, U8, 64), 0, e.const(1, U8)))
        e.store(layout.at(16, U8), e.const(self.ROW_BYTES, DType.U16, self.COUNT))
        e.store(layout.at(48, U8), e.const(self.ROWS, U8, self.COUNT))
        self._call("x86.ldtilecfg", layout)

    def _call(self, name: str, *operands: int | Val | Ptr) -> None:
        """An integer is the number of a tile."""
        typed = (("i8", str(x)) if isinstance(x, int) else (x.type, x.name) for x in operands)
        self.e.write(self.e.declared_call(f"llvm.{name}", "void", *typed))

    def zero(self, tile: int) -> None:
        self._call("x86.tilezero", tile)

    def load(self, tile: int, at: Ptr, row_bytes: Val | int, *, keep: bool = True) -> None:
        """Unless told to `keep` them, the first cache gives these lines up first."""
        self._call("x86.tileloadd64" if keep else "x86.tileloaddt164", tile, at, self.e.index(row_bytes))

    def store(self, tile: int, at: Ptr, row_bytes: Val | int) -> None:
        self._call("x86.tilestored64", tile, at, self.e.index(row_bytes))

    def add_product(self, total: int, left: int, right: int) -> None:
        """Row k of `right` has, for each column, the word that meets word k of each row of `left`."""
        self._call(self.dot.intrinsic, total, left, right)

    def release(self) -> None:
        """Or else each switch of threads saves 8 KB more, and the core may not sleep deeply."""
        self._call("x86.tilerelease")
