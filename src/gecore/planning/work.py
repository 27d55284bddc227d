"""What a kernel has to do, whatever its code: its arithmetic, and the bytes that it must read and write."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Apply, Element, Load, Lookup, Padded, walk
from gecore.planning.kernels import (
    Axes,
    Chain,
    Contraction,
    Kernel,
    Loops,
    Nest,
    Sort,
    Stage,
    Tandem,
    Window,
    Winograd,
    extent,
    nests,
    volume,
)

# Sizes under their labels, as in [("m", (8, 128)), ("n", (384,))].
Sizes = list[tuple[str, tuple[Dim, ...]]]


@dataclass(frozen=True)
class Work:
    """Each element of a buffer counts once, however often it is used."""

    kind: str
    sizes: Sizes
    steps: tuple[str, ...]  # the element-wise primitives and the reducers, each once
    product_type: DType  # of the operands of its multiply-adds
    multiply_adds: Dim  # as they are done
    direct_multiply_adds: Dim  # as the direct sum would take them: more for Winograd
    operations: Dim  # element-wise, one for each primitive
    weight_bytes: Dim  # but for `Matrices`, whose form a back end chooses
    read_bytes: Dim
    written_bytes: Dim


def work_of(kernel: Kernel) -> Work:
    """Count a kernel's work."""
    parts = list(_with_outer_loops(kernel))
    inputs = [element for nest, _ in parts for element in nest.inputs]
    read, written = _bytes_touched(inputs), _bytes_touched(x for nest, _ in parts for x in _targets(nest))
    steps = (name for nest, _ in parts for name in _step_names(nest))
    return Work(
        kind=_kind(kernel),
        sizes=_sizes(kernel),
        steps=tuple(dict.fromkeys(steps)),
        product_type=next((nest.left.dtype for nest, _ in parts if isinstance(nest, Contraction)), DType.F32),
        multiply_adds=symbolic.total(_multiply_adds(nest) for nest, _ in parts),
        direct_multiply_adds=symbolic.total(_multiply_adds(nest, direct=True) for nest, _ in parts),
        operations=symbolic.total(_operations(nest) * volume(outer) for nest, outer in parts),
        weight_bytes=symbolic.total(size for buffer, size in read.items() if buffer.home is Home.WEIGHT),
        read_bytes=symbolic.total(size for buffer, size in read.items() if buffer.home is not Home.WEIGHT),
        written_bytes=symbolic.total(written.values()),
    )


def source_names(kernel: Kernel) -> list[str]:
    """The nodes of the source model that a kernel computes."""
    return list(dict.fromkeys(name for nest in nests(kernel) for name in nest.names if name))


def _with_outer_loops(kernel: Kernel) -> Iterator[tuple[Nest, Axes]]:
    if isinstance(kernel, Chain | Tandem):
        for part in kernel.parts:
            yield from _with_outer_loops(part)
    else:
        yield from ((nest, kernel.outer if isinstance(kernel, Loops) else ()) for nest in nests(kernel))


def _kind(kernel: Kernel) -> str:
    if isinstance(kernel, Contraction):
        return "convolution" if isinstance(kernel.left, Padded) else "product"
    if isinstance(kernel, Window):
        return "pooling" if kernel.weight is None else "depthwise" if kernel.member is None else "grouped"
    if not isinstance(kernel, Loops):
        return type(kernel).__name__.lower()
    if any(stage.running for stage in kernel.stages):
        return "scan"
    if any(isinstance(stage.target, Lookup) for stage in kernel.stages):
        return "scatter"
    if any(stage.term is not None for stage in kernel.stages):
        return "reduction"
    inputs = [element for stage in kernel.stages for element in stage.inputs]
    if any(isinstance(element, Lookup) for element in inputs):
        return "gather"
    return "element-wise" if any(isinstance(element, Apply) for element in inputs) else "copy"


