"""Compiling in strict mode, and comparing with eager mode."""

import torch
from torch._dynamo.utils import counters


def compiled(function, *, dynamic=None, fullgraph=True, **options):
    return torch.compile(
        function, backend="ge", dynamic=dynamic, fullgraph=fullgraph, options={"strict": True, **options}
    )


def assert_close(actual, expected, **options):
    torch.testing.assert_close(actual, expected, **{"rtol": 1e-4, "atol": 1e-5, "equal_nan": True, **options})


def assert_like_eager(function, *args, dynamic=None, **options):
    assert_close(compiled(function, dynamic=dynamic)(*args), function(*args), **options)


def graphs_traced():
    return counters["stats"]["unique_graphs"]
