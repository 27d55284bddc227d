"""From text to a graph."""

from __future__ import annotations

import base64
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import PRIMITIVE_DOMAIN, Graph, Level, Node, Relation, Requirement, Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.ir.text.printer import implied_content
from gecore.ir.text.tokens import DTYPES, LITERALS, RESERVED, Token, Tokens
from gecore.ir.types import TensorType
from gecore.ir.verifier import Inference

T = TypeVar("T")
Label = tuple[str, str]  # a name, and the serial that tells it from its namesakes

_LEVELS = {level.name.lower(): level for level in Level}


def parse(text: str, infer: Inference | None = None) -> Graph:
    """The graph that a text describes. `infer` supplies the result types that it leaves out. Nothing is verified."""
    parser = _Parser(Tokens(text), infer)
    return _whole_text(parser, parser._graph)


def parse_attribute(text: str) -> Any:
    """The inverse of `show_attribute`."""
    parser = _Parser(Tokens(text), None)
    return _whole_text(parser, parser._attribute)


def _whole_text(parser: _Parser, body: Callable[[], T]) -> T:
    try:
        while parser.tokens.accept("symbol"):
            parser._declare_symbol()
        result = body()
        parser.tokens.take("end", what="the end")
        return result
    except RecursionError:
        raise parser.tokens.error("this is nested too deeply", parser.tokens.peek()) from None


@dataclass
class _Scope:
    graph: Graph
    values: dict[Label, Value]


@dataclass
class _Definition:
    """What the text says about an input or a result."""

    token: Token
    label: Label
    states_type: bool = False
    declared: TensorType | None = None
    states_content: bool = False
    known: Array | None = None


