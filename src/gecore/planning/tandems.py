"""Tandems: a product, and the depthwise convolution or pooling after it, done a piece at a time.

The window has little arithmetic for each element, so it would wait for them to come back from a far cache. In an
inverted residual block they are also the largest tensor, which then needs no place in the arena.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Element, Load, Matrices, Padded
from gecore.planning.kernels import Contraction, Tandem, Window, extent, flattened, volume
from gecore.planning.memory import typical
from gecore.planning.options import Machine
from gecore.planning.plan import Launch, Step, users_of

_CYCLES_SAVED = 5  # for each vector that is not written out and read back
_USUAL_PANEL_VECTORS = 3


def form_tandems(steps: Sequence[Step], own: Collection[Buffer], machine: Machine) -> list[Step]:
    """The steps, with each tandem in the place of its window."""
    result = dict(enumerate(steps))
    for link, times in users_of(steps).items() if machine.forms_tandems else ():
        kernels = [step.kernel for time in times if isinstance(step := steps[time], Launch)]
        if link not in own or len(times) != 2 or len(kernels) != 2:
            continue
        product, window = kernels
        if isinstance(product, Contraction) and isinstance(window, Window) and _fit(product, window, link, machine):
            del result[times[0]]
            result[times[1]] = Launch(_tandem(product, window, link))
    return list(result.values())


def source_of(window: Window) -> Padded:
    assert isinstance(window.source, Padded)
    return window.source


def source_pixel(window: Window) -> Dim:
    """Which of all the images' places the window reads."""
    source = source_of(window)
    pixel: Dim = window.rows[0].dim
    for position, size in zip(source.dims, source.extents, strict=True):
        pixel = pixel * size + position
    return pixel


def reach(window: Window) -> tuple[int, int]:
    """Along the first spatial axis: the stride, and how many rows of the input lie under one of the output."""
    position = source_of(window).dims[0]
    stride, dilation = (typical(symbolic.stride_of(position, axis) or 0) for axis in (window.rows[1], window.taps[0]))
    return stride, (typical(extent(window.taps[0])) - 1) * dilation + 1


def band_height(window: Window, channels: int, cache_bytes: int) -> int:
    """How many rows of the output have inputs that stay in the cache, for so many channels. It may be none."""
    (stride, span), row_bytes = reach(window), typical(symbolic.product(source_of(window).extents[1:])) * channels * 4
    return (cache_bytes // 3 // max(row_bytes, 1) - span) // max(stride, 1) + 1


def _fit(product: Contraction, window: Window, link: Buffer, machine: Machine) -> bool:
    """Whether one writes just what the other slides over, and it pays to compute twice the rows that bands share."""
    if product.batch or not isinstance(product.right, Matrices) or link.dtype is not DType.F32:
        return False
    is_of_bytes = product.left.dtype is machine.left_byte and not machine.bytes_take_tiles
    if product.left.dtype is not DType.F32 and not is_of_bytes:
        return False
    source, channels = source_of(window), extent(product.column)
    reads = [x for x in window.inputs if isinstance(x, Load) and x.buffer is link]
    if window.member or len(window.rows) < 2 or reads != list(source.operands) or extent(window.channel) != channels:
        return False
    written, read = flattened((*product.rows, product.column)), source_pixel(window) * channels + window.channel.dim
    whole = volume(product.rows) == extent(window.rows[0]) * symbolic.product(source.extents)
    if not whole or product.target.dims != (written,) or reads[0].dims != (read,):
        return False
    band, (stride, span) = (
        band_height(window, _USUAL_PANEL_VECTORS * machine.elements, machine.cache_bytes),
        reach(window),
    )
    if band < 1 or not isinstance(extent(window.taps[0]), int):
        return False
    repeated = 0 if symbolic.at_most(extent(window.rows[1]), band) else (span - stride) / (band * max(stride, 1))
    words = typical(volume(product.depth)) * product.left.dtype.size / DType.F32.size
    return repeated * words * machine.elements / machine.multiply_adds <= _CYCLES_SAVED


def _tandem(product: Contraction, window: Window, link: Buffer) -> Tandem:
    scratch = Buffer(Home.SCRATCH, link.dtype, link.size)

    def moved(element: Element) -> Element:
        return replace(element, buffer=scratch) if isinstance(element, Load) and element.buffer is link else element

    return Tandem((product.changed(moved), window.changed(moved)))
