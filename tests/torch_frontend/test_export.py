"""Exported programs, .pt2 files and `ge.torch.export`."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch._higher_order_ops import scan
from torch.export import Dim

import ge
import ge.torch
from torch_frontend.harness import assert_close


def assert_runs_like(model, module, *args):
    with torch.no_grad():
        expected = torch.utils._pytree.tree_leaves(module(*args))
    assert_close([torch.from_numpy(y) for y in model.run([x.numpy() for x in args])], expected)


@pytest.fixture(scope="module")
def mlp():
    module = nn.Sequential(nn.Linear(6, 8), nn.LayerNorm(8), nn.GELU(), nn.Linear(8, 2)).eval()
    return module, torch.export.export(module, (torch.randn(4, 6),), dynamic_shapes=({0: Dim("batch", min=1, max=16)},))


@pytest.fixture(scope="module")
def pt2(mlp, tmp_path_factory):
    path = tmp_path_factory.mktemp("exported") / "my model.pt2"
    torch.export.save(mlp[1], path)
    return path


def test_a_program_keeps_its_dynamic_dimensions_and_their_ranges(mlp):
    module, program = mlp
    model = ge.compile(program)
    assert [(x.name, x.shape, x.ranges[0]) for x in model.inputs] == [("input", ("batch", 6), (1, 16))]
    for rows in (1, 7, 16):
        assert_runs_like(model, module, torch.randn(rows, 6))
    with pytest.raises(ge.GeError, match="17"):
        model.run([np.zeros((17, 6), np.float32)])


def test_a_file_and_its_bytes(mlp, pt2):
    for source in (pt2, pt2.read_bytes()):
        model = ge.compile(source)
        assert model.inputs[0].ranges[0] == (1, 16)
        assert_runs_like(model, mlp[0], torch.randn(3, 6))


def test_the_options_of_compile_apply(mlp):
    module, program = mlp
    geared = ge.compile(program, input_shape="input:-1,6", dynamic_dims="1;8")
    assert_runs_like(geared, module, torch.randn(1, 6))
    x = torch.randn(2, 6)
    fixed = ge.compile(program, constants={"input": x.numpy()}, outputs=["gelu"])
    assert_close(torch.from_numpy(fixed.run([])[0]), module[:3](x).detach())
    for options, message in [
        ({"input_shape": "input:17,6"}, "can be 1 to 16"),
        ({"input_shape": "input:2,7"}, "can be 6"),
        ({"input_shape": "x:2,6"}, "'x'"),
        ({"outputs": ["nowhere"]}, "nowhere"),
    ]:
        with pytest.raises(ge.GeError, match=message):
            ge.compile(program, **options)


def test_the_cache_tells_weights_apart():
    for _ in range(2):
        module = nn.Linear(3, 3)
        assert_runs_like(ge.compile(torch.export.export(module, (torch.ones(3),))), module, torch.randn(3))


def test_an_exported_file_runs_without_torch(mlp, tmp_path):
    module, x = mlp[0], torch.randn(5, 6)
    ge.torch.export(module, (torch.randn(2, 6),), tmp_path / "m.om", dynamic_shapes=({0: Dim.AUTO},))
    np.savez(tmp_path / "case.npz", x=x.numpy(), y=module(x).detach().numpy())
    program = """if True:
        import sys, ge, numpy as np
        case, model = np.load("case.npz"), ge.load("m.om")
        for rows in (1, 5):
            assert np.allclose(model.run([case["x"][:rows]])[0], case["y"][:rows], atol=1e-5)
        assert "torch" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", program], check=True, cwd=tmp_path)


def test_derived_dimensions(tmp_path):
    def function(x, y):
        return x.reshape(-1, 2).sum(1) + y[1:]

    n = Dim("n", max=50)
    model = ge.torch.export(function, (torch.ones(8), torch.ones(5)), tmp_path / "m.om", ({0: 2 * n}, {0: n + 1}))
    assert_runs_like(model, function, torch.randn(12), torch.randn(7))
    for sizes in ((12, 6), (13, 7)):
        with pytest.raises(ge.GeError):
            model.run([np.zeros(size, np.float32) for size in sizes])


def test_what_tracing_assumed_of_sizes_is_checked(tmp_path):
    def function(x):
        return x * 2 if x.shape[0] % 3 == 0 else x

    model = ge.torch.export(function, torch.ones(6), tmp_path / "m.om", ({0: Dim.AUTO},))
    assert_runs_like(model, function, torch.randn(9))
    with pytest.raises(ge.GeError, match="traced"):
        model.run([np.ones(7, np.float32)])


