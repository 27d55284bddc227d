"""An exported program as a source. Its parameters become constants, and the buffers that it changes become state."""

from __future__ import annotations

import io
import logging
import operator
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy
import torch
from torch import fx
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

from gecore.errors import GeError
from gecore.frontends.built.variables import keep_inside
from gecore.frontends.onnx.inputs import check_names
from gecore.frontends.source import Source, SourceNode, TypedGraph
from gecore.frontends.torch.assumptions import Assumptions
from gecore.frontends.torch.decompositions import Decompositions, export_decompositions, whole_recurrent_layers
from gecore.frontends.torch.digest import digest_of
from gecore.frontends.torch.gpu_attention import plain_attention
from gecore.frontends.torch.partition import rebase_strided_views
from gecore.frontends.torch.registry import converter_for, name_of
from gecore.frontends.torch.sizes import range_of
from gecore.frontends.torch.tensors import SCALARS, Complex, as_array, check_tensor, expression, type_of
from gecore.frontends.torch.translation import Translator, as_output, computing_nodes, meta_of
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Graph, Value
from gecore.ir.symbolic import DIM_LIMIT, Dim, Symbol, as_symbol, bounds, substitute
from gecore.ir.types import Shape, TensorType, show_shape
from gecore.ops.declaration import Builder, at_node, builder
from gecore.ops.shapes import Const


def read_program(given: Any) -> ExportedSource:
    """From a program, or the path or the bytes of a .pt2 file."""
    if isinstance(given, torch.export.ExportedProgram):
        return ExportedSource(given)
    is_path = isinstance(given, str | os.PathLike)
    log = logging.getLogger("torch.export")  # where it reports a fault with a traceback, before it raises another
    was_disabled, log.disabled = log.disabled, True
    try:
        with open(given, "rb") if is_path else io.BytesIO(given) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program = torch.export.load(file)
    except Exception as error:
        label = f"'{os.fsdecode(given)}'" if is_path else "the data"
        raise GeError(
            f"PyTorch {torch.__version__} cannot load {label} as an exported program. It may be damaged, be from "
            f"another release, or use an operator whose library is not imported: {first_line(error)}"
        ) from error
    finally:
        log.disabled = was_disabled
    return ExportedSource(program)


