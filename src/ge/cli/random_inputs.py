"""Random inputs on which a real model runs."""

from __future__ import annotations

import re
from collections.abc import Sequence

import numpy as np

from ge.cli.arrays import Array, Arrays
from gecore.errors import GeError
from gecore.runtime.image import TensorSpec

_BATCH, _LENGTH, _IMAGE_SIDE = 1, 32, 224
_GEARS = re.compile(r"([0-9]+)(\|[0-9]+)+")  # how a signature shows an axis that gears choose, in their order


def random_inputs(specs: Sequence[TensorSpec], input_shape: str | None, seed: int) -> Arrays:
    """An array for each input. `input_shape` may choose sizes that the model leaves open."""
    generator = np.random.default_rng(seed)
    chosen = {} if input_shape is None else _chosen_shapes(specs, input_shape)
    sizes = _open_sizes(specs, chosen)
    arrays = {}
    for spec in specs:
        shape = chosen.get(spec.name, tuple(size if isinstance(size, int) else sizes[size] for size in spec.shape))
        try:
            arrays[spec.name] = _random_array(generator, spec.dtype, shape)
        except (MemoryError, ValueError):
            raise GeError(f"there is no memory for the input '{spec.name}' of shape {list(shape)}") from None
    return arrays


def _chosen_shapes(specs: Sequence[TensorSpec], input_shape: str) -> dict[str, tuple[int, ...]]:
    from gecore.frontends.input_shapes import by_name, read_input_shapes  # kept out of the time that loading takes

    names, shapes = [spec.name for spec in specs], {}
    for name, shape in by_name(read_input_shapes(input_shape), names).items():
        if name not in names:
            raise GeError(f"--input-shape names '{name}', but the model's inputs are {', '.join(map(repr, names))}")
        shapes[name] = tuple(size for size in shape if isinstance(size, int))
        if len(shapes[name]) < len(shape):
            raise GeError(f"for an .om, --input-shape is the shape to run at, so '{name}' can have no range or -1")
    return shapes


def _open_sizes(specs: Sequence[TensorSpec], chosen: dict[str, tuple[int, ...]]) -> dict[str, int]:
    """A size for each symbol, within its range."""
    sizes: dict[str, int] = {}
    for spec in specs:
        pairs = zip(spec.shape, chosen.get(spec.name, ()))
        sizes |= {symbol: size for symbol, size in pairs if isinstance(symbol, str)}
    axes = [(symbol, spec, axis) for spec in specs for axis, symbol in enumerate(spec.shape) if isinstance(symbol, str)]
    # Exporters give axes names such as "past + new". That is one symbol to the compiler, but the sum must hold.
    for symbol, spec, axis in sorted(axes, key=lambda entry: "+" in entry[0]):
        terms = [int(term) if term.isdecimal() else sizes.get(term) for term in map(str.strip, symbol.split("+"))]
        if gears := _GEARS.fullmatch(symbol):
            wanted = int(gears[1])
        elif None not in terms:
            wanted = sum(term or 0 for term in terms)
        else:
            wanted = _usual_size(spec, axis)
        lowest, highest = spec.ranges[axis]
        sizes.setdefault(symbol, max(lowest, wanted if highest is None else min(wanted, highest)))
    return sizes


def _usual_size(spec: TensorSpec, axis: int) -> int:
    if axis == 0 and len(spec.shape) > 1:
        return _BATCH
    is_open = [isinstance(size, str) for size in spec.shape[1:]]
    if is_open == [True, True, True]:
        return 3 if axis == 1 else _IMAGE_SIDE
    return _IMAGE_SIDE if is_open in ([False, True, True], [True, True, False]) else _LENGTH


def _random_array(generator: np.random.Generator, dtype: np.dtype[np.generic], shape: tuple[int, ...]) -> Array:
    if dtype.kind == "O":
        return np.asarray(generator.integers(0, 1000, shape)).astype(str).astype(object)
    if dtype.kind not in "biu":
        # Positive, which suits logarithms, roots, probabilities and scale factors.
        return np.asarray(1 - generator.random(shape, np.float32)).astype(dtype)
    if dtype == np.uint8:
        return np.asarray(generator.integers(0, 256, shape, np.uint8))
    # 0 and 1 are valid as tokens, token types and masks. Each row starts with 1, so that no mask hides all of its
    # row and no length is 0.
    array = np.asarray(generator.integers(0, 2, shape, np.uint8)).astype(dtype)
    np.atleast_1d(array)[..., :1] = 1
    return array
