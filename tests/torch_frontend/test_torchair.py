"""TorchAir's calls, under `ge.torch`."""

import pytest
import torch
from torch import nn

import ge
import ge.torch as torchair
from ge.es import all as ops
from gecore.frontends.torch.registry import CONVERTERS
from torch_frontend.harness import assert_close, compiled, graphs_traced


def test_the_backend_honours_its_configuration(tmp_path, compilations):
    config = torchair.CompilerConfig()
    config.experimental_config.frozen_parameter = True
    config.ge_config.enable_single_stream = True
    config.debug.graph_dump.type, config.debug.graph_dump.path = "pbtxt", tmp_path / "dumps"
    config.ge_config.aicore_num = "2|4"
    with pytest.warns(UserWarning, match="aicore_num has no effect"):
        backend = torchair.get_npu_backend(compiler_config=config)
    module, x = nn.Linear(3, 2), torch.randn(4, 3)
    with torch.no_grad():
        assert_close(torch.compile(module, backend=backend)(x), module(x))
    assert [len(model.inputs) for model in compilations] == [1]
    [dump] = (tmp_path / "dumps").iterdir()
    assert 'type: "MatMulV2"' in dump.read_text()


def test_the_configuration_refuses_unknown_fields_and_values():
    config = torchair.CompilerConfig()
    with pytest.raises(ValueError, match="max-autotune"):
        config.mode = "fast"
    with pytest.raises(ValueError, match="frozen_parameter"):
        config.experimental_config.frozen = True


def test_custom_decompositions():
    backend = torchair.get_npu_backend(custom_decompositions={torch.ops.aten.sin.default: lambda x: x + 100})
    assert torch.compile(lambda x: x.sin(), backend=backend)(torch.ones(2)).tolist() == [101, 101]


@pytest.mark.parametrize("dynamic", [False, True])
def test_export_to_air(tmp_path, dynamic):
    module = nn.Sequential(
        nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 2)
    ).eval()
    torchair.dynamo_export(
        torch.randn(2, 3, 8, 8), model=module, export_path=tmp_path / "out", export_name="cnn", dynamic=dynamic
    )
    graph = ge.graph.Graph("")
    graph.load_from_air(str(tmp_path / "out/cnn.air"))
    assert {"Conv2D", "BatchNorm", "Relu", "MatMulV2"} <= {node.type for node in graph.get_all_nodes()}
    x = torch.randn(5 if dynamic else 2, 3, 8, 8)
    assert_close(torch.from_numpy(ge.compile(tmp_path / "out/cnn.air").run([x.numpy()])[0]), module(x).detach())


def test_each_gear_gets_static_code(compilations):
    module = nn.Linear(3, 2)
    fast, before = torch.compile(module, backend=torchair.get_npu_backend()), graphs_traced()
    first = torch.randn(2, 3)
    torchair.inference.set_dim_gears(first, {0: [2, 8]})
    with torch.no_grad():
        for x in (first, torch.randn(8, 3), torch.randn(2, 3)):
            assert_close(fast(x), module(x))
        with pytest.raises(AssertionError, match="fit no gear"):
            fast(torch.randn(5, 3))
    assert graphs_traced() - before == 1
    assert [model.outputs[0].shape for model in compilations] == [(2, 2), (8, 2)]


def test_modules_of_one_kind_may_have_different_gears():
    for sizes in ([2, 8], [3, 5]):
        module, inputs = nn.Linear(3, 2), [torch.randn(size, 3) for size in sizes]
        fast = torch.compile(module, backend=torchair.get_npu_backend())
        torchair.inference.set_dim_gears(inputs[0], {0: sizes})
        with torch.no_grad():
            assert_close([fast(x) for x in inputs], [module(x) for x in inputs])


def test_a_converters_tensors_have_torchairs_name():
    assert torchair.ge.Tensor is ge.es.TensorHolder


@pytest.mark.parametrize("gears", [{0: [2]}, {0: [0, 2]}, {2: [1, 2]}, [1, 2], {0: range(1, 200)}])
def test_bad_gears(gears):
    with pytest.raises(AssertionError):
        torchair.inference.set_dim_gears(torch.ones(2, 2), gears)


@torch.library.custom_op("ge_tests::scaled_relu", mutates_args=())
def scaled_relu(x: torch.Tensor, others: list[torch.Tensor], factor: float = 2.0) -> tuple[torch.Tensor, torch.Tensor]:
    return x.relu() * factor, x + others[1]


scaled_relu.register_fake(lambda x, others, factor=2.0: (torch.empty_like(x), torch.empty_like(x)))


def test_a_users_converter_serves_compile_and_export(tmp_path, monkeypatch):
    monkeypatch.setitem(CONVERTERS, "ge_tests.scaled_relu.default", None)  # so that it is taken out again

    @torchair.register_fx_node_ge_converter(torch.ops.ge_tests.scaled_relu.default)
    def convert(x, others, factor, meta_outputs=None):
        assert [y.dtype for y in meta_outputs] == [torch.float32] * 2
        return ops.Relu(x) * factor, x + others[1]

    def function(x):
        return scaled_relu(x, [x, x.sin()])

    x = torch.randn(3, 4)
    assert_close(compiled(function, dynamic=True)(x), function(x))
    model = torchair.export(function, x, tmp_path / "m.om")
    assert_close(tuple(map(torch.from_numpy, model.run([x.numpy()]))), function(x))


def test_operators_go_to_the_named_stream(compilations):
    def function(x, w):
        with torchair.scope.npu_stream_switch("side"):
            side = (x @ w).tanh()
        return side, torchair.scope.npu_wait_tensor(x @ x, side)

    args = torch.randn(64, 64), torch.randn(64, 64)
    assert_close(compiled(function)(*args), function(*args), atol=1e-4)
    assert compilations[0].summary.streams == 2


def test_cache_compile_finds_its_code_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path))
    module, x = nn.Linear(3, 2).requires_grad_(False), torch.randn(4, 3)
    assert_close(torchair.inference.cache_compile(module.forward)(x), module(x))
    torch.compiler.reset()
    monkeypatch.setattr("ge._compilation.compile_graphs", None)
    assert_close(torchair.inference.cache_compile(module.forward)(x), module(x))
    with pytest.raises(ValueError, match="bound method"):
        torchair.inference.cache_compile(torch.sin)
