"""How an operator is declared, and how calling it adds a node to a graph.

A declaration is a function. Its positional parameters are the input ports (`Value`, `Value | None` for an
optional one, `Sequence[Value]` for a repeated one) and its keyword-only parameters are the attributes.

- The body of an `@operator` is its expansion into other operators. Its output types are inferred by running
  that expansion on the side, so inference and meaning cannot drift apart.
- The body of a `@primitive` is its type inference, and its meaning is a NumPy function.

Only primitives may hold symbols in attributes: expansion names the symbols of data-dependent sizes afresh.
"""

from __future__ import annotations

import inspect
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Generic, ParamSpec, TypeVar, cast

import numpy as np

from gecore import limits
from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import Array
from gecore.ir.graph import PRIMITIVE_DOMAIN, Graph, Node, Operand, Relation, Requirement, Value, building
from gecore.ir.symbolic import Dim, Expr, Symbol
from gecore.ir.types import TensorType

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound=Callable[..., Any])

OPERATORS: dict[str, Operator[..., Any]] = {}

# Results of up to this many elements are computed while the graph is built, since shapes may depend on them.
KNOWN_LIMIT = 1024
_KNOWN_COST = 1 << 24


class InvalidNode(GeError):
    """A node that makes no sense. The message names the node."""


class NeedsConstant(GeError):
    """A value decides a rank or an axis, but is not known at compile time."""

    def __init__(self, message: str, values: Sequence[Value]) -> None:
        super().__init__(message)
        self.values = list(values)


@dataclass
class Allowance:
    """How many more nodes may be added, by all the builders that share this."""

    left: int = limits.MAX_NODES * limits.PRIMITIVES_PER_NODE
    excess: str = f"the model expands to more than {left:,} steps"
    retracing: int = 0  # the loops around whose bodies are being traced again, each of which doubles the work


@dataclass
class Builder:
    """Where new nodes go. Use it as `with Builder(graph).active():`, and call operators inside."""

    graph: Graph
    before: Node | None = None
    name: str = ""  # given to the new nodes
    expanding: bool = False  # whether an operator is replaced by its expansion, and a known result by a constant
    serials: Iterator[int] = field(default_factory=itertools.count)
    bound: dict[Value, tuple[Dim, ...]] = field(default_factory=dict)  # tensors already read as dimensions
    allowance: Allowance = field(default_factory=Allowance)

    @contextmanager
    def active(self) -> Iterator[Builder]:
        """Make this the builder that operators use."""
        token = building.set(self)
        try:
            yield self
        finally:
            building.reset(token)

    def arithmetic(self, name: str, *operands: Operand) -> Value:
        """Add the element-wise primitive of this name."""
        return cast(Value, OPERATORS[PRIMITIVE_DOMAIN + name](*operands))

    def new_symbol(self, lo: int = 0, hi: int = symbolic.DIM_LIMIT) -> Symbol:
        """A symbol for a size that depends on data."""
        return Symbol(f"_n{next(self.serials)}", lo, hi)

    def add(
        self,
        op: str,
        inputs: Sequence[Value | None],
        attrs: Mapping[str, Any],
        results: Sequence[tuple[TensorType, Array | None]],
    ) -> list[Value]:
        """Add a node, given each output's type and known content."""
        if not op.startswith(PRIMITIVE_DOMAIN):  # a primitive's are checked before its content is computed
            for declared, _ in results:
                limits.check_shape(declared.shape, "a result")
        self.allowance.left -= 1
        if self.allowance.left < 0:
            raise GeError(self.allowance.excess)
        node = Node(op, inputs, [declared for declared, _ in results], attrs, self.name)
        for value, (_, known) in zip(node.outputs, results, strict=True):
            value.known = known
        return self.graph.insert(node, self.before).outputs


def builder() -> Builder:
    """The active builder."""
    return cast(Builder, building.get())


