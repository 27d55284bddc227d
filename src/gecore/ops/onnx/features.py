"""Operators of classical machine learning that look numbers up in tables."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    as_indices,
    cast,
    check_choice,
    check_length,
    check_rank,
    concat,
    flattened,
    full,
    reshape,
    slice_axis,
    take,
)
from gecore.ops.declaration import operator


def find(x: Value, keys: Array) -> Value:
    """Each element's place among distinct, sorted keys, by bisection; `len(keys)` where it is none of them."""
    if not keys.size:
        return full(x.shape, 0, DType.I64)
    table, place, span = p.const(value=keys), full(x.shape, 0, DType.I64), keys.size
    while span > 1:
        place = p.select(take(table, place + span // 2, 0) <= x, place + span // 2, place)
        span -= span // 2
    return p.select(p.eq(take(table, place, 0), x), place, keys.size)


@operator(domain="onnx")
def LabelEncoder(x: Value, *, keys: Array, values: Array, default: Array) -> Value:
    """The value of each element's key, or else the default. NaN matches NaN, and of equal keys the last one counts."""
    check_length(values, "the values", len(keys))
    if DType.of(keys.dtype) is not x.dtype:
        raise GeError(f"the keys are {keys.dtype}, but the input is {x.dtype}")
    is_number = keys == keys
    distinct, last = np.unique(keys[is_number][::-1], return_index=True)
    y = take(p.const(value=np.append(values[is_number][::-1][last], default)), find(x, distinct), 0)
    return y if is_number.all() else p.select(p.eq(x, x), y, p.const(value=np.array(values[~is_number][-1])))


@operator(domain="onnx")
def Binarizer(x: Value, *, threshold: float = 0.0) -> Value:
    """1 where x is above the threshold, and 0 elsewhere."""
    return cast((x if x.dtype.is_float else cast(x, DType.F64)) > threshold, x.dtype)


@operator(domain="onnx")
def ArrayFeatureExtractor(x: Value, indices: Value) -> Value:
    """The chosen places along the last axis. A vector counts as one row."""
    check_rank(x, "the input", 1)
    rows = reshape(x, (1, *x.shape)) if x.rank == 1 else x
    return take(rows, flattened(indices), rows.rank - 1)


def _gram_numbers(tokens: Sequence[Value], grams: Array) -> tuple[Value, Array]:
    """Numbers that are equal where the tokens spell one of the grams: those of the tokens, and those of the grams.

    Each step numbers the distinct prefixes afresh, so no number outgrows 64 bits. One that is no gram's is the last.
    """
    found, numbers = full(tokens[0].shape, 0, DType.I64), np.zeros(len(grams), np.int64)
    for token, column in zip(tokens, grams.T, strict=True):
        alphabet, letters = np.unique(column, return_inverse=True)
        prefixes, numbers = np.unique(numbers * (len(alphabet) + 1) + letters, return_inverse=True)
        found = find(found * (len(alphabet) + 1) + find(token, alphabet), prefixes)
    return found, numbers


@operator(domain="onnx")
def TfIdfVectorizer(
    x: Value,
    *,
    max_gram_length: int,
    max_skip_count: int,
    min_gram_length: int,
    mode: str,
    ngram_counts: Sequence[int],
    ngram_indexes: Sequence[int],
    pool_int64s: Sequence[int] = (),
    weights: Sequence[float] = (),
) -> Value:
    """How often each n-gram of a pool occurs in each row of integers, with up to so many tokens between its own."""
    check_choice("mode", mode, ("TF", "IDF", "TFIDF"))
    check_rank(x, "the input", 1, 2)
    rows = cast(as_indices(reshape(x, (1, *x.shape)) if x.rank == 1 else x), DType.I64)
    pools = np.split(np.array(pool_int64s, np.int64), list(ngram_counts))[1:]
    if any(pool.size % n for n, pool in enumerate(pools, 1)) or min(ngram_indexes, default=-1) < 0:
        raise GeError("ngram_counts must cut the pool into whole n-grams, and ngram_indexes must not be negative")
    check_length(ngram_indexes, "ngram_indexes", sum(pool.size // n for n, pool in enumerate(pools, 1)))
    width, columns, first = max(ngram_indexes) + 1, [full((rows.shape[0], 0), 0, DType.I64)], 0
    for n, pool in enumerate(pools, 1):
        grams = pool.reshape(-1, n)
        own, first = ngram_indexes[first : first + len(grams)], first + len(grams)
        if not own or not min_gram_length <= n <= max_gram_length:
            continue
        for step in range(1, max_skip_count + 2 if n > 1 else 2):
            count = symbolic.maximum(rows.shape[1] - (n - 1) * step, 0)
            found, numbers = _gram_numbers([slice_axis(rows, 1, k * step, count) for k in range(n)], grams)
            table = np.full(numbers.max() + 2, width, np.int64)  # a spare column counts what is not in the pool
            table[numbers] = own
            columns.append(take(p.const(value=table), found, 0))
    hits, zeros = concat(columns, 1), full((rows.shape[0], width + 1), 0, DType.F32)
    counts = slice_axis(p.scatter(zeros, full(hits.shape, 1, DType.F32), [hits], axes=[1], reducer="add"), 1, 0, width)
    counts = p.minimum(counts, 1) if mode == "IDF" else counts
    if weights and mode != "TF":
        check_length(weights, "weights", len(ngram_indexes))
        by_column = np.ones((1, width), np.float32)
        by_column[0, list(ngram_indexes)] = weights
        counts = counts * p.const(value=by_column)
    return reshape(counts, (*x.shape[:-1], width))
