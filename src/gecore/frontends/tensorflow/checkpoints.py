"""The values of a SavedModel's variables. Its own restoring operators say which entry of the checkpoint each is."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.frontends.tensorflow.nodes import Node, Ref
from gecore.frontends.tensorflow.scope import Stored
from gecore.ir.dtypes import Array, DType


def import_tensorflow(purpose: str) -> Any:
    """The module, or an error that says how to get it."""
    try:
        return importlib.import_module("tensorflow")
    except ImportError as error:
        raise GeError(
            f"{purpose} needs TensorFlow, which cannot be imported ({error}). Install graph-engine with its extra, "
            "as in `pip install '.[tensorflow]'`. A frozen .pb needs none"
        ) from None


def stored_variables(nodes: Mapping[str, Node], folder: Path) -> Stored:
    """The variables of the SavedModel in a folder."""
    prefix = folder / "variables" / "variables"

    @functools.cache
    def reader() -> Any:
        if not prefix.with_suffix(".index").is_file():
            raise GeError(
                f"the model has variables, but '{prefix}.index' is missing: copy the SavedModel's whole folder"
            )
        return import_tensorflow("reading the variables of a SavedModel").train.load_checkpoint(str(prefix))

    @functools.cache
    def read(key: str, part: str) -> Array:
        try:
            array = np.asarray(reader().get_tensor(key))
            if part:  # of a partitioned variable: the whole shape, and then "start,length" or "-" for each axis
                spans = [span.split(",") for span in part.split()[-1].split(":")]
                array = array[tuple(slice(int(s[0]), int(s[0]) + int(s[1])) if s[1:] else slice(None) for s in spans)]
        except GeError:
            raise
        except Exception as error:  # TensorFlow raises many kinds
            raise GeError(f"cannot read '{key}' from the checkpoint '{prefix}': {error}") from None
        DType.of(array.dtype)
        return array

    entries = _restored(nodes, {})
    return {name: functools.partial(read, key, part) for name, key, part in entries}


def _restored(nodes: Mapping[str, Node], outer: Mapping[str, str]) -> Iterator[tuple[str, str, str]]:
    """Each variable that these nodes restore, with its key and its part. `outer` has the callers' names of handles."""

    def origin(ref: Ref) -> Ref:
        for _ in nodes:
            if ref.node not in nodes or nodes[ref.node].op != "Identity" or not nodes[ref.node].inputs:
                break
            ref = nodes[ref.node].inputs[0]
        return ref

    def text(ref: Ref, place: int) -> str:
        value = nodes[ref.node].attrs.get("value") if ref.node in nodes else None
        listed = value.tensor.string_val if value is not None and hasattr(value, "tensor") else ()
        return str(listed[min(place, len(listed) - 1)].decode(errors="replace")) if listed else ""

    for node in nodes.values():
        if node.op in ("Assign", "AssignVariableOp") and len(node.inputs) == 2:
            handle, value = map(origin, node.inputs)
            source = nodes.get(value.node)
            if source is not None and source.op == "RestoreV2" and len(source.inputs) == 3:
                key, part = (text(ref, value.port) for ref in source.inputs[1:])
                yield outer.get(handle.node, handle.node), key, part
        elif node.op in ("PartitionedCall", "StatefulPartitionedCall") and node.writes:
            body = node.attrs["f"]
            handles = {
                parameter.node: outer.get(origin(ref).node, origin(ref).node)
                for parameter, ref in zip(body.parameters, node.inputs)
            }
            yield from _restored({each.name: each for each in body.nodes}, handles)
