"""Graphs that are written out: to look at, or as an .air."""

from __future__ import annotations

import itertools
import os
from collections.abc import Sequence
from pathlib import Path

from torch import fx

from gecore.errors import GeError
from gecore.frontends.air import writer as air_writer
from gecore.frontends.built.lifting import to_built
from gecore.frontends.source import TypedGraph
from gecore.frontends.torch.segments import SegmentSource
from gecore.runtime.files import replace_atomically

_dump_serials = itertools.count(1)


def write_air(typed: TypedGraph, path: Path) -> None:
    _make_folder(path.parent)
    air_writer.write_file(to_built(typed.graph, typed.stream_labels), path)


def dump(folder: Path, kind: str, module: fx.GraphModule, segments: Sequence[SegmentSource]) -> None:
    """PyTorch's graph as Python, or each segment as the text of GE's protobuf, without its weights."""
    if kind == "py":
        texts = [module.print_readable(print_output=False)]
    else:
        graphs = (to_built(typed.graph, typed.stream_labels) for typed in (s.typed({}, {}, None) for s in segments))
        texts = [str(air_writer.to_message(graph, weights=False)) for graph in graphs]
    _make_folder(folder)
    for text in texts:
        with replace_atomically(folder / f"dynamo_graph_{os.getpid()}_{next(_dump_serials)}.{kind}") as file:
            file.write(text.encode())


def _make_folder(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise GeError(f"cannot make the folder '{folder}': {error.strerror}") from None
