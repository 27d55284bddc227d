"""The input_shape option, as a string and as a dict."""

import numpy as np
import pytest

import ge
from api.samples import addition, assert_adds, dense
from gecore.frontends.input_shapes import ANY_SIZE, Open, read_input_shapes
from gecore.ir.symbolic import DIM_LIMIT

UNBOUNDED = (0, DIM_LIMIT)


@pytest.mark.parametrize(
    ("option", "shapes"),
    [
        ("a:8~20,3,5,-1;b:5,3~9", {"a": (Open(8, 20), 3, 5, ANY_SIZE), "b": (5, Open(3, 9))}),
        ("8~20,3;-1", {0: (Open(8, 20), 3), 1: (ANY_SIZE,)}),
        ("x:0:1,3;onnx::Add_0:2", {"x:0": (1, 3), "onnx::Add_0": (2,)}),
        ("s:;x:0", {"s": (), "x": (0,)}),
        ("my input:2~-1", {"my input": (Open(2),)}),
        ("", {}),
        ({"a": [(8, 20), "3~9", [2, None], (2, -1)]}, {"a": (Open(8, 20), Open(3, 9), Open(2), Open(2))}),
        ({"a": (None, -1, "n", np.int32(3), "4")}, {"a": (ANY_SIZE, ANY_SIZE, Open(name="n"), 3, 4)}),
        ({"a": np.array([1, -1]), "b": "2,1~3", "s": ()}, {"a": (1, ANY_SIZE), "b": (2, Open(1, 3)), "s": ()}),
    ],
)
def test_shapes_are_read(option, shapes):
    assert read_input_shapes(option) == shapes


@pytest.mark.parametrize(
    "text",
    [
        " a : 1 ~ 8 , 3 ; b : -1 ; ",
        '"a:1~8,3;b:-1"',
        "'a:1~8,3;b:-1;'",
        '"a":"1~8,3";"b":"-1"',
        "\u201ca:1~8,3;b:-1\u201d",
        "\ufeffa:\u00a01~8,\u202f3;\u200bb:-1\r\n",
        "a:1~8,3;\n\tb:-1",
        "a:[1~8, 3];b:(-1)",
    ],
)
def test_pasted_text_does_no_harm(text):
    assert read_input_shapes(text) == {"a": (Open(1, 8), 3), "b": (ANY_SIZE,)}


@pytest.mark.parametrize(
    ("text", "character", "problem"),
    [
        ("x:1,,3", 5, "found nothing"),
        ("x:1,3,", 7, "found nothing"),
        ("x:1x3x224", 3, "found '1x3x224'"),
        ("x:1, 2 24", 6, "found '2 24'"),
        ("x:1.5", 3, "found '1.5'"),
        ("x:1,-2", 5, "found '-2'"),
        ("x:8~2", 3, "the range 8~2 is empty"),
        ("x:1~", 5, "highest size"),
        ("x:-1~4", 3, "lowest size"),
        ("x:1~2~3", 3, "two ends"),
        ("x:99999999999", 3, "above the largest size"),
        ("x:" + "9" * 5000, 3, "expected a size"),
        ("x:1;;y:2", 5, "found nothing"),
        ("x:1;2,3", 5, "expected NAME:SIZES"),
        (":1", 1, "name before the colon"),
        ("x:1;x:2", 5, "listed twice"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_malformed_string_is_refused_with_the_place(text, character, problem):
    with pytest.raises(ge.GeError, match=f"input_shape, at character {character}: .*{problem}") as caught:
        ge.compile(dense(), text)
    assert str(caught.value).splitlines()[-1].index("^") == character + 1


@pytest.mark.parametrize("size", [1.0, True, -2, 2**31, (8, 2), (1, 2, 3), (None, 4), "", "1~", "a~b", object()])
def test_a_bad_size_in_a_dict_is_refused_with_its_axis(size):
    with pytest.raises(ge.GeError, match=r"axis 1 of input_shape\['x'\]"):
        ge.compile(dense(), {"x": (1, size)})


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("c:1,2", "names 'c', but the model's inputs are 'a', 'b'"),
        ("1,2;1,2;1,2", "gives 3 shapes, but the model's inputs are 'a', 'b'"),
        ("a:1", "its rank is 2"),
        ("a:1,4", r"node 'Add_sum' \(Add\)"),
        ("a:1~2,3;b:5~6,3", "'batch' have no size in common: it is axis 0 of 'a', axis 0 of 'b'"),
        ({"a": 3}, "must be a sequence of sizes"),
        ({0: (1, 3)}, "must be names of inputs"),
    ],
)
def test_shapes_must_fit_the_model(option, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(addition("batch, 3", "batch, 3"), option)


def signature(model):
    return [list(zip(spec.shape, spec.ranges)) for spec in model.inputs]


@pytest.mark.parametrize("option", ["a:1~8,-1;b:2~20,-1", "1~8,-1;2~20,-1", "b:2~8,-1", {"a": [(2, 8), None]}])
def test_a_named_dimension_stays_one_symbol_in_the_common_range(option):
    model = ge.compile(addition(), option)
    assert signature(model) == [[("batch", (2, 8)), ("length", UNBOUNDED)]] * 2
    assert model.outputs[0].shape == ("batch", "length")
    assert_adds(model, 2, 0)
    assert_adds(model, 8, 19)


def test_anonymous_dimensions_get_symbols_of_their_own():
    model = ge.compile(addition("?, a_0", "?, a_0"), "a:2~8,-1;b:2~9,3~4")
    assert signature(model) == [[("a_0_", (2, 8)), ("a_0", (3, 4))], [("b_0", (2, 9)), ("a_0", (3, 4))]]
    assert_adds(model, 5, 3)


def test_a_callers_name_ties_axes_together_and_takes_their_range():
    model = ge.compile(addition("batch, ?", "batch, ?"), {"a": ("n", "n"), "b": ((2, 5), "n")})
    assert signature(model) == [[("n", (2, 5))] * 2] * 2
    assert_adds(model, 4, 4)


def test_a_fixed_size_holds_wherever_its_name_is():
    assert [spec.shape for spec in ge.compile(addition(), "a:4,5").inputs] == [(4, 5), (4, 5)]


def test_names_may_hold_colons_and_scalars_have_no_sizes():
    model = ge.compile(addition("n", "", names=("x:0", "s", "y")), "x:0:3;s:")
    np.testing.assert_array_equal(model.run({"x:0": [1, 2, 3], "s": 10})[0], [11, 12, 13])
