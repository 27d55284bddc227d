"""An operator's signature in GE's terms, read off its declaration."""

from __future__ import annotations

import enum
import functools
import inspect
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

import gecore.ops  # noqa: F401  (declares the operators)
from gecore.errors import GeError
from gecore.ir.built import EmptyList, PortNotes, TensorData
from gecore.ir.dtypes import DType
from gecore.ir.ge_enums import DataType, data_type_of
from gecore.ir.graph import Node, Value
from gecore.ops.custom import CustomOperator
from gecore.ops.declaration import OPERATORS, Operator, Port

INPUT_OPERATORS = ("Data", "RefData", "AippData", "AnyData")
CONSTANT_OPERATORS = ("Const", "Constant")


class Kind(enum.Enum):
    """What an attribute holds, or each item of a list does."""

    BOOL = "bool"
    INT = "int"
    FLOAT = "float"
    STRING = "str"
    TYPE = "DType"
    TENSOR = "Array"
    GRAPH = "Graph"


# GE's prototypes hold a data type as a Type in these operators, and as its number in all others.
_HOLD_A_TYPE = {"ArgMaxV2", "ArgMin", "Bitcast", "FileConstant", "HcomReceive", "NonZero", "ResizeBilinearV2", "Unique"}
_ACCEPTED: dict[Kind, tuple[type, ...]] = {
    Kind.BOOL: (bool, np.bool_),
    Kind.INT: (int, np.integer),
    Kind.FLOAT: (float, int, np.floating, np.integer),
    Kind.STRING: (str,),
    Kind.TYPE: (int, np.integer),
    Kind.TENSOR: (TensorData,),
}


@dataclass(frozen=True)
class Attribute:
    name: str
    kind: Kind
    depth: int = 0  # 1 for a list, 2 for a list of lists
    required: bool = False
    default: Any = None  # as a node would hold it
    as_number: bool = False  # for a data type

    def stored(self, value: object) -> Any:
        """The value as a node holds it. Raises TypeError if it is of another kind."""
        return self._stored(value, self.depth)

    def _stored(self, value: Any, depth: int) -> Any:
        if depth and (isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim)):
            items = tuple(self._stored(item, depth - 1) for item in value)
            return items or EmptyList.of(self.kind.value if depth == 1 else "list")
        if depth or not isinstance(value, _ACCEPTED[self.kind]):
            wanted = "a list of " * self.depth + {"DType": "DataType", "Array": "Tensor"}.get(
                self.kind.value, self.kind.value
            )
            raise TypeError(f"the attribute '{self.name}' must be {wanted}, but has {value!r}")
        item: Any = value
        if self.kind is Kind.TYPE:
            if item not in set(DataType):
                raise TypeError(f"the attribute '{self.name}' must be a DataType, and none has the number {item}")
            return int(item) if self.as_number else DataType(item)
        if self.kind is Kind.FLOAT:
            return as_float32(item)
        if self.kind is Kind.INT:
            return as_int64(item)
        return bool(item) if self.kind is Kind.BOOL else item


def as_float32(number: float) -> float:
    with np.errstate(over="ignore"):
        return float(np.float32(number))