def require(left: Dim, relation: Relation, right: Dim, reason: str) -> None:
    """Demand a relation between dimensions: now if it can be decided, and otherwise when the model runs."""
    if relation == "!=":
        if symbolic.differ(left, right):
            return
        if left == right:
            raise GeError(reason)
    elif left == right or (relation == "<=" and symbolic.at_most(left, right)):
        return
    elif symbolic.below(right, left) or (relation == "==" and symbolic.below(left, right)):
        raise GeError(f"{reason}: {left} {'is not' if relation == '==' else 'is more than'} {right}")
    active = builder()
    where = f"node '{active.name}': " if active.name else ""
    active.graph.require(Requirement(left, relation, right, where + reason))


@dataclass(frozen=True)
class Port:
    """An input of an operator."""

    name: str
    optional: bool
    repeated: bool


class Operator(Generic[P, R]):
    """A declared operator. Calling it adds a node to the active builder's graph, and gives its outputs."""

    keeps_types = False  # whether the precision modes must leave its operands alone

    def __init__(self, key: str, body: Callable[..., Any], outputs: str, updates: str = "") -> None:
        assert key not in OPERATORS, f"{key} is declared twice"
        OPERATORS[key] = self
        self.key = key
        self.body = body
        self.__doc__ = body.__doc__
        self.outputs = tuple(outputs.split())  # names; a trailing * marks a repeated one
        # The ports that are updated in place. Their new values are the last results, after the named outputs.
        self.updates = tuple(updates.split())
        parameters = inspect.signature(body).parameters.values()
        self.ports = tuple(
            Port(p.name, "None" in str(p.annotation), "Sequence" in str(p.annotation))
            for p in parameters
            if p.kind is not p.KEYWORD_ONLY
        )
        # Each attribute's default; `inspect.Parameter.empty` where it is required.
        self.attributes = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}

    def __repr__(self) -> str:
        return f"<operator {self.key}>"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        inputs: list[Any] = []
        for place, port in enumerate(self.ports):
            given = args[place] if place < len(args) else kwargs.pop(port.name, None)
            inputs += cast(Sequence[Value], given or ()) if port.repeated else [given]
        results = self.emit(inputs, kwargs)
        single = len(self.outputs) == 1 and not self.outputs[0].endswith("*") and not self.updates
        return cast(R, results[0] if single else tuple(results))

    def kind_of(self, attribute: str) -> str:
        """An attribute's annotation, such as "Sequence[int]"."""
        return str(inspect.signature(self.body).parameters[attribute].annotation).removesuffix(" | None")

    def arguments(self, inputs: Sequence[Any]) -> list[Any]:
        """A node's flat list of inputs, grouped by port."""
        surplus = len(inputs) - len(self.ports)
        for place, port in enumerate(self.ports):
            if port.repeated:
                end = place + surplus + 1
                return [*inputs[:place], list(inputs[place:end]), *inputs[end:]]
        if surplus > 0:
            raise GeError(f"{self.key} takes {len(self.ports)} inputs, not {len(inputs)}")
        return [*inputs, *[None] * -surplus]

    def complete(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        """The declared attributes, with defaults for those not given, and lists as tuples."""
        result = {name: _frozen(attrs.get(name, default)) for name, default in self.attributes.items()}
        for name, value in result.items():
            if value is inspect.Parameter.empty:
                raise GeError(f"{self.key} needs the attribute '{name}'")
        return result

    def expand(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value]:
        """Add the operator's expansion."""
        arguments = self.arguments(inputs)
        for port, argument in zip(self.ports, arguments, strict=True):
            if argument is None and not port.optional:
                raise GeError(f"{self.key} needs the input '{port.name}'")
        results = self.body(*arguments, **self.complete(attrs))
        return [results] if isinstance(results, Value) else list(results or ())

    def emit(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value]:
        """Add a node from a flat list of inputs."""
        active = builder()
        if active.expanding:
            return self.expand(inputs, attrs)
        stand_ins = {value: Value(value.type, value.name, known=value.known) for value in inputs if value}
        side = Builder(Graph(), name=active.name, expanding=True, serials=active.serials)
        most = limits.MAX_EXPANSION + limits.EXPANSION_PER_PART * (len(inputs) + _nodes_inside(attrs.values()))
        side.allowance = Allowance(most, f"it expands to more than {most:,} steps, which is the limit")
        side.bound = {stand_ins[value]: active.bound[value] for value in stand_ins if value in active.bound}
        try:
            with side.active():
                results = self.expand([value and stand_ins[value] for value in inputs], attrs)
        except NeedsConstant as error:
            needed = unknown_sources(error.values)
            error.values = [value for value, stand_in in stand_ins.items() if stand_in in needed]
            raise
        active.bound.update({value: side.bound[twin] for value, twin in stand_ins.items() if twin in side.bound})
        kept = {name: _frozen(value) for name, value in attrs.items()}
        return active.add(self.key, inputs, kept, [(value.type, value.known) for value in results])


def _nodes_inside(attributes: Iterable[object]) -> int:
    count = 0
    for item in attributes:
        if isinstance(item, Graph):
            count += sum(1 + _nodes_inside(node.subgraphs) for node in item)
        elif isinstance(item, tuple | list) and item and isinstance(item[0], Graph):
            count += _nodes_inside(item)
    return count


def _frozen(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_frozen, value))
    return value.item() if isinstance(value, np.generic) else value


