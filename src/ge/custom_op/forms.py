"""The three forms of a custom operator. Each decorates a function: inputs come before its *, attributes after."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ge.custom_op import ops
from ge.custom_op._signatures import call_with_known, declared_signature, result_types, spread
from gecore.errors import GeError, blaming_users_code
from gecore.frontends.built.prototypes import prototype_of
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Value, building
from gecore.ops import primitives as p
from gecore.ops.custom import HOST_PREFIX, CustomOperator, undeclare
from gecore.ops.declaration import OPERATORS
from gecore.ops.host import ResultType, call_host
from gecore.ops.primitives.kernel import Code

Function = Callable[..., Any]
Names = str | Sequence[str] | None
# Adds an operator's nodes, from its flat inputs, its attributes and the number of its outputs.
Expand = Callable[[list[Any], dict[str, Any], int], Sequence[Value]]


class CustomOp:
    """A declared operator. Call it as a function of `ge.es`, or with `Value`s inside another one's expansion."""

    def __init__(self, operator: CustomOperator) -> None:
        self._operator, self.__doc__ = operator, operator.__doc__

    @property
    def name(self) -> str:
        """The type of its nodes."""
        return self._operator.key

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if OPERATORS.get(self.name) is not self._operator:
            raise GeError(f"the custom operator {self.name} has been unregistered, or declared anew")
        given = [x for each in (*args, *kwargs.values()) for x in (each if isinstance(each, list | tuple) else [each])]
        if any(isinstance(x, Value) for x in given) or (not args and building.get(None) is not None):
            return ops._call(self._operator, args, kwargs)
        return self._for_builder(*args, **kwargs)

    @functools.cached_property
    def _for_builder(self) -> Function:
        from ge.es._functions import OperatorFunction

        prototype = prototype_of(self.name)
        assert prototype is not None
        return OperatorFunction(prototype).as_function()

    def unregister(self) -> None:
        """Models that have been compiled or loaded keep working."""
        if OPERATORS.get(self.name) is self._operator:
            undeclare(self.name)

    def __repr__(self) -> str:
        return f"<custom operator {self.name}>"


def expansion(
    function: Function | None = None,
    /,
    *,
    name: str | None = None,
    outputs: int | str = 1,
    onnx: Names = None,
    torch: Names = None,
    tensorflow: Names = None,
) -> Any:
    """An operator made of others, which fuses as they do. The function takes and gives `Value`s, and may run often.

    Args:
        name: the type of its nodes; by default the function's name.
        outputs: how many it has, or their names, as in "y mean".
        onnx, torch, tensorflow: what it is called there, as in "com.example::Swish". Without that, it stands for any
            operator of its own name that the front end does not know, whatever the domain.
    """

    def declare(function: Function) -> CustomOp:
        def expand(inputs: list[Any], attrs: dict[str, Any], count: int) -> Sequence[Value]:
            with blaming_users_code("its expansion"):
                results = function(*inputs, **attrs)
            values = results if isinstance(results, tuple | list) else [results]
            if len(values) != count or not all(isinstance(each, Value) for each in values):
                raise GeError(f"its expansion must return {count} Value{'s' * (count != 1)}, not {results!r}")
            return values

        return CustomOp(_declare(function, expand, name, outputs, (onnx, torch, tensorflow)))

    return declare if function is None else declare(function)


def kernel(
    function: Function | None = None,
    /,
    *,
    infer: Function | None = None,
    reference: Function | None = None,
    name: str | None = None,
    outputs: int | str = 1,
    onnx: Names = None,
    torch: Names = None,
    tensorflow: Names = None,
) -> Any:
    """An operator in the vector language, whose code goes into the model. The function takes a `KernelWriter` first.

    Args:
        infer: takes the inputs, with their `dtype` and `shape`, and any of the attributes. For each output it gives
            an input that the output is like, or a pair of a type and a shape. By default all are like the first input.
        reference: what the kernel computes, in NumPy. Only `ge verify` needs it.
        name, outputs, onnx, torch, tensorflow: as for `expansion`.
    """

    def declare(function: Function) -> CustomOp:
        def expand(inputs: list[Any], attrs: dict[str, Any], count: int) -> Sequence[Value]:
            types, absent = _inferred(infer, inputs, attrs, count), _absent(inputs)
            if any(size is None or isinstance(size, str) for _, shape in types for size in shape):
                raise GeError("a kernel's sizes must follow from those of its inputs: only a host operator decides any")

            def write(writer: object, *tensors: object) -> None:
                function(writer, *_with_gaps(tensors, absent), **attrs)

            def compute(*arrays: Array) -> Any:
                assert reference is not None
                with blaming_users_code("its reference"):
                    return call_with_known(reference, _with_gaps(arrays, absent), _for_numpy(attrs))

            code = Code(name or function.__name__, write, compute if reference else None)
            dtypes, shapes = zip(*types)
            return p.kernel(list(filter(None, inputs)), code=code, dtypes=dtypes, shapes=shapes)

        operator = _declare(function, expand, name, outputs, (onnx, torch, tensorflow), skipped=1)
        operator.keeps_types = True
        return CustomOp(operator)

    return declare if function is None else declare(function)


