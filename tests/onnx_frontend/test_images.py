"""Convolutions, pools and resampling against ONNX Runtime, over seeded choices of their attributes."""

import itertools
import random

import numpy as np
import pytest

from gecore.ops.reference import interpret
from onnx_models import agrees, graph_of, model_of
from operator_harness import floats

SIZES = [{"n": 1, "h": 7, "w": 8, "d": 7}, {"n": 2, "h": 10, "w": 7, "d": 9}]


def image(count, channels):
    return f"float[n, {channels}, {', '.join('hwd'[:count])}] x"


def text(attributes):
    return ", ".join(f"{name}={value!r}" for name, value in attributes.items()).replace("'", '"')


def window(seed):
    """A random window: its rank, its sizes and its other attributes."""
    rng = random.Random(seed)
    count = rng.choice([1, 2, 2, 3])
    sizes = [rng.randint(1, 4) for _ in range(count)]
    attributes = {"strides": [rng.randint(1, 3) for _ in sizes]}
    if rng.random() < 0.3:
        attributes = {"strides": [rng.randint(1, size) for size in sizes]}
        attributes["auto_pad"] = rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
    else:
        attributes["pads"] = [rng.randrange(size) for size in sizes * 2]
        attributes["dilations"] = [rng.choice([1, 1, 1, 2]) for _ in sizes]
    return count, sizes, attributes


@pytest.mark.parametrize("seed", range(24))
def test_conv(seed):
    (count, sizes, attributes), group = window(seed), (1, 2, 4)[seed % 3]
    body = f"y = Conv<group={group}, {text(attributes)}>(x, w, b)"
    agrees(model_of(image(count, 4), body, w=floats(8, 4 // group, *sizes) / 4, b=floats(8)), *SIZES)


@pytest.mark.parametrize("seed", range(36))
def test_conv_transpose(seed):
    (count, sizes, attributes), group = window(seed), (1, 2, 4)[seed % 3]
    if seed % 2 and "pads" in attributes:
        attributes["output_padding"] = [stride - 1 for stride in attributes["strides"]]
    body = f"y = ConvTranspose<group={group}, {text(attributes)}>(x, w, b)"
    agrees(model_of(image(count, 4), body, w=floats(4, 3, *sizes) / 4, b=floats(3 * group)), *SIZES)


@pytest.mark.parametrize("shape", [[14, 15], [15, 17], [16, 18]])
def test_conv_transpose_to_a_given_shape(shape):
    body = f"y = ConvTranspose<strides=[2, 2], output_shape={shape}>(x, w)"
    agrees(model_of(image(2, 2), body, w=floats(2, 1, 3, 3)), SIZES[0])


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.parametrize(
    ("outputs", "op", "more"),
    [
        ("y", "MaxPool", {}),
        ("y i", "MaxPool", {"storage_order": 0}),
        ("y", "AveragePool", {}),
        ("y", "AveragePool", {"count_include_pad": 1}),
        ("y", "LpPool", {"p": 3}),
    ],
)
def test_pools(seed, outputs, op, more):
    count, sizes, attributes = window(seed)
    attributes |= {"kernel_shape": sizes, "ceil_mode": int("pads" in attributes and seed % 3 > 0), **more}
    body = f"{outputs.replace(' ', ', ')} = {op}<{text(attributes)}>(x)"
    agrees(model_of(image(count, 2), body, 22, outputs), *SIZES)


def test_unpooling_and_column_major_indices():
    pool = "kernel_shape=[2, 2], strides=[2, 2]"
    agrees(model_of("float[n, 2, 4, 6] x", f"a, i = MaxPool<{pool}>(x) y = MaxUnpool<{pool}>(a, i)"), *SIZES)
    agrees(model_of(image(2, 2), f"a, y = MaxPool<{pool}, storage_order=1>(x)"), *SIZES)


TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
MODES = [
    *({"nearest_mode": mode} for mode in ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil")),
    {"mode": "linear"},
    {"mode": "cubic"},
    {"mode": "cubic", "cubic_coeff_a": -0.5, "exclude_outside": 1},
]


# The middle of a symmetric resize lies exactly on a pixel, which ONNX Runtime's rounding errors miss.
EXACT_TIES = [("half_pixel_symmetric", {"nearest_mode": mode}) for mode in ("floor", "ceil")]


@pytest.mark.parametrize(("transform", "mode"), EXACT_TIES)
def test_a_symmetric_resize_keeps_the_middle(transform, mode):
    body = f'y = Resize<coordinate_transformation_mode="{transform}", {text(mode)}>(x, "", scales)'
    for scale in (1 / 7, 1.7):
        (y,) = interpret(graph_of(model_of("int32[7] x", body, scales=[scale])), {"x": np.arange(7, dtype=np.int32)})
        assert y[len(y) // 2] == 3


@pytest.mark.parametrize(
    ("transform", "mode"), [c for c in itertools.product(TRANSFORMS, MODES) if c not in EXACT_TIES]
)
def test_resize(transform, mode):
    call = f'y = Resize<coordinate_transformation_mode="{transform}", {text(mode)}>'
    agrees(model_of(image(2, 2), f'{call}(x, "", scales)', scales=[1, 1, 2.0, 3]), *SIZES)
    agrees(model_of(image(2, 2), f'{call}(x, "", scales)', scales=[1, 1, 0.5, 1.7]), *SIZES)
    agrees(model_of("float[1, 2, h, w] x", f'{call}(x, "", "", sizes)', sizes=[1, 2, 1, 13]), *SIZES)


@pytest.mark.parametrize(
    ("opset", "body"),
    [
        (7, "y = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)"),
        (9, 'y = Upsample<mode="linear">(x, up)'),
        (10, "y = Resize(x, up)"),
        (10, "y = Resize(x, down)"),
        (11, "y = Resize(x, none, up)"),
        (18, 'y = Resize<mode="linear", antialias=1>(x, "", down)'),
        (18, 'y = Resize<mode="linear", axes=[3, 2]>(x, "", "", sizes)'),
        (18, 'y = Resize<axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, "", "", sizes)'),
        (18, 'y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(x, roi, "", all)'),
    ],
)
def test_other_forms_of_resize(opset, body):
    scales = {
        "up": [1, 1, 2, 2.5],
        "down": [1, 1, 0.6, 0.4],
        "none": floats(0),
        "roi": [0, 0, 0.2, 0.1, 1, 1, 1.3, 0.8],
    }
    agrees(model_of("float[1, 2, h, w] x", body, opset, sizes=[5, 9], all=[1, 2, 4, 5], **scales), *SIZES)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_grid_sample(mode, padding, align_corners):
    attributes = text({"mode": mode, "padding_mode": padding, "align_corners": align_corners})
    agrees(model_of(f"{image(2, 2)}, float[n, 3, d, 2] grid", f"y = GridSample<{attributes}>(x, grid)"), *SIZES)


@pytest.mark.parametrize(
    ("opset", "attributes"), [(10, "sampling_ratio=2"), (16, "spatial_scale=0.5"), (16, 'mode="max"')]
)
def test_roi_align(opset, attributes):
    body = f"y = RoiAlign<output_height=2, output_width=3, {attributes}>(x, boxes, images)"
    agrees(
        model_of(image(2, 2), body, opset, boxes=[[0, 1, 6.5, 9], [2, 2, 3, 2.5], [-3, 0, 20, 4]], images=[0, 1, 0]),
        SIZES[1],
    )
