"""GeApi and Session: options, errors, shapes, types and formats."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import ge
from ge.allocator import Allocator, MemBlock
from ge.error import GeError, get_ge_error_msg, raise_ge_error
from ge.es import GraphBuilder
from ge.es import all as es
from ge.es.graph_builder import attr_scope
from ge.ge_global import GeApi
from ge.graph import DataType, Format, Graph, Placement, Tensor, TensorDesc
from ge.session import Session
from operator_harness import floats


def graph_of(function, inputs=1, name="graph"):
    builder = GraphBuilder(name)
    outputs = function(*builder.create_inputs(inputs))
    return builder.build_and_reset(outputs if isinstance(outputs, list) else [outputs])


def test_a_session_needs_initialising():
    session = Session()
    with pytest.raises(GeError, match=r"^AddGraph failed; graph_id=1; GE is not initialised") as caught:
        session.add_graph(1, graph_of(es.Relu))
    assert (caught.value.api_name, caught.value.context) == ("AddGraph", {"graph_id": 1})
    assert caught.value.error_message == get_ge_error_msg() == "GE is not initialised: call GeApi.ge_initialize first"
    with pytest.raises(TypeError, match="must not be empty"):
        GeApi.ge_initialize({})
    with pytest.raises(GeError, match=r"^GEInitialize failed; unknown option .* did you mean 'ge.graphRunMode'"):
        GeApi.ge_initialize({"ge.graphRunMod": "0"})
    with pytest.warns(UserWarning, match="ge.socVersion=Ascend910 has no effect") as warnings:
        assert GeApi().ge_initialize({"ge.socVersion": "Ascend910"}) == 0
        assert session.add_graph(1, graph_of(es.Relu)) == 0
    assert (len(warnings), get_ge_error_msg()) == (1, "")
    assert GeApi.ge_finalize() == GeApi.ge_finalize() == 0
    with pytest.raises(GeError, match=r"^RunGraph failed; graph_id=1; GE is not initialised"):
        session.run_graph(1, [Tensor([1])])


def test_raising_an_error_drops_empty_parts():
    Session()
    with pytest.raises(ge.session.GeError, match=r"^Api failed; a=1, b=x$"):
        raise_ge_error("Api", 7, a=1, b="x")
    assert GeError("text").context == {}


def test_graphs_by_number(session):
    first = graph_of(es.Neg)
    session.add_graph(7, first)
    session.add_graph(7, graph_of(es.Relu))
    [y] = session.run_graph(7, [Tensor([1, 2], None, DataType.DT_FLOAT, Format.FORMAT_ND, [2])])
    assert (y.data, y.placement) == ([-1, -2], Placement.PLACEMENT_HOST)
    for call, error, message in [
        (lambda: session.add_graph(8, first), GeError, "already graph 7"),
        (lambda: session.add_graph(8, Graph()), GeError, "has no nodes"),
        (lambda: session.add_graph(-1, first), TypeError, "unsigned 32-bit"),
        (lambda: session.add_graph(8, first, {"ge.oo.level": 1}), TypeError, "strings"),
        (lambda: session.run_graph(7, []), GeError, r"takes 1 inputs, \['input_0'\], but got 0"),
        (lambda: session.run_graph(7, [Tensor()]), GeError, "input 0 has no data"),
        (lambda: session.run_graph(7, [[1.0]]), TypeError, "must be a Tensor"),
        (lambda: session.get_variables(["v"]), GeError, "variable 'v'"),
        (lambda: Session({"nonsense": "1"}), GeError, "^CreateSession failed; unknown option"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert session.remove_graph(7) is None
    with pytest.raises(GeError, match=r"^RemoveGraph failed; graph_id=7; the session has no graph 7"):
        session.remove_graph(7)


def test_sizes_go_symbolic_when_they_change(run, compilations):
    graph = graph_of(lambda x: es.ReduceSum(x, [0]))
    for x in (floats(2, 3), floats(2, 3), floats(4, 3), floats(9, 3), floats(2, 3), floats(5), np.arange(5)):
        np.testing.assert_allclose(run(graph, x)[0], x.sum(0), atol=1e-6)
    assert compilations == ["f32[2, 3]", "f32[input_0_0, 3]", "f32[5]", "i64[5]"]


def test_open_sizes_still_broadcast(run):
    graph = graph_of(es.Add, 2)
    for a, b in ((2, 2), (3, 3), (1, 4), (5, 1)):
        np.testing.assert_array_equal(run(graph, floats(a), floats(b))[0], floats(a) + floats(b))
    with pytest.raises(GeError, match=r"RunGraph failed; .*'Add_0'"):
        run(graph, floats(2), floats(3))


def test_an_operator_that_needs_fixed_sizes_gets_them(run):
    graph = graph_of(es.Squeeze)
    assert [run(graph, floats(*shape))[0].shape for shape in ((2, 3), (4, 3), (1, 3))] == [(2, 3), (4, 3), (3,)]


def test_inputs_that_decide_axes_are_specialised_on(run, compilations):
    graph, x = graph_of(es.ReduceMax, 2), floats(2, 3)
    for axis in (0, 1, 0):
        np.testing.assert_array_equal(run(graph, x, np.int32([axis]))[0], x.max(axis))
    assert len(compilations) == 2


def test_declared_types_and_shapes_hold(run, compilations):
    graph = graph_of(lambda x: es.Neg(x.set_shape([-1, 2]).set_data_type(DataType.DT_INT32)))
    assert [run(graph, np.ones((n, 2), np.int32))[0].shape for n in (1, 3)] == [(1, 2), (3, 2)]
    assert len(compilations) == 1
    with pytest.raises(GeError, match="input 'input_0'"):
        run(graph, np.ones((1, 3), np.int32))
    with pytest.raises(GeError, match="input 'input_0' must be int32, not float32"):
        run(graph, floats(1, 2))


def test_symbolic_shapes_tie_inputs_together(run, compilations):
    def function(a, b, c):
        a.set_shape([7]).set_origin_symbol_shape(["n", 2])
        b.set_origin_symbol_shape(["2 * n", "2"])
        c.set_origin_symbol_shape(["3*m - 1", "(n + m) // 2"])
        return [es.ConcatD([a, a], concat_dim=0, N=2) + b, es.Shape(c)]

    graph = graph_of(function, 3)
    for n, m in ((1, 1), (3, 2)):
        a, b, c = floats(n, 2), floats(2 * n, 2), floats(3 * m - 1, (n + m) // 2)
        y, shape = run(graph, a, b, c)
        np.testing.assert_array_equal(y, np.concatenate([a, a]) + b)
        assert tuple(shape) == c.shape
    assert len(compilations) == 1
    with pytest.raises(GeError, match=r"axis 0 of input 'input_1' must be 2\*n"):
        run(graph, a, floats(5, 2), c)
    with pytest.raises(GeError, match="axis 0 of input 'input_2'"):
        run(graph, a, b, floats(6, 2))


def test_a_symbolic_shape_inside_the_graph_is_checked(run):
    def claiming(*entries):
        return graph_of(lambda x: es.Tile(x.set_origin_symbol_shape(["n"]), [2]).set_origin_symbol_shape(entries))

    assert run(claiming("n + n"), floats(3))[0].shape == (6,)
    for entries in (["n + 1"], ["n", 2]):
        with pytest.raises(GeError, match=r"Tile_1.*its symbolic shape is \[n"):
            run(claiming(*entries), floats(3))


@pytest.mark.parametrize("dtype", [np.float16, np.float64, np.int8, np.uint16])
def test_python_numbers_take_the_type_beside_them(run, dtype):
    x, step = np.array([[1, 2], [3, 4]], dtype), 0.1 if np.dtype(dtype).kind == "f" else 3
    graph = graph_of(
        lambda x: [
            x + step,
            es.ClipByValue(x, 2, 3),
            es.GatherV2(x, [1], 0),
            es.OneHot([1], 2, 1, es.ReduceMin(x - 1, [0, 1])),
        ]
    )
    expected = [x + dtype(step), x.clip(2, 3), x[[1]], np.array([[0, 1]], dtype)]
    for result, wanted in zip(run(graph, x), expected, strict=True):
        np.testing.assert_array_equal(result, wanted, strict=True)


@pytest.mark.parametrize("number", [0.5, 300])
def test_a_number_that_would_change_is_refused(run, number):
    with pytest.raises(GeError, match=rf"'Mul_1' \(Mul\): {number}, given for 'x2', does not fit int8"):
        run(graph_of(lambda x: x * number), np.int8([1]))


def test_an_integer_constant_may_join_a_float_tensor(run):
    graph = graph_of(lambda x: x + x.get_owner_builder().create_scalar_int64(2))
    assert run(graph, np.float32([0.5]))[0].tolist() == [2.5]


@pytest.mark.parametrize(
    ("layout", "filter_layout", "where"),
    [
        *(("NCHW", "NCHW", "tensors"), ("NCHW", "HWCN", "tensors"), ("NHWC", "HWCN", "tensors")),
        *(("NCHW", "HWCN", "ports"), ("NCHW", "NCHW", "x only"), ("NHWC", "HWCN", "nowhere")),
    ],
)
def test_formats_decide_what_a_convolution_computes(session, layout, filter_layout, where):
    x, w = floats(1, 3, 3, 3), floats(3, 3, 3, 3, seed=1)  # of equal sizes, so that only formats tell the axes apart
    formats = [Format[f"FORMAT_{name}"] for name in (layout, filter_layout)]

    def function(*inputs):
        for holder, format in list(zip(inputs, formats))[: {"tensors": 2, "x only": 1}.get(where, 0)]:
            holder.set_format(format)
        y = es.Conv2D(inputs[0] * 2, inputs[1], strides=[1] * 4, pads=[0] * 4)
        for port, format in enumerate(formats if where == "ports" else ()):
            y._get_node_snapshot().update_input_desc(port, TensorDesc(format=format))
        return y

    session.add_graph(0, graph_of(function, 2))
    [y] = session.run_graph(0, [x, w])
    expected = np.einsum(f"{layout},{filter_layout.replace('N', 'O')}->O", x * 2, w)
    np.testing.assert_allclose(y.numpy().ravel(), expected, rtol=1e-5, atol=1e-5)
    assert y.shape == ([1, 3, 1, 1] if layout == "NCHW" else [1, 1, 1, 3])
    assert y.format is (Format.FORMAT_ND if where == "nowhere" else formats[0])


def test_trans_data_cuts_its_padding_by_the_output_description(run):
    def function(x):
        blocked = es.TransData(x, src_format="NCHW", dst_format="NC1HWC0")
        return [blocked, es.TransData(blocked, src_format="NC1HWC0", dst_format="NCHW").set_shape([1, 3, 2, 2])]

    blocked, back = run(graph_of(function), x := floats(1, 3, 2, 2))
    assert blocked.shape == (1, 1, 2, 2, 16)
    np.testing.assert_array_equal(back, x)


def test_subgraphs_may_take_fewer_inputs(run):
    def function(x, index):
        builder = GraphBuilder("constant")
        constant = builder.build_and_reset([builder.create_const_float([9, 9])])
        [x] = es.Case(index, [x, index], 1, [graph_of(lambda x: x * 2, name="double"), constant])
        [x] = es.For(0, 4, 1, [x], 1, graph_of(lambda i, _, __, x: x + es.Cast(i, dst_type=0), 4, "sum"))
        return es.While(
            [x], 1, graph_of(lambda x: es.Less(es.ReduceMin(x, [0]), 20), name="small"), graph_of(lambda x: x * 2)
        )

    graph = graph_of(function, 2)
    assert [run(graph, np.float32([1, 2]), np.array(i))[0].tolist() for i in (0, 5)] == [[32, 40], [30, 30]]


@pytest.mark.parametrize("key", ["_user_stream_label", "_stream_label", "unrelated"])
def test_stream_labels_reach_the_scheduler(key):
    def function(x):
        outputs = []
        for axis, op in enumerate((es.Exp, es.Tanh)):
            with attr_scope({key: f"stream {axis}"}):
                outputs.append(es.ReduceSum(op(x), [axis]))
        return outputs

    assert (ge.compile(graph_of(function), "input_0:4,4").summary.streams > 1) == (key != "unrelated")


def test_the_narrower_options_win(session):
    narrow, x = Session({"ge.exec.precision_mode": "force_fp16"}), np.float32([1 + 2**-12])
    narrow.add_graph(0, graph_of(lambda x: x * 3))
    narrow.add_graph(1, graph_of(lambda x: x * 3), {"ge.exec.precision_mode_v2": "origin"})
    assert [narrow.run_graph(i, [x])[0].data for i in (0, 1)] == [[3], (x * 3).tolist()]


def test_a_convolution_does_not_hand_on_the_format_of_its_filter(session):
    builder = GraphBuilder()
    x, w = builder.create_input(0), builder.create_const(floats(1, 1, 3, 3)).set_format(Format.FORMAT_HWCN)
    for _ in range(2):
        x = es.Conv2D(x, w, strides=[1] * 4, pads=[0] * 4)
    session.add_graph(0, builder.build_and_reset([x]))
    image, matrix = floats(1, 2, 2, 3), floats(1, 1, 3, 3)[0, 0]
    np.testing.assert_allclose(session.run_graph(0, [image])[0].numpy(), image @ matrix @ matrix, atol=1e-4)


def test_gears(session, compilations):
    options = {"ge.inputShape": "input_0:-1,2", "ge.dynamicDims": "1;3", "ge.dynamicNodeType": "1"}
    session.add_graph(0, graph_of(es.Add, 2), options | {"ge.outputDatatype": "FP16"})
    for n in (1, 3):
        [y] = session.run_graph(0, [floats(n, 2), floats(2)])
        np.testing.assert_array_equal(y.numpy(), (floats(n, 2) + floats(2)).astype(np.float16), strict=True)
    with pytest.raises(GeError, match="fit no gear"):
        session.run_graph(0, [floats(2, 2), floats(2)])
    assert len(compilations) == 1


def test_gears_replace_declared_sizes(session):
    builder = GraphBuilder()
    graph = builder.build_and_reset([builder.create_input(0, name="x", shape=[1, 2]) * 2])
    session.add_graph(0, graph, {"ge.inputShape": "x:-1,2", "ge.dynamicDims": "2;3", "ge.dynamicNodeType": "1"})
    for n in (2, 3):
        np.testing.assert_array_equal(session.run_graph(0, [floats(n, 2)])[0].numpy(), 2 * floats(n, 2), strict=True)


def test_threads_share_one_compilation(session, compilations):
    session.add_graph(0, graph_of(es.Neg))
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: session.run_graph(0, [Tensor([n])])[0].data, range(16)))
    assert (results, len(compilations)) == ([-n for n in range(16)], 1)


class ArrayAllocator(Allocator):
    def __init__(self, shortfall=0):
        self.arrays, self.shortfall = {}, shortfall

    def malloc(self, size):
        array = np.zeros(size, np.uint8)
        block = MemBlock(array.ctypes.data, size - self.shortfall)
        self.arrays[block] = array
        return block

    def free(self, block):
        del self.arrays[block]


def test_outputs_on_a_stream_lie_in_its_allocator(session):
    session.add_graph(0, graph_of(es.Neg))
    allocator, x = ArrayAllocator(), Tensor([1, 2]).to_device()
    Session().register_external_allocator(5, allocator)
    [y] = session.run_graph_with_stream_async(0, 5, [x])
    array = y.to_host().numpy()
    del y
    assert [block.view(np.float32).tolist() for block in allocator.arrays.values()] == [array.tolist()] == [[-1, -2]]
    del array
    gc.collect()
    assert allocator.arrays == {}

    session.register_external_allocator(5, ArrayAllocator(shortfall=1))
    with pytest.raises(GeError, match=r"^RunGraphWithStreamAsync failed; graph_id=0, stream=0x5; .* gave 7 bytes"):
        session.run_graph_with_stream_async(0, 5, [x])
    session.unregister_external_allocator(5)
    assert session.run_graph_with_stream_async(0, 5, [x])[0].data == [-1, -2]
    with pytest.raises(GeError, match=r"stream=0x0; the stream must be one from"):
        session.run_graph_with_stream_async(0, 0, [x])
