"""Adding the nodes of an FX graph to a typed graph."""

from __future__ import annotations

import contextlib
import operator
import typing
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch
from torch import fx
from torch.utils import _pytree as pytree

import gecore.frontends.torch.converters  # noqa: F401  (registers them)
from gecore.errors import GeError
from gecore.frontends.torch import STREAM_ANNOTATION
from gecore.frontends.torch.converters.operands import Scalar, as_tensor
from gecore.frontends.torch.registry import COMPLEX_CONVERTERS, CONVERTERS, Converter, converter_for, name_of
from gecore.frontends.torch.sizes import Sizes
from gecore.frontends.torch.tensors import SCALARS, Complex, check_tensor, constant, expression, type_of
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import DIM_LIMIT, Dim
from gecore.ir.types import TensorType
from gecore.ops.arrays import cast, conform
from gecore.ops.declaration import at_node, builder
from gecore.ops.known import dims_of


class Unconvertible(GeError):
    """Lists all the operators that a graph cannot be compiled with."""

    def __init__(self, reasons: Mapping[fx.Node, str]) -> None:
        by_operator: dict[str, list[fx.Node]] = {}
        for node, reason in reasons.items():
            by_operator.setdefault(describe(node, reason), []).append(node)
        lines = [
            f"  {what}: node '{nodes[0].name}'" + (f" and {len(nodes) - 1} more" if nodes[1:] else "")
            for what, nodes in by_operator.items()
        ]
        super().__init__("\n".join(["the model uses PyTorch operators that are not supported:", *lines]))
        self.reasons = dict(reasons)


def describe(node: fx.Node, reason: str) -> str:
    """The operator's name and, unless it simply has no converter, what is wrong."""
    target = node.args[0] if str(node.target).startswith("auto_functionalized") else node.target
    name = name_of(target) if node.op == "call_function" else f"the constant '{target}'"
    return f"{name} ({reason})" if reason else name


def meta_of(node: fx.Node) -> Any:
    return node.meta.get("val")


def tensors_at(node: fx.Node) -> list[torch.Tensor]:
    """The fake tensors that a node reads and gives."""
    metas = [meta_of(each) for each in (node, *node.all_input_nodes)]
    items = [item for meta in metas for item in (meta if isinstance(meta, tuple | list) else [meta])]
    return [item for item in items if isinstance(item, torch.Tensor)]


def is_scalar_arithmetic(node: fx.Node) -> bool:
    """Whether a node is Python's own arithmetic, on sizes or other scalars."""
    return (
        isinstance(meta_of(node), SCALARS)
        and not hasattr(node.target, "_schema")
        and node.target is not operator.getitem
    )


def find_converter(node: fx.Node) -> Converter:
    """Raises GeError, without a message if the operator is not known at all."""
    if any("val" not in each.meta and each.users and each.op != "get_attr" for each in (node, *node.all_input_nodes)):
        raise GeError("PyTorch has inferred no type for a value")
    tensors = tensors_at(node)
    is_complex = any(tensor.is_complex() for tensor in tensors)
    converter = converter_for(node.target, COMPLEX_CONVERTERS if is_complex else CONVERTERS)
    if converter is None:
        raise GeError("on complex numbers" if converter_for(node.target) else "")
    for tensor in tensors:
        check_tensor(tensor)
    return converter


