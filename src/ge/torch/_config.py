"""TorchAir's `CompilerConfig`."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ge.torch._settings import Settings
from gecore.errors import GeError

_SWITCH = (False, True)
_ON = (True, False)
_FREE = (None, ...)

# Each field's choices, of which the first is its default. An ellipsis allows any other value.
_FIELDS: dict[str, Any] = {
    "mode": ("max-autotune", "reduce-overhead", "npugraph_ex"),
    "experimental_config": {
        "frozen_parameter": _SWITCH,
        "tiling_schedule_optimize": _SWITCH,
        "enable_ref_data": _SWITCH,
        "cc_parallel_enable": _SWITCH,
        "keep_inference_input_mutations": _ON,
        "enable_view_optimize": _ON,
        "remove_noop_ops": _ON,
        "topology_sorting_strategy": ("DFS", "BFS", "RDFS", "StableRDFS"),
    },
    "ge_config": {
        "enable_single_stream": _SWITCH,
        "oo_level": ("O3", "O1"),
        "oo_constant_folding": (None, *_SWITCH),
        "oo_dead_code_elimination": (None, *_SWITCH),
        "optimization_switch": _FREE,
        "aicore_num": _FREE,
    },
    "debug": {"graph_dump": {"type": (None, "txt", "pbtxt", "py"), "path": _FREE}, "run_eagerly": _SWITCH},
    "dump_config": {"enable_dump": _SWITCH, "dump_path": ("./", ...), "dump_mode": ("all", "input", "output")},
    "fusion_config": {"fusion_switch_file": _FREE},
    "inference_config": {"dynamic_gears_merge_policy": ("zip", "product")},
}
_HONOURED = frozenset(
    ["frozen_parameter", "enable_single_stream", "type", "path", "run_eagerly", "dynamic_gears_merge_policy"]
)


class _Group:
    """Fields that are set by assignment, and checked then."""

    def __init__(self, path: str, fields: Mapping[str, Any]) -> None:
        values = {name: _Group(f"{path}.{name}", x) if isinstance(x, dict) else x[0] for name, x in fields.items()}
        vars(self).update(values, _path=path, _fields=fields)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(f"the configuration has no field '{name}'")

    def __setattr__(self, name: str, value: object) -> None:
        if not isinstance(choices := self._fields.get(name), tuple):
            settable = [name for name, each in self._fields.items() if isinstance(each, tuple)]
            raise ValueError(f"{self._path}.{name} cannot be set: its fields are {', '.join(settable)}")
        if ... not in choices and value not in choices:
            raise ValueError(f"{self._path}.{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")
        vars(self)[name] = value

    def _without_effect(self) -> Iterator[str]:
        for name, choices in self._fields.items():
            value = getattr(self, name)
            if isinstance(value, _Group):
                yield from value._without_effect()
            elif name not in _HONOURED and value != choices[0]:
                yield f"{self._path}.{name}"


class CompilerConfig(_Group):
    """As in `config.experimental_config.frozen_parameter = True`. An unknown field or value raises ValueError."""

    def __init__(self) -> None:
        super().__init__("config", _FIELDS)


def settings_of(config: CompilerConfig | None) -> Settings:
    """Warns of the fields that are set and have no effect."""
    config = CompilerConfig() if config is None else config
    if not isinstance(config, CompilerConfig):
        raise GeError(f"the configuration must be a ge.torch.CompilerConfig, not {config!r}")
    for name in config._without_effect():
        warnings.warn(f"{name} has no effect in graph-engine", stacklevel=3)
    dump = config.debug.graph_dump
    return Settings(
        freeze=bool(config.experimental_config.frozen_parameter),
        compile_options={"streams": 1} if config.ge_config.enable_single_stream else {},
        gears_go_together=config.inference_config.dynamic_gears_merge_policy == "zip",
        run_eagerly=bool(config.debug.run_eagerly),
        dump=(Path(dump.path or "."), dump.type) if dump.type else None,
    )
