"""Stateless random numbers. They are a function of their seed, so they are TensorFlow's very own: Philox 4x32-10."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import ceil_div, product
from gecore.ops import primitives as p
from gecore.ops.arrays import as_indices, cast, check_choice, conform, flattened, pick, reshape, slice_axis, stack
from gecore.ops.declaration import operator
from gecore.ops.known import dims_of, require_all

_LOW = 2**32 - 1
_PHILOX, _ANY_ALGORITHM = 1, 3


def _halves(x: Value) -> list[Value]:
    return [x & _LOW, p.shr(x, 32)]


def _philox(key: Value, counter: Sequence[Value]) -> list[Value]:
    """Four words of 32 bits for a counter of two uint64. Each word is held in a uint64."""
    keys, words = _halves(key), [*_halves(counter[0]), *_halves(counter[1])]
    for _ in range(10):
        (low0, high0), (low1, high1) = _halves(words[0] * 0xD2511F53), _halves(words[2] * 0xCD9E8D57)
        words = [high1 ^ words[1] ^ keys[0], low1, high0 ^ words[3] ^ keys[1], low0]
        keys = [(keys[0] + 0x9E3779B9) & _LOW, (keys[1] + 0xBB67AE85) & _LOW]
    return words


@operator("key counter", domain="tf")
def StatelessRandomGetKeyCounter(seed: Value) -> tuple[Value, Value]:
    """The key and the counter that a seed of two integers stands for."""
    seed = cast(cast(as_indices(conform(seed, [2], "the seed")), DType.I64), DType.U64)
    words = _philox(p.scalar(0x02461E293EC8F720, DType.U64), [pick(seed, 0, 0), pick(seed, 0, 1)])
    key, counter = (low | p.shl(high, 32) for low, high in (words[:2], words[2:]))
    return stack([key]), stack([p.scalar(0, DType.U64), counter])


@operator(domain="tf")
def StatelessRandom(
    shape: Value, key: Value, counter: Value, alg: Value, *, dtype: DType = DType.F32, kind: str
) -> Value:
    """StatelessRandomUniformV2 or StatelessRandomNormalV2: "uniform" from 0 to 1, or standard "normal"."""
    check_choice("kind", kind, ("uniform", "normal"))
    if dtype is not DType.F32:
        raise GeError(f"stateless random numbers must be float32, not {dtype}")
    require_all(p.eq(alg, _PHILOX) | p.eq(alg, _ANY_ALGORITHM), "the algorithm must be Philox")
    sizes, counter = dims_of(shape, "the shape"), conform(counter, [2], "the counter")
    low = pick(counter, 0, 0) + cast(p.iota(size=ceil_div(product(sizes), 4)), DType.U64)
    high = pick(counter, 0, 1) + cast(low < pick(counter, 0, 0), DType.U64)
    words = _philox(conform(key, [1], "the key"), [low, high])
    numbers = [cast(cast(word & (2**23 - 1), DType.I32), dtype) * 2.0**-23 for word in words]
    if kind == "normal":
        radii = [p.sqrt(p.log(p.maximum(x, 1e-7)) * -2) for x in numbers[::2]]
        numbers = [
            wave(x * (2 * math.pi)) * radius for x, radius in zip(numbers[1::2], radii) for wave in (p.sin, p.cos)
        ]
    return reshape(slice_axis(flattened(stack(numbers, 1)), 0, 0, product(sizes)), sizes)