class _Parser:
    def __init__(self, tokens: Tokens, infer: Inference | None) -> None:
        self.tokens, self.infer = tokens, infer
        self.symbols: dict[Label, Symbol] = {}

    def _list(self, item: Callable[[], T], closing: str) -> list[T]:
        items = []
        while not self.tokens.accept(closing):
            items.append(item())
            if not self.tokens.accept(",") and self.tokens.peek().text != closing:
                raise self.tokens.expected(f"',' or '{closing}'")
        return items

    def _label(self) -> Label:
        first = self.tokens.peek()
        if first.kind == "serial":
            return "", self.tokens.take().text
        if first.text in RESERVED:
            raise self.tokens.expected("a name")
        name, serial = self.tokens.name(), self.tokens.peek()
        attached = serial.kind == "serial" and serial.start == first.start + len(first.text)
        return name, self.tokens.take().text if attached else ""

    # Graphs and nodes

    def _graph(self) -> Graph:
        tokens, scope = self.tokens, _Scope(Graph(), {})
        graph = scope.graph
        if tokens.accept("graph") and tokens.peek().text != "(":
            graph.name = tokens.name()
        tokens.expect("(")
        self._list(lambda: self._input(scope), ")")
        graph.level = _LEVELS[tokens.take().text] if tokens.peek().text in _LEVELS else Level.PRIMITIVE
        tokens.expect("{")
        while not tokens.accept("return"):
            if tokens.accept("require"):
                graph.require(self._requirement())
            elif tokens.peek().text in ("}", ""):
                raise tokens.expected("'return'")
            else:
                self._statement(scope)
        self._list(lambda: self._output(scope), "}")
        return graph

    def _input(self, scope: _Scope) -> None:
        definition = self._definition()
        if not definition.states_type:
            raise self.tokens.expected("':' and the input's type")
        value = scope.graph.add_input("", None)
        self._define(scope, definition, value)
        if self.tokens.accept("="):
            scope.graph.defaults[value.name] = self._array()

    def _output(self, scope: _Scope) -> None:
        value = self._operand(scope)
        name = self.tokens.name() if self.tokens.accept("as") else value.name or f"output{len(scope.graph.outputs)}"
        scope.graph.add_output(name, value)

    def _requirement(self) -> Requirement:
        left = self._dim()
        text = self.tokens.peek().text
        relation: Relation = "==" if text == "==" else "!=" if text == "!=" else "<="
        self.tokens.expect(relation)
        return Requirement(left, relation, self._dim(), self.tokens.string())

    def _definition(self) -> _Definition:
        definition = _Definition(self.tokens.peek(), self._label())
        if self.tokens.accept(":"):
            definition.states_type = True
            definition.declared = None if self.tokens.accept("?") else self._type()
            if self.tokens.accept("is"):
                definition.states_content = True
                definition.known = None if self.tokens.accept("?") else self._array()
        return definition

    def _define(self, scope: _Scope, definition: _Definition, value: Value) -> None:
        if scope.values.setdefault(definition.label, value) is not value:
            raise self.tokens.error(f"'{''.join(definition.label)}' is defined twice", definition.token)
        value.name = definition.label[0]
        if definition.states_type:
            value.declared = definition.declared
        if definition.states_content:
            value.known = definition.known

    def _statement(self, scope: _Scope) -> None:
        definitions = [] if self.tokens.peek(1).text == "(" else self._list(self._definition, "=")
        node = self._node(scope, len(definitions), all(definition.states_type for definition in definitions))
        for definition, value in zip(definitions, node.outputs, strict=True):
            self._define(scope, definition, value)

    def _node(self, scope: _Scope, output_count: int, states_types: bool) -> Node:
        """Read a call, or an array that stands for a constant, and add its node."""
        start = self.tokens.peek()
        if start.text in DTYPES:
            array = self._array()
            declared = TensorType(DType.of(array.dtype), array.shape)
            node = Node(PRIMITIVE_DOMAIN + "const", [], [declared] * output_count, {"value": array})
            states_types = True
        else:
            node = self._call(scope, output_count)
        for value in node.outputs:
            value.known = implied_content(node)
        if not states_types and scope.graph.level is not Level.BUILT:
            self._infer_outputs(node, scope.graph, start)
        return scope.graph.insert(node)

    def _call(self, scope: _Scope, output_count: int) -> Node:
        tokens = self.tokens
        is_primitive = tokens.peek().text[:1].islower() and "::" not in tokens.peek().text
        node = Node(PRIMITIVE_DOMAIN * is_primitive + tokens.name(), [], [None] * output_count)

        def argument() -> None:
            if tokens.peek(1).text == "=":
                name = tokens.name()
                tokens.take()
                node.attrs[name] = self._attribute()
            else:
                node.append_input(None if tokens.accept("_") else self._operand(scope))

        tokens.expect("(")
        self._list(argument, ")")
        if tokens.accept("@"):
            node.name = tokens.name()
        return node

    def _infer_outputs(self, node: Node, graph: Graph, start: Token) -> None:
        if self.infer is None:
            raise self.tokens.error("the result needs a type", start)
        try:
            outputs, requirements = self.infer(node, graph)
        except GeError as error:
            raise self.tokens.error(str(error), start) from None
        if len(outputs) != len(node.outputs):
            raise self.tokens.error(f"{node.op} has {len(outputs)} outputs, not {len(node.outputs)}", start)
        for value, inferred in zip(node.outputs, outputs, strict=True):
            value.declared, value.known = inferred.declared, inferred.known
        for requirement in requirements:
            graph.require(requirement)

    def _operand(self, scope: _Scope) -> Value:
        start = self.tokens.peek()
        if start.text in DTYPES or self.tokens.peek(1).text == "(":
            return self._node(scope, 1, states_types=False).output
        label = self._label()
        if label not in scope.values:
            raise self.tokens.error(f"'{''.join(label)}' is not defined", start)
        return scope.values[label]

    # Attributes and arrays

    def _attribute(self) -> Any:
        tokens = self.tokens
        start = tokens.peek()
        number = tokens.peek(start.text == "-")
        if number.kind == "float" or number.text in ("inf", "nan"):
            return self._float()
        if start.kind == "string":
            return tokens.string()
        if start.text in LITERALS:
            return LITERALS[tokens.take().text]
        if start.text in DTYPES:
            if tokens.peek(1).text != "[":
                return DTYPES[tokens.take().text]
            declared = self._type()
            return self._elements(declared, start) if tokens.peek().text == "{" else declared
        if start.text == "dims":
            return self._array()
        if start.text == "graph":
            return self._graph()
        if tokens.accept("&"):
            return self._symbol()
        if tokens.accept("["):
            return tuple(self._list(self._attribute, "]"))
        if tokens.accept("list"):
            tokens.expect("[")
            return self._list(self._attribute, "]")
        wrapped = {"dim": self._dim, "bytes": self._bytes, "scalar": lambda: self._array()[()]}
        if start.text in wrapped:
            return self._parenthesised(wrapped[tokens.take().text])
        return self._dim()

    def _parenthesised(self, item: Callable[[], T]) -> T:
        self.tokens.expect("(")
        result = item()
        self.tokens.expect(")")
        return result

    def _bytes(self) -> bytes:
        start = self.tokens.peek()
        try:
            return bytes.fromhex(self.tokens.string())
        except ValueError:
            raise self.tokens.error("this is not hexadecimal", start) from None

    def _float(self) -> float:
        sign = "-" if self.tokens.accept("-") else ""
        kinds = () if self.tokens.peek().text in ("inf", "nan") else ("float", "integer")
        return float(sign + self.tokens.take(*kinds, what="a number").text)

    def _integer(self) -> int:
        sign = -1 if self.tokens.accept("-") else 1
        token = self.tokens.take("integer", what="an integer")
        try:
            return sign * int(token.text)
        except ValueError:
            raise self.tokens.error("this integer has too many digits", token) from None

    def _type(self) -> TensorType:
        if self.tokens.peek().text not in DTYPES:
            raise self.tokens.expected("a type, such as f32[2, 3]")
        return TensorType(DTYPES[self.tokens.take().text], self._shape())

    def _shape(self) -> tuple[Dim, ...]:
        self.tokens.expect("[")
        return tuple(self._list(self._dim, "]"))

    def _array(self) -> Array:
        start = self.tokens.peek()
        if not self.tokens.accept("dims"):
            return self._elements(self._type(), start)
        shape = self._shape()
        self.tokens.expect("{")
        return self._shaped(np.array(self._list(self._dim, "}"), dtype=object), shape, start)

    def _elements(self, declared: TensorType, start: Token) -> Array:
        tokens, dtype = self.tokens, declared.dtype
        tokens.expect("{")
        if tokens.peek().text == "...":
            raise tokens.error("the elements of this array were left out when it was printed", tokens.peek())
        if tokens.peek().kind == "string":
            try:
                flat = np.frombuffer(base64.b64decode(tokens.string(), validate=True), dtype.numpy)
            except ValueError:
                raise tokens.error(f"the string does not hold {dtype} elements in base64", start) from None
            tokens.expect("}")
        else:
            flat = np.frombuffer(b"".join(self._list(lambda: self._element(dtype), "}")), dtype.numpy)
        return self._shaped(flat, declared.shape, start)

    def _element(self, dtype: DType) -> bytes:
        start = self.tokens.peek()
        if dtype.is_float and start.kind != "bits":
            with np.errstate(over="ignore"):
                return np.array(self._float()).astype(dtype.numpy).tobytes()
        as_bits = dtype.is_float or (dtype.is_coded and start.kind == "bits")
        number = int(self.tokens.take().text, 16) if as_bits else self._integer()
        stored = DTYPES[f"u{8 * dtype.size}"] if as_bits else dtype
        if not stored.lowest <= number <= stored.highest:
            raise self.tokens.error(f"this does not fit into {dtype}", start)
        return np.array(number, stored.numpy).tobytes()

    def _shaped(self, flat: Array, shape: tuple[Dim, ...], start: Token) -> Array:
        sizes = [size for size in shape if isinstance(size, int) and size >= 0]
        if len(sizes) < len(shape):
            raise self.tokens.error("the sizes of an array must be numbers, and not negative", start)
        try:
            return np.broadcast_to(flat[0], sizes) if flat.size == 1 < math.prod(sizes) else flat.reshape(sizes)
        except ValueError:
            raise self.tokens.error(f"{flat.size} elements do not fill the shape {sizes}", start) from None

    # Dimensions, with Python's precedence

    def _declare_symbol(self) -> None:
        start, label = self.tokens.peek(), self._label()
        if self.tokens.accept("<"):
            symbol = Symbol.index(label[0], self._dim())
        else:
            self.tokens.expect("in")
            lo = self._integer()
            self.tokens.expect("..")
            symbol = Symbol(label[0], lo, self._integer())
        if symbol.lo > symbol.hi:
            raise self.tokens.error("the symbol's range is empty", start)
        if self.symbols.setdefault(label, symbol) is not symbol:
            raise self.tokens.error(f"the symbol {symbol} is declared twice", start)

    def _symbol(self) -> Symbol:
        label = self._label()
        return self.symbols.setdefault(label, Symbol(label[0]))

    def _dim(self) -> Dim:
        result = self._term()
        while self.tokens.peek().text in ("+", "-"):
            result = result + self._term() if self.tokens.take().text == "+" else result - self._term()
        return result

    def _term(self) -> Dim:
        result = self._factor()
        while self.tokens.peek().text in ("*", "//", "%"):
            mark, right = self.tokens.take(), self._factor()
            if mark.text != "*" and right == 0:
                raise self.tokens.error("division by zero", mark)
            result = result * right if mark.text == "*" else result // right if mark.text == "//" else result % right
        return result

    def _factor(self) -> Dim:
        tokens = self.tokens
        start = tokens.peek()
        if tokens.accept("-"):
            return -self._factor()
        if start.text == "(":
            return self._parenthesised(self._dim)
        if start.kind == "integer":
            return self._integer()
        if start.text in ("min", "max") and tokens.peek(1).text == "(":
            pick = symbolic.minimum if tokens.take().text == "min" else symbolic.maximum
            tokens.take()
            sides = self._list(self._dim, ")")
            if len(sides) != 2:
                raise tokens.error(f"{start.text} takes two dimensions", start)
            return pick(*sides)
        if start.kind not in ("word", "string", "serial"):
            raise tokens.expected("a dimension")
        return self._symbol().dim
