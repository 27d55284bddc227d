"""Each kind of file: small valid ones to start from, and what a user would do with one."""

import contextlib
import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import Message

import ge
from ge._sources import read_source
from ge.pyatc.__main__ import _run as run_atc
from gecore.frontends.aipp import fuse_aipp, parse_aipp
from gecore.frontends.air import schema, writer
from gecore.frontends.gears import map_gears, shapes_of_gears
from gecore.frontends.input_shapes import read_input_shapes
from gecore.frontends.onnx import read_model, to_graph
from gecore.frontends.tensorflow.schema import GraphDef
from gecore.ir import text
from gecore.ir.verifier import verify
from gecore.ops.expansion import expand
from gecore.ops.inference import infer

sys.path.append(str(Path(__file__).parents[2] / "tests"))  # the seeds are the tests' own cases

_LARGEST_SEED = 6000
_LARGEST_FEED = 1 << 20


@dataclass(frozen=True)
class Kind:
    seeds: Callable[[], Iterator[bytes]]
    use: Callable[[bytes], object]  # all the way, to an answer
    read: Callable[[bytes], object]  # only through the code that coverage can guide
    message: type[Message] | None = None  # a kind without one is text


def _run(model: ge.Model) -> None:
    shapes = [[lo if lo == hi else max(lo, 2) for lo, hi in spec.ranges] for spec in model.inputs]
    if all(np.prod([max(size, 1) for size in shape], dtype=float) <= _LARGEST_FEED for shape in shapes):
        ones = (np.full(shape, "a" if x.dtype == object else 1, x.dtype) for shape, x in zip(shapes, model.inputs))
        model.run(list(ones), timeout=1)


def _compile_and_run(data: bytes) -> None:
    _run(ge.compile(data, cache=False, threads=1))


def _expand(data: bytes) -> None:
    expand(read_source(data).typed({}, {}, None).graph)


def _model(graph: str, functions: str = "") -> onnx.ModelProto:
    imports = '["": 21, "com.microsoft": 1, "local": 1]'
    return onnx.parser.parse_model(f"<ir_version: 10, opset_import: {imports}> main {graph} {functions}")


