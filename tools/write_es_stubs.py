"""Writes src/ge/es/all.pyi, the types of the operator functions. Run it after changing an operator's declaration."""

import json
from inspect import Parameter
from pathlib import Path

from ge.es._functions import OperatorFunction
from gecore.frontends.built.prototypes import callable_prototypes

STUBS = Path(__file__).parents[1] / "src/ge/es/all.pyi"
_HEAD = """\
# Written by tools/write_es_stubs.py from the operators' declarations. Do not edit.
# ruff: noqa: E501
# fmt: off
from collections.abc import Sequence

from ge.es.graph_builder import GraphBuilder as GraphBuilder
from ge.es.tensor_holder import TensorHolder as TensorHolder
from ge.es.tensor_like import TensorLike
from ge.graph import DataType as DataType
from ge.graph import Format as Format
from ge.graph import Graph as Graph
from ge.graph import Tensor as Tensor
from gecore.ir.dtypes import Array

"""


def _parameter(parameter: Parameter) -> str:
    text, default = f"{parameter.name}: {parameter.annotation}", parameter.default
    if default is Parameter.empty:
        return text
    return f"{text} = {json.dumps(default) if isinstance(default, str) else default}"


def stubs() -> str:
    lines = []
    for function in map(OperatorFunction, callable_prototypes()):
        if function.result_class:
            lines.append(f"class {function.result_class.__name__}:")
            lines += [f"    {name}: {annotation}" for name, annotation in function.fields.items()]
        parameters = function.signature.parameters.values()
        positional = [_parameter(each) for each in parameters if each.kind is not each.KEYWORD_ONLY]
        keywords = [_parameter(each) for each in parameters if each.kind is each.KEYWORD_ONLY]
        listed = ", ".join([*positional, *["*"] * bool(keywords), *keywords])
        lines.append(f"def {function.prototype.type}({listed}) -> {function.signature.return_annotation}: ...")
    return _HEAD + "".join(f"{line}\n" for line in lines)


if __name__ == "__main__":
    STUBS.write_text(stubs())
