"""GE's options, as `GeApi`, `Session`, `offline_compile` and `atc` take them: one table, and what it means here."""

from __future__ import annotations

import os
import platform
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from ge import _extensions
from ge import _option_values as values
from ge._options import with_dumps
from gecore.backends.cpu.target import resolve_target
from gecore.compiler import SWITCHES, Progress, compile_graphs, no_progress
from gecore.errors import GeError, nearest
from gecore.frontends.aipp import Aipp, fuse_aipp, parse_aipp
from gecore.frontends.boundary import return_as, take_as_float16
from gecore.frontends.gears import Gear, gear_labels, shapes_of_gears
from gecore.frontends.input_shapes import InputShapes, read_input_shapes
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph
from gecore.ops.declaration import OPERATORS
from gecore.passes import DebugOptions
from gecore.passes.precision import SENSITIVE_OPERATORS, Lowering, lower_precision
from gecore.runtime.image import Image

T = TypeVar("T")

_MIXED_F16 = Lowering(DType.F16, "follow", black=SENSITIVE_OPERATORS)
_MIXED_BF16 = replace(_MIXED_F16, dtype=DType.BF16)
_F16_OPERANDS = Lowering(DType.F16, "none", wide_results=True)
_PRECISION_MODES = {
    "must_keep_origin_dtype": None,
    "force_fp32": None,
    "allow_fp32_to_bf16": None,  # only where float32 is not supported, which is nowhere
    "force_fp16": Lowering(DType.F16, "all"),
    "allow_fp32_to_fp16": Lowering(DType.F16, "none"),
    "cube_fp16in_fp32out": _F16_OPERANDS,
    "allow_mix_precision": _MIXED_F16,
    "allow_mix_precision_fp16": _MIXED_F16,
    "allow_mix_precision_bf16": _MIXED_BF16,
}
_PRECISION_MODES_V2 = {
    "origin": None,
    "fp16": Lowering(DType.F16, "all"),
    "cube_fp16in_fp32out": _F16_OPERANDS,
    "mixed_float16": _MIXED_F16,
    "mixed_bfloat16": _MIXED_BF16,
}
_FUSIONS = frozenset({"fusion", "winograd"})


@dataclass(frozen=True)
class Option:
    """A row of the table. Without `idle`, the values are those of `honoured`, or any if that is empty too."""

    key: str
    flag: str | None  # atc's name for it
    about: str  # what it does; for an idle option, why it has no effect
    honoured: tuple[str, ...] = ()
    idle: tuple[str, ...] | None = None  # values that have no effect; empty for all that are not honoured


def _honoured(key: str, flag: str | None, about: str, choices: Iterable[str] = ()) -> Option:
    return Option(key, flag, about, tuple(choices))


def _idle(key: str, flag: str | None, why: str, *, unless: str = "", choices: str = "") -> Option:
    """`unless` lists the values that describe what happens here anyway, and so need no warning."""
    return Option(key, flag, why, tuple(unless.split()), tuple(choices.split()))


_BIT, _TRUTH = ("0", "1"), ("false", "true")
_ASCEND = "it is for Ascend hardware"
_ORDER = "the scheduler chooses the order"
_PLANNED = "the memory planner never writes into inputs or outputs"
_INSIDE = "weights stay in the .om, which is mapped and not read"
_CACHE = "ge.compile has the only cache, which is keyed by content and placed by GE_CACHE_DIR"
_DUMP = "runs dump no tensors: `ge dump --tensors` does, and `ge verify` finds overflows"
_PROFILE = "runs are not profiled: `ge profile` does that"
_ONE_DEVICE = "there is one device, the CPU"

# Each of atc's flags for Ascend hardware, with its key.
_ASCEND_FLAGS = {
    "soc_version": "ge.socVersion",
    "core_type": "ge.engineType",
    "aicore_num": "ge.aicoreNum",
    "buffer_optimize": "ge.bufferOptimize",
    "op_select_implmode": "ge.opSelectImplmode",
    "optypelist_for_implmode": "ge.optypelistForImplmode",
    "op_precision_mode": "ge.exec.op_precision_mode",
    "virtual_type": "ge.virtual_type",
    "sparsity": "ge.enableSparseMatrixWeight",
    "enable_small_channel": "ge.enableSmallChannel",
    "atomic_clean_policy": "ge.exec.atomicCleanPolicy",
    "quant_dumpable": "ge.quant_dumpable",
    "allow_hf32": "ge.exec.allow_hf32",
    "enable_compress_weight": "ge.enableCompressWeight",
    "jit_compile": "ge.jit_compile",
    "op_debug_level": "ge.opDebugLevel",
    "debug_dir": "ge.debugDir",
} | {
    flag: flag
    for flag in (
        *("is_input_adjust_hw_layout", "is_output_adjust_hw_layout", "ac_parallel_enable", "tiling_schedule_optimize"),
        *("status_check", "shape_generalized_build_mode", "compress_weight_conf", "compression_optimize_conf"),
        *("cal_conf", "op_debug_config", "mdl_bank_path", "op_bank_path", "cluster_config", "hccl_sub_comm_config"),
        *("enable_scope_fusion_passes", "target", "build_config", "h2d_overlapped_with_compute"),
    )
}

