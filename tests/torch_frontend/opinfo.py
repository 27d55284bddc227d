"""Checks one entry of PyTorch's OpInfo table against eager mode, through `torch.compile` in strict mode."""

import functools
import random
import warnings
from unittest import mock

import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.testing._internal import common_methods_invocations
from torch.utils import _pytree as pytree

# Their elements are undefined, so only types and shapes can match.
UNINITIALISED = {"empty", "empty_like", "empty_permuted", "empty_strided", "new_empty", "new_empty_strided"}


def entries(dtype=torch.float32):
    """By name, those that take this type on a CPU."""
    return {op.full_name: op for op in common_methods_invocations.op_db if dtype in op.supported_dtypes("cpu")}


def samples_of(op, count, dtype=torch.float32, requires_grad=False):
    """A seeded choice of the entry's samples, each as (args, kwargs)."""
    torch.manual_seed(0)
    every = list(op.sample_inputs("cpu", dtype, requires_grad=requires_grad))
    chosen = random.Random(op.full_name).sample(every, min(count, len(every)))
    return [((sample.input, *sample.args), sample.kwargs) for sample in chosen]


def _unseeded():
    """Random entries seed the generator in a way that cannot be traced. `check` seeds it for them."""
    return mock.patch.object(common_methods_invocations, "wrapper_set_seed", lambda op, *a, **k: op(*a, **k))


def _run_all(op, samples):
    return [op.op(*args, **kwargs) for args, kwargs in samples]


@functools.cache
def _core_decompositions():
    return torch.export.default_decompositions().materialize()


def decomposes_to_core(op, samples):
    """Whether PyTorch's own decompositions leave only Core ATen operators of the samples."""
    leaves, structure = pytree.tree_flatten(samples)
    tensors = {place: leaf for place, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)}

    def run(given):
        return _run_all(op, pytree.tree_unflatten([given.get(*each) for each in enumerate(leaves)], structure))

    try:
        with _unseeded(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            graph = make_fx(torch.func.functionalize(run), _core_decompositions(), "fake")(tensors).graph
    except Exception:
        return False
    targets = [node.target for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)]
    return all(torch.Tag.core in each.tags or each is torch.ops.aten.lift_fresh_copy.default for each in targets)


def check(op, samples, *, dynamic=False, backward=False, **tolerances):
    """Raises unless all samples match, by default within `assert_close`'s own tolerances. They share one graph."""

    def run_all(samples):
        return _run_all(op, samples)

    def results_of(function):
        torch.manual_seed(0)
        results = function(samples)
        if not backward:
            return results
        inputs, outputs = (
            [x for x in pytree.tree_leaves(tree) if isinstance(x, torch.Tensor) and x.requires_grad]
            for tree in (samples, results)
        )
        tangents = [torch.randn(y.shape, dtype=y.dtype) for y in outputs]
        return results, torch.autograd.grad(outputs, inputs, tangents, materialize_grads=True) if outputs else ()

    torch.compiler.reset()
    options = {"strict": True, "cache": False}
    with _unseeded(), warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = results_of(run_all)
        actual = results_of(torch.compile(run_all, backend="ge", fullgraph=True, dynamic=dynamic, options=options))
    if op.name in UNINITIALISED:
        expected, actual = pytree.tree_map(torch.zeros_like, (expected, actual))
    torch.testing.assert_close(actual, expected, equal_nan=True, **tolerances)
