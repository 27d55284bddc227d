"""From a graph to its text."""

from __future__ import annotations

import base64
import json
import re
from collections import Counter
from collections.abc import Iterable

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import PRIMITIVE_DOMAIN, Graph, Node, Value
from gecore.ir.symbolic import Dim, Expr, Symbol, show_dim
from gecore.ir.text.tokens import RESERVED, WORD, quoted
from gecore.ir.types import TensorType

MAX_LISTED_ELEMENTS = 64  # larger arrays are written in base64


def show(graph: Graph, max_elements: int | None = None) -> str:
    """The graph as text. Arrays of more than `max_elements` become `{...}`, which cannot be parsed."""
    printer = _Printer(max_elements)
    body = printer.graph(graph, "")
    return "".join(f"{line}\n" for line in (*printer.declarations, body))


def show_array(array: Array) -> str:
    """An array of numbers as an operand or an attribute."""
    return _Printer(None).array(array)


def show_attribute(item: object) -> str:
    """An attribute by itself, after the symbols that it needs declared."""
    printer = _Printer(None)
    body = printer._attribute(item, "")
    return "\n".join([*printer.declarations, body])


def implied_content(node: Node) -> Array | None:
    """The known content that goes without saying: that of a constant."""
    value = node.attrs.get("value")
    return value if isinstance(value, np.ndarray) and not node.inputs else None


class _Labels:
    """Tells apart the values, or the symbols, that share a name."""

    def __init__(self) -> None:
        self.given: dict[Value | Symbol, str] = {}
        self._counts: Counter[str] = Counter()

    def __call__(self, item: Value | Symbol) -> str:
        if item not in self.given:
            serial = self._counts[item.name]
            self._counts[item.name] += 1
            self.given[item] = (quoted(item.name) if item.name else "") + (f"${serial}" * bool(serial or not item.name))
        return self.given[item]


class _Printer:
    def __init__(self, max_elements: int | None) -> None:
        self.max_elements = max_elements
        self.declarations: list[str] = []
        self._symbol_labels = _Labels()

    def graph(self, graph: Graph, indent: str) -> str:
        label, inner = _Labels(), indent + "  "
        inputs = []
        for value in graph.inputs:
            default = graph.defaults.get(value.name)
            inputs.append(
                self._definition(value, label, None) + ("" if default is None else f" = {self.array(default)}")
            )
        lines = [f"graph {quoted(graph.name)}({', '.join(inputs)}) {graph.level.name.lower()} {{"]
        for need in graph.requirements.values():
            relation = f"{self._dim(need.left)} {need.relation} {self._dim(need.right)}"
            lines.append(f"{inner}require {relation} {json.dumps(need.reason)}")
        lines += [inner + self._node(node, label, inner) for node in graph]
        outputs = [
            label(value) + ("" if name and name == value.name else f" as {quoted(name)}")
            for name, value in zip(graph.output_names, graph.outputs)
        ]
        return "\n".join([*lines, f"{inner}return {', '.join(outputs)}".rstrip(), indent + "}"])

    def _node(self, node: Node, label: _Labels, indent: str) -> str:
        arguments = ["_" if value is None else label(value) for value in node.inputs]
        try:
            arguments += [f"{quoted(name)}={self._attribute(item, indent)}" for name, item in node.attrs.items()]
        except GeError as error:
            raise GeError(f"node '{node.name}' ({node.op}): {error}") from None
        results = ", ".join(self._definition(value, label, implied_content(node)) for value in node.outputs)
        call = f"{_show_operator(node.op)}({', '.join(arguments)})" + (f" @{quoted(node.name)}" if node.name else "")
        return f"{results} = {call}" if results else call

    def _definition(self, value: Value, label: _Labels, implied: Array | None) -> str:
        text = f"{label(value)}: {'?' if value.declared is None else self._type(value.declared)}"
        if value.known is implied:
            return text
        return f"{text} is {'?' if value.known is None else self.array(value.known)}"

    def _type(self, declared: TensorType) -> str:
        return f"{declared.dtype.value}[{self._dims(declared.shape)}]"

    def _dims(self, sizes: Iterable[Dim]) -> str:
        return ", ".join(map(self._dim, sizes))

    def _dim(self, size: Dim) -> str:
        return show_dim(size, self._symbol)

    def _symbol(self, symbol: Symbol) -> str:
        is_new, label = symbol not in self._symbol_labels.given, self._symbol_labels(symbol)
        if is_new and symbol.extent is not None:
            extent = self._dim(symbol.extent)  # declares the symbols of the extent first
            self.declarations.append(f"symbol {label} < {extent}")
        elif is_new and symbol != Symbol(symbol.name):
            self.declarations.append(f"symbol {label} in {symbol.lo}..{symbol.hi}")
        return label

    def _attribute(self, item: object, indent: str) -> str:
        match item:
            case np.generic():
                return f"scalar({self.array(np.asarray(item))})"
            case None | int() | float():
                return repr(item)
            case str():
                return json.dumps(item)
            case bytes():
                return f'bytes("{item.hex()}")'
            case Expr():
                text = self._dim(item)
                return f"dim({text})" if text.startswith('"') else text
            case Symbol():
                return "&" + self._symbol(item)
            case DType():
                return item.value
            case TensorType():
                return self._type(item)
            case np.ndarray():
                return self.array(item)
            case tuple() | list():
                return "list" * isinstance(item, list) + f"[{', '.join(self._attribute(x, indent) for x in item)}]"
            case Graph():
                return self.graph(item, indent)
            case _ if self.max_elements is not None:  # such text cannot be parsed anyway
                return json.dumps(repr(item))
        raise GeError(f"an attribute of type {type(item).__name__} has no text form")

    def array(self, array: Array) -> str:
        if array.dtype == object:
            return f"dims[{self._dims(array.shape)}]{{{self._dims(array.flat)}}}"
        dtype = DType.of(array.dtype)
        if self.max_elements is not None and array.size > self.max_elements:
            content = "..."
        else:
            flat = np.ascontiguousarray(array).reshape(-1)
            bits = flat.view(f"u{dtype.size}")
            if (bits == bits[:1]).all():
                flat = flat[:1]
            if flat.size > MAX_LISTED_ELEMENTS:
                content = f'"{base64.b64encode(flat.tobytes()).decode()}"'
            else:
                content = ", ".join(_show_element(element, dtype) for element in flat)
        return f"{self._type(TensorType(dtype, array.shape))}{{{content}}}"


def _show_element(element: np.generic, dtype: DType) -> str:
    if dtype.is_coded:
        return f"0x{element.tobytes().hex()}"
    if not dtype.is_float:
        return str(int(element.item()))
    text = str(element)
    with np.errstate(over="ignore"):
        exact = np.array(float(text)).astype(dtype.numpy).tobytes() == element.tobytes()
    return text if exact else hex(np.asarray(element).view(f"u{dtype.size}").item())


def _show_operator(key: str) -> str:
    name = key.removeprefix(PRIMITIVE_DOMAIN)
    if name != key and re.fullmatch(WORD, name) and name[0].islower() and name not in RESERVED - {"dims"}:
        return name
    if re.fullmatch(f"{WORD}::{WORD}", key):
        return key
    return json.dumps(key) if key[:1].islower() else quoted(key)
