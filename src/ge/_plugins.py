"""Finding users' modules: by an environment variable that lists paths, and by entry points."""

from __future__ import annotations

import functools
import hashlib
import importlib.machinery
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.metadata import EntryPoint, entry_points
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol

from gecore.errors import GeError

_lock = threading.RLock()


class Registry(Protocol):
    """What importing a plugin adds to."""

    def entries(self) -> dict[str, Any]: ...
    def add(self, name: str, entry: Any) -> None: ...
    def remove(self, name: str) -> None: ...


class Plugins:
    """A module runs once in a process. What it registered then is put back whenever it is loaded again."""

    def __init__(self, variable: str, group: str, registry: Registry) -> None:
        self._variable, self._group, self._registry = variable, group, registry
        self._imported: dict[object, tuple[ModuleType, dict[str, Any]]] = {}
        self._loaded_for: str | None = None  # the variable's value
        self._listed: dict[str, Any] = {}  # what its paths have registered

    def load(self) -> list[ModuleType]:
        """Import the plugins. Raises whatever they raise."""
        with _lock:
            return [self._once(key, run) for _, key, run in self._loaders()]

    def ensure_loaded(self) -> None:
        """As `load`, unless that has been done for the variable as it is now. Raises only GeError."""
        with _lock:
            value, culprit = os.environ.get(self._variable, ""), self._variable
            if value == self._loaded_for:
                return
            self.unload()
            self._loaded_for = value  # already, since a plugin may compile a model
            try:
                for origin, key, run in self._loaders():
                    culprit = origin
                    self._once(key, run)
                    self._listed |= self._imported[key][1] if isinstance(key, Path) else {}
            except (Exception, SystemExit) as error:
                self.unload()
                raise GeError(f"cannot load {culprit}: {type(error).__name__}: {error}") from error

    def unload(self) -> None:
        """Take back what the variable's paths have registered."""
        with _lock:
            for name, entry in self._registry.entries().items():
                if self._listed.get(name) is entry:
                    self._registry.remove(name)
            self._loaded_for, self._listed = None, {}

    @property
    def has_listed_any(self) -> bool:
        return bool(self._loaded_for and self._loaded_for.strip())

    def _loaders(self) -> Iterator[tuple[str, object, Callable[[], ModuleType]]]:
        """For each plugin: what messages call it, what tells it from others, and how to import it."""
        listed = [entry.strip().strip("\"'") for entry in os.environ.get(self._variable, "").split(":")]
        for file in [file for entry in listed if entry for file in _files_of(entry)]:
            yield f"'{file}' of {self._variable}", file, functools.partial(_import_file, file)
        for point in sorted(entry_points(group=self._group), key=lambda point: point.name):
            origin = f"the entry point '{point.name}' of {self._group}"
            yield origin, point.value, functools.partial(_import_entry_point, point)

    def _once(self, key: object, run: Callable[[], ModuleType]) -> ModuleType:
        before = self._registry.entries()
        if key not in self._imported:
            try:
                module = run()
            except BaseException:  # so that a mended file can register the same names
                for name in self._registry.entries().keys() - before.keys():
                    self._registry.remove(name)
                raise
            added = {name: each for name, each in self._registry.entries().items() if before.get(name) is not each}
            self._imported[key] = module, added
            return module
        module, added = self._imported[key]
        for name, entry in added.items():
            if before.get(name) is not entry:
                self._registry.add(name, entry)
        return module


def _import_entry_point(point: EntryPoint) -> ModuleType:
    """It names a module, a class that registers itself, or a function that does the registering."""
    if callable(found := point.load()) and not isinstance(found, type):
        found()
    return sys.modules[point.module]


def _files_of(entry: str) -> list[Path]:
    """The modules that an entry stands for. A directory goes to the front of `sys.path`, for their imports."""
    path = Path(os.path.realpath(os.path.expanduser(entry)))
    if not path.exists():
        raise FileNotFoundError(f"there is no file or directory '{entry}'")
    if not path.is_dir():
        if not entry.endswith(".py"):
            raise ValueError(f"'{entry}' is neither a .py file nor a directory")
        return [path]
    if str(path) not in sys.path:
        sys.path.insert(0, str(path))
    importlib.invalidate_caches()
    children = [child for child in sorted(path.iterdir()) if not child.name.startswith(("_", "."))]
    files = [child / "__init__.py" if child.is_dir() else child for child in children]
    return [file for file in files if file.suffix == ".py" and file.is_file()]


def _import_file(file: Path) -> ModuleType:
    """Under its own name, as `import` would, unless that is another module's."""
    for module in list(sys.modules.values()):  # the program itself may be the file, or have imported it
        origin = vars(module).get("__file__") if isinstance(module, ModuleType) else None
        if isinstance(origin, str) and origin.endswith(file.name) and os.path.realpath(origin) == str(file.resolve()):
            return module
    name = file.parent.name if file.name == "__init__.py" else file.stem
    if not name.isidentifier() or name == "__main__" or _origin_of(name) not in (None, os.path.realpath(file)):
        name = f"_ge_plugin_{hashlib.sha256(bytes(file)).hexdigest()[:12]}_{name.replace('.', '_')}"
    spec = importlib.util.spec_from_file_location(
        name, file, loader=importlib.machinery.SourceFileLoader(name, str(file))
    )
    assert spec is not None and spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
    return module


def _origin_of(name: str) -> str | None:
    """The file that `import name` would give; None if there is no such module."""
    if name in sys.modules:
        origin = getattr(sys.modules[name], "__file__", None)
    elif spec := importlib.util.find_spec(name):
        origin = spec.origin
    else:
        return None
    return os.path.realpath(origin) if origin else ""
