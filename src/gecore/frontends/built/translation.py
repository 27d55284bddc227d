"""From a graph as built, and the caller's options, to a typed graph."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from gecore import limits
from gecore.errors import GeError
from gecore.frontends.built import editing, exact, shapes
from gecore.frontends.built.nodes import Findings, Scope, needed_nodes, results_of, typed_subgraph
from gecore.frontends.built.prototypes import INPUT_OPERATORS, prototype_of
from gecore.frontends.built.variables import Cells, initial_value, keep_inside, variable_type, variables_in
from gecore.frontends.onnx.inputs import DeclaredShape, GivenShapes, check_names, resolve_shapes
from gecore.ir import symbolic
from gecore.ir.built import TensorData
from gecore.ir.dtypes import Array, DType
from gecore.ir.ge_enums import Format, numpy_type
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder, NeedsConstant, at_node, require, unknown_sources
from gecore.ops.iteration import Iterate
from gecore.ops.shapes import Const

# The variables that drive `set_need_iteration`, in the order that Iterate takes them.
COUNTER, LIMIT, STEP, RESET = (f"npu_runconfig/{name}" for name in ("loop_cond", "iterations_per_loop", "one", "zero"))


@dataclass
class Translation:
    """A typed graph. Its inputs are the user's, then the variables; its outputs the user's, then the updates."""

    graph: Graph
    findings: Findings
    output_formats: list[Format] = field(default_factory=list)  # one for each of the user's outputs
    variables: dict[str, Array] = field(default_factory=dict)  # by name, which is that of their input: initial values
    updates: dict[str, str] = field(default_factory=dict)  # {output: the variable or RefData that it replaces}

    @property
    def stream_labels(self) -> dict[str, str]:
        return self.findings.stream_labels

    def keep_variables_inside(self) -> dict[str, str]:
        """For a model that runs without a session: gives the `state` to compile the graph with."""
        return keep_inside(self.graph, self.variables, self.updates)


def declared_inputs(graph: Graph) -> dict[str, DeclaredShape | None]:
    """The inputs that a caller must feed, in order, each with its declared shape; None if it has no shape yet."""
    optional = {node.name for node in editing.input_nodes(graph) if exact.DEFAULT in node.attrs}
    return {name: shape for name, shape in _all_inputs(graph).items() if name not in optional}


def _all_inputs(graph: Graph) -> dict[str, DeclaredShape | None]:
    nodes = editing.input_nodes(graph)
    _check_ports(nodes)
    for role, keys in (("name", [n.name for n in nodes]), ("index", [n.attrs.get("index", 0) for n in nodes])):
        for key, count in Counter(keys).items():
            if count > 1:
                raise GeError(f"{count} inputs of the graph '{graph.name}' have the {role} {key!r}")
    return {node.name: shapes.declared_shape(node.notes.outputs[0].descriptor) for node in nodes}


def check_expansion(built: Graph) -> None:
    """Refuse a graph that is too large or too deep. Several nodes may share a subgraph, and it counts for each."""
    limits.check_inlining(built, lambda graph: (sum(1 for _ in graph), [x for node in graph for x in node.subgraphs]))


def translate(
    built: Graph,
    input_shapes: GivenShapes | None = None,
    constants: Mapping[str, Array] | None = None,
    outputs: Sequence[str] | None = None,
    *,
    overridden: Collection[str] = (),
    input_dtypes: Mapping[str, DType] | None = None,
    variable_types: Mapping[str, TensorType] | None = None,
    every_node: bool = False,
) -> Translation:
    """The graph as a typed graph of operators. The graph as built stays as it is.

    `input_shapes` narrows the declared shapes, and for the inputs in `overridden` also replaces fixed sizes. An input
    with no shape from either is a scalar. `input_dtypes` is for inputs that declare none. `constants` fixes inputs or
    variables. `outputs` has "node" or "node:port" for each tensor to return in place of the graph's outputs.
    `variable_types` has the variables that exist already.

    Raises NeedsConstant, with the graph's inputs in `values`, where they decide a rank or an axis.
    """
    check_expansion(built)
    results = results_of(built) if outputs is None else [named_value(built, name) for name in outputs]
    _check_operators(built, results, every_node)
    root = _Root(built, Translation(Graph(built.name), Findings(every_node)), constants or {}, variable_types or {})
    graph = root.result.graph
    first_serial = built.notes.attrs.get(exact.FIRST_SERIAL)
    try:
        with Builder(graph, serials=itertools.count(first_serial if isinstance(first_serial, int) else 0)).active():
            root.add_inputs(input_shapes or {}, overridden, input_dtypes or {})
            values = root.iterate(results) if built.notes.attrs.get(editing.NEED_ITERATION) else root.run(results)
            root.add_described_variables()
    except NeedsConstant as error:
        error.values = [value for value in graph.inputs if value in unknown_sources(error.values)]
        if error.values:
            culprits = ", ".join(f"'{value.name}'" for value in error.values)
            error.args = (f"{error}, but depends on the input {culprits}: pass its value in `constants=`",)
        raise
    for name, source, value in zip(outputs or output_names(built), results, values):
        graph.add_output(name, value)
        root.result.output_formats.append(root.result.findings.formats.of(source))
    for name in root.cells.written:
        graph.add_output(f"{name}:updated", root.cells.current[name])
        root.result.updates[f"{name}:updated"] = name
    return root.result


def output_names(built: Graph) -> list[str]:
    """Those that the graph has brought from another format, or else GE's."""
    results, end = results_of(built), editing.net_output(built)
    names = end.attrs.get(exact.OUTPUT_NAMES) if end else None
    if isinstance(names, tuple) and len(names) == len(results):
        return list(map(str, names))
    sources = map(editing.source_of, results)
    return [f"output_{place}_{node.name}_{port}" for place, (node, port) in enumerate(sources)]


