"""The Hcom operators among real processes on the loopback interface, against NumPy."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ge
from ge.es import all as ops
from scale_out.ranks import RANKS, TYPES, WORLD, model_of, operand

ROOT = Path(__file__).parents[2]


def launch(*arguments):
    environment = {name: value for name, value in os.environ.items() if name not in ("RANK", "MASTER_ADDR")}
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    result = subprocess.run([sys.executable, *arguments], env=environment, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result.stdout


def test_three_ranks(tmp_path):
    """One test, since starting the processes is most of its cost."""
    launch(Path(__file__).with_name("ranks.py"), tmp_path)
    everyone = [pickle.loads((tmp_path / f"{rank}.pickle").read_bytes()) for rank in range(RANKS)]
    for rank, seen in enumerate(everyone):
        for name, dtype in TYPES.items():
            for rows in (6, 0):
                check_all_kinds(seen[name, rows], rank, np.stack([operand(r, (rows, 2), dtype) for r in range(RANKS)]))
        assert seen["operators"] == [
            f"Hcom{x}" for x in ("AllGather", "AllReduce", "AllToAll", "Broadcast", "ReduceScatter")
        ]
        np.testing.assert_array_equal(seen["large"][0], sum(operand(r, 100_001) for r in range(RANKS)))
        assert "start it with torchrun" in seen["no group"]
        assert (
            "rank 0 runs an all-reduce (sum) of float32[2], but rank 2 an all-reduce (sum) of float32[3]"
            in seen["shapes differ"]
        )
        assert "rank_size is 2, but the group 'hccl_world_group' has 3 ranks" in seen["rank_size"]
        assert "root_rank is 3" in seen["root"]
        assert "do not divide among the 3 ranks" in seen["uneven"]
        assert seen["after errors"] == [6]
    first, second, third = everyone
    np.testing.assert_array_equal(second["sent"][0], operand(0, (5, 2)) + 1)
    assert first["ends"] == third["ends"] == [4]
    assert "this process is in no group 'ends'" in second["ends"]
    for message in (first["silent"], first["ended"], second["ended"]):
        assert message.startswith("node 'HcomAllReduce")
        assert "has lost a peer" in message


def check_all_kinds(results, rank, xs):
    wide, part = xs.astype(np.float32) if xs.dtype.name == "bfloat16" else xs, xs.shape[1] // RANKS
    with np.errstate(invalid="ignore"):
        reduced = [f(wide, axis=0).astype(xs.dtype) for f in (np.sum, np.max, np.min, np.prod)]
    own = slice(rank * part, (rank + 1) * part)
    moved = [np.concatenate(xs), reduced[0][own], np.concatenate(xs[:, own]), xs[2], np.int32(xs.shape[1:])]
    for result, expected in zip(results, [*reduced, *moved], strict=True):
        np.testing.assert_array_equal(result, expected, strict=True)


def test_the_tensor_parallel_example_equals_one_process():
    flags = "--nproc-per-node=2", "--local-addr=127.0.0.1", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"
    said = launch("-m", "torch.distributed.run", *flags, ROOT / "examples" / "tensor_parallel.py")
    assert said.count("on 2 processes: within") == 2
    share, _, whole, _ = said.split()[-4:]
    assert int(share) < 0.51 * int(whole)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: ops.HcomAllReduce(x, reduction="mean", group=WORLD), "must be one of sum, max, min, prod"),
        (lambda x: ops.HcomAllReduce(ops.Less(x, x), reduction="sum", group=WORLD), "cannot reduce bool"),
        (lambda x: ops.HcomAllGather(x, rank_size=0, group=WORLD), "rank_size must be from 1"),
        (lambda x: ops.HcomReduceScatter(x, reduction="sum", rank_size=0, group=WORLD), "rank_size must be from 1"),
        (lambda x: ops.HcomReduceScatter(x, reduction="sum", rank_size=2, group=WORLD), "divide among 2 ranks"),
    ],
)
def test_refusals(function, message):
    with pytest.raises(ge.GeError, match=message):
        model_of(lambda x: [function(x)], [3])