def _sizes(kernel: Kernel) -> Sizes:
    def labelled(**loops: Axes) -> Sizes:
        return [(label, tuple(map(extent, axes))) for label, axes in loops.items() if axes]

    if isinstance(kernel, Contraction):
        rows = labelled(m=kernel.rows) or [("m", (1,))]
        return labelled(batch=kernel.batch) + rows + labelled(n=(kernel.column,), k=kernel.depth)
    if isinstance(kernel, Winograd):
        loops = labelled(m=(kernel.image, *kernel.places), n=(kernel.column,), k=(kernel.channel,))
        return [*loops, ("taps", (kernel.window,)), ("tile", tuple(x.tile for x in kernel.transforms))]
    if isinstance(kernel, Window):
        return labelled(m=(*kernel.rows, kernel.width), channels=(kernel.channel,), taps=kernel.taps)
    if isinstance(kernel, Sort):
        return labelled(lines=kernel.axes, length=(kernel.line,), kept=(kernel.rank,))
    if isinstance(kernel, Tandem):
        product, window = kernel.parts
        return _sizes(window) + labelled(k=product.depth)
    if isinstance(kernel, Chain):
        products = [part for part in kernel.parts if isinstance(part, Contraction)]
        widths = (volume(products[0].depth), *(extent(part.column) for part in products))
        return [("batch", (kernel.matrices,)), ("m", (kernel.rows,)), ("widths", widths)]
    if isinstance(kernel, Loops):
        longest = max(kernel.stages, key=lambda stage: len(stage.axes + stage.reduced))
        return labelled(loops=kernel.outer + longest.axes + longest.reduced)
    return []


def _step_names(nest: Nest) -> Iterator[str]:
    yield from (element.op for element in nest.summed if isinstance(element, Apply))
    if (isinstance(nest, Stage) and nest.term is not None) or (isinstance(nest, Window) and nest.weight is None):
        yield f"reduce_{nest.reducer}"
    yield from (element.op for element in walk([nest.body]) if isinstance(element, Apply))


def _results(nest: Nest) -> Dim:
    """How often the body is computed."""
    if isinstance(nest, Contraction):
        return volume((*nest.batch, *nest.rows, nest.column))
    if isinstance(nest, Winograd):
        return volume((nest.image, *nest.places, nest.column))
    if isinstance(nest, Window):
        return volume((*nest.rows, nest.width, nest.channel))
    if isinstance(nest, Sort):
        return volume((*nest.axes, nest.line))
    return volume(nest.axes + (nest.reduced if nest.running else ())) if isinstance(nest, Stage) else 0


def _multiply_adds(nest: Nest, direct: bool = False) -> Dim:
    if isinstance(nest, Contraction):
        return _results(nest) * volume(nest.depth)
    if isinstance(nest, Window) and nest.weight is not None:
        return _results(nest) * nest.terms
    if not isinstance(nest, Winograd):
        return 0
    return _results(nest) * extent(nest.channel) * nest.window if direct else nest.multiply_adds


def _operations(nest: Nest) -> Dim:
    def primitives(root: Element) -> int:
        return sum(isinstance(element, Apply) for element in walk([root]))

    finishing = _results(nest) * primitives(nest.body)
    if isinstance(nest, Stage) and nest.term is not None:
        return finishing + volume(nest.axes + nest.reduced) * (primitives(nest.term) + 1)
    if isinstance(nest, Window) and nest.weight is None:
        return finishing + _results(nest) * volume(nest.taps)
    return finishing


def _targets(nest: Nest) -> list[Element]:
    return [nest.destination, nest.target] if nest.target is not nest.destination else [nest.target]


def _bytes_touched(elements: Iterable[Element]) -> dict[Buffer, Dim]:
    """For each buffer, an element for each step of the loops that its offsets depend on, but no more than it has."""
    elements = list(elements)
    chosen_by: dict[Symbol, frozenset[Symbol]] = {}  # the loops on which each looked-up index depends

    def loops_of(parts: Iterable[Element]) -> frozenset[Symbol]:
        used = {s for part in parts for dim in part.dims for s in symbolic.symbols_of(dim) if s.extent is not None}
        return frozenset().union(*(chosen_by.get(symbol, {symbol}) for symbol in used))

    for lookup in elements:
        if isinstance(lookup, Lookup):
            indices = zip(lookup.symbols, lookup.operands[1:], strict=True)
            chosen_by.update({symbol: loops_of(walk([index])) for symbol, index in indices})
    counts: dict[Buffer, dict[Dim, Dim]] = defaultdict(dict)
    for load in elements:
        if isinstance(load, Load) and load.buffer.home is not Home.SCRATCH:
            counts[load.buffer][load.dims[0]] = symbolic.product(map(extent, loops_of([load])))
    return {
        buffer: symbolic.minimum(symbolic.total(each.values()), buffer.size) * buffer.dtype.size
        for buffer, each in counts.items()
    }
