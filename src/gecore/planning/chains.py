"""Chains: two products, and the row work between them, done a block of rows at a time.

This is all that attention needs. Its scores never leave the cache, and since a block holds whole rows, the
softmax is the plain one, with the same infinities and NaNs.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home, aligned
from gecore.planning.deaths import may_overwrite
from gecore.planning.elements import Element, Load
from gecore.planning.kernels import Axes, Chain, Contraction, Loops, extent, flattened, nests, volume
from gecore.planning.memory import typical
from gecore.planning.options import Machine
from gecore.planning.plan import Launch, Step, users_of

# A block with few rows keeps its scores in the first cache, but each block streams the right sides anew.
_FEWEST_ROWS, _MOST_ROWS = 12, 96
KEPT_CACHES = 4  # a right side of up to this many caches is packed once for all the blocks of a matrix

Part = Contraction | Loops


def form_chains(steps: Sequence[Step], own: Collection[Buffer], machine: Machine) -> list[Step]:
    """The steps, with each chain in the place of its last part."""
    users = users_of(steps)
    result: dict[int, Step] = dict(enumerate(steps))
    for start, step in enumerate(steps):
        if result.get(start) is not step or not isinstance(step, Launch):
            continue
        if not isinstance(step.kernel, Contraction) or not _may_start(step.kernel, machine):
            continue
        times = _follow(start, steps, users, own)
        if times and all(result.get(time) is steps[time] for time in times):
            parts = [_part(result.pop(time)) for time in times]
            result[times[-1]] = Launch(_chain(parts, machine))
    return [result[time] for time in sorted(result)]


def _may_start(first: Contraction, machine: Machine) -> bool:
    """Weights that come at run time are larger than the result, and each block of a chain would pack them anew."""
    depth, rows = typical(volume(first.depth)), typical(volume(first.rows))
    is_large = right_bytes(first) > machine.cache_bytes
    return isinstance(first.right, Load) and not (is_large and depth > rows)


def _part(step: Step) -> Part:
    assert isinstance(step, Launch) and isinstance(step.kernel, Contraction | Loops)
    return step.kernel


def _follow(start: int, steps: Sequence[Step], users: Mapping[Buffer, list[int]], own: Collection[Buffer]) -> list[int]:
    """The steps from a product to the next, if each hands whole rows to the one after it and to no other."""
    times, first = [start], _part(steps[start])
    assert isinstance(first, Contraction)
    while len(times) == 1 or isinstance(_part(steps[times[-1]]), Loops):
        link = _link(_part(steps[times[-1]]))
        if link is None or link not in own or len(users[link]) != 2 or users[link][0] != times[-1]:
            return []
        step = steps[users[link][1]]
        if not isinstance(step, Launch) or not isinstance(step.kernel, Contraction | Loops) or link in step.written:
            return []
        length = link.size // volume(_rows(first))
        if volume(_rows(step.kernel)) != volume(_rows(first)) or length * volume(_rows(first)) != link.size:
            return []
        if not all(_keeps_to_rows(part, link, length) for part in (_part(steps[times[-1]]), step.kernel)):
            return []
        times.append(users[link][1])
    last = _part(steps[times[-1]])
    return times if isinstance(last, Contraction) and volume(last.rows) == volume(first.rows) else []


def _link(part: Part) -> Buffer | None:
    """The one buffer that a part leaves behind."""
    targets = [nest.target for nest in nests(part)]
    kept = [target.buffer for target in targets if isinstance(target, Load) and target.buffer.home is not Home.SCRATCH]
    return kept[0] if len(kept) == 1 else None


def _rows(part: Part) -> Axes:
    return part.outer if isinstance(part, Loops) else part.batch + part.rows


def _keeps_to_rows(part: Part, link: Buffer, length: Dim) -> bool:
    """Whether at its nth row a part touches only the nth `length` elements of a buffer."""
    row = flattened(_rows(part))
    loads = [x for nest in nests(part) for x in (*nest.inputs, nest.target) if isinstance(x, Load) and x.buffer is link]
    places = [load.dims[0] - row * length for load in loads]
    return all(symbolic.at_most(0, place) and symbolic.below(place, length) for place in places)


def right_bytes(product: Contraction) -> int:
    """Of one matrix."""
    return typical(volume(product.depth) * extent(product.column)) * product.right.dtype.size


def _block_rows(parts: list[Part], rows: Dim, machine: Machine) -> int:
    """The faster the arithmetic and the farther away the right sides, the more rows must share them."""
    products = [part for part in parts if isinstance(part, Contraction)]
    largest, speed = max(map(right_bytes, products)), max(machine.multiply_adds // 16, 1)
    speed *= max(machine.bfloat16_speed, 1) if products[0].left.dtype is DType.BF16 else 1
    distance = 1 if largest <= machine.cache_bytes // 8 else 2 if largest <= KEPT_CACHES * machine.cache_bytes else 8
    most = min(_FEWEST_ROWS * speed * distance, _MOST_ROWS)
    return 2 * most if symbolic.at_most(rows, 2 * most) else most


def _chain(parts: list[Part], machine: Machine) -> Chain:
    first = parts[0]
    assert isinstance(first, Contraction)
    rows, all_rows = volume(first.rows), volume(_rows(first))
    links = [link for part in parts[:-1] if (link := _link(part)) is not None]
    block_rows = _block_rows(parts, rows, machine)
    top = Symbol.index("top", all_rows)
    scratch: dict[Buffer, Buffer] = {}

    def pitch(link: Buffer) -> Dim:
        """Each row starts a cache line, so that no vector lies across two."""
        return aligned(link.size // all_rows * link.dtype.size) // link.dtype.size

    for before, link, part in zip([None, *links], links, parts):
        writer = next(nest for nest in nests(part) if isinstance(nest.target, Load) and nest.target.buffer is link)
        alike = before is not None and (before.size, before.dtype) == (link.size, link.dtype)
        if before is not None and alike and may_overwrite(part, writer, before):
            scratch[link] = scratch[before]
        else:
            scratch[link] = Buffer(Home.SCRATCH, link.dtype, symbolic.minimum(block_rows, rows) * pitch(link))

    def moved(row: Dim, element: Element) -> Element:
        if not isinstance(element, Load) or (link := element.buffer) not in scratch:
            return element
        offset = element.dims[0] - row * (link.size // all_rows) + (row - top.dim) * pitch(link)
        return replace(element, buffer=scratch[link], dims=(offset,))

    def changed(part: Part) -> Part:
        change = partial(moved, flattened(_rows(part)))
        if isinstance(part, Loops):
            return replace(part, stages=tuple(stage.changed(change) for stage in part.stages))
        return part.changed(change)

    return Chain(tuple(map(changed, parts)), volume(first.batch), rows, block_rows, top)
