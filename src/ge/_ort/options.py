"""The options of a session and of a run. Each is honoured, or reported as having no effect."""

from __future__ import annotations

import enum
import operator
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from gecore.errors import GeError

CPU = "CPUExecutionProvider"
Providers = Sequence[str | tuple[str, Mapping[Any, Any]]]

_WARNING = 2  # on the scale from 0, for everything, to 4, for fatal errors only
_default_severity = _WARNING


class GraphOptimizationLevel(enum.IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(enum.IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(enum.IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True)
class _Logged:
    log_severity_level: int = -1  # from 3 up, it silences the warnings about options without effect
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise GeError(f"the options have no config entry {key!r}")
        return self._entries[key]

    def report(self, ignored: Iterable[str]) -> None:
        """Warns the caller of the session's method that these, and all config entries, have no effect."""
        severity = _default_severity if self.log_severity_level < 0 else self.log_severity_level
        if severity <= _WARNING:
            for what in (*ignored, *(f"the config entry {key!r}" for key in self._entries)):
                warnings.warn(f"{what} has no effect in graph-engine", stacklevel=3)


@dataclass(slots=True)
class RunOptions(_Logged):
    terminate: bool = False  # read when a run starts
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)


@dataclass(slots=True)
class SessionOptions(_Logged):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_mem_reuse: bool = True
    optimized_model_filepath: str = ""  # gets the .om, which a session can open
    use_deterministic_compute: bool = False  # results always are
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    use_per_session_threads: bool = True
    _sizes_by_name: dict[str, int] = field(default_factory=dict)
    _sizes_by_denotation: dict[str, int] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes_by_name[name] = operator.index(size)

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._sizes_by_denotation[denotation.lower()] = operator.index(size)

    def register_custom_ops_library(self, path: str) -> None:
        raise GeError(f"cannot use {path}: a library of custom operators runs only inside ONNX Runtime")

    def for_compiling(self) -> dict[str, Any]:
        """The keywords of `ge.compile` that these options amount to."""
        is_parallel = self.execution_mode == ExecutionMode.ORT_PARALLEL
        return {
            "threads": self.intra_op_num_threads or None,
            "streams": (self.inter_op_num_threads or None) if is_parallel else None,
            "reuse_memory": bool(self.enable_mem_reuse),
        }

    def without_effect(self) -> Iterator[str]:
        """The options that ask for something other than what always happens."""
        usual = SessionOptions()
        for name in (
            "graph_optimization_level",
            "execution_order",
            "enable_cpu_mem_arena",
            "enable_mem_pattern",
            "enable_profiling",
        ):
            if (value := getattr(self, name)) != getattr(usual, name):
                yield f"{name} = {getattr(value, 'name', value)}"


def providers_without_effect(providers: Providers | None, options: Sequence[Mapping[Any, Any]] | None) -> Iterator[str]:
    """Every provider but the CPU's, and every option of that one."""
    if providers is None:
        return
    if isinstance(providers, str) or not isinstance(providers, Sequence):
        raise GeError(f"providers must be a list such as [{CPU!r}], not {providers!r}")
    if options and len(options) != len(providers):
        raise GeError("providers and provider_options must be lists of the same length")
    for place, provider in enumerate(providers):
        match provider:
            case str(name):
                settings = options[place] if options else {}
            case (str(name), Mapping() as settings):
                pass
            case _:
                raise GeError(f"a provider is a name, or a name with a dict of options, not {provider!r}")
        if name != CPU:
            yield f"the model runs on the CPU: asking for {name}"
        else:
            yield from (f"the provider option {key!r}" for key in settings)


def get_available_providers() -> list[str]:
    return [CPU]


get_all_providers = get_available_providers


def get_device() -> str:
    return "CPU"


def set_default_logger_severity(level: int) -> None:
    """From 3 up, it silences the warnings about options without effect."""
    global _default_severity
    _default_severity = level


def disable_telemetry_events() -> None:
    """There are none."""
