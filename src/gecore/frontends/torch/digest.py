"""A hash of a translated graph. It covers users' converters too, which one of PyTorch's graph would not."""

from __future__ import annotations

import hashlib

import numpy as np

from gecore.frontends.source import TypedGraph
from gecore.ir.text import show


def digest_of(typed: TypedGraph) -> str:
    hashed = hashlib.sha256(repr((typed.state, typed.stream_labels)).encode())
    hashed.update(show(typed.graph, max_elements=1).encode())  # a NumPy number is shown as an array of one
    graphs = [typed.graph]
    for graph in graphs:
        for node in graph:
            graphs += node.subgraphs
            for array in node.attrs.values():
                if isinstance(array, np.ndarray):
                    is_dims = array.dtype == object
                    hashed.update(repr(array.tolist()).encode() if is_dims else array.ravel().view(np.uint8).data)
    return hashed.hexdigest()
