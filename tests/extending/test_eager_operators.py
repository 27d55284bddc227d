"""GE's own interface for operators in Python, and the tensors of ge.runtime."""

import ctypes

import numpy as np
import pytest

import acl
import ge
from extensions import INFERRED, assert_runs, fuse, graph_of, private_model
from ge import custom_op
from ge.custom_op import EagerExecuteOp, register_op_impl
from ge.es.all import Abs, Neg
from ge.graph import DataType, Format, Graph, Operator, TensorDesc
from ge.runtime import ExpandDimsType, StorageFormat, StorageShape, TensorPlacement
from onnx_text import floats

X, Y = floats(3, 5), floats(3, 5, seed=1)


def view(tensor, kind=ctypes.c_float):
    """As a program for GE gets at the elements."""
    return np.ctypeslib.as_array((kind * tensor.shape_size).from_address(tensor.addr)).reshape(
        tensor.storage_shape.dims
    )


def built(kind, result=None):
    inputs = [Operator(name, "Data") for name in "ab"]
    node = Operator("node", kind).create_dynamic_input("x", 2).create_dynamic_output("y", 1)
    for port, data in enumerate(inputs):
        data.update_output_desc(0, TensorDesc([3, 5]))
        node.set_input(port, data)
    if result:
        node.update_output_desc(0, result)
    return Graph("g").set_inputs(inputs).set_outputs([node])


def test_the_context_form_from_onnx_and_the_builder():
    kept, instances = [], set()

    @register_op_impl(op_type="AddCustom")
    class AddCustom(EagerExecuteOp):
        def execute(self, ctx):
            a, b = ctx.get_required_input_tensor(0), ctx.get_input_tensor(ctx.get_input_num() - 1)
            assert (a.size, a.data_type, a.placement) == (60, DataType.DT_FLOAT, TensorPlacement.ON_DEVICE_HBM)
            assert ctx.get_optional_input_tensor(5) is None and ctx.malloc_workspace(16)
            y = ctx.malloc_output_tensor(0, a.shape, a.format, a.data_type)
            assert acl.rt.memcpy_async(y.addr, y.size, a.addr, a.size, 3, ctx.get_stream()) == 0
            assert acl.rt.synchronize_stream(ctx.get_stream()) == 0
            view(ctx.get_output_tensor(0))[:] += view(b)
            kept[:] = ctx, y, y.shape.origin_shape
            instances.add(self)

    assert_runs(built("AddCustom"), [X, Y], [X + Y])
    assert_runs(graph_of(lambda x: custom_op.call_op_impl("AddCustom", [x, Y]), [-1, 5]), [X], [X + Y])
    fuse(lambda a: Neg(a), lambda a: Abs(a), stage=INFERRED)
    proto = private_model("""(float[n, 5] a, float[n, 5] b) => (float[n, 5] y) {
        c = com.example.AddCustom <ignored = 1> (a, "", b)
        d = Neg(c)
        y = com.example.AddCustom(d, b) }""")
    assert_runs(proto, [X, Y], [abs(X + Y) + Y])
    assert len(instances) == 1
    for use in (lambda: kept[0].get_input_num(), lambda: kept[1].addr, lambda: kept[2].dims):
        with pytest.raises(RuntimeError, match="until execute returns"):
            use()


def test_the_inputs_form_with_described_and_inferred_outputs():
    @register_op_impl(op_type="CountLarger")
    class CountLarger(EagerExecuteOp):
        def execute(self, inputs):
            y = self.malloc_output_tensor(0, StorageShape([3], [3]), StorageFormat(), DataType.DT_INT32)
            view(y, ctypes.c_int32)[:] = (view(inputs[0]) > view(inputs[1])).sum(1)

    @register_op_impl(op_type="Inferred")
    class Inferred(CountLarger):
        def infer_outputs(self, a, b):
            return np.int32, a.shape[:1]

    expected = [(X > Y).sum(1)]
    assert_runs(built("CountLarger", TensorDesc([3], Format.FORMAT_ND, DataType.DT_INT32)), [X, Y], expected)
    assert_runs(built("Inferred"), [X, Y], expected)
    text = "(float[3, 5] a, float[3, 5] b) => (int32[n] y) { y = com.example.CountLarger(a, b) }"
    assert_runs(private_model(text), [X, Y], expected)
    with pytest.raises(ge.GeError, match=r"node 'node' \(CountLarger\): result 0 .* must be float32"):
        ge.compile(built("CountLarger")).run([X, Y])


