"""Calls of host functions. The words are those of `ge_host_request` in native/include/ge_abi.h."""

from __future__ import annotations

from gecore.backends.cpu.entry.host import I64, Host, Service, literal_text
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import as_symbol
from gecore.ops.primitives.host import wanted_shape
from gecore.planning.buffers import Home
from gecore.planning.plan import Callback
from gecore.runtime import _native

_HEADER_WORDS, _TENSOR_WORDS = 3, 5
_NO_REGION = -1


def write_callback(host: Host, step: Callback) -> None:
    """A result whose size the function decides gets a region of its own, which the runtime makes large enough."""
    e = host.e
    host.stop_on_fault()  # the function must not see what a failed kernel has left
    regions = {buffer: host.new_region() for buffer, _ in step.results if buffer.home is Home.RESULT}
    operands = [(*shape, *storage.strides) for storage, shape in step.operands]
    results = [wanted_shape(shape, step.symbols) for _, shape in step.results]
    sizes = host.words([host.size(size) for each in (*operands, *results) for size in each], "sizes")
    words: list[Val | Ptr] = [e.index(n) for n in (host.library.host_call(step.call), len(operands), len(results))]
    start = 0

    def describe(data: Val | Ptr, dtype: DType, rank: int, region: int, size_words: int) -> Ptr:
        nonlocal start
        code, shape = _native.dtype_code(str(dtype)), sizes.at(start, I64)
        assert code is not None
        words.extend([data, e.index(code), e.index(rank), shape, e.index(region)])
        start += size_words
        return shape

    for storage, shape in step.operands:
        describe(
            host.address(storage.buffer, storage.offset), storage.buffer.dtype, len(shape), _NO_REGION, 2 * len(shape)
        )
    found = []
    for buffer, shape in step.results:
        data = e.index(0) if buffer in regions else host.address(buffer)
        found.append(describe(data, buffer.dtype, len(shape), regions.get(buffer, _NO_REGION), len(shape)))
    request = host.words(words)
    host.stop_if(e.call(host.service(Service.CALL_HOST), [host.call, request], I64).ne(0))

    for place, (buffer, shape) in enumerate(step.results):
        if buffer not in regions:
            continue
        host.pointers[buffer] = e.load_ptr(request.at(_HEADER_WORDS + _TENSOR_WORDS * (len(operands) + place), I64))
        for axis, dim in enumerate(shape):
            if (symbol := as_symbol(dim)) in step.symbols:
                host.symbols[symbol] = size = e.load(found[place].at(axis, I64), I64)
                message = f"node '{literal_text(step.call.node)}': a size is {{0}}, outside {symbol.lo} to {symbol.hi}"
                host.fail_if((size < symbol.lo) | (size > symbol.hi), message, size)
        host.count_memory(regions[buffer], *[host.byte_count(buffer.bytes)] * 3)
