"""Matrix products and Einstein sums."""

from __future__ import annotations

import re
from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, product
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    broadcast_to,
    cast,
    check_count,
    check_rank,
    conform,
    move_axis,
    places,
    reduce,
    refuse,
    reshape,
    scalar_of,
    transpose,
    with_axes,
    without_axes,
)
from gecore.ops.declaration import operator


def matmul(a: Value, b: Value) -> Value:
    """NumPy's matmul: leading axes broadcast, and a vector counts as a row on the left or a column on the right."""
    check_rank(a, "the left factor", 1)
    check_rank(b, "the right factor", 1)
    if a.rank == 1:
        result = matmul(with_axes(a, [0]), b)
        return without_axes(result, [result.rank - min(b.rank, 2)])
    if b.rank == 1:
        return without_axes(matmul(a, with_axes(b, [1])), [a.rank - 1])
    batch = p.common_shape(a.shape[:-2], b.shape[:-2])
    return p.matmul(p.fit(a, batch + a.shape[-2:]), p.fit(b, batch + b.shape[-2:]))


def refuse_offsets(offset_w: Value | None, offset_x: int) -> None:
    """GE's offsets belong to its own int8 kernels."""
    refuse("subtract the offsets from the operands", offset_w=offset_w, offset_x=offset_x)


def as_factor(x: Value) -> Value:
    """x in the type in which its products are summed: int8 gives int32."""
    return cast(x, DType.I32) if x.dtype is DType.I8 else x


def as_bias(bias: Value, y: Value) -> Value:
    """A bias for y. One of float32 may go with a product of 16-bit floats."""
    return cast(bias, y.dtype) if bias.dtype.is_float and y.dtype.is_float else bias


def _swapped(x: Value) -> Value:
    check_rank(x, "a transposed factor", 2)
    return move_axis(x, -1, -2)


@operator()
def BatchMatMulV2(
    x1: Value,
    x2: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    adj_x1: bool = False,
    adj_x2: bool = False,
    offset_x: int = 0,
) -> Value:
    """The matrix product over the last two axes, as in NumPy, plus a bias. `adj` swaps a factor's last two axes."""
    refuse_offsets(offset_w, offset_x)
    result = matmul(as_factor(_swapped(x1) if adj_x1 else x1), as_factor(_swapped(x2) if adj_x2 else x2))
    return result if bias is None else result + p.fit(as_bias(bias, result), result.shape)


@operator()
def BatchMatMul(x1: Value, x2: Value, *, adj_x1: bool = False, adj_x2: bool = False) -> Value:
    """BatchMatMulV2 without a bias."""
    return BatchMatMulV2(x1, x2, adj_x1=adj_x1, adj_x2=adj_x2)


@operator()
def BatchMatMulV3(
    x1: Value,
    x2: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    adj_x1: bool = False,
    adj_x2: bool = False,
    offset_x: int = 0,
    enable_hf32: bool = False,
) -> Value:
    """BatchMatMulV2. `enable_hf32` allows a loss of precision, which is never taken."""
    return BatchMatMulV2(x1, x2, bias, offset_w, adj_x1=adj_x1, adj_x2=adj_x2, offset_x=offset_x)


@operator()
def MatMulV2(
    x1: Value,
    x2: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    offset_x: int = 0,
) -> Value:
    """The product of two matrices, plus a bias."""
    check_rank(x1, "the left factor", 2, 2)
    check_rank(x2, "the right factor", 2, 2)
    return BatchMatMulV2(x1, x2, bias, offset_w, adj_x1=transpose_x1, adj_x2=transpose_x2, offset_x=offset_x)


@operator()
def MatMul(
    x1: Value, x2: Value, bias: Value | None = None, *, transpose_x1: bool = False, transpose_x2: bool = False
) -> Value:
    """MatMulV2 without offsets."""
    return MatMulV2(x1, x2, bias, transpose_x1=transpose_x1, transpose_x2=transpose_x2)


@operator()
def MatMulV3(
    x1: Value,
    x2: Value,
    bias: Value | None = None,
    offset_w: Value | None = None,
    *,
    transpose_x1: bool = False,
    transpose_x2: bool = False,
    offset_x: int = 0,
    opImplMode: int = 1,
) -> Value:
    """MatMulV2. `opImplMode` allows a loss of precision, which is never taken."""
    return MatMulV2(x1, x2, bias, offset_w, transpose_x1=transpose_x1, transpose_x2=transpose_x2, offset_x=offset_x)