_TABLE = [
    _honoured("input_shape", "input_shape", 'shapes and ranges of inputs, as in "x:1~8,3,-1;y:4"'),
    _honoured("ge.inputShape", None, "as input_shape"),
    _honoured("input_shape_range", "input_shape_range", 'the older form, "x:[1~8,3,-1]"; overrides input_shape'),
    _honoured("input_format", "input_format", "the layout of images", ("NCHW", "NHWC", "ND", "NCDHW", "NDHWC")),
    _honoured("ge.dynamicBatchSize", "dynamic_batch_size", 'gears for axis 0, as in "1,4,8"'),
    _honoured("ge.dynamicImageSize", "dynamic_image_size", 'gears for height and width, as in "224,224;448,448"'),
    _honoured("ge.dynamicDims", "dynamic_dims", 'gears for every -1 of input_shape, as in "1,16;8,128"'),
    _honoured("ge.outputNodeName", "out_nodes", 'the outputs, as in "node:0;node:1", or names of tensors'),
    _honoured("ge.outputDatatype", "output_type", 'FP32, FP16, UINT8, INT8... for all outputs, or "node:0:FP16;..."'),
    _honoured("ge.INPUT_NODES_SET_FP16", "input_fp16_nodes", 'inputs that take float16, as in "a;b"'),
    _honoured("ge.insertOpFile", "insert_op_conf", "an AIPP file: image preprocessing to fuse into the model"),
    _honoured("ge.exec.precision_mode", "precision_mode", "what computes in 16 bits", _PRECISION_MODES),
    Option(
        "ge.exec.precision_mode_v2",
        "precision_mode_v2",
        "the newer form of precision_mode; HiFloat8 is for Ascend hardware",
        tuple(_PRECISION_MODES_V2),
        ("cube_hif8", "mixed_hif8"),
    ),
    _honoured("ge.exec.modify_mixlist", "modify_mixlist", "a JSON file that edits the lists of the mixed modes"),
    _honoured("keep_dtype", "keep_dtype", "a file of nodes and OpType::T lines that are never lowered"),
    _honoured("ge.is_weight_clip", "is_weight_clip", "whether lowered weights are kept finite", ("1", "0")),
    _honoured("ge.oo.level", "oo_level", "O1 turns fusion off", ("O3", "O1")),
    _honoured("ge.oo.constantFolding", "oo_constant_folding", "whether to fold constants", _TRUTH[::-1]),
    _honoured("ge.oo.deadCodeElimination", "oo_dead_code_elimination", "whether to drop dead branches", _TRUTH[::-1]),
    _honoured("ge.optimizationSwitch", "optimization_switch", 'rules and passes, as in "winograd:off;fusion:on"'),
    _honoured("ge.fusionSwitchFile", "fusion_switch_file", "the same in a file, as lines or as JSON"),
    _honoured("ge.enableSingleStream", "enable_single_stream", "run one kernel at a time", _TRUTH),
    _honoured("ge.exec.disableReuseMemory", "disable_reuse_memory", "give each tensor its own bytes", _BIT),
    _honoured("ge.deterministic", "deterministic", "results are the same bits in every run, either way", _BIT),
    _honoured("ge.graphRunMode", None, "a graph that updates variables trains, in either mode", _BIT),
    _honoured("ge.host_env_os", "host_env_os", "the system to compile for", ("linux",)),
    _honoured("ge.host_env_cpu", "host_env_cpu", "the processor to compile for", ("x86_64", "aarch64")),
    _honoured("log", "log", "info and debug make atc list its stages", ("null", "debug", "info", "warning", "error")),
    _idle("ge.deterministicLevel", "deterministic_level", "tiles at edges may round apart", unless="0 1", choices="2"),
    _idle("ge.dynamicNodeType", None, "all inputs are fed", unless="1", choices="0"),
    _idle("ge.inputHintShape", "input_hint_shape", "one code serves the whole range of shapes"),
    _idle("ge.customizeDtypes", "customize_dtypes", "use a precision mode with keep_dtype"),
    _idle("op_name_map", "op_name_map", "operators are known by their own names"),
    _idle("ge.topoSortingMode", "topo_sorting_mode", _ORDER, choices="0 1 2 3"),
    _idle("ge.exec.static_model_ops_lower_limit", "static_model_ops_lower_limit", "dynamic graphs are compiled whole"),
    _idle("ge.exportCompileStat", "export_compile_stat", "no fusion report is written", unless="0", choices="1 2"),
    _idle("ge.saveOriginalModel", "save_original_model", "the source is not kept", unless="false", choices="true"),
    _idle("ge.enableAttrCompression", "enable_attr_compression", "an .om has no attributes", choices="true false"),
    _idle("ge.externalWeight", "external_weight", _INSIDE, unless="0", choices="1 2"),
    _idle("ge.externalWeightDir", None, _INSIDE),
    *(_idle(f"ge.exec.{key}MemIndexes", None, _PLANNED) for key in ("inputReuse", "outputReuse", "outputReuseInput")),
    _idle("ge.op_compiler_cache_mode", "op_compiler_cache_mode", _CACHE, unless="disable force", choices="enable"),
    _idle("ge.op_compiler_cache_dir", "op_compiler_cache_dir", _CACHE),
    *(_idle(key, None, _CACHE) for key in ("ge.graph_compiler_cache_dir", "ge.graph_key")),
    *(_idle(f"ge.exec.{key}", None, _DUMP, unless="0", choices="1") for key in ("enableDump", "enableDumpDebug")),
    *(_idle(f"ge.exec.dump{key}", None, _DUMP) for key in ("Path", "Mode", "Step", "Layer", "Data")),
    _idle("ge.exec.profilingMode", None, _PROFILE, unless="0", choices="1"),
    _idle("ge.exec.profilingOptions", None, _PROFILE),
    _idle("ge.exec.deviceId", "device_id", _ONE_DEVICE, unless="0 -1"),
    _idle("ge.session_device_id", None, _ONE_DEVICE, unless="0"),
    *(_idle(key, flag, _ASCEND) for flag, key in _ASCEND_FLAGS.items()),
]
OPTIONS = {option.key: option for option in _TABLE}
FLAGS = {option.flag: option for option in _TABLE if option.flag}
# Several ways to say one thing: giving one of them overrides all that are inherited.
_RIVALS = [
    {"ge.exec.precision_mode", "ge.exec.precision_mode_v2"},
    {"input_shape", "input_shape_range", "ge.inputShape"},
    {"ge.dynamicDims", "ge.dynamicBatchSize", "ge.dynamicImageSize"},
]


