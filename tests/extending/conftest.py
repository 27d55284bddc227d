"""Passes and operators are global, so each test leaves none behind."""

import sys

import pytest

from ge import custom_op, passes
from ge.ge_global import GeApi
from gecore.ops.custom import custom_operators, undeclare


@pytest.fixture(autouse=True)
def _no_extensions_left(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    GeApi.ge_finalize()
    passes.bootstrap.PLUGINS.unload()
    custom_op.bootstrap.PLUGINS.unload()
    passes.clear_registered_passes()
    custom_op.clear_registered_op_impls()
    for each in custom_operators():
        undeclare(each.key)
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]
