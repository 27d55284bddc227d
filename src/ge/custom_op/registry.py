"""The classes that implement operators in GE's way."""

from __future__ import annotations

import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

from ge._arguments import integer
from ge._registry import Descriptors
from ge.custom_op._signatures import result_types
from ge.custom_op.eager import EagerExecuteOp, execute
from gecore.errors import GeError, blaming_users_code, nearest
from gecore.frontends.built.prototypes import prototype_of
from gecore.ir.dtypes import Array
from gecore.ir.graph import Value
from gecore.ops.custom import UndeclaredOperator, is_built_in, undeclare
from gecore.ops.declaration import OPERATORS
from gecore.ops.host import ResultType

if TYPE_CHECKING:
    from ge.es import TensorHolder
    from ge.es.tensor_like import TensorLike

C = TypeVar("C", bound=type[EagerExecuteOp])


@dataclass(frozen=True)
class OpImplDescriptor:
    descriptor_key: str  # "module:class:op_type"
    op_type: str
    module_name: str
    class_name: str
    interfaces: list[str] = field(hash=False)
    cls: type[EagerExecuteOp]


class _Implementations(Descriptors[OpImplDescriptor]):
    """Each is an operator for as long as it is registered."""

    def add(self, name: str, entry: OpImplDescriptor) -> None:
        super().add(name, entry)
        if is_built_in(name):
            logging.getLogger("ge.custom_op").warning("%s has no effect: %s is built in", entry.class_name, name)
            return
        instance = functools.cache(entry.cls)

        def infer(inputs: Sequence[Value], count: int) -> list[ResultType]:
            with blaming_users_code("its infer_outputs"):
                return result_types(instance().infer_outputs(*inputs), count)

        def run(*arrays: Array, places: Sequence[int], starts: Sequence[int], count: int) -> list[Array]:
            return execute(instance(), arrays, places, starts, count)

        UndeclaredOperator(name, infer if hasattr(entry.cls, "infer_outputs") else None).run_in_python(run)

    def remove(self, name: str) -> None:
        super().remove(name)
        if isinstance(OPERATORS.get(name), UndeclaredOperator):
            undeclare(name)


IMPLEMENTATIONS = _Implementations("implementation of")


def register_op_impl(*, op_type: str) -> Callable[[C], C]:
    """Decorates an EagerExecuteOp. One instance of it, made at the first need, serves all nodes of the type."""
    if not isinstance(op_type, str) or not op_type:
        raise TypeError(f"op_type must be a non-empty str, not {op_type!r}")

    def register(cls: C) -> C:
        if not isinstance(cls, type) or not issubclass(cls, EagerExecuteOp):
            raise TypeError(f"a subclass of EagerExecuteOp is needed, not {cls!r}")
        key = f"{cls.__module__}:{cls.__name__}:{op_type}"
        descriptor = OpImplDescriptor(key, op_type, cls.__module__, cls.__name__, ["eager_execute"], cls)
        IMPLEMENTATIONS.add(op_type, descriptor)
        cls.__ge_op_impl_descriptor__ = descriptor  # type: ignore[attr-defined]
        return cls

    return register


def call_op_impl(op_type: str, inputs: Sequence[TensorLike], outputs: int = 1) -> list[TensorHolder]:
    """Adds a node of a registered type to the builder of the inputs. GE generates such functions from C++."""
    from ge.es import TensorHolder
    from ge.es.tensor_like import convert_to_tensor_holder, resolve_builder

    prototype = prototype_of(op_type) if isinstance(OPERATORS.get(op_type), UndeclaredOperator) else None
    if prototype is None:
        raise GeError(f"no implementation of '{op_type}' is registered{nearest(op_type, IMPLEMENTATIONS.entries())}")
    builder, node = resolve_builder(*inputs), prototype.new_node("", {"x": len(inputs)}, integer(outputs, "outputs"))
    for port, x in enumerate(inputs):
        node.set_input(port, builder._own(convert_to_tensor_holder(x, builder))._value())
    builder._add(node)
    return [TensorHolder._of(builder, node, port) for port in range(outputs)]


def get_registered_op_impls() -> list[OpImplDescriptor]:
    """In the order of their registration."""
    return list(IMPLEMENTATIONS.entries().values())


def get_registered_op_impl_dicts() -> list[dict[str, Any]]:
    return IMPLEMENTATIONS.as_dicts()


def get_registered_op_impl_by_descriptor_key(descriptor_key: str) -> OpImplDescriptor | None:
    return IMPLEMENTATIONS.by_key(descriptor_key)


def clear_registered_op_impls() -> None:
    IMPLEMENTATIONS.clear()
