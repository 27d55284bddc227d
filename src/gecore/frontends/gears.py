"""Gears: a few fixed choices for the sizes that `input_shape` leaves at -1, each compiled on its own."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

from gecore.errors import GeError
from gecore.frontends.input_shapes import (
    ANY_SIZE,
    DeclaredShapes,
    InputShapes,
    Open,
    Span,
    apply_input_shapes,
    as_list,
    is_integer,
)
from gecore.ir.symbolic import DIM_LIMIT
from gecore.ir.types import Shape

FEWEST_GEARS, MOST_GEARS = 2, 100

T = TypeVar("T")
Gear = tuple[int, ...]
_EXAMPLES = {
    "dynamic_dims": '"1,16;8,128" or [(1, 16), (8, 128)]',
    "dynamic_batch_size": '"1,4,8" or [1, 4, 8]',
    "dynamic_image_size": '"224,224;448,448" or [(224, 224), (448, 448)]',
}
_IMAGE_AXES = ([2, 3], [1, 2])  # height and width, in NCHW and in NHWC


def map_gears(make: Callable[[dict[str, Shape]], T], gears: Sequence[InputShapes], declared: DeclaredShapes) -> list[T]:
    """What `make` gives for each gear's shapes. If there are several gears, an error says in which it arose."""
    results = []
    for gear in gears:
        shapes = apply_input_shapes(gear, declared)
        try:
            results.append(make(shapes))
        except GeError as error:
            if len(gears) > 1:
                shown = ";".join(f"{name}:{','.join(map(str, shape))}" for name, shape in shapes.items())
                error.args = (f'in the gear "{shown}": {error}',)
            raise
    return results


def shapes_of_gears(
    shapes: InputShapes, dynamic_dims: object, dynamic_batch_size: object, dynamic_image_size: object
) -> list[InputShapes]:
    """The input shapes of each gear; or just `shapes`, if none of the three options is given."""
    values = dynamic_dims, dynamic_batch_size, dynamic_image_size
    given = {option: value for option, value in zip(_EXAMPLES, values) if value is not None}
    if not given:
        return [shapes]
    if len(given) > 1:
        raise GeError(f"{' and '.join(given)} exclude each other: give one of them")
    [(option, value)] = given.items()
    gears = _read_gears(option, value)
    open_axes = _open_axes(option, shapes)
    if option == "dynamic_dims":
        count = sum(map(len, open_axes.values()))
        _check_lengths(option, gears, count, f"input_shape has {count} axes of -1, and each takes one")
        return [_filled(shapes, gear) for gear in gears]
    if option == "dynamic_batch_size":
        _check_axes(option, [name for name, axes in open_axes.items() if axes != [0]], "-1 in axis 0 only")
        _check_lengths(option, gears, 1, "a batch size is one number")
    else:
        misfits = [name for name, axes in open_axes.items() if len(shapes[name]) != 4 or axes not in _IMAGE_AXES]
        _check_axes(option, misfits, "four axes, NCHW or NHWC, of which exactly H and W are -1")
        _check_lengths(option, gears, 2, "an image size is a height and a width")
    return [_filled(shapes, gear * len(open_axes)) for gear in gears]


def gear_labels(dynamic_batch_size: object, dynamic_image_size: object) -> tuple[Gear, ...]:
    """The batch size, or the height and width, by which `acl` selects each gear. None for gears of `dynamic_dims`."""
    if dynamic_batch_size is not None:
        return tuple(_read_gears("dynamic_batch_size", dynamic_batch_size))
    return () if dynamic_image_size is None else tuple(_read_gears("dynamic_image_size", dynamic_image_size))


def _read_gears(option: str, value: object) -> list[Gear]:
    if isinstance(value, str):
        entries = Span.of(option, value).items("," if option == "dynamic_batch_size" else ";")
        gears = [tuple(size.number("a size") for size in entry.unbracketed().split(",")) for entry in entries]
    elif (items := as_list(value)) is not None:
        gears = [_read_gear(option, item) for item in items]
    else:
        raise GeError(f"{option} must be like {_EXAMPLES[option]}, not {value!r}")
    if not FEWEST_GEARS <= len(gears) <= MOST_GEARS:
        raise GeError(
            f"{option} takes {FEWEST_GEARS} to {MOST_GEARS} gears, such as {_EXAMPLES[option]}, but has {len(gears)}"
        )
    for gear, count in Counter(gears).items():
        if count > 1:
            raise GeError(f"{option} lists the gear {list(gear)} more than once")
    return gears


def _read_gear(option: str, item: object) -> Gear:
    entries = as_list(item) or [item]
    sizes = tuple(int(size) for size in entries if is_integer(size) and 0 <= size <= DIM_LIMIT)
    if len(sizes) < len(entries):
        raise GeError(f"a gear of {option} must hold sizes from 0 to {DIM_LIMIT}, not {item!r}")
    return sizes


def _open_axes(option: str, shapes: InputShapes) -> dict[str | int, list[int]]:
    """The axes that are -1, for the inputs that have any."""
    found: dict[str | int, list[int]] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(shape):
            if size == ANY_SIZE:
                found.setdefault(name, []).append(axis)
            elif isinstance(size, Open):
                raise GeError(f"with {option}, input_shape takes only sizes and -1, unlike axis {axis} of {name!r}")
    if not found:
        raise GeError(f'{option} needs an input_shape with -1 for the sizes that it chooses, such as "x:-1,3,224,224"')
    return found


def _check_axes(option: str, misfits: Sequence[str | int], rule: str) -> None:
    if misfits:
        raise GeError(f"{option} needs the shape of the input {misfits[0]!r} to have {rule}: or use dynamic_dims")


def _check_lengths(option: str, gears: Sequence[Gear], length: int, reason: str) -> None:
    for gear in gears:
        if len(gear) != length:
            raise GeError(f"the gear {list(gear)} of {option} has the wrong count of numbers: {reason}")


def _filled(shapes: InputShapes, sizes: Gear) -> InputShapes:
    rest = iter(sizes)
    return {name: tuple(next(rest) if size == ANY_SIZE else size for size in shape) for name, shape in shapes.items()}
