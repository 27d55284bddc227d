"""What a user of `torch.compile(backend="ge")` sees."""

import gc
import subprocess
import sys
import warnings
import weakref

import pytest
import torch
import torch._inductor.config
import torch.nn.functional as F
from torch import nn

import ge
from torch_frontend.harness import assert_close, assert_like_eager, compiled, graphs_traced


def small_cnn():
    layers = nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(), nn.AdaptiveAvgPool2d(2), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(32, 5)).eval()


def test_the_backend_is_found_by_name_and_ge_alone_imports_no_torch():
    program = """if True:
        import sys, ge, ge._compilation
        assert "torch" not in sys.modules
        import torch
        assert torch.compile(lambda x: x * 2 + 1, backend="ge")(torch.arange(3.0)).tolist() == [1, 3, 5]
        assert ge.torch.CompilerConfig
    """
    subprocess.run([sys.executable, "-c", program], check=True)


STRIDED = {
    "transposed": lambda: torch.randn(5, 4, 3).permute(2, 0, 1),
    "channels last": lambda: torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last),
    "sliced": lambda: torch.randn(7, 9)[1:, ::2],
    "offset": lambda: torch.randn(7, 9)[3:],
    "expanded": lambda: torch.randn(4, 1).expand(4, 6),
    "empty": lambda: torch.randn(0, 3),
    "scalar": lambda: torch.tensor(1.5),
}


@pytest.mark.parametrize("kind", STRIDED)
def test_strided_inputs_give_the_values_and_strides_of_eager_mode(kind):
    assert_like_eager(lambda x: x.sin() * 2, STRIDED[kind](), check_stride=kind != "empty")


def test_dense_tensors_cross_without_copies(monkeypatch):
    seen, real = [], ge.Model.run
    monkeypatch.setattr(ge.Model, "run", lambda self, feeds: seen.append((feeds, real(self, feeds))) or seen[-1][1])
    x = STRIDED["channels last"]()
    y = compiled(lambda x: x + 1)(x)
    [([feed], [result])] = seen
    assert (feed.ctypes.data, result.ctypes.data) == (x.data_ptr(), y.data_ptr())
    x.resize_(1000)  # `Tensor.numpy` would have forbidden it


def test_outputs_alias_as_in_eager_mode():
    def function(x):
        y = x * 2
        return x[1:], y, y.t(), y[:, 1], y.clone(), (x + 1)[::2]

    x = torch.randn(4, 3)
    results = compiled(function)(x)
    assert_close(results, function(x), check_stride=True)
    of_input, y, transposed, column, copy, _ = results
    of_input.zero_()
    y.fill_(7)
    assert not x[1:].any() and (transposed == 7).all() and (column == 7).all() and (copy != 7).all()


def test_inputs_change_in_place_also_through_views_and_aliases():
    def function(x, y):
        x[1:].mul_(2)
        x.t()[0] += 1
        return x.sum() + y.sum()

    ours = torch.randn(4, 6)
    theirs = ours.clone()
    assert_close(compiled(function)(ours[:, :4], ours[2]), function(theirs[:, :4], theirs[2]))
    assert_close(ours, theirs)


def test_parameters_are_never_stale(compilations):
    model, x = small_cnn(), torch.randn(2, 3, 8, 8)
    fast = compiled(model)
    with torch.no_grad():
        fast(x)
        model[0].weight.mul_(2)
        model[1].running_mean.add_(1)
        assert_close(fast(x), model(x))
        model[5].weight.data = torch.randn(5, 32)
        model[5].bias = nn.Parameter(torch.randn(5))
        assert_close(fast(x), model(x))
    assert len(compilations) == 1


@pytest.mark.parametrize("inductor_freezes", [False, True])
def test_frozen_weights_are_constants_of_each_module(compilations, inductor_freezes):
    first, second, x = small_cnn(), small_cnn(), torch.randn(2, 3, 8, 8)
    with torch.inference_mode(), torch._inductor.config.patch(freezing=inductor_freezes):
        for model in (first, second, first):
            assert_close(compiled(model, freeze=True)(x), model(x))
    assert [len(model.inputs) for model in compilations] == [1, 1]


def test_frozen_code_goes_with_its_module(compilations):
    model = nn.Linear(4, 4)
    with torch.no_grad():
        compiled(model, freeze=True)(torch.randn(2, 4))
    code = weakref.ref(compilations.pop())
    del model
    gc.collect()
    gc.collect()
    assert code() is None


def test_a_buffer_that_changes_is_not_frozen(compilations):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(3, 3)
            self.register_buffer("calls", torch.zeros(()))
            self.register_buffer("shift", torch.zeros(3))

        def forward(self, x):
            self.calls += 1
            return self.linear(x) * self.calls + self.shift

    model, x = Counter(), torch.randn(3)
    fast = compiled(model, freeze=True)
    with torch.no_grad():
        for call in range(1, 5):
            assert_close(fast(x), model.linear(x) * call + model.shift)
            model.shift.add_(1)
    assert len(compilations) == 2


def test_a_buffer_made_in_inference_mode_is_not_frozen():
    with torch.inference_mode():
        model, x = nn.BatchNorm1d(3).eval(), torch.randn(2, 3)
        fast = compiled(model, freeze=True)
        for _ in range(2):
            assert_close(fast(x), model(x))
            model.running_mean.add_(1)


def test_freeze_says_that_it_has_no_effect_on_training():
    with pytest.warns(UserWarning, match="freeze has no effect"):
        assert compiled(nn.Linear(2, 2), freeze=True)(torch.ones(2)).requires_grad


