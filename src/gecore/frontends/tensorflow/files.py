"""Reading a GraphDef or a SavedModel, binary or text, from bytes, a file or a folder."""

from __future__ import annotations

import hashlib
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from google.protobuf import text_format
from google.protobuf.message import DecodeError

from gecore.errors import GeError, nearest
from gecore.frontends.tensorflow.checkpoints import stored_variables
from gecore.frontends.tensorflow.model import Model
from gecore.frontends.tensorflow.nodes import Ref
from gecore.frontends.tensorflow.schema import GraphDef, SavedModel
from gecore.frontends.tensorflow.signs import GRAPH_START, HEAD_BYTES, SAVED_MODEL_START, TEXT_START, as_text, file_at
from gecore.frontends.tensorflow.source import TensorFlowSource

_DEFAULT_SIGNATURE = "serving_default"


def read_graph(given: str | bytes, signature: str | None = None) -> TensorFlowSource | None:
    """The model at a path or in bytes, or None if the content is not TensorFlow's."""
    if isinstance(given, bytes):
        return _read(given, "the data", None, signature)
    path = Path(file_at(given))
    try:
        data = path.read_bytes()
    except OSError as error:
        raise GeError(f"cannot read '{path}': {error.strerror}") from None
    if (source := _read(data, f"'{path}'", path, signature)) is None and os.path.isdir(given):
        raise GeError(f"'{path}' is not a SavedModel: it is {'damaged' if data else 'empty'}")
    return source


def _parse(data: bytes, label: str) -> Any:
    """A GraphDef, a SavedModel, or None for what is neither."""
    if found := TEXT_START.match(as_text(data[:HEAD_BYTES])):
        try:
            return text_format.Parse(
                as_text(data), (GraphDef if found["graph"] else SavedModel)(), allow_unknown_field=True
            )
        except (text_format.ParseError, ValueError, RecursionError) as error:
            where = f"line {line}: " if isinstance(error, text_format.ParseError) and (line := error.GetLine()) else ""
            problem = re.sub(r"^\d+:\d+ : ('.*': )?", "", str(error), flags=re.DOTALL)[:200]
            raise GeError(
                f"{label} starts like a TensorFlow graph in text form, but is damaged: {where}{problem}"
            ) from None
    with suppress(DecodeError):
        if data.startswith(b"\x08"):
            message = SavedModel.FromString(data)
            graphs = [meta.graph_def for meta in message.meta_graphs]
        else:
            graphs = [message := GraphDef.FromString(data)]
        if any(node.op for graph in graphs for node in graph.node):
            return message
    if GRAPH_START.match(data) or SAVED_MODEL_START.match(data):
        raise GeError(f"{label} starts like a TensorFlow graph, but is cut short or damaged ({len(data)} bytes)")
    return None


def _read(data: bytes, label: str, path: Path | None, signature: str | None) -> TensorFlowSource | None:
    if (message := _parse(data, label)) is None:
        return None
    name = "graph" if path is None else path.stem
    if isinstance(message, GraphDef):
        if not message.node:
            raise GeError(f"{label} is a TensorFlow graph without nodes")
        if signature is not None:
            raise GeError(f"{label} is a plain graph, which has no signatures: choose its tensors with `outputs=`")
        return TensorFlowSource(Model(message, name), lambda: hashlib.sha256(data).hexdigest(), is_whole=True)
    model = _saved_model(message, signature, label)
    if path is not None:
        model.name = path.absolute().parent.name or name
        model.variables = stored_variables(model.nodes, path.absolute().parent)
    return TensorFlowSource(model, lambda: _digest(data, signature, path))


def _saved_model(saved: Any, signature: str | None, label: str) -> Model:
    """The graph that is tagged for serving on a CPU, under one of its signatures."""
    if not saved.meta_graphs:
        raise GeError(f"{label} holds no graph")
    meta = min(saved.meta_graphs, key=lambda meta: ("serve" not in (tags := meta.meta_info_def.tags), len(tags)))
    names = sorted(name for name in meta.signature_def if not name.startswith("__"))
    listed = ", ".join(map(repr, names)) or "none"
    if signature is None and not names and not meta.graph_def.library.function:
        return Model(meta.graph_def)  # of TensorFlow 1, whose tensors can be named
    if signature is None and not names:
        raise GeError(
            f"{label} has no signature: save it with `signatures=`, or load it with tf.saved_model.load and compile "
            "one of its concrete functions"
        )
    if signature is None and _DEFAULT_SIGNATURE not in names and names[1:]:
        raise GeError(f"{label} has the signatures {listed}: choose one with `signature=` or --signature")
    if signature is not None and signature not in names:
        raise GeError(f"{label} has the signatures {listed}, and no '{signature}'{nearest(signature, names)}")
    chosen = meta.signature_def[signature or (_DEFAULT_SIGNATURE if names[1:] else names[0])]
    return Model(meta.graph_def, inputs=_tensors(chosen.inputs), outputs=_tensors(chosen.outputs))


def _tensors(infos: Any) -> dict[str, Ref]:
    """By name, with "output_10" after "output_9"."""
    if composite := [name for name, info in infos.items() if not info.name]:
        raise GeError(f"the signature's '{composite[0]}' is a sparse or ragged tensor, which is not supported")
    names = sorted(infos, key=lambda name: re.sub(r"[0-9]+", lambda number: number[0].zfill(10), name))
    return {name: Ref.parse(infos[name].name) for name in names}


def _digest(data: bytes, signature: str | None, path: Path | None) -> str | None:
    digest = hashlib.sha256(data)
    digest.update(repr(signature).encode())
    try:
        for each in sorted(path.parent.glob("variables/variables.*")) if path else ():
            with each.open("rb") as file:
                digest.update(os.fsencode(each.name) + hashlib.file_digest(file, "sha256").digest())
    except OSError:
        return None
    return digest.hexdigest()
