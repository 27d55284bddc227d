import numpy as np
import pytest

from gecore.ir.graph import Node, Value
from gecore.ir.text import parse
from gecore.ir.verifier import InvalidGraph, verify
from gecore.ops.inference import infer

BODY = "body=graph inner(y: f32[2]) {} {{ z: i64[{}] = iota(size={}) return z }}"


@pytest.mark.parametrize(
    "text",
    [
        "(x: ?) built { y: ? = Unheard(x, _, odd=1) return y }",
        "(x: f32[n]) typed { y: i64[1, found] = NonZero(x, _) return y }",
        '(x: i64[1]) { bind(x, binds=[&k]) require k <= 5 "why" y: i64[k] = iota(size=k) return y }',
        f"(x: f32[n]) {{ loop(x, binds=[&k], {BODY.format('', 'n + k', 'n + k')}) return x }}",
    ],
)
def test_what_each_level_allows(text):
    verify(parse(text))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(x: ?) typed { return x }", "input 'x' has no type"),
        ("(x: f32[2]) typed { y: ? = Relu(x) @act return y }", r"node 'act' \(Relu\) has no type"),
        ("(x: f32[2]) { y: f32[2] = Relu(x) return y }", "is no primitive"),
        ("(x: f32[2]) { y: f32[2] = add(x, _) return y }", "unconnected input"),
        ("(x: f32[-1]) { return x }", "the dimension -1"),
        ("(x: f32[2], x$1: f32[2]) { return x }", "the same name"),
        ("(x: f32[2] = f32[3]{0}) { return x }", "the default of input 'x'"),
        ("() { y: i64[k] = iota(size=k) return y }", "needs k, which nothing binds before it"),
        ("(x: i64[1]) { y: i64[k] = iota(size=k) bind(x, binds=[&k]) return y }", "needs k"),
        ("(x: i64[1]) { y: i64[1] is dims[1]{k} = neg(x) return y }", "needs k"),
        ("(x: i64[1], y: f32[k]) { bind(x, binds=[&k]) return y }", "binds k a second time"),
        ('() { require k <= 5 "why" return }', "nothing binds k of the requirement 'why'"),
        ("(x: f32[2]) { y: f32[2] is f32[3]{0} = neg(x) return y }", r"known content is float32\[3\]"),
        ("(x: f32[2]) { y: f32[2] is f64[2]{0} = neg(x) return y }", "known content is float64"),
        (f"(x: f32[2]) {{ loop(x, {BODY.format('', 'k', 'k')}) return x }}", "needs k"),
        (f"(x: f32[2]) {{ loop(x, {BODY.format('typed', 2, 2)}) return x }}", "subgraph 'inner' .* it is TYPED"),
    ],
)
def test_faults_in_the_content(text, message):
    with pytest.raises(InvalidGraph, match=message):
        verify(parse(text))


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("y: f32[3] = neg(x)", r"gives f32\[3\], but should give f32\[2\]"),
        ("y: f32[3] = reshape(x, shape=[3]) @flatten", r"node 'flatten' .*: cannot reshape"),
    ],
)
def test_inference_finds_wrong_types(statement, message):
    graph = parse(f"(x: f32[2]) {{ {statement} return y }}")
    verify(graph)
    with pytest.raises(InvalidGraph, match=message):
        verify(graph, infer)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda graph, a, b: graph.reorder([b, a]), "not defined before it"),
        (lambda graph, a, b: a.set_input(0, b.output), "not defined before it"),
        (lambda graph, a, b: b.set_input(0, Value(a.output.type)), "not defined before it"),
        (lambda graph, a, b: a.output.uses.clear(), "missing among the readers"),
        (lambda graph, a, b: b.inputs.__setitem__(0, None), "lists node 'b'"),
        (lambda graph, a, b: Node("Stray", [a.output]), r"lists node '' \(Stray\)"),
        (lambda graph, a, b: setattr(a.output, "producer", b), "another producer"),
        (lambda graph, a, b: setattr(b, "next", a), "list of nodes is broken"),
        (lambda graph, a, b: graph.output_names.append("extra"), "differ in number"),
        (lambda graph, a, b: graph.defaults.update(z=np.zeros(2)), "default for 'z'"),
    ],
)
def test_faults_in_the_links(damage, message):
    graph = parse("(x: f32[2]) { return exp(neg(x) @a) @b }", infer)
    damage(graph, *graph)
    with pytest.raises(InvalidGraph, match=message):
        verify(graph)