class Translator:
    """One FX graph, while its nodes are added to the active builder."""

    def __init__(self, module: fx.GraphModule, sizes: Sizes | None = None) -> None:
        self.module, self.sizes = module, sizes or Sizes()
        self.values: dict[fx.Node, Any] = {}
        self.stream_labels: dict[str, str] = {}

    def take_inputs(self, tensors: Mapping[fx.Node, Value | Complex], scalars: Mapping[fx.Node, str]) -> None:
        """Learn PyTorch's symbols from the graph's inputs. A scalar that they do not settle becomes a named input."""
        shapes = {node: (x.real if isinstance(x, Complex) else x).shape for node, x in tensors.items()}
        pairs = [pair for node, shape in shapes.items() for pair in zip(meta_of(node).shape, shape, strict=True)]
        for theirs, ours in pairs:
            if expression(theirs).is_Symbol:
                self.sizes.learn(theirs, ours)
        for theirs, ours in pairs:
            if self.sizes.find(theirs) is None:
                self.sizes.learn(theirs, ours)
        for node, name in scalars.items():
            meta = meta_of(node)
            size = self.sizes.find(meta) if type_of(meta) is DType.I64 else None
            scalar = builder().graph.add_input(name, TensorType(type_of(meta), ())) if size is None else size
            self.values[node] = self.as_inferred(scalar, meta)
        for node, x in tensors.items():
            with at_node(node.name, "input"):
                self.values[node] = self.as_inferred(x, meta_of(node))

    def run(self, nodes: Iterable[fx.Node]) -> None:
        """Add these nodes, whose inputs must be among `values`. Raises Unconvertible."""
        reasons: dict[fx.Node, str] = {}
        for node in nodes:
            if label := node.meta.get("custom", {}).get(STREAM_ANNOTATION):
                self.stream_labels[node.name] = label
            with at_node(node.name, str(node.target)):
                try:
                    self.values[node] = self.as_inferred(self._convert(node), meta_of(node))
                except Unconvertible as error:  # in a subgraph
                    reasons[node] = "it holds " + ", ".join({describe(*each): 0 for each in error.reasons.items()})
                except GeError as error:
                    reasons[node] = str(error)
                except (ArithmeticError, AttributeError, LookupError, TypeError, ValueError) as error:
                    reasons[node] = f"its converter fails on these arguments with {error!r}"
                if node in reasons:  # go on, to find them all
                    self.values[node] = pytree.tree_map(self._stand_in, meta_of(node))
        if reasons:
            raise Unconvertible(reasons)

    def _convert(self, node: fx.Node) -> Any:
        meta = meta_of(node)
        if node.op == "get_attr":
            item = operator.attrgetter(node.target)(self.module)
            return constant(item) if isinstance(item, torch.Tensor) else partial(self._call, item)
        if node.target is operator.getitem:
            return self.values[node.args[0]][node.args[1]]
        if (
            is_scalar_arithmetic(node)
            and isinstance(meta, torch.SymInt)
            and (size := self.sizes.find(meta)) is not None
        ):
            return size
        converter = find_converter(node)
        args, kwargs = self._arguments(node)
        if "dtype" in converter.parameters:
            kwargs["dtype"] = type_of(meta[0] if isinstance(meta, tuple | list) else meta)
        if "meta_inputs" in converter.parameters:
            kwargs["meta_inputs"] = fx.map_arg(node.args, meta_of)
        if "meta_outputs" in converter.parameters:
            kwargs["meta_outputs"] = meta
        return converter(args, kwargs)

    def _arguments(self, node: fx.Node) -> tuple[list[Any], dict[str, Any]]:
        read = self.values.__getitem__
        if not hasattr(node.target, "_schema"):
            return list(fx.map_arg(node.args, read)), dict(fx.map_arg(node.kwargs, read))
        args, kwargs = [], {}
        for place, formal in enumerate(node.target._schema.arguments):
            given = node.args[place] if place < len(node.args) else node.kwargs.get(formal.name, formal.default_value)
            item = fx.map_arg(given, self._size if "int" in str(formal.type) else read)
            if not formal.kwarg_only:
                args.append(item)
            elif item is not None:
                kwargs[formal.name] = item
        return args, kwargs

    def _size(self, node: fx.Node) -> Dim:
        size = self.values[node]
        if not isinstance(size, Value):
            return typing.cast(Dim, size)
        found = self.sizes.find(meta_of(node), bind=True)
        return dims_of(size, "a size", -DIM_LIMIT)[0] if found is None else found

    def _call(self, module: fx.GraphModule, *arguments: Any) -> list[Any]:
        """The results of a subgraph, such as a branch."""
        inner = Translator(module, self.sizes.copy())
        for node, argument in zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True):
            inner.values[node] = inner.as_inferred(argument, meta_of(node))
        inner.run(computing_nodes(module.graph))
        return list(pytree.tree_leaves(fx.map_arg(module.graph.output_node().args[0], inner.values.__getitem__)))

    def as_inferred(self, result: Any, meta: Any) -> Any:
        """A result with the type that PyTorch gives it, so that sizes which it knows to be equal are equal here."""
        if isinstance(result, Complex):
            return Complex(*(self.as_inferred(part, meta) for part in result))
        if isinstance(meta, SCALARS):
            return self._as_scalar(result, meta)
        if not isinstance(meta, torch.Tensor):
            return result  # each of several results comes here when it is picked
        if not isinstance(result, Value) or result.rank != meta.dim():
            raise GeError(f"its converter gives {result!r} where PyTorch has a tensor of shape {list(meta.shape)}")
        shape = []
        for ours, theirs in zip(result.shape, meta.shape):
            if (size := self.sizes.find(theirs)) is None:
                self.sizes.learn(theirs, size := ours)
            shape.append(size)
        return conform(cast(result, type_of(meta)), shape, "the result")

    def _as_scalar(self, result: Any, meta: Any) -> Any:
        if isinstance(result, Value):
            result = cast(result, type_of(meta))
            result = result if result.known is None else result.known.item()
        if isinstance(meta, torch.SymInt):
            (self.sizes.hold if isinstance(result, Value) else self.sizes.learn)(meta, result)
        return result

    def _stand_in(self, meta: Any) -> Any:
        """An input in place of a result that could not be computed."""
        if not isinstance(meta, (torch.Tensor, *SCALARS)):
            return None
        sizes = [self.sizes.find(size) for size in getattr(meta, "shape", ())]
        shape = tuple(builder().new_symbol().dim if size is None else size for size in sizes)
        with contextlib.suppress(GeError):
            value = builder().graph.add_input("", TensorType(type_of(meta), shape))
            is_complex = isinstance(meta, torch.Tensor) and meta.is_complex()
            return self.as_inferred(Complex(value, value) if is_complex else value, meta)
        return None


def as_output(result: Complex | Scalar, meta: Any) -> Value:
    """A result as a tensor that a model can return."""
    return result.pairs() if isinstance(result, Complex) else as_tensor(result, type_of(meta))


def computing_nodes(graph: fx.Graph) -> list[fx.Node]:
    return [node for node in graph.nodes if node.op not in ("placeholder", "output")]
