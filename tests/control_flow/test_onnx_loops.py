import numpy as np
import pytest

from gecore.errors import GeError
from onnx_text import Case, floats, graph_of, proto_of

DOUBLING = """(int64 m, bool c, float[n] x, float limit) => (float[] y, float[] ys, int64[] turns) {
    y, ys, turns = Loop(TRIPS, CONDITION, x) <
        body = turn (int64 i, bool go, float[n] a) => (bool more, float[n] b, float[n] item, int64 j) {
            b = Add(a, a)
            sum = ReduceL1<keepdims = 0>(b)
            more = Less(sum, limit)
            item = Mul(a, x)
            j = Identity(i)
        }>
}"""


@pytest.mark.parametrize("trips", ["m", '""'])
@pytest.mark.parametrize("condition", ["c", '""'])
def test_each_way_to_end_a_loop(trips, condition):
    case = Case(DOUBLING.replace("TRIPS", trips).replace("CONDITION", condition))
    assert case.shapes == ["n", "?, n", "?"]
    for most, limit in ((5, 1e9), (1, 1e9), (50, 40), (3, 0)):
        for size in (3, 1):
            case.check(most, True, floats(size), limit)
    case.check(4, True, floats(0), -1)
    no_turn = [floats(3), np.zeros((0, 3), np.float32), np.zeros(0, np.int64)]
    if trips == "m":
        case.check(0, True, floats(3), 9, expected=no_turn)
        case.check(-2, True, floats(3), 9, expected=no_turn)
    if condition == "c":
        case.check(4, False, floats(3), 9, expected=no_turn)


def test_a_known_trip_count_gives_stacks_their_length():
    case = Case(
        """(float[n, 8] x) => (float[] y, int64[] ys) {
            three = Constant<value = int64 {3}>()
            yes = Constant<value = bool {1}>()
            y, ys = Loop(three, yes, x) <
                body = turn (int64[1] i, bool go, float[n, 8] a) => (bool more, float[n, 8] b, int64[1] j) {
                    more = Identity(go)
                    product = MatMul(a, w)
                    b = Tanh(product)
                    j = Identity(i)
                }>
        }""",
        w=floats(8, 8),
    )
    assert case.shapes == ["n, 8", "3, 1"]
    for rows in (1, 7):
        case.check(floats(rows, 8))


GROWING = """(int64 m, float[n, 4] x) => (float[] y, float[] sums) {
    zero = Constant<value = int64[1] {0}>()
    y, sums = Loop(m, "", x) <
        body = turn (int64 i, bool go, float[] a) => (bool more, float[] b, float[1, 4] sum) {
            more = Identity(go)
            sum = ReduceSum(a, zero)
            row = Cos(sum)
            b = Concat<axis = 0>(a, row)
        }>
}"""


def test_a_loop_value_grows():
    case = Case(GROWING)
    assert case.shapes == ["?, 4", "?, 1, 4"]
    for turns, rows in ((3, 2), (1, 0), (70, 1), (2, 5)):
        case.check(turns, floats(rows, 4))
    case.check(0, floats(2, 4), expected=[floats(2, 4), np.zeros((0, 1, 4), np.float32)])


def test_a_stacked_output_must_keep_its_shape():
    case = Case(GROWING.replace("float[1, 4] sum)", "float[] item)").replace("row =", "item = Neg(a) row ="))
    case.check(1, floats(2, 4))
    with pytest.raises(GeError, match="'Loop_y': a stacked output changes a size from 2 to 3"):
        case.run(2, floats(2, 4))
    case.check(0, floats(2, 4), expected=[floats(2, 4), np.zeros((0, 0, 4), np.float32)])


def test_a_loop_value_shrinks_by_data():
    """The sieve of Eratosthenes."""
    case = Case("""(int64 end) => (int64[] rest, int64[] primes) {
        zero = Constant<value = int64 {0}>()
        one = Constant<value = int64 {1}>()
        two = Constant<value = int64 {2}>()
        numbers = Range(two, end, one)
        any = Greater(end, two)
        rest, primes = Loop("", any, numbers) <
            body = turn (int64 i, bool go, int64[] a) => (bool more, int64[] b, int64 prime) {
                prime = Gather(a, zero)
                remainder = Mod(a, prime)
                keep = Greater(remainder, zero)
                b = Compress(a, keep)
                left = Size(b)
                more = Greater(left, zero)
            }>
    }""")
    assert case.check(20)[1].tolist() == [2, 3, 5, 7, 11, 13, 17, 19]
    for end in (2, 3, 1000):
        case.check(end)


