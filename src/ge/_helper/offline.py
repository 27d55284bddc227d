"""The requests that leave nothing behind. Each takes its arguments as frames, and gives its results so."""

from __future__ import annotations

import functools
import io
import warnings
from collections.abc import Mapping, Sequence

from ge import _offline
from ge._ge_options import GeOptions, interpret, merged
from ge._helper.frames import Frame, Frames, graph_frames, graph_of, integers_of, options_of, tensor_frames, text_of
from ge._progress import terminal_progress
from ge._sources import read_framework
from ge.graph import DumpFormat
from ge.graph import Graph as GraphHandle
from gecore.errors import GeError
from gecore.frontends import onnx
from gecore.frontends.built import editing
from gecore.frontends.built.inference import infer_descriptors
from gecore.frontends.built.lifting import to_built
from gecore.frontends.gears import map_gears
from gecore.frontends.onnx.source import OnnxSource
from gecore.frontends.source import Source, TypedGraph
from gecore.ir.built import TensorData
from gecore.ir.graph import Graph
from gecore.ir.types import Shape
from gecore.runtime.writer import write_image

_OUTPUT = "output"  # ir_option::OUTPUT, which names a parsed graph
_INPUT_FORMAT = "_input_format"  # on a parsed graph: the option, which only counts when that is built


def layered_options(widest_first: Sequence[Frame], defaults: dict[str, str] | None = None) -> GeOptions:
    """Only the last earn warnings, as the others have been checked before."""
    *wider, last = layers = list(map(options_of, widest_first))
    if last.get(_OUTPUT):
        warnings.warn(f"{_OUTPUT}={last[_OUTPUT]} has no effect: aclgrphSaveModel names the file", stacklevel=1)
    for layer in layers:
        layer.pop(_OUTPUT, None)
    return interpret(last, inherited=functools.reduce(merged, wider, defaults or {}))


def completed(graph: Graph) -> Graph:
    """Fills in what GE lets a C++ program leave out."""
    for each in (graph, *editing.all_subgraphs(graph)):
        inputs = editing.input_nodes(each)
        if not any(node.attrs.get("index") for node in inputs):
            for index, node in enumerate(inputs):
                node.attrs["index"] = index
        if editing.net_output(each) is None:
            ends = [node for node in each if not editing.successors(node)]
            editing.set_outputs(each, [y for node in ends for y in node.outputs])
            editing.set_targets(each, [node for node in ends if not node.outputs])
    return graph


def check(*options: Frame) -> Frames:
    for count in range(1 + (len(options) > 1), len(options) + 1):  # the widest of several has had its own turn
        layered_options(options[:count])
    return []


def infer(*graph: Frame) -> Frames:
    """The descriptions of the outputs of the graph's first node."""
    built = graph_of(graph)
    infer_descriptors(built, [node.notes.outputs[0].descriptor.shape for node in editing.input_nodes(built)])
    return tensor_frames(TensorData(port.descriptor) for port in next(iter(built)).notes.outputs)


def dump(format: Frame, *graph: Frame) -> Frames:
    return [GraphHandle._of(graph_of(graph)).dump_to_stream(_dump_format(format)).encode(errors="surrogateescape")]


def dump_to_file(format: Frame, suffix: Frame, *graph: Frame) -> Frames:
    GraphHandle._of(graph_of(graph)).dump_to_file(_dump_format(format), text_of(suffix))
    return []


def _dump_format(frame: Frame) -> DumpFormat:
    try:
        return DumpFormat(*integers_of(frame))
    except ValueError as error:
        raise GeError(str(error)) from None


def parse_file(framework: Frame, path: Frame, options: Frame) -> Frames:
    return _parse(read_framework(text_of(path), text_of(framework)), text_of(framework), options_of(options))


def parse_bytes(framework: Frame, data: Frame, options: Frame) -> Frames:
    if text_of(framework) != "5":
        raise GeError("only an ONNX model can be parsed from memory")
    return _parse(OnnxSource(onnx.read_model(data.tobytes())), "5", options_of(options))


def _parse(source: Source, framework: str, given: dict[str, str]) -> Frames:
    name, options = given.pop(_OUTPUT, ""), interpret(given)
    if len(options.gears) > 1:
        raise GeError("a parser takes no gears: give them to aclgrphBuildModel")
    outputs = source.offline_outputs(options.out_nodes)

    def type_gear(shapes: Mapping[str, Shape]) -> TypedGraph:
        return source.typed(shapes, {}, list(outputs) or None)

    (typed,) = map_gears(type_gear, options.gears, source.declared_inputs())
    if typed.state:
        raise GeError("the model writes variables, which a parsed graph cannot keep: compile it with atc")
    typed.graph.output_names[: len(outputs)] = outputs.values()
    options.adapt(typed.graph)
    built = to_built(typed.graph, typed.stream_labels)
    built.name = name or built.name
    built.notes.attrs[_INPUT_FORMAT] = given.get("input_format") or ("NHWC" if framework == "3" else "NCHW")
    return graph_frames(built)


def build(global_options: Frame, options: Frame, *graph: Frame) -> Frames:
    built = completed(graph_of(graph))
    chosen = layered_options([global_options, options], {"input_format": str(built.notes.attrs.get(_INPUT_FORMAT, ""))})
    with terminal_progress() as progress:
        image = _offline.compile_typed(_offline.keep_variables_inside(_offline.type_built(built, chosen)), progress)
    write_image(image, file := io.BytesIO())
    return [file.getbuffer()]
