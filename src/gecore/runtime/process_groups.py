"""Groups of processes on torch.distributed, by the names that the Hcom operators give them. They move plain bytes."""

from __future__ import annotations

import atexit
import os
import re
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeAlias

import numpy as np
import numpy.typing as npt

from gecore.errors import GeError

try:
    import torch
    import torch.distributed as dist
except ImportError as error:
    raise GeError("the Hcom operators run on torch.distributed: install graph-engine[torch]") from error

Array: TypeAlias = npt.NDArray[Any]

WORLD = "hccl_world_group"
DEFAULT_TIMEOUT = 120.0  # seconds
_LAUNCHER_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")


def _bytes_of(array: Array) -> torch.Tensor:
    """A view of a dense array. As bytes, every element type can travel."""
    return torch.from_numpy(array.reshape(-1).view(np.uint8))


class Group:
    """Processes that exchange dense arrays. Ranks count within the group."""

    def __init__(self, name: str, handle: dist.ProcessGroup) -> None:
        self.name, self._handle = name, handle
        self.rank, self.size = int(dist.get_rank(handle)), int(dist.get_world_size(handle))
        self.lock = threading.Lock()  # for an operator whose exchanges must not mix with another thread's

    def all_gather(self, x: Array) -> Array:
        """Every rank's x, along a new first axis."""
        result = np.empty((self.size, *x.shape), x.dtype)
        if x.size:
            with self._waiting():
                dist.all_gather(list(_bytes_of(result).chunk(self.size)), _bytes_of(x), self._handle)
        return result

    def all_to_all(self, x: Array) -> Array:
        """Each rank's part for this one, from an x whose first axis has a part for each rank."""
        result = np.empty_like(x)
        if x.size:
            with self._waiting():
                dist.all_to_all_single(_bytes_of(result), _bytes_of(x), group=self._handle)
        return result

    def broadcast(self, x: Array, root: int) -> None:
        """Overwrite x with the root's."""
        if x.size:
            with self._waiting():
                dist.broadcast(_bytes_of(x), group=self._handle, group_src=root)

    def send(self, x: Array, peer: int, tag: int) -> None:
        if x.size:
            with self._waiting():
                dist.send(_bytes_of(x), group=self._handle, tag=tag, group_dst=peer)

    def receive(self, x: Array, peer: int, tag: int) -> None:
        """Overwrite x with what the peer sends."""
        if x.size:
            with self._waiting():
                dist.recv(_bytes_of(x), group=self._handle, tag=tag, group_src=peer)

    @contextmanager
    def _waiting(self) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            raise GeError(
                f"rank {self.rank} of the group '{self.name}' has lost a peer, which has ended or did not answer in "
                f"time: {_gist(error)}"
            ) from error


def _gist(error: Exception) -> str:
    """An error of torch's without its place in the source, and without its advice."""
    return re.split(r"\n|\. ", re.sub(r"^\[[^]]*\]\s*", "", str(error)), maxsplit=1)[0]


_groups: dict[str, Group] = {}
_world: object = None  # the default group of torch.distributed that `_groups` belong to
_timeout = timedelta(seconds=DEFAULT_TIMEOUT)
_starting = threading.RLock()


def init(timeout: float = DEFAULT_TIMEOUT) -> None:
    """Join the processes that torchrun has started, unless torch.distributed is set up already.

    `timeout` is how many seconds to wait for a silent peer. The first Hcom operator calls this by itself.
    """
    global _timeout, _world
    if not isinstance(timeout, int | float) or not 0 < timeout < 1e9:
        raise GeError(f"timeout must be a positive number of seconds, not {timeout!r}")
    with _starting:
        _timeout = timedelta(seconds=timeout)
        if not dist.is_initialized():
            _join()
        if _world is not dist.group.WORLD:
            _groups.clear()
            _world = dist.group.WORLD
            _groups[WORLD] = Group(WORLD, dist.group.WORLD)


def _join() -> None:
    if missing := [name for name in _LAUNCHER_VARIABLES if name not in os.environ]:
        raise GeError(
            f"this process belongs to no group, and {missing[0]} is not set: start it with torchrun, or call "
            'torch.distributed.init_process_group("gloo", ...) first'
        )
    try:
        dist.init_process_group("gloo", timeout=_timeout)
    except (RuntimeError, ValueError) as error:
        raise GeError(f"cannot join the other processes: {_gist(error)}") from error
    atexit.register(_leave)


def _leave() -> None:
    """A group that is still there when the interpreter ends may abort the process."""
    global _world
    _groups.clear()
    _world = None
    if dist.is_initialized():
        dist.destroy_process_group()


def group_named(name: str) -> Group:
    if _world is None or _world is not dist.group.WORLD:
        init(_timeout.total_seconds())
    if name not in _groups:
        raise GeError(
            f"this process is in no group '{name}', only in {', '.join(map(repr, _groups))}. "
            "ge.distributed.create_group makes one"
        )
    return _groups[name]


def create_group(name: str, ranks: Sequence[int]) -> None:
    """Name a group of some of the world's ranks, which count from 0 within it, in ascending order.

    Every process of the world must make the same calls in the same order, whether it is among `ranks` or not.
    """
    size, ranks = group_named(WORLD).size, list(ranks)
    if not ranks or len(set(ranks)) < len(ranks) or not set(ranks) <= set(range(size)):
        raise GeError(f"a group needs different ranks from 0 to {size - 1}, not {ranks}")
    if name == WORLD:
        raise GeError(f"'{WORLD}' is the group of all ranks: choose another name")
    try:
        handle = dist.new_group(ranks, _timeout, "gloo")
    except RuntimeError as error:
        raise GeError(f"cannot make the group '{name}': {_gist(error)}") from error
    if dist.get_rank() in ranks:
        _groups[name] = Group(name, handle)


def get_rank_id(group: str = WORLD) -> int:
    """This process's rank in a group."""
    return group_named(group).rank


def get_rank_size(group: str = WORLD) -> int:
    """How many processes a group has."""
    return group_named(group).size