class _Root:
    """The outermost graph, where inputs and variables come in."""

    def __init__(
        self, built: Graph, result: Translation, constants: Mapping[str, Array], existing: Mapping[str, TensorType]
    ) -> None:
        self.built, self.result, self.constants, self.existing = built, result, constants, existing
        self.variables = {node.name: node for node in reversed(variables_in([built]))}
        self.inputs: dict[Node, Value] = {}
        self.cells = Cells(self._enter)

    def add_inputs(self, given: GivenShapes, overridden: Collection[str], dtypes: Mapping[str, DType]) -> None:
        declared, nodes = _all_inputs(self.built), editing.input_nodes(self.built)
        check_names(given, declared, declared, "input_shape")
        check_names(self.constants, {**declared, **self.variables, **self.existing}, declared, "constants")
        sizes = {**given, **{name: array.shape for name, array in self.constants.items() if name in declared}}
        for node in nodes:
            descriptor = node.notes.outputs[0].descriptor
            if node.name in self.variables:
                raise GeError(f"an input and a variable are both named '{node.name}'")
            if node.name not in sizes and (ranged := shapes.ranged_shape(node.name, descriptor)):
                sizes[node.name] = ranged
            elif node.name not in sizes and declared[node.name] is None and descriptor.shape == ():
                sizes[node.name] = ()
        resolved = resolve_shapes(declared, sizes, {*overridden} - self.constants.keys())
        for node in nodes:
            descriptor = node.notes.outputs[0].descriptor
            with at_node(node.name, node.op):
                if declared_type := exact.exact_type(descriptor):
                    dtype, pairs = declared_type.dtype, zip(declared_type.shape, resolved[node.name])
                    self.result.findings.sizes |= {s: new for old, new in pairs if (s := symbolic.as_symbol(old))}
                elif descriptor.has_data_type:
                    dtype = DType.of(numpy_type(descriptor.data_type))
                elif node.name in self.constants and node.name not in dtypes:
                    dtype = DType.of(self.constants[node.name].dtype)
                else:
                    dtype = dtypes.get(node.name, DType.F32)
                self.inputs[node] = self._input(node.name, TensorType(dtype, resolved[node.name]))
                if isinstance(default := node.attrs.get(exact.DEFAULT), TensorData) and node.name not in self.constants:
                    self.result.graph.defaults[node.name] = exact.array_of(default)
        self._apply_symbolic_shapes()

    def _input(self, name: str, declared: TensorType) -> Value:
        if name not in self.constants:
            return self.result.graph.add_input(name, declared)
        given = self.constants[name]
        with np.errstate(all="ignore"):
            array = given.astype(declared.dtype.numpy)
        if array.shape != declared.shape or not (declared.dtype.is_float or np.array_equal(array, given)):
            raise GeError(f"the constant for '{name}' is {given.dtype}{list(given.shape)}, and does not fit {declared}")
        return Const(value=array)

    def _apply_symbolic_shapes(self) -> None:
        """An input's size is a bare symbol. Where it is declared as an expression, check that and then use it."""
        entries = {node: node.notes.outputs[0].descriptor.symbolic_shape for node in self.inputs}
        declared = {node: list(map(shapes.parse_size, each)) for node, each in entries.items() if each}
        names = self.result.findings.names
        shapes.bind_names([pair for node in declared for pair in zip(declared[node], self.inputs[node].shape)], names)
        for node, expressions in declared.items():
            x = self.inputs[node]
            sizes = list(x.shape)
            with at_node(node.name, node.op):
                for axis, (expression, size) in enumerate(zip(expressions, x.shape)):
                    if (expected := shapes.expected_size(expression, names)) is not None:
                        require(size, "==", expected, f"axis {axis} of input '{node.name}' must be {expression}")
                        if not isinstance(size, int) and symbolic.symbols_of(expected).isdisjoint(x.type.symbols):
                            sizes[axis] = expected
                if tuple(sizes) != x.shape:
                    self.inputs[node] = p.slice_(x, starts=(0,) * x.rank, steps=(1,) * x.rank, sizes=tuple(sizes))

    def _enter(self, name: str, likely: TensorType | None) -> Value:
        for node, value in self.inputs.items():
            if node.name == name:
                return value
        declaration = self.variables.get(name)
        declared = variable_type(declaration, self.existing.get(name), likely) if declaration else self.existing[name]
        initial = initial_value(declaration) if declaration else None
        sizes = [size for size in declared.shape if isinstance(size, int)]
        self.result.variables[name] = np.zeros(sizes, declared.dtype.numpy) if initial is None else initial
        return self._input(name, declared)

    def add_described_variables(self) -> None:
        """A graph brings its variables into being even if it never reads them."""
        for name, node in self.variables.items():
            descriptor = node.notes.outputs[0].descriptor
            if descriptor.has_rank or descriptor.has_data_type or initial_value(node) is not None:
                self.result.findings.types[node.outputs[0]] = self.cells.read(name).type

    def _scope(self, cells: Cells, values: Sequence[Value], checks_at_run_time: bool) -> Scope:
        scope = Scope(self.result.findings, cells, checks_at_run_time)
        for node, value in zip(self.inputs, values):
            scope.values[node.outputs[0]] = value
            if node.op == "RefData":
                scope.aliases[node.outputs[0]] = node.name
        return scope

    def run(self, results: Sequence[Value]) -> list[Value]:
        return self._scope(self.cells, list(self.inputs.values()), True).run(self.built, results)

    def iterate(self, results: Sequence[Value]) -> list[Value]:
        known = {*self.variables, *self.existing}
        if LIMIT not in known:
            raise GeError(f"the graph '{self.built.name}' iterates, so it needs an integer variable named '{LIMIT}'")
        integer = TensorType(DType.I64, ())
        counting = {
            name: self.cells.read(name, integer) if name in known else Const(value=np.array(default, np.int64))
            for name, default in ((COUNTER, 0), (LIMIT, 1), (STEP, 1), (RESET, 0))
        }
        needed = needed_nodes(self.built, results, self.result.findings.every_node)
        inner = variables_in(graph for node in needed for graph in node.subgraphs)
        others = [node.name for node in (*needed, *inner) if node.op in ("Variable", "RefData")]
        entering = counting | {name: self.cells.read(name) for name in others}
        written = {COUNTER} & known

        def fill(values: list[Value]) -> list[Value]:
            inside = dict(zip(entering, values))
            scope = self._scope(Cells(lambda name, _: inside[name]), values[len(entering) :], False)
            outputs = scope.run(self.built, results)
            written.update(scope.cells.written)
            return [*map(scope.cells.read, entering), *outputs]

        arguments = [*entering.values(), *self.inputs.values()]
        body = typed_subgraph(self.built.name, arguments, fill)
        with at_node(self.built.name, "iteration"):
            values = Iterate(arguments, body=body, carried=len(entering))
        self.cells.current |= {name: value for name, value in zip(entering, values) if name in written}
        return list(values[len(entering) :])


