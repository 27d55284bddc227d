"""Variables: sharing, the order of reads and writes, targets, and graphs that iterate."""

import runpy
from pathlib import Path

import numpy as np
import pytest

from ge import GeError
from ge.es import GraphBuilder
from ge.es import all as es
from ge.es.graph_builder import InputType, control_dependency_scope
from ge.session import Session

EXAMPLES = Path(__file__).parents[2] / "examples"


def with_variable(function, value=np.int64(1), name="graph"):  # noqa: B008
    builder = GraphBuilder(name)
    return builder.build_and_reset(function(builder.create_variable(0, "v", value)))


def held(session, name="v"):
    return session.get_variables([name])[0].data


def test_graphs_of_one_session_share_variables_by_name(session, run):
    builder = GraphBuilder()
    es.Assign(builder.create_variable(0, "v"), builder.create_input(0))
    assert run(builder.build_and_reset(), np.int32([1, 2])) == []
    memory = session._variables["v"]
    step, read = with_variable(lambda v: [es.AssignAdd(v, [10, 10])], None), with_variable(lambda v: [v], None)
    first, second = run(step)[0], run(step)[0]
    assert (first.tolist(), second.tolist(), run(read)[0].tolist(), memory.tolist()) == ([11, 12], *[[21, 22]] * 3)

    other = Session()
    other.add_graph(0, with_variable(lambda v: [v.set_shape([2])], None))
    assert other.run_graph(0, [])[0].data == [0, 0]
    with pytest.raises(GeError, match=r"'v' is declared as f32\[3\], but the session holds it as i32\[2\]"):
        run(with_variable(lambda v: [v.set_shape([3])], None))


def test_a_variable_keeps_its_shape(session, run):
    with pytest.raises(GeError, match=r"'v' is i64\[\], and cannot become i64\[2\]"):
        run(with_variable(lambda v: [es.Assign(v, [1, 2], validate_shape=False)]))


def test_edges_order_reads_and_writes(session, run):
    def function(v):
        write = es.AssignAdd(v, 10)
        unordered = es.Identity(v)
        with control_dependency_scope([write]):
            after = es.Identity(v)
        with control_dependency_scope([es.Assign(write, after * 2)]):
            return [unordered, after, es.Identity(v)]

    graph = with_variable(function)
    assert (run(graph), run(graph), held(session)) == ([1, 11, 22], [22, 32, 64], 64)


@pytest.mark.parametrize(("first", "expected"), [(0, 5), (1, 6)])
def test_a_control_edge_orders_two_writes(session, run, first, expected):
    graph = with_variable(lambda v: [es.AssignAdd(v, 1), es.Assign(v, 5)][:0])
    writes = [graph.find_op_by_type(op)[0] for op in ("AssignAdd", "Assign")]
    graph.add_control_edge(writes[first], writes[1 - first])
    run(graph)
    assert held(session) == expected


def test_a_write_that_no_output_needs_runs_only_as_a_target(session, run):
    graphs = [with_variable(lambda v: [es.Identity(v), es.AssignAdd(v, 1)][:1]) for _ in range(2)]
    graphs[1].set_targets(graphs[1].find_op_by_type("AssignAdd"))
    graphs[1].load_from_mem(graphs[1].save_to_mem())
    assert [(run(graph), held(session)) for graph in graphs] == [([1], 1), ([1], 2)]


def test_a_failed_run_leaves_the_variable(session, run):
    builder = GraphBuilder()
    v = builder.create_variable(0, "v", np.float32([1, 2]))
    graph = builder.build_and_reset([es.ScatterAdd(es.AssignAdd(v, [1, 1]), builder.create_input(0), [5.0])])
    with pytest.raises(GeError, match="ScatterAdd"):
        run(graph, np.int32([2]))
    assert (held(session), run(graph, np.int32([1]))[0].tolist()) == ([1, 2], [2, 8])


def test_ref_data_is_written_in_the_callers_tensor(run):
    builder = GraphBuilder()
    ref, plain = builder.create_input(0, type_str=InputType.REF_DATA), builder.create_input(1)
    a, b = np.float32([1]), np.float32([1])
    results = run(builder.build_and_reset([es.AssignAdd(ref, [1]), es.AssignAdd(plain, [1])]), a, b)
    assert [each.item() for each in (*results, a, b)] == [2, 2, 2, 1]