@dataclass(frozen=True)
class GeOptions:
    """What a set of options asks of the compiler."""

    gears: list[InputShapes] = field(default_factory=lambda: [{}])  # the input shapes; just one, without gears
    gear_labels: tuple[Gear, ...] = ()
    input_format: str = "NCHW"
    out_nodes: tuple[str, ...] = ()  # "node:port", or names of tensors
    output_types: Mapping[str, DType] = field(default_factory=dict)  # by "node:port"; "" stands for all
    float16_inputs: tuple[str, ...] = ()
    aipp: tuple[Aipp, ...] = ()
    lowering: Lowering | None = None
    target: str = "native"
    streams: int | None = None
    reuse_memory: bool = True
    debug: DebugOptions = field(default_factory=DebugOptions)
    given: Mapping[str, str] = field(default_factory=dict, compare=False)  # as they were, for users' passes

    def adapt(self, graph: Graph, results: int | None = None) -> list[str]:
        """Apply the precision, the types of inputs and outputs, and AIPP to a typed graph, in place.

        Only the first `results` outputs are the user's, where others stand for variables. Returns the names of the
        inputs that now take images.
        """
        types = self._output_types(graph, len(graph.outputs) if results is None else results)
        if self.lowering:
            if absent := sorted(self.lowering.kept_nodes - {node.name for node in graph}):
                message = f"keep_dtype for {', '.join(absent)} has no effect: no node has such a name"
                warnings.warn(message, stacklevel=_caller_level())
            lower_precision(graph, self.lowering)
        for place, dtype in types.items():
            return_as(graph, place, dtype)
        images = fuse_aipp(graph, self.aipp, self.input_format) if self.aipp else []
        for name in self.float16_inputs:
            if name in images:
                raise GeError(f"the input '{name}' cannot take both images for AIPP and float16")
            take_as_float16(graph, name)
        return images

    def compile(
        self,
        gears: Sequence[Graph],
        stream_labels: Mapping[str, str],
        state: Mapping[str, str] | None = None,
        progress: Progress = no_progress,
    ) -> Image:
        """Compile typed graphs that have been through `adapt`."""
        return compile_graphs(
            gears,
            resolve_target(self.target),
            reuse_memory=self.reuse_memory,
            streams=self.streams,
            stream_labels=stream_labels,
            state=state,
            debug=self.debug,
            progress=progress,
        )

    def _output_types(self, graph: Graph, results: int) -> dict[int, DType]:
        spellings: list[set[str]] = []
        for name, y in zip(graph.output_names[:results], graph.outputs):
            source = f"{y.producer.name}:{y.producer.outputs.index(y)}" if y.producer else f"{y.name}:0"
            spellings.append({"", name, source, *self.out_nodes[len(spellings) :][:1], name.rpartition(":")[0]})
        types: dict[int, DType] = {}
        for output, dtype in sorted(self.output_types.items()):
            if not (places := [place for place, names in enumerate(spellings) if output in names]) and output:
                listed = ", ".join(map(repr, graph.output_names[:results]))
                raise GeError(f"output_type names '{output}', but the outputs are {listed}: add it to out_nodes")
            types |= dict.fromkeys(places, dtype)
        return types


