"""The Snake activation as a kernel in the vector language: its code goes into the .om."""

import numpy as np

from ge import custom_op


@custom_op.kernel(reference=lambda x, alpha: x + np.sin(alpha * x) ** 2 / alpha)
def Snake(k, x, *, alpha=1.0):
    """x + sin(alpha * x) ** 2 / alpha"""
    (y,) = k.outputs
    with k.parallel_vectors(x.size, cycles=20) as span:
        value = x.load(span)
        sine = k.apply("sin", value * alpha)
        y.store(span, k.fma(sine * sine, 1 / alpha, value))
