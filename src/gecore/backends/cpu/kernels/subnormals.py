"""Products that treat subnormal numbers as zeros, where the processor would otherwise all but stop for them.

Intel's cores finish a multiplication with a subnormal operand or result in microcode, which takes over a hundred
cycles. AMD's Zen and AArch64 do it at full speed, so code for those keeps every number. See docs/numerics.md.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from gecore.backends.cpu.language.vector import Emitter, Ptr
from gecore.backends.cpu.target import Target
from gecore.ir.dtypes import DType
from gecore.planning.elements import Apply, symbols_in
from gecore.planning.kernels import Contraction, Kernel, Loops, Nest, Stage, Window, Winograd, nests

_FLUSH_RESULTS, _FLUSH_OPERANDS = 1 << 15, 1 << 6  # bits of MXCSR
# These make an ordinary number of a subnormal one, and an infinity of a zero.
_MAGNIFYING = ("log", "pow")


def should_flush(kernel: Kernel, target: Target) -> bool:
    """Whether the kernel sums products of floats, for a target that may be slow on subnormal ones."""
    if target.architecture != "x86_64" or target.cpu.startswith("znver") or not any(map(_sums_products, nests(kernel))):
        return False
    # Another reduction may be a divisor, and its squares are subnormal long before its elements are.
    if isinstance(kernel, Loops) and not all(x.term is None or _sums_products(x) for x in kernel.stages):
        return False
    return not any(isinstance(x, Apply) and x.op in _MAGNIFYING for nest in nests(kernel) for x in nest.inputs)


def _sums_products(nest: Nest) -> bool:
    if isinstance(nest, Contraction):
        return nest.left.dtype.is_float
    if isinstance(nest, Window):
        return nest.weight is not None and nest.weight.dtype.is_float
    return _is_matrix_times_vector(nest) if isinstance(nest, Stage) else isinstance(nest, Winograd)


def _is_matrix_times_vector(stage: Stage) -> bool:
    term = stage.term
    if stage.reducer != "add" or stage.running or not isinstance(term, Apply) or term.op != "mul":
        return False
    left, right = map(symbols_in, term.operands)
    return term.dtype.is_float and left != right and not (left & right).isdisjoint(stage.reduced)


@contextmanager
def flushing(e: Emitter) -> Iterator[None]:
    """The mode lasts for all that the block loads and stores. The block must not return."""

    def transfer(instruction: str, word: Ptr) -> None:
        e.write(e.declared_call(f"llvm.x86.sse.{instruction}", "void", ("ptr", word.name)))

    before = e.stack(2 * DType.U32.size)
    during = before.at(1, DType.U32)
    transfer("stmxcsr", before)
    e.store(during, e.load(before, DType.U32) | (_FLUSH_RESULTS | _FLUSH_OPERANDS))
    transfer("ldmxcsr", during)
    yield
    transfer("ldmxcsr", before)
