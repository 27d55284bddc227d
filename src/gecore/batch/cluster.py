"""Ray: starting or joining it, and dealing pieces out to workers."""

from __future__ import annotations

import logging
import os
import socket
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

import ray
import ray.data  # which also tells Arrow of Ray's tensor types
from ray._private import node, ray_constants

from gecore.batch.worker import Job, Worker
from gecore.errors import GeError

_RETRIES = 2  # of a piece whose worker dies
_ROUNDS = 3  # of new workers for the same piece
_RESTARTS = 20  # of one worker
_CONNECT_SECONDS = 10
_LONGEST_FOLDER = 25  # Ray puts sockets deep inside its folder, and their paths may have only 107 bytes
_QUIET: dict[str, Any] = {"logging_level": logging.CRITICAL, "log_to_driver": False}


@contextmanager
def connected(address: str | None, cpus: int) -> Iterator[None]:
    """The cluster at an address; or the one that this process has joined already; or a new one of so many CPUs."""
    if ray.is_initialized():
        if address is not None:
            raise GeError("this process has joined a Ray cluster already: give no address, or call ray.shutdown first")
        yield
        return
    with ExitStack() as stack:
        stack.enter_context(patch.dict(os.environ, RAY_USAGE_STATS_ENABLED="0", RAY_BACKEND_LOG_LEVEL="fatal"))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        for logger in map(logging.getLogger, ("ray", "ray.data")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            with _without_stderr():
                if address is None:
                    _start(cpus, stack)
                else:
                    _join(address.strip(), stack)
        except GeError:
            raise
        except Exception as error:
            doing = "start Ray" if address is None else f"join the Ray cluster at '{address}'"
            raise GeError(f"cannot {doing}: {error}") from error
        yield


@contextmanager
def _without_stderr() -> Iterator[None]:
    """Ray's native code writes notices there until it has set up its logs."""
    with open(os.devnull, "wb") as nowhere, open(os.dup(2), "wb") as stderr:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)


def _start(cpus: int, stack: ExitStack) -> None:
    """A Ray that talks to nobody else.

    Left alone, Ray listens on the machine's outer address. And even with the dashboard and the usage statistics off,
    it starts their server, which asks the clouds' metadata services where it runs. No option stops that.
    """
    stack.enter_context(patch.dict(os.environ, {ray_constants.ENABLE_RAY_CLUSTERS_ENV_VAR: "0"}))
    stack.enter_context(patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False))
    parent = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    parent = parent if len(os.fsencode(parent)) <= _LONGEST_FOLDER else "/tmp"
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="ge-", dir=parent, ignore_cleanup_errors=True))
    stack.callback(ray.shutdown)
    with patch.object(node.Node, "start_api_server"):
        ray.init("local", num_cpus=cpus, num_gpus=0, include_dashboard=False, _temp_dir=folder, **_QUIET)


def _join(address: str, stack: ExitStack) -> None:
    if address != "auto":
        _check_reachable(address)
    stack.callback(ray.shutdown)
    ray.init(address, **_QUIET)


def _check_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    try:
        parts = urlsplit(f"//{address}")
        if "/" in address or not parts.hostname or not parts.port:
            raise ValueError
    except ValueError:
        raise GeError(
            f"the address '{address}' must be HOST:PORT of the head node, as `ray start --head` prints it, or auto"
        ) from None
    try:
        socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except OSError as error:
        raise GeError(f"no Ray cluster answers at '{address}': {error.strerror or error}") from None


def room_for_workers(threads: int) -> int:
    """How many workers of so many threads the cluster's machines hold now."""
    sizes = [int(each["Resources"].get("CPU", 0)) for each in ray.nodes() if each["Alive"]]
    if 0 < max(sizes) < threads:
        raise GeError(f"each worker is to have {threads} threads, but no machine has more than {max(sizes)} CPUs")
    return sum(size // threads for size in sizes)


def run_pieces(job: Job, workers: int) -> Iterator[tuple[int, int]]:
    """Yields each piece's number and how many of its rows were skipped, as its part is written.

    Ray replaces a worker that dies, but may give up when a whole machine is lost. Then the rest goes to new workers.
    """
    left, failures = dict.fromkeys(range(len(job.pieces))), Counter[int]()
    while left:
        try:
            for number, skipped in _run_round(job, list(left), min(workers, len(left))):
                if number in left:
                    del left[number]
                    yield number, skipped
        except ray.exceptions.RayError as error:
            first = next(iter(left), None)
            if first is None:
                return
            failures[first] += 1
            if failures[first] == _ROUNDS:
                piece, said = job.pieces[first], str(error).strip().rpartition("\n")[2].strip()
                raise GeError(
                    f"workers cannot start, or keep dying, at rows {piece.start} to {piece.stop - 1} of "
                    f"'{piece.file.path}'. Each needs graph-engine, and memory for a batch. Ray says: {said}"
                ) from error


def _run_round(job: Job, pieces: Sequence[int], workers: int) -> Iterator[tuple[int, int]]:
    numbers = ray.data.from_items([{"piece": number} for number in pieces], override_num_blocks=len(pieces))
    numbers.context.enable_progress_bars = numbers.context.print_on_execution_start = False
    reports = numbers.map_batches(
        Worker,
        batch_size=1,
        compute=ray.data.ActorPoolStrategy(size=workers, max_tasks_in_flight_per_actor=2),
        fn_constructor_args=[job],
        num_cpus=job.threads,
        max_restarts=_RESTARTS,
        max_task_retries=_RETRIES,
    )
    for batch in reports.iter_batches(batch_size=None, prefetch_batches=0):
        for number, skipped, fault in zip(batch["piece"], batch["skipped"], batch["fault"]):
            if fault:
                raise GeError(fault)
            yield int(number), int(skipped)