def as_int64(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise ValueError(f"an attribute holds 64-bit integers, and {number} is none")
    return int(number)


@dataclass(frozen=True)
class Prototype:
    type: str
    inputs: tuple[Port, ...] = ()
    outputs: tuple[Port, ...] = ()
    attributes: tuple[Attribute, ...] = ()
    subgraphs: tuple[Attribute, ...] = ()
    updates: tuple[str, ...] = ()  # the inputs that it writes in place
    doc: str = ""

    def new_node(self, name: str, counts: Mapping[str, int] | None = None, output_count: int = 0) -> Node:
        """An unconnected node. `counts` has the length of each repeated input."""
        inputs = [each for port in self.inputs for each in port_names(port, (counts or {}).get(port.name, 0))]
        outputs = [each for port in self.outputs for each in port_names(port, output_count)]
        return node_with_ports(self.type, name, inputs, outputs)

    def input_ports(self, node: Node) -> list[list[int]]:
        """For each declared input, the node's ports that belong to it: by name if they have names, else by place."""
        names = [port.name for port in node.notes.inputs]
        groups = [[i for i, name in enumerate(names) if _belongs(name, port)] for port in self.inputs]
        if all(value is None or any(i in group for group in groups) for i, value in enumerate(node.inputs)):
            return groups
        repeats, start, groups = max(len(names) - len(self.inputs) + 1, 0), 0, []
        for port in self.inputs:
            end = min(start + (repeats if port.repeated else 1), len(names))
            groups.append(list(range(start, end)))
            start = end
        if any(node.inputs[start:]):
            raise GeError(f"{self.type} takes {len(self.inputs)} inputs, not {len(node.operands)}")
        return groups

    def updated_input(self, output: Value) -> Value | None:
        """The input that this output is, after it was written in place."""
        node = output.producer
        assert node is not None
        place = node.outputs.index(output) if self.updates else len(self.outputs)
        if place >= len(self.outputs) or self.outputs[place].name not in self.updates:
            return None
        ports = dict(zip((port.name for port in self.inputs), self.input_ports(node)))[self.outputs[place].name]
        return node.inputs[ports[0]] if ports else None


def port_names(port: Port, count: int) -> list[str]:
    return [f"{port.name}{i}" for i in range(count)] if port.repeated else [port.name]


def _belongs(name: str, port: Port) -> bool:
    return bool(re.fullmatch(rf"{port.name}\d+", name)) if port.repeated else name == port.name


def node_with_ports(op: str, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> Node:
    node = Node(op, [None] * len(inputs), [None] * len(outputs), name=name)
    node.notes.inputs, node.notes.outputs = list(map(PortNotes, inputs)), list(map(PortNotes, outputs))
    return node


_X, _Y, _INDEX = (Port("x", False, False),), (Port("y", False, False),), Attribute("index", Kind.INT, default=0)
_VARIABLE_ATTRIBUTES = (
    _INDEX,
    Attribute("value", Kind.TENSOR),
    Attribute("container", Kind.STRING, default=""),
    Attribute("shared_name", Kind.STRING, default=""),
)
# These compute nothing, so they have no declaration: typing a graph gives them their meaning.
_PLUMBING = {
    **{op: Prototype(op, _X, _Y, (_INDEX,)) for op in INPUT_OPERATORS},
    "Variable": Prototype("Variable", _X, _Y, _VARIABLE_ATTRIBUTES),
    "NoOp": Prototype("NoOp", doc="Computes nothing. Control edges can meet here."),
    "NetOutput": Prototype("NetOutput", (Port("input", False, True),)),
}


def prototype_of(op: str) -> Prototype | None:
    """None for an operator that is not supported."""
    if op in _PLUMBING:
        return _PLUMBING[op]
    return _declared(OPERATORS[op]) if op in OPERATORS else None


def callable_prototypes() -> list[Prototype]:
    """The operators that the builder has functions for, by name."""
    ours = {op for op, each in OPERATORS.items() if "::" not in op and not isinstance(each, CustomOperator)}
    return [found for op in sorted({*ours, "NoOp"}) if (found := prototype_of(op))]


@functools.cache
def _declared(operator: Operator[..., Any]) -> Prototype:
    parameters = inspect.signature(operator.body).parameters
    # Other domains than GE's have attributes of any kind, which go undeclared.
    names = [x for x in operator.attributes if "::" not in operator.key or "Graph" in str(parameters[x].annotation)]
    attributes = [_attribute(operator.key, parameters[name]) for name in names]
    return Prototype(
        operator.key,
        tuple(Port(port.name.rstrip("_"), port.optional, port.repeated) for port in operator.ports),
        tuple(Port(name.rstrip("*"), False, name.endswith("*")) for name in operator.outputs),
        tuple(each for each in attributes if each.kind is not Kind.GRAPH),
        tuple(each for each in attributes if each.kind is Kind.GRAPH),
        operator.updates,
        inspect.cleandoc(operator.__doc__ or ""),
    )


def _attribute(op: str, parameter: inspect.Parameter) -> Attribute:
    annotation, default = str(parameter.annotation), parameter.default
    kind = next(kind for kind in Kind if re.search(rf"\b{kind.value}\b", annotation))
    bare = Attribute(parameter.name, kind, annotation.count("Sequence["), as_number=op not in _HOLD_A_TYPE)
    if default is parameter.empty:
        return Attribute(bare.name, kind, bare.depth, True, None, bare.as_number)
    if isinstance(default, DType):
        default = data_type_of(default.numpy)
    default = None if kind is Kind.TENSOR or default is None else bare.stored(default)
    return Attribute(bare.name, kind, bare.depth, False, default, bare.as_number)
