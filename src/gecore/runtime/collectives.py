"""The host functions of the Hcom operators.

Ranks first compare what they are about to exchange: the transport answers a difference with wrong data, or by ending
the process. Reductions are done here, in the order of the ranks, so all get the same bits, for every element type.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import reduce

import numpy as np

from gecore.errors import GeError
from gecore.runtime.host import Array, HostFunction
from gecore.runtime.process_groups import Group, group_named

_REDUCERS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}
_HEADER_BYTES = 512
# Up to this many bytes from all ranks together, one exchange of whole tensors beats two of their parts.
_SMALL = 1 << 18


def _header(text: str) -> Array:
    data = text.encode()
    if len(data) > _HEADER_BYTES:
        data = f"{text[: _HEADER_BYTES // 2]}... ({hashlib.sha256(data).hexdigest()})".encode()
    return np.frombuffer(bytearray(data.ljust(_HEADER_BYTES)), np.uint8)


def _text(header: Array) -> str:
    return header.tobytes().decode().rstrip()


@contextmanager
def _agreed(name: str, what: str, tensors: Sequence[Array], rank_size: int | None = None) -> Iterator[Group]:
    """The group, once all of its ranks are found to make the same call. If they do not, all of them fail."""
    group = group_named(name)
    types = ", ".join(f"{x.dtype}{list(x.shape)}" for x in tensors)
    with group.lock:
        call = f"{what} of {types}" + ("" if rank_size is None else f" among {rank_size}")
        calls = list(map(_text, group.all_gather(_header(call))))
        for rank, other in enumerate(calls):
            if other != calls[0]:
                raise GeError(f"the ranks of '{name}' disagree: rank 0 runs {calls[0]}, but rank {rank} {other}")
        if rank_size not in (None, group.size):
            raise GeError(f"its rank_size is {rank_size}, but the group '{name}' has {group.size} ranks")
        yield group


def _check_rank(group: Group, role: str, rank: int) -> None:
    if rank >= group.size:
        raise GeError(f"its {role} is {rank}, but the group '{group.name}' has only ranks 0 to {group.size - 1}")


def _reduced(parts: Array, reduction: str) -> Array:
    """Along the first axis. Floats of 16 bits are rounded once, at the end."""
    wide = parts.astype(np.float32) if parts.dtype.name in ("float16", "bfloat16") else parts
    with np.errstate(all="ignore"):
        return np.asarray(reduce(_REDUCERS[reduction], wide), parts.dtype)


def _all_reduce(x: Array, *, reduction: str, group: str) -> Array:
    with _agreed(group, f"an all-reduce ({reduction})", [x]) as ranks:
        if x.nbytes * ranks.size <= _SMALL:
            return _reduced(ranks.all_gather(x), reduction)
        flat = np.pad(x.reshape(-1), (0, -x.size % ranks.size)) if x.size % ranks.size else x
        own = _reduced(ranks.all_to_all(flat.reshape(ranks.size, -1)), reduction)
        return ranks.all_gather(own).reshape(-1)[: x.size].reshape(x.shape)


def _all_gather(x: Array, *, rank_size: int, group: str) -> Array:
    with _agreed(group, "an all-gather", [x], rank_size) as ranks:
        rows, *others = x.shape or (1,)
        return ranks.all_gather(x).reshape(rank_size * rows, *others)


def _reduce_scatter(x: Array, *, reduction: str, rank_size: int, group: str) -> Array:
    with _agreed(group, f"a reduce-scatter ({reduction})", [x], rank_size) as ranks:
        return _reduced(ranks.all_to_all(x.reshape(rank_size, len(x) // rank_size, *x.shape[1:])), reduction)


def _broadcast(*tensors: Array, root_rank: int, group: str) -> tuple[Array, ...]:
    with _agreed(group, f"a broadcast from rank {root_rank}", tensors) as ranks:
        _check_rank(ranks, "root_rank", root_rank)
        for x in tensors:
            ranks.broadcast(x, root_rank)
        return tensors


def _all_to_all(x: Array, *, group: str) -> Array:
    with _agreed(group, "an all-to-all", [x]) as ranks:
        if x.size % ranks.size:
            raise GeError(f"the {x.size} elements of x do not divide among the {ranks.size} ranks of '{group}'")
        return ranks.all_to_all(x.reshape(ranks.size, x.size // ranks.size)).reshape(x.shape)


def _group_with_peer(name: str, role: str, peer: int) -> Group:
    group = group_named(name)
    _check_rank(group, role, peer)
    if peer == group.rank:
        raise GeError(f"its {role} is {peer}, which is this process")
    return group


def _send(x: Array, *, sr_tag: int, dest_rank: int, group: str) -> None:
    ranks = _group_with_peer(group, "dest_rank", dest_rank)
    ranks.send(_header(json.dumps([x.dtype.name, x.shape])), dest_rank, sr_tag)
    ranks.send(x, dest_rank, sr_tag)


def _receive(*, sr_tag: int, src_rank: int, group: str) -> Array:
    """Whatever was sent. The caller of a host function checks its type and shape."""
    ranks, header = _group_with_peer(group, "src_rank", src_rank), _header("")
    ranks.receive(header, src_rank, sr_tag)
    dtype, shape = json.loads(_text(header))
    ranks.receive(x := np.empty(shape, dtype), src_rank, sr_tag)
    return x


_FUNCTIONS: dict[str, HostFunction] = {
    "HcomAllReduce": _all_reduce,
    "HcomAllGather": _all_gather,
    "HcomReduceScatter": _reduce_scatter,
    "HcomBroadcast": _broadcast,
    "HcomAllToAll": _all_to_all,
    "HcomSend": _send,
    "HcomReceive": _receive,
}
find_host_function = _FUNCTIONS.get
