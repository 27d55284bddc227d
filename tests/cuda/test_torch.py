"""torch.compile with tensors on the GPU. For the mock, tensors of the CPU pose as such."""

import copy
import operator

import pytest

import ge
from compiling import compiled, traced

torch = pytest.importorskip("torch")


@pytest.fixture
def device(gpu, request, monkeypatch):
    from ge.torch import _gpu, _graphs

    torch.compiler.reset()
    if "driver" not in request.fixturenames:
        return "cuda"
    driver, place = request.getfixturevalue("driver"), _gpu._place

    def lend(x):
        driver.memory.adopt(x.data_ptr(), x.nbytes, x)
        return place(x)

    monkeypatch.setattr(_gpu, "_is_on_gpu", lambda meta: isinstance(meta, torch.Tensor))
    monkeypatch.setattr(_gpu, "_place", lend)
    monkeypatch.setattr(_gpu, "_current_stream", lambda _: 0)
    monkeypatch.setattr(_graphs, "target_of", lambda _: gpu.name)
    monkeypatch.setattr(torch.cuda, "synchronize", driver.cuCtxSynchronize)
    return "cpu"


class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = torch.nn.Linear(8, 8)

    def forward(self, x):
        y = self.linear(x)
        return torch.nn.functional.scaled_dot_product_attention(y, x, x, is_causal=True).transpose(1, 2), y.sum()


@pytest.mark.parametrize("freeze", [False, True])
def test_a_module_gives_what_eager_mode_gives(device, freeze):
    torch.manual_seed(0)
    block, x = Block(), torch.randn(1, 5, 2, 8).transpose(1, 2)
    fast = torch.compile(copy.deepcopy(block).to(device), backend="ge", options={"strict": True, "freeze": freeze})
    with torch.no_grad():
        results = fast(x.to(device))
        torch.cuda.synchronize()
        assert all(y.device.type == device for y in results)
        torch.testing.assert_close([y.cpu() for y in results], list(block(x)), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("dropout", "result", "is_rewritten"), [(0.0, 0, True), (0.5, 0, False), (0.0, 1, False)])
def test_the_attention_of_gpus_is_taken_where_only_its_result_counts(dropout, result, is_rewritten):
    from gecore.frontends.torch.gpu_attention import plain_attention

    graph, x = torch.fx.Graph(), torch.randn(1, 2, 4, 8)
    query, target = graph.placeholder("x"), torch.ops.aten._scaled_dot_product_efficient_attention.default
    node = graph.call_function(target, (query, query, query, None, False, dropout, True), {"scale": 0.5})
    graph.output(graph.call_function(operator.getitem, (node, result)))
    query.meta["val"] = torch._subclasses.FakeTensorMode().from_tensor(x)
    node.meta["val"] = (query.meta["val"],)
    plain_attention(graph)
    assert (node.target is not target) == is_rewritten
    if is_rewritten:
        expected = torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True, scale=0.5)
        torch.testing.assert_close(torch.fx.GraphModule({}, graph)(x), expected)


@pytest.mark.parametrize("kind", ["flash", "efficient", "cudnn"])
def test_a_program_that_was_exported_on_a_gpu_keeps_its_attention(kind):
    """The operators that PyTorch chooses there need no GPU to be traced."""

    class Attention(torch.nn.Module):
        def forward(self, x):
            operator = getattr(torch.ops.aten, f"_scaled_dot_product_{kind}_attention")
            return operator(x, x, x, *(() if kind == "flash" else (None, False)), is_causal=True)[0]

    x = torch.randn(1, 2, 4, 8)
    [y] = ge.compile(torch.export.export(Attention(), (x,))).run([x.numpy()])
    torch.testing.assert_close(
        torch.tensor(y), torch.nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
    )


def test_a_model_reads_tensors_where_they_lie(device, gpu, request, monkeypatch):
    model, x = compiled(traced(lambda x: x * 2, x=(3, 3)), gpu), torch.randn(3, 3).to(device)
    if device == "cpu":
        request.getfixturevalue("driver").memory.adopt(x.data_ptr(), x.nbytes, x)
        monkeypatch.setattr("gecore.runtime.gpu.gpu_of", lambda value: None if value is None else 0)
        monkeypatch.setattr(torch.cuda, "current_stream", lambda _: 0)
        monkeypatch.setattr(torch.Tensor, "__dlpack__", lambda self, stream: torch.to_dlpack(self))
    assert model.run([x])[0].numpy().tolist() == (x * 2).tolist()
    for wrong, message in [(x.T, "dense and row-major"), (x.double(), "must be float32, not float64")]:
        with pytest.raises(ge.GeError, match=message):
            model.run([wrong])


@pytest.mark.usefixtures("real_gpu")
def test_tensors_cross_by_dlpack_on_a_side_stream(gpu):
    model = compiled(traced(lambda x: x * 2, x=(1 << 22,)), gpu)
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.randn(1 << 22, device="cuda").sort().values
        assert torch.equal(torch.from_dlpack(model.run([x])[0]), x * 2)