def named_value(graph: Graph, name: str) -> Value:
    """By "node", "node:port", or the name that the tensor has brought from another format."""
    nodes = {node.name: node for node in graph}
    if name not in nodes:
        for value in (value for node in graph for value in node.outputs):
            if editing.descriptor_of(value).attrs.get(exact.TENSOR_NAME) == name:
                return value
    owner, _, port = (name, "", "0") if name in nodes else name.rpartition(":")
    if owner not in nodes:
        raise GeError(f'the graph has no node \'{owner or name}\': name an output as "node" or "node:port"')
    if not port.isdecimal() or int(port) >= len(nodes[owner].outputs):
        raise GeError(f"there is no '{name}': the node '{owner}' has {len(nodes[owner].outputs)} outputs")
    return nodes[owner].outputs[int(port)]


def _check_ports(nodes: Sequence[Node]) -> None:
    for node in nodes:
        if node.op in (*INPUT_OPERATORS, "Variable") and not node.outputs:
            raise GeError(f"node '{node.name}' ({node.op}) has no output")


def _check_operators(graph: Graph, results: Sequence[Value], every_node: bool) -> None:
    nodes = needed_nodes(graph, results, every_node)
    for node in nodes:
        nodes += [each for inner in node.subgraphs for each in needed_nodes(inner, results_of(inner), every_node)]
    _check_ports(list(editing.all_nodes(graph)))
    found: dict[str, list[str]] = {}
    for node in nodes:
        if prototype_of(node.op) is None:
            found.setdefault(node.op, []).append(node.name)
    if found:
        lines = [
            f"  {operator}: node '{names[0]}'" + (f" and {len(names) - 1} more" if names[1:] else "")
            for operator, names in found.items()
        ]
        raise GeError("\n".join(["the graph uses operators that are not supported:", *lines]))
