"""A product and the window over its result. A unit of work is one band of an image's rows, times one panel."""

from __future__ import annotations

from dataclasses import replace

from gecore.backends.cpu.kernels.frame import Frame, pieces_for_threads
from gecore.backends.cpu.kernels.outliers import MOST_WORDS
from gecore.backends.cpu.kernels.panels import packed_widths
from gecore.backends.cpu.kernels.product import Product, dot_for
from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.kernels.tiling import choose_tiling
from gecore.backends.cpu.kernels.window import Slider
from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Load
from gecore.planning.kernels import Tandem, Window, extent, flattened, volume
from gecore.planning.memory import typical
from gecore.planning.tandems import band_height, reach, source_of, source_pixel

_MOST_PIECES = 16  # of a band, for many threads
_MOST_LISTED_ROWS = 512  # with more, code for each height of a tile is quicker to write than a list of the bands


def write_tandem(frame: Frame, kernel: Tandem) -> None:
    """Write the kernel's code."""
    e, (contraction, window) = frame.e, kernel.parts
    dot = dot_for(contraction, frame.target)
    words = MOST_WORDS if dot and dot.saturates else 1
    tiling = choose_tiling(contraction, frame.target, packed_widths(frame, contraction), dot, words)
    (image, row, *inner), source, (stride, span), width = window.rows, source_of(window), reach(window), tiling.width
    highest, row_pixels = (
        max(band_height(window, width, frame.target.l2_bytes), 1),
        symbolic.product(source.extents[1:]),
    )
    panel = Symbol.index("panel", symbolic.ceil_div(extent(window.channel), width))
    fewest = symbolic.ceil_div(extent(row), highest)
    # Each cut repeats the rows that its two sides share.
    band_rows = typical(extent(row)) // max(typical(fewest), 1)
    most_pieces = min(band_rows, _MOST_PIECES)
    bands = fewest * pieces_for_threads(
        extent(image) * fewest * extent(panel), min(band_rows // span, most_pieces), most_pieces
    )
    band, top = Symbol.index("band", bands), Symbol.index("top", volume(contraction.rows))
    pixels = symbolic.minimum((highest - 1) * stride + span, source.extents[0]) * row_pixels
    memory = Buffer(Home.SCRATCH, contraction.target.dtype, pixels * width)

    def piece(pixel: Dim, channel: Symbol) -> Load:
        return Load(memory.dtype, dims=((pixel - top.dim - panel.dim) * width + channel.dim,), buffer=memory)

    writing = replace(contraction, target=piece(flattened(contraction.rows), contraction.column))
    product = Product(frame, writing, replace(tiling, block_rows=symbolic.maximum(pixels, 1)))
    if isinstance(fewest, int) and symbolic.at_most(extent(row), _MOST_LISTED_ROWS):
        product.expect(_pixel_counts(window, fewest, most_pieces))
    else:
        product.expect(range(1, tiling.rows + 1))
    slider = Slider(
        frame, replace(window, source=replace(source, operands=(piece(source_pixel(window), window.channel),)))
    )
    with e.loop(*frame.share(volume((image, band, panel)), pixels * product.row_cycles)) as unit:
        scope = Scope(frame).unflattened((image, band, panel), unit)
        outputs, inputs = _rows_of_band(window, band.dim, bands)
        start, stop = (scope.index((image.dim * source.extents[0] + edge) * row_pixels) for edge in inputs)
        scope, column = scope.at({top: start}), scope.indices[panel] * width
        with e.when(start < stop):
            product.write(scope, tiling.cover(e, start, stop), scope.indices[panel])
        channels = column, e.minimum(column + width, scope.index(extent(window.channel)))
        rows = {row: (scope.index(outputs[0]), scope.index(outputs[1]))}
        with scope.loops((row, *inner), rows) as place, e.loop(0, scope.index(slider.groups)) as group:
            slider.write_group(place, group, channels)


def _rows_of_band(window: Window, band: Dim, bands: Dim) -> tuple[tuple[Dim, Dim], tuple[Dim, Dim]]:
    """Its range of the output's rows, and of the input's."""
    row, source = window.rows[1], source_of(window)
    first, stop = (extent(row) * number // symbolic.maximum(bands, 1) for number in (band, band + 1))
    top, last = (symbolic.substitute(source.dims[0], {row: at, window.taps[0]: 0}) for at in (first, stop - 1))
    return (first, stop), (symbolic.maximum(top, 0), symbolic.minimum(last + reach(window)[1], source.extents[0]))


def _pixel_counts(window: Window, fewest: int, most_pieces: int) -> set[Dim]:
    """How many rows of the product a band can have."""
    row_pixels = symbolic.product(source_of(window).extents[1:])
    counts = (fewest * pieces for pieces in range(1, max(most_pieces, 1) + 1))
    inputs = (_rows_of_band(window, band, bands)[1] for bands in counts for band in range(bands))
    return {symbolic.maximum(stop - start, 0) * row_pixels for start, stop in inputs}
