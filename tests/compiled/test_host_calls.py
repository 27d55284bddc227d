"""Models that call Python functions in the middle of a run."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import ge
from compiling import CAREFUL, check, compiled, graph_of, planned, random_feeds, traced, weights
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.ir.text import show
from gecore.ops import primitives as p
from gecore.ops.declaration import at_node
from gecore.ops.host import call_host
from gecore.ops.reference import interpret
from gecore.ops.subgraphs import branch, repeat_for
from gecore.planning.checker import UnsafePlan, check_plan
from gecore.planning.plan import Callback, Fork, Segment
from gecore.runtime import host

F32, I64, N = DType.F32, DType.I64, Symbol("n").dim


@pytest.fixture(autouse=True)
def log(monkeypatch):
    notes = []
    monkeypatch.setattr(host, "_registered", {})
    host.register("test:sort", np.sort)
    host.register("test:positives", lambda x: (x[x > 0], np.flatnonzero(x > 0)))
    host.register("test:note", lambda *arrays, tag: notes.append((tag, *(x.tolist() for x in arrays))))
    return notes


def sort(x, **options):
    return call_host("test:sort", [x], [(x.dtype, x.shape)], options=options)[0]


def note(tag, *values):
    call_host("test:note", values, [], options={"tag": tag}, effects=True)


def positives(x):
    return call_host("test:positives", [x], [(x.dtype, ["count"]), (I64, ["count"])])


def calling(function, *results):
    host.register("test:it", function)

    def model(x):
        with at_node("mine", "It"):
            return call_host("test:it", [x + 1], results or [(F32, x.shape)])

    return traced(model, x=(3,))


def test_between_kernels_with_any_layout():
    def model(x):
        a = p.tanh(p.matmul(x, weights(8, 5)))
        whole = p.concat([a, sort(p.transpose(p.transpose(x * 2, perm=[1, 0]) + 1, perm=[1, 0]))], axis=1)
        repeated = p.broadcast(weights(1, 4), shape=(3, 4))
        return sort(whole, axis=0) * 3, sort(a), sort(p.transpose(a, perm=[1, 0]) + 1), sort(repeated), sort(x)

    graph = traced(model, x=(N, 8))
    model = check(graph, all_feeds=[random_feeds(graph, n=n) for n in (7, 1, 0, 300)], debug=CAREFUL)
    x = random_feeds(graph, n=4)["x"]
    np.testing.assert_array_equal(model.run([x])[-1], np.sort(x))
    assert model.summary.host_operators == ["sort"]
    assert show(graph_of(show(graph))) == show(graph)


@pytest.mark.parametrize("dtype", [DType.BOOL, DType.I8, DType.BF16, DType.F16, DType.F64, DType.U64])
def test_element_types(dtype):
    host.register("test:flip", lambda x: x[::-1])
    graph = traced(lambda x: call_host("test:flip", [p.cast(x, dtype=dtype)], [(dtype, x.shape)]), x=(4,))
    x = np.float32([0, 1, 2, 3])
    np.testing.assert_array_equal(compiled(graph).run([x])[0], x[::-1].astype(dtype.numpy), strict=True)


def test_sizes_that_the_function_decides():
    def model(x):
        values, places = positives(x - 1)
        return values * p.cast(places, dtype=F32), positives(values - 1)[0]

    model = compiled(traced(model, x=(N,)), debug=CAREFUL)
    for x in (np.float32([3, 0, 1.5, -2]), np.float32([-1]), np.arange(100_000, dtype="f")):
        products, large = model.run([x])
        np.testing.assert_array_equal(products, (x[x > 1] - 1) * np.flatnonzero(x > 1).astype("f"))
        np.testing.assert_array_equal(large, x[x > 2] - 2)
    assert model.summary.arena_bytes > 100_000 * 12


def test_in_loops_and_branches(log):
    def turn(i, x):
        def odd():
            note("odd", i)
            return [positives(x - 1)[0]]

        (x,) = branch(p.rem(i, 2), [lambda: [sort(x * 1)], odd])
        return [x, p.reduce(x, reducer="add", axes=[0])]

    graph = traced(lambda x: repeat_for(4, [x], turn), x=(N,))
    feeds = {"x": np.float32([5, 0.5, 1.5, 3])}
    for run in (compiled(graph, debug=CAREFUL).run, lambda feeds: interpret(graph, feeds)):
        log.clear()
        assert [y.ravel().tolist() for y in run(feeds)] == [[1, 3], [10, 6.5, 6.5, 4]]
        assert log == [("odd", 1), ("odd", 3)]


def noting(x):
    a = p.tanh(p.matmul(x, weights(64, 64)))
    note("late operand", p.reduce(a * 0, reducer="add", axes=[0, 1]))
    note("twice")
    note("twice")
    repeat_for(2, [], lambda i: [*(note("loop", i) or ())])
    branch(p.cast(p.lt(0, x.shape[0]), dtype=I64), [lambda: [x], lambda: note("branch") or [x]])
    note("constant", p.scalar(1, I64))
    return p.tanh(p.matmul(x, weights(64, 64, seed=1))), a


def test_effects_all_happen_in_order(log):
    model = compiled(traced(noting, x=(N, 64)), streams=2)
    assert log == []
    model.run([np.ones((24, 64), "f")])
    assert log == [
        ("late operand", [[0]]),
        ("twice",),
        ("twice",),
        ("loop", 0),
        ("loop", 1),
        ("branch",),
        ("constant", 1),
    ]


@pytest.mark.parametrize("shape", [(3,), (0,)])
@pytest.mark.parametrize("effects", [False, True])
def test_an_unread_call_stays_only_for_its_effects(effects, shape):
    calls = []
    host.register("test:count", lambda x: calls.append(x) or x)

    def model(x):
        (y,) = call_host("test:count", [x], [(F32, x.shape)], effects=effects)
        return p.select(p.scalar(True, DType.BOOL), x, y)

    compiled(traced(model, x=shape)).run([np.ones(shape, "f")])
    assert len(calls) == effects


def test_the_checker_objects():
    plan = planned(traced(noting, x=(24, 64)))
    first, second, *_ = [time for time, step in enumerate(plan.steps) if isinstance(step, Callback)][1:]
    swapped, forked = list(plan.steps), list(plan.steps)
    swapped[first], swapped[second] = swapped[second], swapped[first]
    forked[first] = Fork((Segment(0, (), [forked[first]]),))
    for steps, message in ((swapped, "another order"), (forked, "on a stream")):
        with pytest.raises(UnsafePlan, match=message):
            check_plan(replace(plan, steps=steps))


def test_an_exception_names_the_node_and_leaves_the_model_usable():
    def picky(x):
        if x[0] == 1:
            raise ValueError("not this one")
        if x[0] == 2:
            raise KeyboardInterrupt
        return x

    model = compiled(calling(picky))
    with pytest.raises(ge.GeError, match=r"node 'mine' \(it\): ValueError: not this one") as caught:
        model.run([np.zeros(3, "f")])
    assert isinstance(caught.value.__cause__, ValueError)
    with pytest.raises(KeyboardInterrupt):
        model.run([np.ones(3, "f")])
    assert model.run([[4, 5, 6]])[0].tolist() == [5, 6, 7]


@pytest.mark.parametrize(
    ("returned", "message"),
    [
        (np.zeros(3), "must be float32, but is float64"),
        (None, "must be float32, but is NoneType"),
        (np.zeros(4, "f"), r"must have shape \[3\], but has \[4\]"),
        (np.zeros((3, 1), "f"), r"must have shape \[3\], but has \[3, 1\]"),
        ((np.zeros(3, "f"),) * 2, "must return 1 arrays, but returned 2"),
        (([[1], []],), "is no float32 array"),
    ],
)
def test_wrong_results(returned, message):
    graph = calling(lambda x: returned)
    for run in (compiled(graph).run, lambda feeds: interpret(graph, feeds)):
        with pytest.raises(ge.GeError, match=f"node 'mine'.*{message}"):
            run(random_feeds(graph))


def test_a_named_size_is_the_same_everywhere():
    model = compiled(calling(lambda x: (x, x[:2]), (F32, ["n"]), (F32, ["n"])))
    with pytest.raises(ge.GeError, match=r"result 1 .* must have shape \[3\], but has \[2\]"):
        model.run([np.zeros(3, "f")])


def test_numbers_and_swapped_bytes_are_results_too():
    model = compiled(calling(lambda x: (0.5, 7, x.astype(">f4")), (F32, []), (DType.I32, []), (F32, [3])))
    assert [y.tolist() for y in model.run([np.zeros(3, "f")])] == [0.5, 7, [1, 1, 1]]


def test_the_function_owns_its_arrays():
    kept = []
    host.register("test:spoil", lambda x: kept.append(x) or np.negative(x, out=x))
    model = compiled(traced(lambda x: call_host("test:spoil", [x], [(F32, x.shape)])[0] + x * 2, x=(2,)))
    x = np.float32([1, 2])
    assert model.run([x])[0].tolist() == x.tolist() == [1, 2]
    model.run([x * 5])
    del model
    assert kept[0].tolist() == [-1, -2]


def test_it_runs_on_the_callers_thread_and_may_run_the_model_again():
    def countdown(x):
        return np.full(3, threading.get_native_id(), "f") if x[0] > 3 else model.run([x])[0]

    def agrees(_):
        return model.run([np.zeros(3, "f")])[0][0] == np.float32(threading.get_native_id())

    model = compiled(calling(countdown))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(agrees, range(200)))


def test_no_call_follows_a_fault(log):
    def model(x):
        index = p.cast(x, dtype=I64)
        note("after", p.gather(x, [index], axes=[0]))
        return x

    with pytest.raises(ge.GeError, match="out of range"):
        compiled(traced(model, x=(2,))).run([np.float32([0, 9])])
    assert log == []


def test_a_saved_model_finds_its_functions_by_name(tmp_path):
    model, x = compiled(calling(np.negative)), np.zeros(3, "f")
    model.save(tmp_path / "m.om")
    host.unregister("test:it")
    assert model.run([x])[0].tolist() == [-1] * 3
    with pytest.raises(ge.GeError, match=r"node 'mine' \(it\).* no host function 'test:it'"):
        ge.load(tmp_path / "m.om")
    host.register("test:it", np.exp2)
    assert ge.load(tmp_path / "m.om").run([x])[0].tolist() == [2] * 3


def test_only_python_runs_it(tmp_path):
    model = compiled(calling(np.negative))
    model.save(tmp_path / "m.om")
    with pytest.raises(ge.GeError, match=r"host operators, which run only in Python.* They are it"):
        model._native.run([np.zeros(3, "f")], None)  # as a C program calls it
    script = "import acl, sys; acl.init(); print(acl.mdl.load_from_file(sys.argv[1])[1], acl.get_recent_err_msg())"
    said = subprocess.run([sys.executable, "-c", script, tmp_path / "m.om"], capture_output=True, text=True).stdout
    assert not said.startswith("0 ") and "run only in Python" in said
