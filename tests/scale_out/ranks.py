"""ranks.py FOLDER: three processes run the Hcom operators, and each leaves what it saw in FOLDER/RANK.pickle."""

import multiprocessing
import os
import pickle
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import torch.distributed as dist

import ge
from ge import distributed
from ge.distributed import WORLD
from ge.es import GraphBuilder
from ge.es import all as ops
from ge.graph import DataType

RANKS = 3
TYPES = {
    "DT_FLOAT": np.float32,
    "DT_BF16": ml_dtypes.bfloat16,
    "DT_INT16": np.int16,
    "DT_UINT64": np.uint64,
}


def operand(rank, shape, dtype=np.float32):
    x = np.random.default_rng(rank).uniform(0, 50, shape).astype(dtype)
    if rank == 1 and x.size and dtype is np.float32:
        x.flat[-1] = np.nan
    return x


def model_of(function, shape, data_type="DT_FLOAT"):
    builder = GraphBuilder("exchange")
    x = builder.create_input(0, name="x", data_type=DataType[data_type], shape=list(shape))
    return ge.compile(builder.build_and_reset(function(x)), cache=False)


def all_kinds(x):
    return [
        *(ops.HcomAllReduce(x, reduction=kind, group=WORLD) for kind in ("sum", "max", "min", "prod")),
        ops.HcomAllGather(x, rank_size=RANKS, group=WORLD),
        ops.HcomReduceScatter(x, reduction="sum", rank_size=RANKS, group=WORLD),
        ops.HcomAllToAll(x, group=WORLD),
        *ops.HcomBroadcast([x, ops.Shape(x)], 2, root_rank=2, group=WORLD),
    ]


def summing(group):
    return model_of(lambda x: [ops.HcomAllReduce(x, reduction="sum", group=group)], [-1])


def passing_on(rank):
    """Rank 0 sends to rank 1, which does not know the length."""
    builder = GraphBuilder("pipe")
    if rank == 1:
        y = ops.HcomReceive(builder, group=WORLD, sr_tag=7, src_rank=0, shape=[-1, 2], dtype=DataType.DT_FLOAT)
        return ge.compile(builder.build_and_reset([y + 1])).run([])
    x = builder.create_input(0, name="x", shape=[-1, 2])
    ops.HcomSend(x, group=WORLD, sr_tag=7, dest_rank=1)
    graph = builder.build_and_reset([x])
    graph.set_targets([node for node in graph.get_all_nodes() if node.type == "HcomSend"])
    return ge.compile(graph).run([operand(0, (5, 2))])


def outcome(run, *arguments):
    try:
        return run(*arguments)
    except ge.GeError as error:
        return str(error)


def main(rank, folder):
    seen, one = {}, np.float32([rank + 1])
    total = summing(WORLD)
    seen["no group"] = outcome(total.run, [one])
    dist.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=RANKS)

    for name, dtype in TYPES.items():
        model = model_of(all_kinds, [-1, 2], name)
        for rows in (6, 0):
            seen[name, rows] = model.run([operand(rank, (rows, 2), dtype)])
    seen["operators"] = model.summary.host_operators
    total.save(folder / f"{rank}.om")
    seen["large"] = ge.load(folder / f"{rank}.om").run([operand(rank, 100_001)])
    seen["sent"] = passing_on(rank) if rank < 2 else None

    seen["shapes differ"] = outcome(total.run, [np.zeros(2 + (rank == 2), np.float32)])
    seen["rank_size"] = outcome(model_of(lambda x: [ops.HcomAllGather(x, rank_size=2, group=WORLD)], [1]).run, [one])
    seen["root"] = outcome(model_of(lambda x: ops.HcomBroadcast([x], 1, root_rank=3, group=WORLD), [1]).run, [one])
    seen["uneven"] = outcome(model_of(lambda x: [ops.HcomAllToAll(x, group=WORLD)], [1]).run, [one])
    distributed.create_group("ends", [0, 2])
    seen["ends"] = outcome(summing("ends").run, [one])

    hasty = summing("hasty")
    seen["after errors"] = total.run([one])  # which also lets all arrive before the timeout is shortened
    distributed.init(timeout=5)
    distributed.create_group("hasty", [0, 1])
    if rank == 0:
        seen["silent"] = outcome(hasty.run, [one])
    total.run([one])
    if rank != 2:
        seen["ended"] = outcome(total.run, [one])
    (folder / f"{rank}.pickle").write_bytes(pickle.dumps(seen))
    os._exit(0)  # without a word to the others


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")  # so that torch is imported only once
    processes = [context.Process(target=main, args=(rank, Path(sys.argv[1]))) for rank in range(RANKS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