def test_graph_breaks_and_scalar_arguments():
    def function(x, count, factor, flag):
        y = x[:count] * factor + count
        return (y.cos(), count + 1) if y.sum() > 0 and flag else (y.t().contiguous().view(-1), factor)

    fast = compiled(function, fullgraph=False)
    for count, factor in ((2, 0.5), (3, -20.5), (4, 1.25), (5, -9.0)):
        x = torch.rand(6, 2)
        assert_close(fast(x, count, factor, True), function(x, count, factor, True))


def test_an_integer_argument_may_be_larger_than_any_size():
    fast = compiled(lambda x, n: x * n + n // 3, dynamic=True)
    for n in (5, -7, 2**40):
        assert fast(torch.arange(3), n).tolist() == [i * n + n // 3 for i in range(3)]


def test_autocast():
    model, x = small_cnn(), torch.randn(2, 3, 8, 8)
    with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
        assert_like_eager(model, x, rtol=2e-2, atol=2e-2)


def test_every_element_type_crosses():
    floats = torch.float16, torch.bfloat16, torch.float64, torch.complex64
    tensors = [
        (torch.rand(3, 4) * 9).to(dtype).t() for dtype in (*floats, torch.uint8, torch.int16, torch.int64, torch.bool)
    ]
    assert_like_eager(lambda xs: [x + x for x in xs], tensors, rtol=0, atol=0, check_stride=True)


def test_one_compilation_serves_every_size(compilations):
    model = small_cnn()
    fast, before = compiled(model, dynamic=True), graphs_traced()
    with torch.no_grad():
        for shape in ((2, 3, 9, 11), (5, 3, 16, 7), (3, 3, 6, 6)):
            x = torch.randn(shape)
            assert_close(fast(x), model(x))
    assert (graphs_traced() - before, len(compilations)) == (1, 1)


def test_mark_dynamic(compilations):
    def function(x):
        return torch.cat([x, x[1:]]).softmax(0).reshape(-1, 2) / x.shape[0] ** 0.5 + torch.arange(2)

    fast = compiled(function)
    for rows in (5, 9, 3):
        x = torch.randn(rows, 4)
        torch._dynamo.mark_dynamic(x, 0)
        assert_close(fast(x), function(x))
    assert [model.inputs[0].shape[1] for model in compilations] == [4]


def test_sizes_that_depend_on_data():
    def function(x):
        count = (x > 0).sum().item()
        torch._check(count <= 12)
        return x[x > 0] * 2, x.nonzero(), torch.ones(count) * count, x.round().unique()

    fast = compiled(function)
    for x in (torch.randn(3, 4), -torch.ones(3, 4)):
        assert_close(fast(x), function(x))


def test_random_numbers_are_those_of_eager_mode(compilations):
    def function(x):
        y = F.dropout((x @ x).t(), 0.3)
        return y + torch.randn_like(y) + torch.rand(6) * torch.randint(9, (6, 1)) + F.dropout(y.exp(), 0.5)

    x, fast = torch.randn(6, 6), compiled(function)
    results = [(torch.manual_seed(3), run(x), run(x))[1:] for run in (fast, function)]
    assert_close(*results)
    assert len(compilations) == 1


@torch.library.custom_op("ge_tests::reversed_rows", mutates_args=())
def reversed_rows(x: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(x.numpy()[::-1].copy())


reversed_rows.register_fake(lambda x: x.new_empty(x.shape))


def with_unknown_operators(x):
    y = reversed_rows(reversed_rows(x.cos())[1:] * 2)
    return torch.linalg.qr(y.t() + x.shape[0])[1].abs().sum(0), x.sin()


def test_an_unknown_operator_runs_in_pytorch_with_one_warning():
    fast = torch.compile(with_unknown_operators, backend="ge", dynamic=True)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for x in (torch.randn(5, 3), torch.randn(7, 2)):
            assert_close(fast(x), with_unknown_operators(x))
    assert sum("ge_tests.reversed_rows" in str(each.message) for each in caught) == 1


def test_strict_mode_lists_all_unknown_operators():
    with pytest.raises(ge.GeError, match=r"(?s)ge_tests\.reversed_rows.*1 more.*aten\.linalg_qr"):
        compiled(with_unknown_operators)(torch.randn(5, 3))


def test_an_operator_that_a_converter_declines_runs_in_pytorch():
    def function(x):
        return x.as_strided((3,), (2,), 1) * 2

    x = torch.arange(12.0)[4:6]
    with pytest.warns(UserWarning, match="as_strided.*storage"):
        assert_close(torch.compile(function, backend="ge")(x), function(x))


@pytest.mark.parametrize("index", [10, -1])
def test_an_index_out_of_range_is_an_error(index):
    with pytest.raises(ge.GeError, match=r"embedding.*out of range"):
        compiled(F.embedding)(torch.tensor([1, index]), torch.randn(10, 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frezee": True}, "Did you mean 'freeze'"),
        ({"strict": "no"}, "strict must be True or False"),
        ({"threads": 0}, "threads must be"),
        ({"streams": -1}, "streams must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ge.GeError, match=message):
        torch.compile(lambda x: x + 1, backend="ge", options=options)(torch.ones(2))


def test_a_filter_that_is_an_argument_fixes_only_its_window():
    def function(x, w, stride):
        return F.max_pool2d(F.conv1d(x, w, None, stride, x.shape[2] % 3), stride)

    fast, before = compiled(function, dynamic=True), graphs_traced()
    for batch, length, window in ((9, 22, 3), (6, 31, 3), (9, 22, 5)):
        args = torch.randn(batch, 4, length), torch.randn(7, 4, window), 2
        assert_close(fast(*args), function(*args))
    assert graphs_traced() - before == 2