def interpret(options: object, *, inherited: Mapping[str, str] | None = None, as_flags: bool = False) -> GeOptions:
    """Check options, warn of each that has no effect, and put the others into one form.

    `inherited` are those of a wider level, which these override. They have been through here before, and earn no
    second warning. With `as_flags`, messages use atc's spelling.
    """
    options = strings(options)
    given = _Given(merged(inherited or {}, options), as_flags)
    gear_options = [given.get(f"ge.dynamic{key}") for key in ("Dims", "BatchSize", "ImageSize")]
    shapes = given.get("input_shape_range") or given.get("input_shape") or given.get("ge.inputShape")
    cpu = given.get("ge.host_env_cpu") or platform.machine()
    result = GeOptions(
        gears=shapes_of_gears(read_input_shapes(shapes), *gear_options),
        gear_labels=gear_labels(*gear_options[1:]),
        input_format=given.get("input_format") or "NCHW",
        out_nodes=tuple(values.entries(given.get("ge.outputNodeName") or "")),
        output_types=given.parsed("ge.outputDatatype", values.output_types) or {},
        float16_inputs=tuple(values.entries(given.get("ge.INPUT_NODES_SET_FP16") or "")),
        aipp=tuple(given.parsed_file("ge.insertOpFile", parse_aipp) or ()),
        lowering=_lowering(given),
        target="native" if cpu == platform.machine() else {"x86_64": "x86-64-v3"}.get(cpu, cpu),
        streams=1 if given.get("ge.enableSingleStream") == "true" else None,
        reuse_memory=given.get("ge.exec.disableReuseMemory") != "1",
        debug=with_dumps(DebugOptions(disabled=_disabled(given))),
        given=merged(inherited or {}, options),
    )
    for key, message in given.warnings:
        if key in options:
            warnings.warn(message, stacklevel=_caller_level())
    return result


def strings(options: object) -> dict[str, str]:
    """A copy of a user's options. None is no options."""
    options = {} if options is None else options
    if not isinstance(options, Mapping) or not all(isinstance(x, str) for pair in options.items() for x in pair):
        raise TypeError("options must be a dict from strings to strings")
    return dict(options)


def merged(wider: Mapping[str, str], narrower: Mapping[str, str]) -> dict[str, str]:
    """The narrower level wins, also where it says the same thing by another key."""
    overridden = {key for rivals in _RIVALS if not rivals.isdisjoint(narrower) for key in rivals}
    return {key: value for key, value in wider.items() if key not in overridden} | dict(narrower)


