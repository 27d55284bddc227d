"""The Snake activation as a host operator: the model calls back into Python."""

import numpy as np

from ge import custom_op


@custom_op.host
def Snake(x, *, alpha=1.0):
    """x + sin(alpha * x) ** 2 / alpha"""
    return x + np.sin(alpha * x) ** 2 / alpha
