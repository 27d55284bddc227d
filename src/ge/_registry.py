"""What the registries of passes and of operators' implementations have in common."""

from __future__ import annotations

import dataclasses
import enum
from typing import Any, Generic, TypeVar

D = TypeVar("D")


class Descriptors(Generic[D]):
    """Frozen dataclasses with a `descriptor_key` and a `cls`, by name, in the order of their registration."""

    def __init__(self, what: str) -> None:
        self._what = what
        self._entries: dict[str, Any] = {}

    def entries(self) -> dict[str, D]:
        return dict(self._entries)

    def add(self, name: str, entry: D) -> None:
        if name in self._entries:
            raise ValueError(
                f"the {self._what} '{name}' is already registered, as {self._entries[name].descriptor_key}"
            )
        self._entries[name] = entry

    def remove(self, name: str) -> None:
        del self._entries[name]

    def clear(self) -> None:
        for name in self.entries():
            self.remove(name)

    def by_key(self, descriptor_key: str) -> D | None:
        return next((each for each in self._entries.values() if each.descriptor_key == descriptor_key), None)

    def as_dicts(self) -> list[dict[str, Any]]:
        def plain(value: object) -> object:
            return value.value if isinstance(value, enum.Enum) else list(value) if isinstance(value, list) else value

        return [
            {field.name: plain(getattr(each, field.name)) for field in dataclasses.fields(each) if field.name != "cls"}
            for each in self._entries.values()
        ]