def host(
    function: Function | None = None,
    /,
    *,
    infer: Function | None = None,
    effects: bool = False,
    name: str | None = None,
    outputs: int | str = 1,
    onnx: Names = None,
    torch: Names = None,
    tensorflow: Names = None,
) -> Any:
    """An operator that calls this function, with NumPy arrays, each time that the model runs.

    Args:
        infer: as for `kernel`. A size may also be None, and is then whatever the function returns.
        effects: whether its calls must keep their order, as for a function that prints or counts.
        name, outputs, onnx, torch, tensorflow: as for `expansion`.
    """

    def declare(function: Function) -> CustomOp:
        def expand(inputs: list[Any], attrs: dict[str, Any], count: int) -> Sequence[Value]:
            # Arrays travel as operands, and the other attributes as JSON.
            arrays = {key: p.const(value=x) for key, x in attrs.items() if isinstance(x, np.ndarray)}
            plain = {key: str(x) if isinstance(x, DType) else x for key, x in attrs.items() if key not in arrays}
            return call_host(
                HOST_PREFIX + operator.key,
                [*arrays.values(), *filter(None, inputs)],
                _inferred(infer, inputs, attrs, count),
                options={"attrs": plain, "arrays": list(arrays), "absent": _absent(inputs)},
                effects=effects,
            )

        def run(*operands: Array, attrs: Mapping[str, Any], arrays: Sequence[str], absent: Sequence[int]) -> Any:
            types = {key: np.dtype(x) for key, x in attrs.items() if x and operator.kind_of(key) == "DType"}
            given = {key: _as_tuples(x) for key, x in attrs.items()} | types | dict(zip(arrays, operands))
            return function(*_with_gaps(operands[len(arrays) :], absent), **given)

        operator = _declare(function, expand, name, outputs, (onnx, torch, tensorflow))
        operator.run_in_python(run)
        return CustomOp(operator)

    return declare if function is None else declare(function)


def _declare(
    function: Function, expand: Expand, name: str | None, outputs: int | str, aliases: Sequence[Names], skipped: int = 0
) -> CustomOperator:
    if not callable(function):
        raise TypeError(f"this decorates a function, and takes its options by keyword: not {function!r}")
    name = name or getattr(function, "__name__", "")
    signature, names = declared_signature(function, name, skipped), _output_names(outputs)

    def body(*arguments: Any, **attrs: Any) -> Sequence[Value]:
        return expand(spread(signature, arguments), attrs, len(names))

    body.__dict__["__signature__"], body.__doc__ = signature, inspect.getdoc(function)
    listed = {key: each for key, each in zip(("onnx", "torch", "tf"), aliases) if each is not None}
    return CustomOperator(
        name, body, " ".join(names), {key: [x] if isinstance(x, str) else list(x) for key, x in listed.items()}
    )


def _output_names(outputs: int | str) -> list[str]:
    if isinstance(outputs, int) and 0 < outputs <= 1000:
        return ["y"] if outputs == 1 else [f"y{place}" for place in range(outputs)]
    names = outputs.replace(",", " ").split() if isinstance(outputs, str) else []
    if not names or len(set(names)) < len(names) or not all(map(str.isidentifier, names)):
        raise ValueError(f'outputs must be a number from 1 to 1000, or names as in "y mean", not {outputs!r}')
    return names


def _inferred(infer: Function | None, inputs: Sequence[Any], attrs: Mapping[str, Any], count: int) -> list[ResultType]:
    if infer is None:
        if not any(inputs):
            raise GeError("it has no input for its outputs to be like, so it needs infer=")
        return result_types([next(filter(None, inputs))] * count, count)
    with blaming_users_code("its infer"):
        return result_types(call_with_known(infer, inputs, attrs), count)


def _absent(inputs: Sequence[object]) -> list[int]:
    return [place for place, x in enumerate(inputs) if x is None]


def _with_gaps(present: Sequence[object], absent: Sequence[int]) -> list[object]:
    items = iter(present)
    return [None if place in absent else next(items) for place in range(len(present) + len(absent))]


def _as_tuples(value: object) -> object:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _for_numpy(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value.numpy if isinstance(value, DType) else value for key, value in attrs.items()}