def test_a_variable_may_decide_an_axis(run):
    graph = with_variable(lambda v: [es.ReduceSum([[1, 2], [3, 4]], v)])
    assert run(graph)[0].tolist() == [3, 7]
    run(with_variable(lambda v: [es.Assign(v, 0)]))
    assert run(graph)[0].tolist() == [4, 6]


def test_a_branch_writes_only_when_it_is_taken(session, run):
    by_name = with_variable(lambda v: [es.AssignAdd(v, 10)], None, "by_name")
    builder = GraphBuilder("by_argument")
    by_argument = builder.build_and_reset([es.AssignAdd(builder.create_input(0), 100)])
    idle = with_variable(lambda v: [v], None, "idle")
    graph = with_variable(
        lambda v: es.Case(v.get_owner_builder().create_input(0), [v], 1, [by_name, by_argument, idle])
    )
    assert [(run(graph, np.array(i))[0], held(session)) for i in (0, 2, 1)] == [(11, 11), (11, 11), (111, 111)]


def test_a_loop_writes_on_each_turn(session, run):
    builder = GraphBuilder("cond")
    cond = builder.build_and_reset([es.Less(builder.create_input(0), 4)])
    builder = GraphBuilder("body")
    i, total = builder.create_inputs(2)
    body = builder.build_and_reset([i + 1, es.AssignAdd(total, i)])
    assert (run(with_variable(lambda v: es.While([0, v], 2, cond, body))), held(session)) == ([4, 7], 7)


def test_an_iterating_graph_repeats_inside_one_call(session, run, compilations):
    builder = GraphBuilder()
    es.Assign(builder.create_variable(0, "npu_runconfig/iterations_per_loop"), builder.create_input(0))
    set_count = builder.build_and_reset()

    def function(v):
        counter = v.get_owner_builder().create_variable(1, "npu_runconfig/loop_cond")
        return [es.AssignAdd(v, v.get_owner_builder().create_input(0)), es.Identity(counter)]

    graph = with_variable(function, np.int64(0))
    graph.set_need_iteration(True)
    with pytest.raises(GeError, match="needs an integer variable named 'npu_runconfig/iterations_per_loop'"):
        run(graph, np.array(2))
    for count, expected in ((3, [6, 2]), (0, [8, 0]), (1000, [2008, 999])):
        run(set_count, np.array(count))
        assert run(graph, np.array(2)) == expected
    assert (held(session), held(session, "npu_runconfig/loop_cond"), len(compilations)) == (2008, 0, 2)


def test_the_training_example_takes_the_steps_that_numpy_takes(capsys):
    example = runpy.run_path(str(EXAMPLES / "train_network.py"))
    session = example["main"]()
    weights = {name: array.astype(np.float64) for name, array in example["first_weights"]().items()}
    velocities, (x, y) = dict.fromkeys(weights, 0), example["samples"](1)
    for _ in range(5 * example["STEPS"]):
        hidden = np.tanh(x @ weights["w1"] + weights["b1"])
        dy = (hidden @ weights["w2"] - y) * 2 / len(x)
        dh = dy @ weights["w2"].T * (1 - hidden**2)
        for name, gradient in {"w1": x.T @ dh, "b1": dh.sum(0), "w2": hidden.T @ dy}.items():
            velocities[name] = velocities[name] * example["MOMENTUM"] + gradient
            weights[name] -= example["RATE"] * velocities[name]
    for tensor, expected in zip(session.get_variables(list(weights)), weights.values(), strict=True):
        np.testing.assert_allclose(tensor.numpy(), expected, atol=1e-4)
    assert float(capsys.readouterr().out.split()[-1]) < 0.01 * y.var()


def test_the_transformer_example_agrees_with_numpy_after_one_compilation(capsys, compilations):
    runpy.run_path(str(EXAMPLES / "transformer_block.py"), run_name="__main__")
    assert capsys.readouterr().out.count("of NumPy") == 3
    assert compilations == ["f32[batch, length, 64]"]
