"""Finding passes: in the files that ASCEND_GE_PY_PASS_PATH lists, and by the entry points of "ge.passes.plugins"."""

from types import ModuleType

from ge._extensions import PLUGIN_SOURCES
from ge._plugins import Plugins
from ge.passes.registry import PASSES

PLUGINS = Plugins(*PLUGIN_SOURCES["ge.passes"], PASSES)


def load_pass_plugins() -> list[ModuleType]:
    """Imports them now, and gives the modules. The engine does this by itself."""
    return PLUGINS.load()