def test_nested_loops_and_branches_read_values_from_every_level():
    case = Case("""(int64 m, float[n] x) => (float[] y, float[] swapped, float[] lasts) {
        two = Constant<value = int64 {2}>()
        minus = Neg(x)
        y, swapped, lasts = Loop(m, "", x, minus) <
            body = outer (int64 i, bool go, float[] a, float[] b) => (bool more, float[] c, float[] d, float last) {
                more = Identity(go)
                scale = ReduceMax<keepdims = 0>(b)
                c, steps = Loop(i, "", b) <
                    body = inner (int64 j, bool on, float[] e) => (bool still, float[] f, float step) {
                        still = Identity(on)
                        parity = Mod(j, two)
                        odd = Cast<to = 9>(parity)
                        f = If(odd) <
                            then_branch = longer () => (float[] g) { g = Concat<axis = 0>(e, x) },
                            else_branch = same () => (float[] g) { h = Add(e, scale) g = Sin(h) }>
                        step = ReduceMean<keepdims = 0>(f)
                    }>
                d = Identity(a)
                last = ReduceSum<keepdims = 0>(steps)
            }>
    }""")
    for turns, size in ((1, 2), (6, 3), (4, 1), (9, 17), (2, 2)):
        case.check(turns, floats(size))


def test_an_endless_loop_is_stopped_by_the_timeout():
    case = Case("""(int64 step) => (int64 y) {
        zero = Constant<value = int64 {0}>()
        ten = Constant<value = int64 {10}>()
        y = Loop("", "", zero) <body = turn (int64 i, bool go, int64 a) => (bool more, int64 b) {
            b = Add(a, step)
            more = Less(b, ten)
        }>
    }""")
    with pytest.raises(GeError, match="time"):
        case.run(0, timeout=0.05)
    assert case.check(3) == [12]


def test_a_bad_index_ends_the_loop_and_the_model_runs_on():
    case = Case("""(int64 m, float[4] x) => (float[] ys) {
        ys = Loop(m, "") <body = turn (int64 i, bool go) => (bool more, float item) {
            more = Identity(go)
            item = Gather(x, i)
        }>
    }""")
    with pytest.raises(GeError, match=r"'Gather_item'.*4"):
        case.run(2**62, floats(4))
    case.check(4, floats(4))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Concat<axis = 0>(a, row)", "Unsqueeze(a, zero)", r"changes the loop value 'b' from f32\[n, 4\] to f32\[1, n"),
        ("Concat<axis = 0>(a, row)", "Cast<to = 6>(a)", "rank and element type must stay"),
        ("int64 i, bool go", "bool go", "the body must have 3 inputs, not 2"),
        (", float[] b, float[1, 4] sum)", ")", "the body gives 1 values"),
        ("Identity(go)", "Identity(i)", "the condition must be bool"),
    ],
)
def test_a_malformed_loop_is_refused(old, new, message):
    with pytest.raises(GeError, match=f"node 'Loop_y'.*{message}"):
        graph_of(proto_of(GROWING.replace(old, new)))


SCAN = """(float[STATE] s, float[FIRST] a, float[SECOND] b) => (float[] last, float[] ys, float[] zs) {
    last, ys, zs = Scan(s, a, b) <num_scan_inputs = 2, ATTRIBUTES
        body = turn (float[2] h, float[2] u, float[2] v) => (float[2] k, float[2] y, float[2] z) {
            mixed = Mul(h, u)
            k = Add(mixed, v)
            y = Mul(k, w)
            z = Sub(u, v)
        }>
}"""


def scan_text(state, first, second, attributes=""):
    return (
        SCAN.replace("STATE", state).replace("FIRST", first).replace("SECOND", second).replace("ATTRIBUTES", attributes)
    )


def test_scan():
    case = Case(scan_text("2", "t, 2", "u, 2"), w=floats(2, seed=5))
    assert case.shapes == ["2", "t, 2", "t, 2"]
    for steps in (5, 1):
        case.check(floats(2), floats(steps, 2), floats(steps, 2, seed=1))
    case.check(floats(2), floats(0, 2), floats(0, 2), expected=[floats(2), floats(0, 2), floats(0, 2)])
    with pytest.raises(GeError, match="the scanned inputs must have one length"):
        case.run(floats(2), floats(3, 2), floats(4, 2))


def test_scan_along_other_axes_and_backwards():
    attributes = """scan_input_axes = [-1, 0], scan_input_directions = [0, 1],
        scan_output_axes = [0, -1], scan_output_directions = [1, 0],"""
    case = Case(scan_text("2", "2, t", "t, 2", attributes), w=floats(2, seed=5))
    for steps in (5, 1):
        case.check(floats(2), floats(2, steps), floats(steps, 2))


def test_scan_of_opset_8_with_batches_and_lengths():
    text = scan_text("n, 2", "n, t, 2", "n, t, 2", "directions = [1, 0],")
    text = text.replace("] b)", "] b, int64[n] lengths)").replace("Scan(", "Scan(lengths, ")
    case = Case(text, opset=8, w=floats(2, seed=5))
    inputs = floats(3, 2), floats(3, 4, 2), floats(3, 4, 2, seed=1)
    case.check(*inputs, [4, 1, 3])
    with pytest.raises(GeError, match="sequence_lens must fit"):
        case.run(*inputs, [4, 5, 3])