def test_control_flow(tmp_path):
    class Module(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 3)

        def forward(self, x, limit):
            y = torch.cond(x.sum() > 0, lambda x: self.linear(x), lambda x: x.cos(), (x,))
            turns, y = torch.while_loop(lambda i, y: i < limit, lambda i, y: (i + 1, y.tanh() + x), (limit * 0, y))
            last, running = scan(lambda total, row: (total + row, total * row), torch.zeros(3), y)
            return turns, last, running, torch.cond(x.shape[0] > 4, lambda: x[:2].clone(), lambda: x + 1)

    module = Module()
    model = ge.torch.export(
        module, (torch.ones(4, 3), torch.tensor(2)), tmp_path / "m.om", ({0: Dim("n", min=3)}, None)
    )
    for x, limit in ((torch.rand(3, 3), 0), (-torch.rand(6, 3), 5)):
        assert_runs_like(model, module, x, torch.tensor(limit))


def test_changed_buffers_are_state_and_changed_inputs_are_outputs(tmp_path):
    class Accumulator(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.tensor([10.0, 20.0]))

        def forward(self, x, *, factor, unused=None):
            self.total += x.mul_(factor)
            return {"total": self.total + 0, "nothing": None}

    model = ge.torch.export(Accumulator(), torch.ones(2), tmp_path / "m.om", kwargs={"factor": 3, "unused": None})
    assert [y.name for y in model.outputs] == ["total", "x_updated"]
    results = [[y.tolist() for y in model.run({"x": np.ones(2, np.float32)})] for _ in range(2)]
    assert results == [[[13, 23], [3, 3]], [[16, 26], [3, 3]]]


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2, bidirectional=True, batch_first=True),
        lambda: nn.GRU(3, 4, bias=False, batch_first=True),
        lambda: nn.RNN(3, 4, nonlinearity="relu", bidirectional=True, batch_first=True),
    ],
    ids=["lstm", "gru", "rnn"],
)
def test_recurrent_layers_take_any_length(make, tmp_path):
    module = make().eval()
    model = ge.torch.export(module, torch.randn(2, 5, 3), tmp_path / "m.om", ({1: Dim("time")},))
    assert_runs_like(model, module, torch.randn(2, 9, 3))


def test_random_operators_draw_natively(tmp_path):
    def function(x):
        return (
            torch.rand_like(x),
            torch.randn(x.shape),
            nn.functional.dropout(x, 0.25),
            torch.randperm(50),
            torch.randint(3, 7, x.shape),
        )

    model, x = ge.torch.export(function, torch.ones(20000), tmp_path / "m.om"), np.ones(20000, np.float32)
    uniform, normal, dropped, order, integers = model.run([x])
    assert np.allclose(
        [uniform.mean(), normal.mean(), normal.std(), (dropped == 0).mean()], [0.5, 0, 1, 0.25], atol=0.05
    )
    assert sorted(order) == list(range(50)) != list(order) and set(integers) == {3, 4, 5, 6}
    assert (model.run([x])[0] != uniform).any()


def test_export_lists_all_missing_operators_and_writes_nothing(tmp_path):
    with pytest.raises(ge.GeError, match=r"(?s)aten\.linalg_qr.*aten\.linalg_matrix_exp"):
        ge.torch.export(lambda x: torch.linalg.qr(x)[0].relu().matrix_exp(), torch.randn(3, 3), tmp_path / "m.om")
    assert not list(tmp_path.iterdir())


def test_what_is_no_program_is_refused(pt2, tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "weights.pt")
    whole = pt2.read_bytes()
    for source, message in [
        (nn.Linear(2, 2), "ge.torch.export"),
        (tmp_path / "weights.pt", "torch.save"),
        (whole[: len(whole) // 2], "damaged"),
        (whole.replace(b'"graph_module"', b'"graph_modxle"'), "cannot load"),
    ]:
        with pytest.raises(ge.GeError, match=message):
            ge.compile(source)
    with pytest.raises(ge.GeError, match="PyTorch cannot export"):
        ge.torch.export(lambda x: x if x.sum() > 0 else -x, torch.ones(2), tmp_path / "m.om")


def test_one_tensor_may_be_the_example_of_two_arguments(tmp_path):
    class Difference(nn.Module):
        def forward(self, a, b):
            return a - 2 * b

    module, example = Difference(), torch.ones(3)
    model = ge.torch.export(module, (example, example), tmp_path / "m.om")
    assert_runs_like(model, module, torch.randn(3), torch.randn(3))
    ge.torch.dynamo_export(example, b=example, model=module, export_path=tmp_path, dynamic=True)
    assert_runs_like(ge.compile(tmp_path / "export.air"), module, torch.randn(5), torch.randn(5))