def _onnx_models() -> Iterator[onnx.ModelProto]:
    """A few node tests of each operator. Integer inputs become constants, so that mutations reach axes and shapes."""
    from node_cases import as_arrays, load_cases

    cases = (case for case in load_cases() if "expanded" not in case.name)
    for _, same in itertools.groupby(cases, lambda case: case.model.graph.node[-1].op_type):
        same = list(same)
        for case in same[:: max(len(same) // 2, 1)]:
            graph = case.model.graph
            for value, array in zip(list(graph.input), as_arrays(case.data_sets[0][0])):
                if isinstance(array, np.ndarray) and array.dtype.kind == "i" and array.size < 20 and graph.input[1:]:
                    code = value.type.tensor_type.elem_type
                    graph.initializer.append(onnx.helper.make_tensor(value.name, code, array.shape, array.ravel()))
                    graph.input.remove(value)
            yield case.model
    function = '<domain: "local", opset_import: ["": 21]> f <a> (x) => (y) { y = LeakyRelu<alpha: float = @a>(x) }'
    yield _model("(float[n, 3] x) => (float[] y) { h = local.f<a = 0.5>(x) y = local.f<a = 2.0>(h) }", function)
    for inputs, node in (
        ("float[1, n, 4] a, float[4, 12] b, float[12] c", "Attention<num_heads = 2, unidirectional = 1>"),
        ("float[1, n, 4] a, float[1, m, 4] b, float[1, m, 4] c", "MultiHeadAttention<num_heads = 2>"),
        ("float[n, 16] a, uint8[2, 1, 8] b, float[2] c", "MatMulNBits<K = 16, N = 2, block_size = 16, bits = 4>"),
        ("float[n, 8] a, uint8[8] b, float[1] c", "MatMulBnb4<K = 8, N = 2, block_size = 16, quant_type = 1>"),
        ("float[1, n, 4] a, float[1, n, 4] b, float[4] c", "SkipLayerNormalization<epsilon = 0.1>"),
        ("float[n, 4] a, int8[4, 3] b, float[3] c", "DynamicQuantizeMatMul"),
    ):
        yield _model(f"({inputs}) => (float[] y) {{ y = com.microsoft.{node}(a, b, c) }}")


def _onnx_seeds() -> Iterator[bytes]:
    return (model.SerializeToString() for model in _onnx_models() if model.ByteSize() <= _LARGEST_SEED)


def _air_seeds() -> Iterator[bytes]:
    from ge_operators import CASES
    from ops.test_through_session import Program

    for number, case in enumerate(CASES):
        program = Program(symbolic=number % 3 == 0)
        graph = program.builder.build_and_reset(program.add(case)[0])
        if len(data := writer.to_bytes(graph._graph)) <= _LARGEST_SEED:
            yield data


def _graph_def_seeds() -> Iterator[bytes]:
    """The tests' graphs, cut into what each result needs."""
    from tensorflow_frontend import cases, harness

    for build in cases.CASES.values():
        graph, _, results = harness.built(build)
        whole = GraphDef.FromString(harness.encoded(graph))
        nodes = {node.name: node for node in whole.node}
        for name in dict.fromkeys(result.ours.op.name for result in results):
            needed, pending = set(), [name]
            while pending:
                if (last := pending.pop().lstrip("^").partition(":")[0]) not in needed:
                    needed.add(last)
                    pending += nodes[last].input
            part = GraphDef(node=[node for node in whole.node if node.name in needed])
            part.library.CopyFrom(whole.library)
            if part.ByteSize() <= (_LARGEST_SEED if not whole.library.function else 4 * _LARGEST_SEED):
                yield part.SerializeToString()


def _text_seeds() -> Iterator[bytes]:
    for number, model in enumerate(_onnx_models()):
        with contextlib.suppress(ge.GeError):
            graph = to_graph(read_model(model))
            if len(data := text.show(expand(graph) if number % 2 else graph).encode()) <= _LARGEST_SEED:
                yield data
    yield b"symbol n in 1..9 (x: f32[n, 4]) { return neg(mul(x, f32[1, 1]{2})), transpose(x, perm=[1, 0]) }"


def _parse_text(data: bytes) -> None:
    graph = text.parse(data.decode(errors="replace"), infer)
    verify(graph, infer)
    text.parse(text.show(graph))


_TWO_INPUTS = _model("(float[n, 3, h, w] image, float[n, ?] x) => (float[] y, float[] z) { y = Neg(image) z = Abs(x) }")
_SHAPES = (
    "image:1,3,8,8;x:1,4",
    "image:8~20,3,5,-1;x:8~20,1~-1",
    '"image": [2, 3, -1, -1] ; x:2,0',
    "[1,3,4~9,-1],[1,4]",
    "image:-1,3,2,2;x:-1,4\n1,1;2,2;4,4",
    "image:1,3,-1,-1;x:1,4\n2,2;3,5",
)


def _compile_for_shapes(data: bytes) -> None:
    shapes, _, gears = data.decode(errors="surrogateescape").partition("\n")
    _run(ge.compile(_TWO_INPUTS, shapes, dynamic_dims=gears or None, cache=False, threads=1))


def _type_for_shapes(data: bytes) -> None:
    shapes, _, gears = data.decode(errors="surrogateescape").partition("\n")
    source = read_source(_TWO_INPUTS)
    map_gears(
        lambda each: source.typed(each, {}, None),
        shapes_of_gears(read_input_shapes(shapes), gears or None, None, None),
        source.declared_inputs(),
    )


_IMAGE = _model("(float[1, 3, 4, 6] image) => (float[] y) { y = Neg(image) }")
_AIPP = (
    """input_format: RGB888_U8 src_image_size_w: 9 src_image_size_h: 7 rbuv_swap_switch: true crop: true
    load_start_pos_w: 2 load_start_pos_h: 1 crop_size_w: 5 crop_size_h: 2 mean_chn_0: 104 min_chn_0: 0.5
    var_reci_chn_2: 2 padding: true left_padding_size: 1 bottom_padding_size: 2 padding_value: -1.5""",
    "input_format: YUV420SP_U8 csc_switch: true matrix_r0c0: 298 input_bias_1: 128 related_input_rank: 0",
    'input_format: XRGB8888_U8 ax_swap_switch: true csc_switch: true output_bias_0: 16 related_input_name: "image"',
    "input_format: YUV400_U8 src_image_size_w: 6 src_image_size_h: 4",
)


def _convert_with_aipp(data: bytes) -> None:
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(_IMAGE, f"{folder}/model.onnx")
        Path(folder, "aipp.cfg").write_bytes(data)
        flags = [f"--model={folder}/model.onnx", f"--insert_op_conf={folder}/aipp.cfg", f"--output={folder}/model"]
        if failure := run_atc([*flags, "--framework=5"]):
            raise ge.GeError(failure)
        _run(ge.load(f"{folder}/model.om", threads=1))


def _fuse_aipp(data: bytes) -> None:
    fuse_aipp(to_graph(read_model(_IMAGE)), parse_aipp(data.decode(errors="replace")), "NCHW")


def _aipp_seeds() -> Iterator[bytes]:
    return (f"# comment\naipp_op {{\n aipp_mode: static\n {fields}\n}}".encode() for fields in _AIPP)


KINDS = {
    "onnx": Kind(_onnx_seeds, _compile_and_run, _expand, onnx.ModelProto),
    "air": Kind(_air_seeds, _compile_and_run, _expand, schema.ModelDef),
    "graphdef": Kind(_graph_def_seeds, _compile_and_run, _expand, GraphDef),
    "text": Kind(_text_seeds, _parse_text, _parse_text),
    "shapes": Kind(lambda: map(str.encode, _SHAPES), _compile_for_shapes, _type_for_shapes),
    "aipp": Kind(_aipp_seeds, _convert_with_aipp, _fuse_aipp),
}
