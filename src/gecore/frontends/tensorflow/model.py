"""A model, and which of its tensors are its inputs and outputs."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from gecore import limits
from gecore.errors import GeError, nearest
from gecore.frontends.onnx.inputs import DeclaredShape
from gecore.frontends.tensorflow.items import Unsupported
from gecore.frontends.tensorflow.library import Library
from gecore.frontends.tensorflow.nodes import Node, Ref
from gecore.frontends.tensorflow.schema import AttrValue
from gecore.frontends.tensorflow.scope import Stored
from gecore.frontends.tensorflow.structure import SWITCHES, Structure
from gecore.frontends.tensorflow.tensors import shape_of
from gecore.ir.dtypes import DType

# Operators that are run for their effect, and whose results are no prediction.
_LEFTOVERS = re.compile(
    r"NoOp|Assert|Print(V2)?|ControlTrigger|.*Summary.*|Save(V2|Slices)?|Restore(V2|Slice)?|MergeV2Checkpoints|"
    r"Sharded(Filename|Filespec)|.*Assign.*|(Resource)?(Sparse)?Apply.*|(Var)?Is(Variable)?Initialized(Op)?|"
    r"InitializeTable.*|LookupTable(Import|Insert).*|Queue.*|MakeIterator|TensorArrayClose.*"
)
# The attributes that may hold the type of a node's output, most telling first.
_TYPE_ATTRIBUTES = (
    "dtype", "DstT", "out_type", "output_type", "output_types", "component_types", "Tout", "Tparams", "T"
)  # fmt: skip
# Before this version of the format, a Placeholder's empty shape meant an unknown one.
_SCALAR_PLACEHOLDERS_SINCE = 22


@dataclass
class Model:
    """A GraphDef with what comes beside it. A signature gives the inputs and outputs, and names of their own."""

    proto: Any
    name: str = "graph"
    inputs: dict[str, Ref] = field(default_factory=dict)
    outputs: dict[str, Ref] | None = None
    effects: Sequence[Ref] = ()  # nodes whose writes must happen, whether or not an output comes after them
    variables: Stored = field(default_factory=dict)

    @cached_property
    def library(self) -> Library:
        return Library(self.proto)

    @property
    def nodes(self) -> dict[str, Node]:
        return self.library.nodes

    def find(self, name: str, option: str, is_output: bool = False) -> Ref:
        """The tensor that a user means by a name of the signature, by "node" or by "node:port"."""
        signature = (self.outputs or {}) if is_output else self.inputs
        for spelling in (name, name.removesuffix(":0")):
            if spelling in signature:
                return signature[spelling]
        if (ref := Ref.parse(name)).node not in self.nodes:
            hint = nearest(ref.node, [*signature, *self.nodes])
            raise GeError(f"{option} names '{name}', which is no tensor of the model{hint}")
        return ref

    def name_of(self, ref: Ref) -> str:
        """The name of an input."""
        return next((name for name, each in self.inputs.items() if each == ref), str(ref))

    def placeholders(self) -> list[Ref]:
        """The tensors that could be fed as they are: the signature's, and then each Placeholder of numbers."""
        nodes = (node for node in self.nodes.values() if node.op == "Placeholder")
        refs = dict.fromkeys([*self.inputs.values(), *(Ref(node.name) for node in nodes)])
        return [ref for ref in refs if ref.node in self.nodes and self.dtype_at(ref) is not None]

    def dtype_at(self, ref: Ref) -> DType | None:
        """The type of a tensor that is fed, as far as its node tells. None if it is not one of numbers."""
        node = self.nodes[ref.node]
        if node.op in ("ResizeBilinear", "ResizeBicubic", "ResizeArea"):
            return DType.F32
        if node.op in ("DecodeJpeg", "DecodeGif", "DecodeBmp"):
            return DType.U8
        try:
            found = next((node.attribute(name) for name in _TYPE_ATTRIBUTES if name in node.attrs), None)
        except Unsupported:
            return None
        found = found[ref.port] if isinstance(found, tuple) and ref.port < len(found) else found
        return found if isinstance(found, DType) else None

    def shape_at(self, ref: Ref, is_given: bool = False) -> DeclaredShape | None:
        """The declared shape of a tensor that is fed. A bool of unknown rank is taken for a switch."""
        node = self.nodes[ref.node]
        try:
            shape = node.attribute("shape") if node.op.startswith("Placeholder") else None
        except Unsupported:
            raise GeError(f"node '{node.name}' ({node.op}): the attribute 'shape' holds no shape") from None
        if (
            isinstance(shape, tuple)
            and not shape
            and is_given
            and self.proto.versions.producer < _SCALAR_PLACEHOLDERS_SINCE
        ):
            return None
        if shape is None and "_output_shapes" in node.attrs:
            shape = dict(enumerate(map(shape_of, node.attrs["_output_shapes"].list.shape))).get(ref.port)
        if not isinstance(shape, tuple) or not all(isinstance(size, int) for size in shape):
            return () if self.dtype_at(ref) is DType.BOOL and not is_given else None
        return tuple(None if size < 0 else size for size in shape)

    @cached_property
    def default_outputs(self) -> dict[str, Ref]:
        """The signature's, or else the tensors that nothing reads, but for leftovers of training and control flow."""
        if self.outputs is not None:
            return self.outputs
        nodes = self.nodes.values()
        structure, fed = Structure(self.nodes, self.nodes), self._fed_nodes()
        candidates = [
            node
            for node in nodes
            if (node.name in fed or not fed)
            and not (_LEFTOVERS.fullmatch(node.op) or node.op.startswith("Placeholder") or node.op in SWITCHES)
        ]
        # `cond` and `while_loop` make some nodes whether or not anything reads them.
        predicates = {node.inputs[1] for node in nodes if node.op == "Switch"}
        read = {ref.node for node in nodes for ref in (*node.inputs, *node.controls)}
        left = {node.name.rpartition("/")[0] for node in nodes if node.op == "Exit" and node.name in read}
        candidates = [
            node
            for node in candidates
            if not structure.guards(Ref(node.name))
            and not (node.name.rpartition("/")[2] == "pred_id" and predicates.issuperset(node.inputs))
            and not (node.op == "Exit" and node.name.rpartition("/")[0] in left)
        ]
        # The only prediction may also go into a histogram. What goes into a check or a scalar's summary is none.
        users = (node for node in nodes if node.op in ("Assert", "ScalarSummary") or not _LEFTOVERS.fullmatch(node.op))
        used = {ref.node for node in users for ref in node.inputs}
        ends = [node for node in candidates if node.name not in read]
        if not ends and len(others := [node for node in candidates if node.name not in used]) == 1:
            ends = others
        if not ends:
            raise GeError("it is not clear what the model's outputs are: name them with `outputs=` or --out_nodes")
        return {str(ref): ref for node in ends for ref in _outputs_of(node)}

    def _fed_nodes(self) -> set[str]:
        """Those whose results depend on an input."""
        readers: dict[str, list[str]] = {}
        for node in self.nodes.values():
            for ref in node.inputs:
                readers.setdefault(ref.node, []).append(node.name)
        pending = [name for name in readers if name in self.nodes and self.nodes[name].op.startswith("Placeholder")]
        pending, fed = [name for name in pending if self.dtype_at(Ref(name)) is not None], set[str]()
        while pending:
            if (name := pending.pop()) not in fed:
                fed.add(name)
                pending += readers.get(name, ())
        return fed


def _outputs_of(node: Node) -> list[Ref]:
    """Those that a user would expect. Of a batch norm and the like, that is only the first."""
    count = 2 if node.op in ("TopKV2", "Unique") else 4 if node.op == "CombinedNonMaxSuppression" else 1
    for name in ("num", "num_split", "num_partitions"):
        count = node.attribute(name, count)
    listed = node.attrs.get("T" if node.op in ("IdentityN", "While", "StatelessWhile") else "Tout")
    if isinstance(listed, AttrValue) and listed.list.type:
        count = len(listed.list.type)
    if not isinstance(count, int) or count < 1:
        raise GeError(f"node '{node.name}' ({node.op}) has no sound number of outputs")
    limits.check_nodes(count)
    return [Ref(node.name, port) for port in range(count)]
