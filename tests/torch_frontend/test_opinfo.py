"""A seeded share of PyTorch's OpInfo entries, in strict mode. `make test-opinfo` runs them all."""

import random
from pathlib import Path

import pytest
import torch

from gecore.frontends.torch.decompositions import decompositions
from gecore.frontends.torch.registry import COMPLEX_CONVERTERS, converter_for
from torch_frontend import opinfo

_LINES = Path(__file__).with_name("known_failures.txt").read_text().splitlines()
KNOWN_FAILURES = {line.partition(":")[0] for line in _LINES if line and not line.startswith("#")}
ENTRIES = opinfo.entries()
SHARE = random.Random(0).sample(sorted(ENTRIES.keys() - KNOWN_FAILURES), 50)
# Those whose converters, or whose gradients' converters, do the most by themselves.
WITH_GRADIENTS = [
    *("__getitem__", "as_strided", "index_put", "masked_scatter", "scatter_reduce.amax", "stft"),
    *(
        f"nn.functional.{name}"
        for name in (
            *("adaptive_avg_pool2d", "adaptive_max_pool2d", "avg_pool2d", "batch_norm", "conv1d", "conv_transpose2d"),
            *("embedding_bag", "max_pool2d", "pad.replicate"),
        )
    ),
]


@pytest.mark.parametrize("name", SHARE)
def test_an_entry_matches_eager_mode(name):
    opinfo.check(ENTRIES[name], opinfo.samples_of(ENTRIES[name], 4))


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_gradients_match_eager_mode(name):
    opinfo.check(ENTRIES[name], opinfo.samples_of(ENTRIES[name], 3, requires_grad=True), backward=True)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8, torch.bool, torch.bfloat16, torch.float64], ids=str)
def test_other_types_match_eager_mode(dtype):
    entries = opinfo.entries(dtype)
    for name in sorted(entries.keys() & {"add", "div.floor_rounding", "ge", "sum", "argmax", "scatter_add"}):
        opinfo.check(entries[name], opinfo.samples_of(entries[name], 2, dtype))


def test_every_core_aten_operator_is_covered():
    names = (name[6:].partition(".") for name in torch._C._dispatch_get_all_op_names() if name.startswith("aten::"))
    operators = [getattr(getattr(torch.ops.aten, name), overload or "default") for name, _, overload in names]
    # Tracing replaces those that change an argument by their pure forms, and takes composite ones apart.
    core = [
        op
        for op in operators
        if torch.Tag.core in op.tags
        and not op._schema.is_mutable
        and not op.has_kernel_for_dispatch_key("CompositeImplicitAutograd")
    ]
    decomposed = decompositions()
    assert len(core) > 150
    assert [
        op for op in core if not (converter_for(op) or converter_for(op, COMPLEX_CONVERTERS) or op in decomposed)
    ] == []
