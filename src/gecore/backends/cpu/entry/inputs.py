"""Reading the inputs: where they lie, the values of their symbols, and which gear they fit."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.backends.cpu.entry.host import I64, Host, Word, literal_text
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.ir.types import show_shape
from gecore.planning.plan import Plan


def _field(host: Host, number: int, field: int) -> Ptr:
    """The data (0) or the shape (1) of a `ge_input`."""
    return host.e.load_ptr(host.e.load_ptr(host.word(Word.INPUTS)).at(2 * number + field, I64))


def _size(host: Host, number: int, axis: int) -> Val:
    return host.e.load(_field(host, number, 1).at(axis, I64), I64)


def read_inputs(host: Host, plan: Plan) -> None:
    """The runtime has checked each size against its range. Here, inputs must agree on the symbols that they share."""
    e = host.e
    origins: dict[Symbol, str] = {}
    for number, (value, buffer) in enumerate(plan.inputs.items()):
        data, default = _field(host, number, 0), plan.graph.defaults.get(value.name)
        sizes = {axis: _size(host, number, axis) for axis, dim in enumerate(value.shape) if not isinstance(dim, int)}
        if default is not None:
            sizes = {axis: e.select(e.is_null(data), default.shape[axis], size) for axis, size in sizes.items()}
            data = e.select(e.is_null(data), host.weight(host.library.weights.plain(default)), data)
        host.pointers[buffer] = data
        for axis, size in sizes.items():
            symbol, where = symbolic.as_symbol(value.shape[axis]), f"axis {axis} of input '{literal_text(value.name)}'"
            assert symbol is not None, "an input's size is a number or a symbol"
            if symbol in origins:
                rule = f"both are '{literal_text(symbol.name)}', and must be equal"
                message = f"{where} is {{0}}, but {origins[symbol]} is {{1}}: {rule}"
                host.fail_if(size.ne(host.symbols[symbol]), message, size, host.symbols[symbol])
            else:
                host.symbols[symbol], origins[symbol] = size, where


def fit_gear(host: Host, plan: Plan) -> Val:
    """Whether the inputs have the static sizes of this plan."""
    fits = host.e.const(True, DType.BOOL)
    for number, value in enumerate(plan.inputs):
        for axis, size in enumerate(value.shape):
            if isinstance(size, int):
                fits &= _size(host, number, axis).eq(size)
    return fits


def refuse_shapes(host: Host, gears: Sequence[Plan]) -> None:
    """Fail, with the sizes that were given and those that the gears have."""
    inputs = [list(gear.inputs) for gear in gears]
    axes = [
        (number, axis)
        for number, value in enumerate(inputs[0])
        for axis in range(value.rank)
        if len({gear[number].shape[axis] for gear in inputs}) > 1
    ]
    places = [f"axis {axis} of input '{literal_text(inputs[0][number].name)}'" for number, axis in axes]
    found = ", ".join(f"{place} is {{{i}}}" for i, place in enumerate(places[:3]))
    allowed = ", ".join(show_shape(tuple(gear[number].shape[axis] for number, axis in axes)) for gear in inputs)
    message = f"the inputs fit no gear: {found}. The gears for {', '.join(places)} are {literal_text(allowed)}"
    host.fail_if(host.e.const(True, DType.BOOL), message, *(_size(host, *place) for place in axes[:3]))
