"""Whether Winograd's algorithm pays for a convolution, and with which transforms."""

from __future__ import annotations

import itertools
import math

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.graph import Node
from gecore.planning.memory import typical
from gecore.planning.options import PlanOptions
from gecore.planning.transforms import POINTS, Transform, Transforms, count_patches

# How much each side amplifies rounding, for random operands. The factors of the axes multiply.
_ERROR_GROWTH, _MOST_ERROR_GROWTH = {1: 1.0, 4: 1.3, 6: 2.3, 8: 4.5}, 6
# A model should be lean too: each byte more of weights must save this many cycles.
_CYCLES_PER_BYTE = 0.06
_MOST_WEIGHT_GROWTH = 6  # whatever they save, unless they stay small
_COLD_BYTES_PER_CYCLE = 5  # weights of this size come from main memory
_FEWEST_CHANNELS, _MOST_TAPS, _MOST_AXES = 16, 64, 3
_STEPS_TO_START_A_SUM = 6
_LARGEST_PATCH = 1 << 17  # in transformed inputs, of which each thread holds a few dozen patches
_USUAL_IMAGE_SIDE = 256


def _candidates(taps: int, dilation: int, stride: int) -> list[Transform]:
    if stride == 1:
        cuts = [Transform(side, most, -(-taps // most), dilation) for side in POINTS for most in range(2, taps + 1)]
    else:
        cuts = [Transform(side, -(-taps // stride), stride, is_strided=True) for side in POINTS if dilation == 1]
    return [Transform(1, 1, 1)] if taps == stride == 1 else [x for x in cuts if 1 < x.taps < x.side]


def choose_transforms(node: Node, options: PlanOptions) -> Transforms | None:
    """Those with which a convolution is fastest, or None for the direct sum."""
    (x, w), attrs, machine = node.operands, node.attrs, options.machine
    if w.constant is None or attrs["groups"] != 1 or x.dtype is not DType.F32:
        return None
    filters, channels, *window = w.constant.shape
    if min(channels, filters) < _FEWEST_CHANNELS or x.shape[1] != channels:
        return None
    if not 1 < max(window) <= _MOST_TAPS or len(window) > _MOST_AXES or not np.isfinite(w.constant).all():
        return None
    # Large weights pay only for many patches, so an open batch counts as the single image that it often is.
    images, places = max(typical(node.output.shape[0], 1), 1), node.output.shape[2:]
    outputs = [max(typical(size, _USUAL_IMAGE_SIDE) if len(places) == 2 else typical(size), 1) for size in places]

    def cycles(rows: int, products: int, depth: int, transforming: float) -> float:
        weight_bytes: int = products * depth * filters * x.dtype.size
        arithmetic = rows * products * (depth + _STEPS_TO_START_A_SUM) * filters / machine.multiply_adds
        faster, slower = sorted((arithmetic, weight_bytes / _COLD_BYTES_PER_CYCLE))
        return slower + faster / 3 + transforming + weight_bytes * _CYCLES_PER_BYTE

    def transformed(transforms: Transforms) -> float:
        patches, places = typical(count_patches(transforms, images, outputs)), math.prod(t.side for t in transforms)
        depth = channels * math.prod(t.segments for t in transforms)
        steps = sum(1 + t.side / 6 for t in transforms if t.side > 1)  # for each place of a patch
        return cycles(patches, places, depth, patches * places * (depth + filters) * steps / machine.elements)

    def is_allowed(transforms: Transforms) -> bool:
        inputs = channels * math.prod(t.side * t.segments for t in transforms)
        is_lean = inputs <= _MOST_WEIGHT_GROWTH * channels * math.prod(window)
        is_small = inputs * filters * x.dtype.size <= 4 * machine.cache_bytes
        is_accurate = math.prod(_ERROR_GROWTH[t.side] for t in transforms) <= _MOST_ERROR_GROWTH
        return is_accurate and inputs <= _LARGEST_PATCH and (is_lean or is_small)

    choices = itertools.product(*map(_candidates, window, attrs["dilations"], attrs["strides"]))
    best = min(filter(is_allowed, choices), key=transformed, default=None)
    direct = cycles(images * math.prod(outputs), 1, channels * math.prod(window), 0)
    chosen = best if best and transformed(best) < 0.85 * direct else None
    if options.gear_transforms is None:
        return chosen
    return options.gear_transforms.setdefault((node.name, w.shape, *attrs["dilations"], *attrs["strides"]), chosen)