def test_an_output_may_be_an_input_and_the_callers_array_stays():
    @register_op_impl(op_type="Double")
    class Double(EagerExecuteOp):
        def execute(self, ctx):
            view(ctx.make_output_ref_input(0, 1))[:] *= 2

    assert_runs(built("Double"), [X, y := Y.copy()], [2 * Y])
    np.testing.assert_array_equal(y, Y)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda ctx: None, "output 0 has no memory"),
        (lambda ctx: ctx.get_input_tensor(2), "no input 2"),
        (lambda ctx: 1 / 0, "ZeroDivision"),
    ],
)
def test_a_faulty_execute_fails_the_run(work, message):
    register_op_impl(op_type="Odd")(type("Odd", (EagerExecuteOp,), {"execute": lambda self, ctx: work(ctx)}))
    with pytest.raises(ge.GeError, match=rf"node 'node' \(Odd\): .*{message}"):
        ge.compile(built("Odd")).run([X, Y])


def test_the_registry():
    @register_op_impl(op_type="A")
    class Impl(EagerExecuteOp):
        def execute(self, ctx):
            pass

    key = f"{__name__}:Impl:A"
    assert custom_op.get_registered_op_impl_by_descriptor_key(key) is Impl.__ge_op_impl_descriptor__
    assert custom_op.get_registered_op_impl_dicts() == [
        {"descriptor_key": key, "op_type": "A", "module_name": __name__, "class_name": "Impl"}
        | {"interfaces": ["eager_execute"]}
    ]
    with pytest.raises(ValueError, match="already registered"):
        register_op_impl(op_type="A")(Impl)
    for wrong in (
        lambda: register_op_impl(op_type=""),
        lambda: register_op_impl(op_type="B")(int),
        lambda: type("B", (EagerExecuteOp,), {"execute": lambda self, context: None}),
        EagerExecuteOp,
    ):
        with pytest.raises(TypeError):
            wrong()
    custom_op.clear_registered_op_impls()
    with pytest.raises(ge.GeError, match="not supported"):
        ge.compile(built("A"))


def test_shapes_and_formats_are_live_views():
    shape = StorageShape([2, 3], [2, 4])
    shape.origin_shape.append_dim(5).set_dim(0, 7)
    assert (shape.origin_shape.dims, shape.origin_shape.size, shape.storage_shape.dim_num) == ([7, 3, 5], 105, 2)
    assert StorageShape().origin_shape.is_scalar()
    assert StorageShape([1] * 25, []).origin_shape.append_dim(2).dim_num == 25
    for wrong in (
        lambda: StorageShape([1] * 26, []),
        lambda: shape.storage_shape.set_dim(2, 1),
        lambda: ExpandDimsType("2"),
    ):
        with pytest.raises(ValueError):
            wrong()
    with pytest.raises(AttributeError):
        shape.origin_shape = shape.storage_shape
    format = StorageFormat(Format.FORMAT_NCHW, Format.FORMAT_NHWC, ExpandDimsType("1100"))
    format.expand_dims_type.set_expand_index(3)
    assert format.expand_dims_type == ExpandDimsType(4 << 56 | 0b1011)
    assert [format.expand_dims_type.is_expand_index(i) for i in range(4)] == [True, True, False, True]
    assert (format.storage_format, StorageFormat().origin_format) == (Format.FORMAT_NHWC, Format.FORMAT_ND)
