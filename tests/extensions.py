"""Small graphs and passes for the tests of users' extensions."""

import numpy as np
import onnx.parser

import ge
from ge._user_passes import UserPasses
from ge.es import GraphBuilder
from ge.passes import FusionBasePass, PassStage, PatternFusionPass, register_fusion_pass
from gecore.frontends.built.source import BuiltSource

FIRST, INFERRED, FUSED, LAST = PassStage


def graph_of(function, *shapes, name="g"):
    """With a float input of each shape."""
    builder = GraphBuilder(name)
    results = function(*(builder.create_input(i, name=f"x{i}", shape=shape) for i, shape in enumerate(shapes)))
    return builder.build_and_reset(list(results) if isinstance(results, list | tuple) else [results])


def template(function):
    """A pattern or a replacement, with an input for each parameter."""
    return graph_of(function, *[None] * function.__code__.co_argcount, name="template")


def fuse(pattern, replacement, name="Fuse", stage=FIRST, config=None, meets=lambda match: True):
    @register_fusion_pass(name=name, stage=stage)
    class Fuse(PatternFusionPass):
        def __init__(self):
            super().__init__(config)

        def patterns(self):
            return [template(pattern)]

        def meet_requirements(self, match_result):
            return meets(match_result)

        def replacement(self, match_result):
            return template(replacement)


def edit(function, name="Edit", stage=FIRST):
    @register_fusion_pass(name=name, stage=stage)
    class Edit(FusionBasePass):
        def run(self, graph, context):
            return function(graph, context)


def operators_after_passes(graph):
    """Without the cost of compiling."""
    typed = UserPasses(None).typed(BuiltSource(graph._graph), {}, {}, None)
    return [node.op for node in typed.graph if node.op != "Const"]


def nodes_of(graph, kind):
    return [node for node in graph.get_direct_nodes() if node.type == kind]


def private_model(text, **weights):
    """An ONNX model that may use the domain com.example."""
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "com.example": 1]> main {text}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return proto


def assert_runs(source, feeds, expected, **options):
    model = ge.compile(source, **options)
    results = model.run(feeds)
    assert len(results) == len(expected)
    for result, wanted in zip(results, expected):
        np.testing.assert_allclose(result, wanted, rtol=1e-5, atol=1e-5)
        assert result.shape == np.shape(wanted)
    return model
