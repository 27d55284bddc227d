"""Each operator's generated function and class makes the node that Python's builder makes."""

import re
import sys

import pytest

from c_api.toolchain import PROGRAMS, ROOT, STRICT, call, configured, installed, run
from ge.es import GraphBuilder
from ge.es import all as es
from ge.es._functions import OperatorFunction
from ge.graph import DataType, Graph
from gecore.frontends.built import editing
from gecore.frontends.built.prototypes import Kind, callable_prototypes

# A value for a required attribute, in Python and in C++.
VALUES = {
    Kind.INT: (3, "3"),
    Kind.FLOAT: (0.5, "0.5f"),
    Kind.BOOL: (True, "true"),
    Kind.STRING: ("s", '"s"'),
    Kind.TYPE: (DataType.DT_INT8, "ge::DT_INT8"),
}
PROGRAM = """
#include "all_ops.h"
#include "check.h"
#include "es_all_ops.h"
using namespace ge;

static std::unique_ptr<Graph> branch() {
    es::EsGraphBuilder builder("branch");
    return builder.BuildAndReset({builder.CreateScalar(1.0f)});
}

static std::vector<std::unique_ptr<Graph>> branches() {
    std::vector<std::unique_ptr<Graph>> graphs;
    graphs.push_back(branch());
    return graphs;
}

int main() {
    es::EsGraphBuilder builder("functions");
    const auto x = builder.CreateInputs(32);
    Graph classes("classes"), types("types");
    CALLS
    OK(builder.BuildAndReset()->SaveToFile("functions.air"));
    OK(classes.SaveToFile("classes.air") | types.SaveToFile("types.air"));
}
"""


def branch(serial):
    builder = GraphBuilder(f"branch{serial}")
    return builder.build_and_reset([builder.create_scalar_float(1)])


def add_in_both(prototype, builder, x, serials):
    """Calls the operator's function with each input from a node of its own. Gives the same call in C++."""
    function, pairs = OperatorFunction(prototype), []
    for i, port in enumerate(prototype.inputs):
        pairs.append(([x[i], x[31]], f"{{x[{i}], x[31]}}") if port.repeated else (x[i], f"x[{i}]"))
    pairs += [(builder, "builder")] * (not prototype.inputs)
    pairs += [(builder, "&builder")] * (bool(prototype.inputs) and all(port.optional for port in prototype.inputs))
    pairs += [(1, "1")] * bool(function.count_name)
    for each in prototype.subgraphs:
        pairs.append(([branch(next(serials))], "branches()") if each.depth else (branch(next(serials)), "branch()"))
    texts, attributes = [text for _, text in pairs], {}
    for name, each in function.attributes.items():
        if each.required:
            attributes[name], text = VALUES[each.kind]
            for _ in range(each.depth):
                attributes[name], text = [attributes[name]] * 2, f"{{{text}, {text}}}"
            texts.append(text)
    getattr(es, prototype.type)(*(value for value, _ in pairs), **attributes)
    return f"es::{prototype.type}({', '.join(texts)});"


def summary(graph):
    return [
        (
            node.name,
            [(port.name, editing.reference_to(value)) for port, value in zip(node.notes.inputs, node.inputs)],
            [port.name for port in node.notes.outputs],
            {key: editing.holds_subgraphs(value) or value for key, value in node.attrs.items()},
        )
        for node in graph._graph
    ]


def test_every_operator(tmp_path):
    builder, serials = GraphBuilder("functions"), iter(range(1000))
    x, prototypes = builder.create_inputs(32), callable_prototypes()
    built_in = [each for each in prototypes if (installed("--include-dir") / f"es_{each.type}.h").exists()]
    assert len(built_in) > 190  # other tests declare operators of their own
    calls = [add_in_both(each, builder, x, serials) for each in built_in]
    for op in (each.type for each in built_in):
        calls.append(f'classes.AddNodeByOp(op::{op}("{op}")), types.AddNodeByOp(Operator("{op}", "{op}"));')
    (tmp_path / "main.cpp").write_text(PROGRAM.replace("CALLS", "\n    ".join(calls)))
    call("c++", *STRICT, f"-I{PROGRAMS}", "main.cpp", *configured("--cflags", "--libs"), cwd=tmp_path)
    run(tmp_path / "a.out", cwd=tmp_path)

    graphs = {name: Graph() for name in ("functions", "classes", "types")}
    for name, graph in graphs.items():
        graph.load_from_air(tmp_path / f"{name}.air")
    assert summary(graphs["functions"]) == summary(builder.build_and_reset())
    assert summary(graphs["classes"]) == summary(graphs["types"])
    for prototype, node in zip(built_in, graphs["classes"]._graph, strict=True):
        assert node.attrs.items() <= {each.name: each.default for each in prototype.attributes}.items()


@pytest.mark.parametrize(
    ("op", "parameters"),
    [
        ("Conv2D", "x filter bias offset_w strides pads dilations groups data_format offset_x"),
        ("DepthwiseConv2D", "x filter bias offset_w strides dilations pads data_format offset_x"),
        ("Reshape", "x shape axis num_axes"),
        ("SelectV2", "condition then in_else"),
        ("If", "cond input then_branch else_branch"),
        ("FileConstant", "owner_builder file_path file_id shape dtype"),
    ],
)
def test_c_functions_take_just_what_ge_declares(op, parameters):
    listed = re.search(rf"Es{op}\((.*)\);", (installed("--include-dir") / f"es_{op}_c.h").read_text())[1]
    assert re.findall(r"(\w+)(?<!_num)(?:,|$)", listed) == parameters.split()


def test_the_generator_needs_only_what_the_build_has(tmp_path):
    absent = ["ge", "onnx", "llvmlite", "rich", "google", "gecore.runtime._native"]
    code = f"import runpy, sys; sys.modules.update(dict.fromkeys({absent})); sys.argv.pop(0)\n"
    code += "runpy.run_path(sys.argv[0], run_name='__main__')"
    call(sys.executable, "-c", code, ROOT / "tools/write_c_interface.py", tmp_path)
    assert "EsAdd(" in (tmp_path / "source/es_operators.c").read_text()
