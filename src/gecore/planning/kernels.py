"""Kernels: what each computes, over which loops. They hold no machine code and assume no kind of device."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Any, Self

from gecore.ir.dtypes import Array
from gecore.ir.symbolic import Dim, Expr, Symbol, product
from gecore.ir.types import TensorType
from gecore.ops.primitives.kernel import Code
from gecore.planning.buffers import Buffer
from gecore.planning.elements import Element, Lookup, Padded, rebuild, walk
from gecore.planning.transforms import Transforms, count_patches

Axes = tuple[Symbol, ...]


def extent(axis: Symbol) -> Dim:
    """How many steps a loop takes."""
    assert axis.extent is not None
    return axis.extent


def volume(axes: Axes) -> Dim:
    """How many steps these nested loops take."""
    return product(map(extent, axes))


def flattened(axes: Axes) -> Dim:
    """The number of the step at which these nested loops are."""
    step: Dim = 0
    for axis in axes:
        step = step * extent(axis) + axis.dim
    return step


@dataclass(frozen=True, eq=False, kw_only=True)
class Nest:
    """Loops in which `body` is stored at `target`. `names` are the source nodes that it computes."""

    names: tuple[str, ...]
    target: Element
    body: Element

    def _roots(self) -> dict[str, Element]:
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Element)}

    @property
    def inputs(self) -> Iterator[Element]:
        """Every element that is computed or read."""
        roots = [root for name, root in self._roots().items() if name != "target"]
        return walk([*roots, *self.target.operands[1:]])

    @property
    def summed(self) -> Iterator[Element]:
        """The elements that are read inside a reduction, and so at other places than the result's."""
        return walk(root for name, root in self._roots().items() if name not in ("target", "body"))

    @property
    def sizes(self) -> list[Dim]:
        """The extents of its loops, and of what it checks indices against."""
        members = [getattr(self, field.name) for field in fields(self)]
        members += [x.symbols if isinstance(x, Lookup) else x.extents for x in self._limited()]
        items = (item for member in members for item in (member if isinstance(member, tuple) else [member]))
        return [extent(item) if isinstance(item, Symbol) else item for item in items if isinstance(item, Symbol | Expr)]

    def _limited(self) -> list[Lookup | Padded]:
        return [element for element in walk(self._roots().values()) if isinstance(element, Lookup | Padded)]

    @property
    def destination(self) -> Element:
        """The `Read` or `Load` that says where results go."""
        return self.target.operands[0] if isinstance(self.target, Lookup) else self.target

    @property
    def dims(self) -> list[Dim]:
        """Every integer expression."""
        return [dim for element in walk(self._roots().values()) for dim in element.dims]

    def changed(self, change: Callable[[Element], Element], **others: Any) -> Self:
        """A copy with `change` applied to each element."""
        roots = self._roots()
        others.update(zip(roots, rebuild(roots.values(), change), strict=True))
        return replace(self, **others)


@dataclass(frozen=True, eq=False, kw_only=True)
class Stage(Nest):
    """Element-wise work, or a reduction of `term` over `reduced` whose `Total` the body finishes."""

    axes: Axes
    reduced: Axes = ()
    reducer: str = "add"
    term: Element | None = None
    in_columns: bool = False  # the terms lie side by side along the last of `axes`, not along `reduced`
    running: bool = False  # a scan: the body is stored at each step of the reduction
    serial: bool = False  # a scatter: targets may collide, so the steps must run one after another


@dataclass(frozen=True, eq=False)
class Loops:
    """Stages that run one after another for each step of `outer`, so that a row stays in the cache."""

    outer: Axes
    stages: tuple[Stage, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Contraction(Nest):
    """A matrix product or a convolution: `Total` is the sum of `left * right` over `depth`.

    `left` does not depend on `column`, nor `right` on `rows`.
    """

    batch: Axes
    rows: Axes
    column: Symbol
    depth: Axes
    left: Element
    right: Element


@dataclass(frozen=True, eq=False, kw_only=True)
class Window(Nest):
    """Pooling or a depthwise convolution: `Total` reduces `source`, times `weight` if there is one, over `taps`.

    `source` is `Padded` along each spatial axis. Each of those, the last of `rows` and then `width`, has one tap.
    With a `member`, channels come in groups of its extent, and the sum runs over the source's of the same group too.
    """

    rows: Axes
    width: Symbol
    channel: Symbol
    taps: Axes
    reducer: str
    source: Element
    weight: Element | None
    member: Symbol | None = None

    @property
    def terms(self) -> Dim:
        """Of one result."""
        return volume(self.taps) * (extent(self.member) if self.member else 1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Winograd(Nest):
    """A convolution whose `Total` is found for a patch of the `places` at a time, with a transform along each.

    `source` is the input at `image`, `channel` and `source_places`; `pads` come before it along those.
    """

    image: Symbol
    places: Axes
    column: Symbol
    channel: Symbol
    source_places: Axes
    pads: tuple[Dim, ...]
    source: Element
    transforms: Transforms
    window: int  # the taps of a filter
    weights: Array  # transformed: [places in a patch, segments times channels, filters]

    @property
    def multiply_adds(self) -> Dim:
        return count_patches(self.transforms, extent(self.image), [*map(extent, self.places)]) * self.weights.size


@dataclass(frozen=True, eq=False, kw_only=True)
class Sort(Nest):
    """For each step of `axes`, store along `rank` the first of the places that put the keys, `body`, in order."""

    axes: Axes
    line: Symbol  # along which the keys lie
    rank: Symbol
    descending: bool


@dataclass(frozen=True, eq=False)
class Chain:
    """Parts that take turns on each block of rows, and pass it on through scratch memory.

    All have `matrices` times `rows` rows: a contraction's `batch` and `rows`, or the `outer` loops of the
    others. `top` numbers the block's first row among all of those.
    """

    parts: tuple[Contraction | Loops, ...]
    matrices: Dim
    rows: Dim
    block_rows: int
    top: Symbol


@dataclass(frozen=True, eq=False)
class Tandem:
    """A product and the window that slides over its result, which is never stored whole.

    They take turns on a band of an image's rows and a few of its channels. The product's target is laid out as
    the window's source, [images, places..., channels], and a back end puts its own piece of memory in its place.
    """

    parts: tuple[Contraction, Window]


@dataclass(frozen=True, eq=False, kw_only=True)
class Opaque(Nest):
    """One result of a user's kernel. Any element of `target` may need any of those that `body` has as operands."""

    extents: tuple[Dim, ...]  # of all the kernel's tensors


# A dense, row-major tensor: its buffer, where in that it starts, and its type.
Tensor = tuple[Buffer, Dim, TensorType]


@dataclass(frozen=True, eq=False)
class Handwritten:
    """A user's kernel."""

    code: Code
    operands: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    parts: tuple[Opaque, ...]


Kernel = Loops | Contraction | Winograd | Window | Sort | Chain | Tandem | Handwritten


def nests(kernel: Kernel) -> tuple[Nest, ...]:
    """The loop nests of a kernel, in running order."""
    if isinstance(kernel, Chain | Tandem):
        return tuple(nest for part in kernel.parts for nest in nests(part))
    if isinstance(kernel, Handwritten):
        return kernel.parts
    return kernel.stages if isinstance(kernel, Loops) else (kernel,)
