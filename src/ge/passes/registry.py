"""The passes that this process knows. Every compilation runs them, unless it switches them off."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ge._registry import Descriptors
from ge.passes.base import DecomposePass, FusionBasePass, PassStage, PatternFusionPass

C = TypeVar("C", bound=type[FusionBasePass])


@dataclass(frozen=True)
class PassDescriptor:
    descriptor_key: str  # "module:class:name"
    pass_name: str
    module_name: str
    class_name: str
    stage: PassStage
    kind: str
    cls: type[FusionBasePass]
    op_types: list[str] = field(default_factory=list, hash=False)


PASSES = Descriptors[PassDescriptor]("pass")


def register_fusion_pass(*, name: str, stage: PassStage, kind: str | None = None) -> Callable[[C], C]:
    """Decorates a FusionBasePass or a PatternFusionPass."""

    def register(cls: C) -> C:
        _check_class(cls, FusionBasePass)
        usual = "pattern_fusion" if issubclass(cls, PatternFusionPass) else "fusion_base"
        return _register(cls, name, stage, kind or usual, [])

    return register


def register_decompose_pass(*, name: str, stage: PassStage, op_types: Iterable[str]) -> Callable[[C], C]:
    """Decorates a DecomposePass, and sets its `op_types`."""
    if isinstance(op_types, str | bytes) or not isinstance(op_types, Iterable):
        raise TypeError(f'op_types must be a list of operator types, such as ["Conv2D"], not {op_types!r}')
    types = list(op_types)
    if not types:
        raise ValueError("op_types must not be empty")
    if not all(isinstance(each, str) and each for each in types):
        raise TypeError(f"each item of op_types must be a non-empty str, unlike those of {types!r}")

    def register(cls: C) -> C:
        _check_class(cls, DecomposePass)
        _register(cls, name, stage, "decompose", types).op_types = list(types)  # type: ignore[attr-defined]
        return cls

    return register


def _check_class(cls: object, base: type) -> None:
    if not isinstance(cls, type) or not issubclass(cls, base):
        raise TypeError(f"a subclass of {base.__name__} is needed, not {cls!r}")


def _register(cls: C, name: str, stage: PassStage, kind: str, op_types: list[str]) -> C:
    if not isinstance(name, str) or not name:
        raise TypeError(f"name must be a non-empty str, not {name!r}")
    key = f"{cls.__module__}:{cls.__name__}:{name}"
    descriptor = PassDescriptor(key, name, cls.__module__, cls.__name__, PassStage(stage), kind, cls, op_types)
    PASSES.add(name, descriptor)
    cls.__ge_pass_descriptor__ = descriptor  # type: ignore[attr-defined]
    return cls


def get_registered_passes() -> list[PassDescriptor]:
    """In the order of their registration."""
    return list(PASSES.entries().values())


def get_registered_pass_dicts() -> list[dict[str, Any]]:
    return PASSES.as_dicts()


def get_registered_pass_by_descriptor_key(descriptor_key: str) -> PassDescriptor | None:
    return PASSES.by_key(descriptor_key)


def clear_registered_passes() -> None:
    PASSES.clear()