def unknown_sources(values: Sequence[Value]) -> list[Value]:
    """The graph inputs whose content these values depend on."""
    seen: dict[Value, None] = {}
    pending = list(values)
    while pending:
        value = pending.pop()
        if value not in seen and value.constant is None:
            seen[value] = None
            if value.producer is not None:
                pending += value.producer.operands
    return [value for value in seen if value.producer is None]


Index = tuple[Dim, ...]


class Primitive(Operator[P, R]):
    """An operator that reaches the back ends."""

    def __init__(self, name: str, body: Callable[..., Any], outputs: str = "y") -> None:
        super().__init__(PRIMITIVE_DOMAIN + name, body, outputs)
        self.name = name
        self.reference: Callable[..., Any]
        self.varies = False  # whether the same inputs may give another result, so that it is never folded or shared
        # The same on object arrays of dimensions; it gives None where the result is not known.
        self.on_dims: Callable[..., Array | None] | None = None
        # For a view, which computes nothing: where in its input the element at an index of its output lies.
        self.source_index: Callable[[Node, Index], Index] | None = None

    def meaning(self, reference: F) -> F:
        """Decorates the NumPy function that says what the primitive computes."""
        self.reference = reference
        return reference

    def moves(self, reference: F) -> F:
        """As `meaning`, for a primitive that only moves elements, and so can move symbolic ones too."""
        self.reference = self.on_dims = reference
        return reference

    def view(self, source_index: Callable[[Node, Index], Index]) -> Callable[[Node, Index], Index]:
        """Decorates the index map of a view."""
        self.source_index = source_index
        return source_index

    def infer(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[TensorType]:
        """The output types."""
        types = self.body(*self.arguments(inputs), **attrs)
        return [types] if isinstance(types, TensorType) else list(types)

    def emit(self, inputs: Sequence[Value | None], attrs: Mapping[str, Any]) -> list[Value]:
        """Add a node from a flat list of inputs."""
        active, attrs = builder(), self.complete(attrs)
        types = self.infer(inputs, attrs)
        for declared in types:
            limits.check_shape(declared.shape, "a result", 2 * limits.MAX_RANK)
        if len(types) != 1:
            return active.add(self.key, inputs, attrs, [(declared, None) for declared in types])
        known = self._known(cast(Sequence[Value], inputs), attrs, types[0])
        if known is not None and active.expanding and inputs:
            if known.dtype == object:
                return OPERATORS[PRIMITIVE_DOMAIN + "dims"].emit([], {"value": known, "dtype": types[0].dtype})
            return OPERATORS[PRIMITIVE_DOMAIN + "const"].emit([], {"value": known})
        return active.add(self.key, inputs, attrs, [(types[0], known)])

    def _known(self, inputs: Sequence[Value], attrs: Mapping[str, Any], declared: TensorType) -> Array | None:
        if "value" in attrs and not inputs:
            return cast(Array, attrs["value"])
        arrays = [value.known for value in inputs if value.known is not None]
        size = declared.size
        if len(arrays) < len(inputs) or declared.symbols or not symbolic.at_most(size, KNOWN_LIMIT):
            return None
        if self.varies or any(map(_has_symbols, attrs.values())):
            return None
        if all(array.dtype != object for array in arrays):
            if reference_cost(self, inputs, attrs, declared) > _KNOWN_COST:
                return None
            with np.errstate(all="ignore"):
                try:
                    return np.asarray(self.reference(*self.arguments(arrays), **attrs))
                except GeError:
                    return None  # a bad index is reported if the node ever runs
        if self.on_dims is None or any(value.dtype.is_float or value.dtype.is_coded for value in inputs):
            return None
        result = self.on_dims(*self.arguments([array.astype(object) for array in arrays]), **attrs)
        if result is None:
            return None
        result = np.asarray(result, dtype=object)
        if any(isinstance(item, Expr) for item in result.flat):
            return result if all(map(_is_short, result.flat)) else None
        return result.astype(np.int64).astype(declared.dtype.numpy) if _fits_int64(result) else None


def reference_cost(
    kind: Primitive[..., Any], inputs: Sequence[Value], attrs: Mapping[str, Any], result: TensorType
) -> int:
    """About how many bytes NumPy touches to compute a primitive that has no symbols."""
    size = cast(int, result.size)
    if "pads" in attrs:  # a window: its input is padded, and then each tap is a step in Python
        (batch, channels, *extents), last = (cast(Sequence[int], x.shape) for x in (inputs[0], inputs[-1]))
        padded = batch * channels * math.prod(extent + sum(pads) for extent, pads in zip(extents, attrs["pads"]))
        taps, depth = (math.prod(attrs["sizes"]), 1) if "sizes" in attrs else (math.prod(last[2:]), last[1])
        size += padded + taps * (size * depth + 5000)
    elif kind.name == "matmul":
        size += size * cast(int, inputs[0].shape[-1]) // (64 if result.dtype.is_float else 4)
    elif kind.name not in ("gather", "slice"):
        size = max([size, *(cast(int, x.type.size) for x in inputs)])
    return size * result.dtype.size


def _is_short(item: Dim) -> bool:
    """Whether a size is worth following. Repeated products of sizes would grow without bound."""
    terms = symbolic.terms_of(item)
    return len(terms) <= 64 and all(len(atoms) <= 16 and abs(factor) < 2**64 for atoms, factor in terms.items())


def _has_symbols(attribute: object) -> bool:
    return any(map(_has_symbols, attribute)) if isinstance(attribute, tuple) else isinstance(attribute, Expr)


def _fits_int64(array: Array) -> bool:
    return all(-(2**63) <= item < 2**63 for item in array.flat)


def operator(outputs: str = "y", domain: str = "", updates: str = "") -> Callable[[Callable[P, R]], Operator[P, R]]:
    """Declare an operator by its expansion. `outputs` holds the names of its outputs, as in "y mean variance".

    `updates` names the inputs that it changes in place; the body gives their new values after its outputs.
    """
    return lambda body: Operator(f"{domain}::{body.__name__}" if domain else body.__name__, body, outputs, updates)


def primitive(body: Callable[P, TensorType]) -> Primitive[P, Value]:
    """Declare a primitive with one output by its type inference."""
    return Primitive(body.__name__.rstrip("_"), body)


def primitive_of(node: Node) -> Primitive[..., Any]:
    """The declaration of a primitive node."""
    declaration = OPERATORS[node.op]
    assert isinstance(declaration, Primitive), f"{node.op} is no primitive"
    return declaration


@contextmanager
def at_node(name: str, op: str) -> Iterator[None]:
    """Give the nodes added inside this name, and put it into any error that they raise."""
    active = builder()
    outer, active.name = active.name, name
    try:
        yield
    except (InvalidNode, NeedsConstant) as error:
        if isinstance(error, NeedsConstant) and not error.context:
            error.context = {"node": name}
            error.args = (f"node '{name}' ({op}): {error}",)
        raise
    except GeError as error:
        raise InvalidNode(f"node '{name}' ({op}): {error}") from None
    finally:
        active.name = outer
