"""Modules of further operator functions, found by their entry points."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Mapping
from importlib.metadata import EntryPoint, entry_points
from types import ModuleType

_plugins: dict[str, ModuleType] = {}


def list_plugins() -> list[str]:
    return list(_plugins)


def get_plugin(plugin_name: str) -> ModuleType | None:
    return _plugins.get(plugin_name)


def load_plugins(built_in: Mapping[str, ModuleType]) -> None:
    """Makes each importable as `ge.es.<name>`. As in GE, each prints a line, and one that fails stops nothing."""
    package = sys.modules["ge.es"]
    _plugins.update(built_in)
    for entry in entry_points(group="ge.es.plugins"):
        try:
            if hasattr(package, entry.name):
                raise ImportError(f"ge.es.{entry.name} exists already")
            module = _resolve(entry)
        except Exception as error:  # a plugin is foreign code, and may raise anything
            print(f"ge.es: failed to load the plugin '{entry.name}': {error}")
        else:
            _plugins[entry.name] = sys.modules[f"ge.es.{entry.name}"] = module
            setattr(package, entry.name, module)
            print(f"ge.es: loaded the plugin '{entry.name}'")


def _resolve(entry: EntryPoint) -> ModuleType:
    found = entry.load()
    found = found() if callable(found) else found
    found = importlib.import_module(found) if isinstance(found, str) else found
    if not isinstance(found, ModuleType):
        raise TypeError(f"it gives a {type(found).__name__}, not a module or a module's name")
    return found