def first_line(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"


class ExportedSource(Source):
    def __init__(self, program: torch.export.ExportedProgram, further: Decompositions | None = None) -> None:
        self._symbols, self._assumptions = _symbols_of(program), Assumptions(program)
        try:
            with warnings.catch_warnings(), whole_recurrent_layers():
                warnings.simplefilter("ignore", FutureWarning)  # of PyTorch's own code
                self.program = program.run_decompositions(export_decompositions() | (further or {}))
        except Exception as error:
            raise GeError(f"PyTorch cannot decompose the exported program: {first_line(error)}") from error
        plain_attention(self.program.graph)
        rebase_strided_views(self.program.graph)
        placeholders = self.program.graph.find_nodes(op="placeholder")
        self._specs = dict(zip(placeholders, self.program.graph_signature.input_specs, strict=True))
        self._inputs = {
            node.name: node
            for node, spec in self._specs.items()
            if spec.kind is InputKind.USER_INPUT and not isinstance(spec.arg, ConstantArgument)
        }

    def declared_inputs(self) -> dict[str, tuple[int | str, ...]]:
        return {
            name: tuple(size if isinstance(size, int) else str(size) for size in self._own_shape(node))
            for name, node in self._inputs.items()
        }

    def digest(self) -> str | None:
        try:
            return digest_of(self.typed({}, {}, None))
        except GeError:
            return None  # it may yet compile with fixed shapes

    def nodes(self) -> list[SourceNode]:
        calls = [node for node in self.program.graph.nodes if node.op == "call_function"]
        calls = [node for node in calls if node.target is not operator.getitem]
        return [SourceNode(node.name, name_of(node.target), converter_for(node.target) is not None) for node in calls]

    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        declared = self.declared_inputs()
        check_names(shapes, declared, declared, "input_shape")
        check_names(constants, declared, declared, "constants")
        graph, translator = Graph("exported"), Translator(self.program.graph_module)
        results = list(zip(self.program.graph.output_node().args[0], self.program.graph_signature.output_specs))
        changed = {spec.target for _, spec in results if spec.kind.name in ("BUFFER_MUTATION", "PARAMETER_MUTATION")}
        initial = {name: as_array(self._stored(name)) for name in changed}
        with Builder(graph).active():
            self._add_inputs(translator, shapes, constants, initial)
            given = [node for node, spec in self._specs.items() if spec.kind is InputKind.USER_INPUT]
            self._assumptions.require([translator.values[node] for node in given])
            translator.run(computing_nodes(self.program.graph))

            def value_of(result: Any) -> Value:
                if isinstance(result, fx.Node):
                    return as_output(translator.values[result], meta_of(result))
                return as_output(result, result)

            named = self._named_results(results)
            for name, result in (named if outputs is None else self._chosen(outputs, named)).items():
                graph.add_output(name, value_of(result))
            updates = {f"{spec.target}:updated": spec.target for _, spec in results if spec.target in changed}
            for result, spec in results:
                if spec.target in changed:
                    graph.add_output(f"{spec.target}:updated", value_of(result))
        if len(graph.outputs) == len(updates):
            raise GeError("the exported program returns no tensor")
        return TypedGraph(graph, keep_inside(graph, initial, updates), translator.stream_labels)

    def _stored(self, name: str) -> torch.Tensor:
        state = self.program.state_dict
        return state[name] if name in state else self.program.constants[name]

    def _own_shape(self, node: fx.Node) -> Shape:
        meta = meta_of(node)
        if not isinstance(meta, torch.Tensor):
            return ()
        sizes = map(expression, meta.shape)
        return (
            *(int(size) if size.is_Integer else self._symbols[size].dim for size in sizes),
            *[2] * meta.is_complex(),
        )

    def _add_inputs(
        self,
        translator: Translator,
        shapes: Mapping[str, Shape],
        constants: Mapping[str, Array],
        state: Mapping[str, Array],
    ) -> None:
        graph = builder().graph
        given = {**shapes, **{name: array.shape for name, array in constants.items()}}
        resolved = _resolved({name: self._own_shape(node) for name, node in self._inputs.items()}, given)
        tensors: dict[fx.Node, Value | Complex] = {}
        for node, spec in self._specs.items():
            meta = meta_of(node)
            with at_node(node.name, "input"):
                if isinstance(spec.arg, ConstantArgument):
                    translator.values[node] = spec.arg.value
                    continue
                if not isinstance(meta, (torch.Tensor, *SCALARS)):
                    raise GeError("only tensors and numbers can be inputs")
                if node.name in constants:
                    x = Const(value=_as_declared(constants[node.name], type_of(meta)))
                elif node.name in resolved:
                    x = graph.add_input(node.name, TensorType(type_of(meta), resolved[node.name]))
                elif spec.target in state:
                    x = graph.add_input(spec.target, TensorType(type_of(meta), state[spec.target].shape))
                else:
                    x = Const(value=as_array(self._stored(spec.target)))
                if isinstance(meta, torch.Tensor):
                    check_tensor(meta)
                    tensors[node] = Complex.from_pairs(x) if meta.is_complex() else x
                else:
                    translator.values[node] = translator.as_inferred(x, meta)
        translator.take_inputs(tensors, {})

    def _named_results(self, results: Sequence[tuple[Any, Any]]) -> dict[str, Any]:
        """The tensors and numbers that the module returns, by their keys; then the inputs that it changes."""
        returned = [result for result, spec in results if spec.kind in (OutputKind.USER_OUTPUT, OutputKind.LOSS_OUTPUT)]
        named = {
            name + "_" * (name in self._inputs): result
            for name, result in zip(_leaf_names(self.program.call_spec.out_spec, ""), returned, strict=True)
            if isinstance(result, fx.Node | int | float)
        }
        written = [(result, spec) for result, spec in results if spec.kind is OutputKind.USER_INPUT_MUTATION]
        return named | {f"{spec.target}_updated": result for result, spec in written}

    def _chosen(self, outputs: Sequence[str], named: Mapping[str, Any]) -> dict[str, Any]:
        nodes = {node.name: node for node in self.program.graph.nodes if isinstance(meta_of(node), torch.Tensor)}
        choices = {**nodes, **named}
        for name in outputs:
            if name not in choices:
                raise GeError(f"outputs names '{name}', which is no node of the program, nor one of {', '.join(named)}")
        return {name: choices[name] for name in outputs}


def _leaf_names(spec: Any, prefix: str) -> list[str]:
    """As in "output", "output_1", "logits" and "hidden_states_0"."""
    if spec.is_leaf():
        return [prefix or "output"]
    context = spec.context
    keys = getattr(
        context,
        "_fields",
        context[0] if isinstance(context, list) and context[:1] and isinstance(context[0], list) else context,
    )
    if not isinstance(keys, list | tuple) or len({*map(str, keys)}) != spec.num_children:
        keys, prefix = range(spec.num_children), prefix or "output"
    names = [f"{prefix}_{key}" if prefix else str(key) for key in keys]
    return [leaf for child, name in zip(spec.children(), names) for leaf in _leaf_names(child, name)]


def _symbols_of(program: torch.export.ExportedProgram) -> dict[sympy.Expr, Symbol]:
    """Our symbol for each open size of an input."""
    symbols: dict[sympy.Expr, Symbol] = {}
    for node in program.graph.find_nodes(op="placeholder"):
        for axis, size in enumerate(getattr(meta_of(node), "shape", ())):
            if (expr := expression(size)).is_Integer or expr in symbols:
                continue
            limits = program.range_constraints.get(expr)
            lowest, highest = (int(limits.lower), int(min(limits.upper, DIM_LIMIT))) if limits else range_of(size)
            # PyTorch traces as if no open size were 0 or 1, and then lets the program run with them all the same.
            lowest = 1 if (lowest, highest) == (2, DIM_LIMIT) else max(lowest, 0)
            symbols[expr] = Symbol(_name_of(size) or f"{node.name}_{axis}", lowest, highest)
    return symbols


def _name_of(size: torch.SymInt) -> str | None:
    """That of the user's `Dim`. A file does not keep it."""
    environment = size.node.shape_env
    sources = environment.var_to_sources.get(expression(size), ())
    names = (environment.source_name_to_debug_name.get(source.name, "") for source in sources)
    return next(filter(str.isidentifier, names), None)


def _resolved(own: Mapping[str, Shape], given: Mapping[str, Shape]) -> dict[str, Shape]:
    """The program's shapes, narrowed to the given ones. The program holds only within its own ranges."""
    chosen: dict[Symbol, Dim] = {}
    for name, shape in given.items():
        if len(shape) != len(own[name]):
            raise GeError(f"the input '{name}' has the shape {show_shape(own[name])}, not {show_shape(shape)}")
        for axis, (old, new) in enumerate(zip(own[name], shape)):
            symbol = as_symbol(old)
            (old_lo, old_hi), (new_lo, new_hi) = bounds(chosen.get(symbol, old) if symbol else old), bounds(new)
            lo, hi = max(old_lo, new_lo), min(old_hi, new_hi)
            if lo > hi or ((new_lo, new_hi) != (lo, hi) and new_hi < DIM_LIMIT):
                allowed = old_lo if old_lo == old_hi else f"{old_lo} to {old_hi}"
                raise GeError(
                    f"axis {axis} of input '{name}' can be {allowed} in this program, which does not cover the given "
                    "size: export it with other `dynamic_shapes`"
                )
            if symbol:
                chosen[symbol] = lo if lo == hi else Symbol((as_symbol(new) or symbol).name, lo, hi).dim
    return {name: tuple(substitute(size, chosen) for size in shape) for name, shape in own.items()}


def _as_declared(given: Array, dtype: DType) -> Array:
    with np.errstate(all="ignore"):
        array = given.astype(dtype.numpy)
    if not dtype.is_float and not np.array_equal(array, given):
        raise GeError(f"the given constant is {given.dtype}, and does not fit {dtype}")
    return array
