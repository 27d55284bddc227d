"""Finding operators: in the files that ASCEND_CUSTOM_OPP_PATH lists, and by the entry points "ge.custom_op.plugins"."""

from collections.abc import Callable
from types import ModuleType

from ge._extensions import PLUGIN_SOURCES
from ge._plugins import Plugins
from ge.custom_op.registry import IMPLEMENTATIONS
from gecore.ops.custom import custom_operators

PLUGINS = Plugins(*PLUGIN_SOURCES["ge.custom_op"], IMPLEMENTATIONS)


def load_custom_op_plugins() -> list[ModuleType]:
    """Imports them now, and gives the modules. The engine does this by itself."""
    return PLUGINS.load()


def find_host_function(name: str) -> Callable[..., object] | None:
    """For a model that is loaded before its operators are."""
    PLUGINS.ensure_loaded()
    return next((each.host_function for each in custom_operators() if each.key == name), None)
