"""The Snake activation as an expansion: it fuses into its neighbours, as built-in operators do."""

from ge import custom_op
from ge.custom_op import ops


@custom_op.expansion
def Snake(x, *, alpha=1.0):
    """x + sin(alpha * x) ** 2 / alpha"""
    return x + ops.Square(ops.Sin(x * alpha)) / alpha