class _Given:
    """The options that have an effect, checked against the table."""

    def __init__(self, options: Mapping[str, str], as_flags: bool) -> None:
        self._as_flags = as_flags
        self._values: dict[str, str] = {}
        self.warnings: list[tuple[str, str]] = []  # each with its key
        for key, value in options.items():
            if key not in OPTIONS:
                hint = f": did you mean '{FLAGS[key].key}'?" if key in FLAGS else nearest(key, OPTIONS)
                raise GeError(f"unknown option '{key}'{hint}")
            if value.strip():  # an empty value is an option left unset
                self._take(OPTIONS[key], value.strip())

    def _take(self, option: Option, value: str) -> None:
        choices = [*option.honoured, *(option.idle or ())]
        value = {choice.lower(): choice for choice in choices}.get(value.lower(), value)
        if choices and option.idle != () and value not in choices:
            raise GeError(f"{self.name(option.key)} must be one of {', '.join(choices)}, not {value!r}")
        if option.idle is None or value in option.honoured:
            self._values[option.key] = value
        else:
            self.ignore(option.key, f"={value}", option.about)

    def ignore(self, key: str, detail: str, why: str) -> None:
        self.warnings.append((key, f"{self.name(key)}{detail} has no effect: {why}"))

    def name(self, key: str) -> str:
        return f"--{OPTIONS[key].flag}" if self._as_flags and OPTIONS[key].flag else key

    def get(self, key: str) -> str | None:
        assert key in OPTIONS, key
        return self._values.get(key)

    def parsed(self, key: str, parse: Callable[[str], T]) -> T | None:
        value = self.get(key)
        with values.blaming(f"{self.name(key)}={value}"):
            return None if value is None else parse(value)

    def parsed_file(self, key: str, parse: Callable[[str], T]) -> T | None:
        return self.parsed(key, lambda path: parse(values.read_text(path)))


def _lowering(given: _Given) -> Lowering | None:
    old, new, mixlist = (f"ge.exec.{key}" for key in ("precision_mode", "precision_mode_v2", "modify_mixlist"))
    if given.get(old) and given.get(new):
        raise GeError(f"{given.name(old)} and {given.name(new)} exclude each other: give one of them")
    lowering = (_PRECISION_MODES | _PRECISION_MODES_V2).get(given.get(old) or given.get(new) or "origin")
    kept = given.parsed_file("keep_dtype", values.lines) or []
    if given.get(mixlist) and (lowering is None or lowering.others != "follow"):
        given.ignore(mixlist, "", "the precision mode is not a mixed one")
    if lowering is None:
        return None
    white, black = lowering.white, lowering.black
    if lowering.others == "follow":
        white, black = given.parsed_file(mixlist, lambda text: values.mixlist(text, white, black)) or (white, black)
    kept_types = {line.removeprefix("OpType::").strip() for line in kept if line.startswith("OpType::")}
    known = {*lowering.white, *lowering.black, *(key.rpartition("::")[2] for key in OPERATORS)}
    for key, names in ((mixlist, white | black), ("keep_dtype", kept_types)):
        if unknown := sorted(names - known):
            given.ignore(key, f" for {', '.join(unknown)}", "no operator has such a name")
    return replace(
        lowering,
        white=white,
        black=black | kept_types,
        kept_nodes=frozenset(line for line in kept if not line.startswith("OpType::")),
        clip_weights=given.get("ge.is_weight_clip") != "0",
    )


def _disabled(given: _Given) -> frozenset[str]:
    """The level comes first, then the file, then the switches; in each of those, ALL before any name."""
    enabled = dict.fromkeys(_FUSIONS, given.get("ge.oo.level") != "O1")
    enabled["fold_constants"] = given.get("ge.oo.constantFolding") != "false"
    enabled["control_flow"] = given.get("ge.oo.deadCodeElimination") != "false"
    in_file = given.parsed_file("ge.fusionSwitchFile", values.fusion_switches) or {}
    direct = given.parsed("ge.optimizationSwitch", lambda text: values.switches(values.entries(text))) or {}
    users = _extensions.pass_names()
    groups = {"ALL": _FUSIONS | users, values.ALL_UB: _FUSIONS}
    for key, switches in (("ge.fusionSwitchFile", in_file), ("ge.optimizationSwitch", direct)):
        for group, members in groups.items():
            if group in switches:
                enabled |= dict.fromkeys(members, switches[group])
        enabled |= switches
        if unknown := sorted(switches.keys() - SWITCHES - users - groups.keys()):
            given.ignore(key, f" for {', '.join(unknown)}", "no rule or pass has such a name")
    return frozenset(name for name in SWITCHES | users if not enabled.get(name, True))


def _caller_level() -> int:
    """The `stacklevel` that points a warning at the nearest code outside this package."""
    frame, level = sys._getframe(1), 1
    while frame.f_back and frame.f_code.co_filename.startswith(os.path.dirname(__file__) + os.sep):
        frame, level = frame.f_back, level + 1
    return level
