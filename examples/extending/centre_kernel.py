"""A kernel with two results, that works a row at a time, for rows of any number and length."""

from ge import custom_op


@custom_op.kernel(outputs="y mean", infer=lambda x: [x, (x.dtype, x.shape[:1])])
def Centre(k, x):
    """Each row of a matrix less its mean, and the means."""
    (y, mean), (rows, length) = k.outputs, x.shape
    with k.parallel(rows, cycles=length) as row:
        sums = k.variable(k.const(0, x.dtype, k.lanes))
        with k.vectors(length) as span:
            sums.set(sums.get() + x.load(span + row * length))
        average = k.fold_lanes(sums.get(), lambda a, b: a + b) / k.cast(length, x.dtype)
        mean.store(row, average)
        with k.vectors(length) as span:
            y.store(span + row * length, x.load(span + row * length) - average)