@operator()
def GEMM(
    a: Value, b: Value, c: Value, alpha: Value, beta: Value, *, transpose_a: bool = False, transpose_b: bool = False
) -> Value:
    """alpha * a @ b + beta * c, in the type of c, which may be wider than that of the factors.

    Unlike in GE, the factors are those of BatchMatMulV2 and the terms broadcast, so that it can stand for any
    product and sum.
    """
    alpha, beta = cast(scalar_of(alpha, "alpha"), c.dtype), cast(scalar_of(beta, "beta"), c.dtype)
    if a.dtype.is_float and c.dtype.is_float and a.dtype.size < c.dtype.size:
        a, b = cast(a, c.dtype), cast(b, c.dtype)
    y = cast(BatchMatMulV2(a, b, adj_x1=transpose_a, adj_x2=transpose_b), c.dtype)
    shape = p.common_shape(y.shape, c.shape)
    return p.fit(y * alpha, shape) + p.fit(c * beta, shape)


# A tensor with a label for each axis.
_Term = tuple[Value, list[str]]


def _parse_equation(equation: str, operands: Sequence[Value]) -> tuple[list[list[str]], list[str]]:
    """The labels of each operand and of the result. The axes under an ellipsis are ".1", ".2", ... from the right."""
    left, arrow, right = equation.replace(" ", "").partition("->")
    texts = left.split(",")
    well_formed = all(re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", text) for text in (*texts, right))
    if not well_formed or len(texts) != len(operands):
        raise GeError(f"'{equation}' is no equation for {len(operands)} operands")

    def labels(text: str, hidden: int) -> list[str]:
        head, dots, tail = text.partition("...")
        return [*head, *(f".{place}" for place in range(hidden * bool(dots), 0, -1)), *tail]

    hidden = [x.rank - len(text) + 3 if "..." in text else 0 for text, x in zip(texts, operands, strict=True)]
    inputs = [labels(text, count) for text, count in zip(texts, hidden, strict=True)]
    for text, found, x in zip(texts, inputs, operands, strict=True):
        if len(found) != x.rank:
            raise GeError(f"'{text}' in '{equation}' does not fit {x.type}")
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    output = labels(right, max(hidden))
    if len(set(output)) < len(output) or not set(output) <= set().union(*inputs):
        raise GeError(f"the result of '{equation}' repeats a label, or has one that no operand has")
    return inputs, output


def _diagonals(x: Value, labels: list[str]) -> _Term:
    """A term in which no label comes twice."""
    for label in dict.fromkeys(labels):
        axes = [axis for axis, other in enumerate(labels) if other == label]
        if len(axes) > 1:
            square = [x.shape[axes[0]] if axis in axes else size for axis, size in enumerate(x.shape)]
            x = conform(x, square, f"an operand that repeats '{label}'")
            x = without_axes(p.gather(x, [places(x, axes[0])] * len(axes), axes=axes), axes[1:])
            labels = [other for axis, other in enumerate(labels) if axis not in axes[1:]]
    return x, labels


def _summed(term: _Term, kept: set[str]) -> _Term:
    x, labels = term
    axes = [axis for axis, label in enumerate(labels) if label not in kept]
    return without_axes(reduce(x, "add", axes), axes), [label for label in labels if label in kept]


def _contract(left: _Term, right: _Term, kept: set[str]) -> _Term:
    """The product of two terms, summed over the labels that are not kept, as one matrix product."""
    (a, a_labels), (b, b_labels) = _summed(left, kept | set(right[1])), _summed(right, kept | set(left[1]))
    batch = [label for label in a_labels if label in b_labels and label in kept]
    inner = [label for label in a_labels if label in b_labels and label not in kept]
    rows = [label for label in a_labels if label not in b_labels]
    columns = [label for label in b_labels if label not in a_labels]
    a = transpose(a, map(a_labels.index, batch + rows + inner))
    b = transpose(b, map(b_labels.index, batch + inner + columns))
    a_split, b_split = len(batch) + len(rows), len(batch) + len(inner)
    row_sizes, column_sizes = a.shape[len(batch) : a_split], b.shape[b_split:]
    depths = p.common_shape(a.shape[a_split:], b.shape[len(batch) : b_split])

    def matrices(x: Value, first: Sequence[Dim], second: Sequence[Dim]) -> Value:
        lead = x.shape[: len(batch)]
        return reshape(broadcast_to(x, (*lead, *first, *second)), (*lead, product(first), product(second)))

    a, b = matrices(a, row_sizes, depths), matrices(b, depths, column_sizes)
    result = matmul(a, b) if inner else a * b
    return reshape(result, (*result.shape[:-2], *row_sizes, *column_sizes)), batch + rows + columns


@operator()
def Einsum(x: Sequence[Value], *, equation: str, N: int) -> Value:
    """A sum of products in Einstein's notation, as in NumPy. The operands are multiplied from left to right."""
    check_count(x, N)
    inputs, output = _parse_equation(equation, x)
    term = _diagonals(x[0], inputs[0])
    for place in range(1, len(x)):
        term = _contract(term, _diagonals(x[place], inputs[place]), set(output).union(*inputs[place + 1 :]))
    result, labels = _summed(term, set(output))
    return transpose(result, map(labels.index, output))
