"""Users' passes and operators, as a compilation meets them. Without any, this imports next to nothing."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ge._plugins import Plugins
    from ge.passes.registry import PassDescriptor

# For each package: the variable that lists paths of plugins, and the group of entry points.
PLUGIN_SOURCES = {
    "ge.custom_op": ("ASCEND_CUSTOM_OPP_PATH", "ge.custom_op.plugins"),
    "ge.passes": ("ASCEND_GE_PY_PASS_PATH", "ge.passes.plugins"),
}

_initialised: set[str] = set()  # while sessions or the offline builder are, unsetting a variable unloads nothing


def may_take_part() -> bool:
    """Whether there may be any, as far as can be told without importing them."""
    return "ge.targets" in sys.modules or any(map(_is_wanted, PLUGIN_SOURCES))


def _is_wanted(package: str) -> bool:
    variable, group = PLUGIN_SOURCES[package]
    return package in sys.modules or bool(os.environ.get(variable)) or group.encode() in _declarations(tuple(sys.path))


@functools.lru_cache(maxsize=1)
def _declarations(folders: tuple[str, ...]) -> bytes:
    """The text of all entry points. Parsing it with importlib.metadata takes longer than a compile from the cache."""
    texts = []
    for folder in folders:
        with contextlib.suppress(OSError):
            for name in os.listdir(folder or "."):
                if name.endswith((".dist-info", ".egg-info")):
                    with (
                        contextlib.suppress(OSError),
                        open(os.path.join(folder, name, "entry_points.txt"), "rb") as file,
                    ):
                        texts.append(file.read())
    return b"".join(texts)


def _plugins_of(package: str) -> Plugins | None:
    if not _is_wanted(package):
        return None
    plugins: Plugins = importlib.import_module(f"{package}.bootstrap").PLUGINS
    return plugins


def load(*, afresh: bool = False) -> None:
    """Import the plugins that are missing. Operators come first, since passes may use them."""
    for package, (variable, _) in PLUGIN_SOURCES.items():
        if (os.environ.get(variable) or not _initialised) and (plugins := _plugins_of(package)):
            if afresh:
                plugins.unload()
            plugins.ensure_loaded()


def initialise(owner: str) -> None:
    load(afresh=owner not in _initialised)
    _initialised.add(owner)


def finalise(owner: str) -> None:
    """As in GE, the last one to finalise empties the registry of passes, if the variable has brought any."""
    if _initialised == {owner} and "ge.passes" in sys.modules and (plugins := _plugins_of("ge.passes")):
        if plugins.has_listed_any:
            sys.modules["ge.passes"].clear_registered_passes()
        plugins.unload()
    _initialised.discard(owner)


def registered_passes() -> list[PassDescriptor]:
    load()
    return sys.modules["ge.passes"].get_registered_passes() if "ge.passes" in sys.modules else []


def pass_names() -> frozenset[str]:
    return frozenset(each.pass_name for each in registered_passes())


def any_in_use() -> bool:
    """Whether any is registered. Only the typed graphs then tell what a model compiles to."""
    passes, custom = registered_passes(), sys.modules.get("gecore.ops.custom")
    return bool(passes or (custom and custom.custom_operators()))
