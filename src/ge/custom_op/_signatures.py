"""From a user's function to an operator's ports and attributes, and from what `infer` gives to types."""

from __future__ import annotations

import inspect
import keyword
import re
from collections.abc import Callable, Mapping, Sequence
from inspect import Parameter, Signature
from typing import Any

import numpy as np

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.ge_enums import DataType, numpy_type
from gecore.ir.graph import Value
from gecore.ir.symbolic import Expr
from gecore.ops.host import ResultType

# The words of an annotation that say each kind of attribute. NumPy's annotation of an array mentions a dtype too.
_KINDS = {
    "Array": "ndarray|NDArray|Array",
    "DType": "DType|DataType|dtype|DTypeLike",
    **{kind: kind for kind in ("bool", "float", "int", "str")},
}


def declared_signature(function: Callable[..., Any], name: str, skipped: int = 0) -> Signature:
    """As the engine's own operators have it. The first `skipped` parameters are no inputs."""
    if not isinstance(name, str) or not name.isidentifier() or keyword.iskeyword(name):
        raise ValueError(f"an operator's name must be an identifier, not {name!r}: give one as name=")
    parameters = []
    for each in list(inspect.signature(function).parameters.values())[skipped:]:
        if each.kind is Parameter.VAR_KEYWORD:
            raise TypeError(f"{name} cannot take **{each.name}: name each attribute")
        if each.kind is Parameter.KEYWORD_ONLY:
            parameters.append(_attribute(each, name))
        elif each.default is not Parameter.empty and each.default is not None:
            raise TypeError(f"'{each.name}' of {name} is an input: to make it an attribute, put it after a *")
        else:
            port = "Sequence[Value]" if each.kind is Parameter.VAR_POSITIONAL else "Value"
            annotation = port + " | None" * (each.default is None)
            parameters.append(Parameter(each.name, Parameter.POSITIONAL_OR_KEYWORD, annotation=annotation))
    return Signature(parameters)


def _attribute(given: Parameter, owner: str) -> Parameter:
    default, has_default = given.default, given.default is not None and given.default is not Parameter.empty
    text = str(given.annotation) if given.annotation is not Parameter.empty else _annotation_of(default)
    kind = next((kind for kind, words in _KINDS.items() if re.search(rf"\b({words})\b", text)), None)
    if kind is None:
        raise TypeError(
            f"the attribute '{given.name}' of {owner} needs an annotation or a default that shows its kind: bool, int, "
            "float, str, np.dtype, np.ndarray, or a list of one of the first four"
        )
    depth = 0 if kind == "Array" else len(re.findall(r"\b(?:Sequence|[lL]ist|[tT]uple)\[", text))
    if kind == "DType" and has_default and not depth:
        default = as_dtype(default)
    return given.replace(default=default, annotation="Sequence[" * depth + kind + "]" * depth)


def _annotation_of(default: object) -> str:
    if isinstance(default, list | tuple):
        return f"list[{' '.join(map(_annotation_of, default))}]" if default else ""
    if isinstance(default, np.dtype) or (isinstance(default, type) and issubclass(default, np.generic)):
        return "DType"
    return type(default.item() if isinstance(default, np.generic) else default).__name__


def spread(signature: Signature, arguments: Sequence[Any]) -> list[Any]:
    """The arguments for the user's function, which takes a repeated input as *args."""
    is_repeated = ["Sequence" in each.annotation for each in signature.parameters.values()]
    return [item for x, repeated in zip(arguments, is_repeated) for item in (x if repeated else [x])]


def as_dtype(given: Any) -> DType:
    """From ours, GE's or NumPy's."""
    if isinstance(given, DType):
        return given
    return DType.of(numpy_type(DataType(given)) if isinstance(given, int) else given)


def call_with_known(function: Callable[..., Any], inputs: Sequence[Any], attrs: Mapping[str, Any]) -> Any:
    """Passes only the attributes that the function names."""
    parameters = inspect.signature(function).parameters
    takes_all = any(each.kind is Parameter.VAR_KEYWORD for each in parameters.values())
    return function(*inputs, **{name: value for name, value in attrs.items() if takes_all or name in parameters})


def result_types(inferred: Any, count: int) -> list[ResultType]:
    """For each output: an input that it is like, or a pair of a type and a shape."""
    is_pair = (
        isinstance(inferred, tuple | list) and len(inferred) == 2 and not isinstance(inferred[0], Value | tuple | list)
    )
    items = [inferred] if is_pair or not isinstance(inferred, tuple | list) else inferred
    if len(items) != count:
        raise GeError(f"infer gives {len(items)} types for {count} outputs")
    return [(each.dtype, each.shape) if isinstance(each, Value) else _result_type(each) for each in items]


def _result_type(given: Any) -> ResultType:
    match given:
        case [dtype, [*shape]] if dtype is not None:
            sizes = [int(size) if isinstance(size, np.integer) else size for size in shape]
            if all(size is None or isinstance(size, int | Expr | str) for size in sizes):
                return as_dtype(dtype), [None if size == -1 else size for size in sizes]
    raise GeError(f"infer must give an input, or a pair such as (x.dtype, (x.shape[0], 4)), not {given!r}")
