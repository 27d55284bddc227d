"""Turns finished functions into machine code, with LLVM."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Mapping

import llvmlite.binding as llvm
from llvmlite.binding.newpassmanagers import NewPassManager

from gecore.backends.cpu.language.control import Function, global_name
from gecore.backends.cpu.linker import Block, link
from gecore.backends.cpu.target import Target

__all__ = ["Block", "assembly", "build", "llvm_ir"]

# Functions share a module, up to about this much IR text, because a module has a fixed cost and one constant pool.
_MODULE_CHARACTERS = 100_000
_BASELINE_CPUS = {"x86_64": "x86-64", "aarch64": "generic"}


def build(
    functions: Mapping[str, Function], target: Target, progress: Callable[[int, int], None] | None = None
) -> Block:
    """Compiles and links the functions. `progress` is told how many are done, and of how many."""
    objects = []
    done = 0
    for optimise in (True, False):
        chosen = {name: function for name, function in functions.items() if function.optimise == optimise}
        for batch in _batches(chosen):
            with _prepared_module(batch, target, optimise) as (machine, module):
                objects.append(machine.emit_object(module))
            done += len(batch)
            if progress is not None:
                progress(done, len(functions))
    return link(objects, target.architecture)


def assembly(function: Function, target: Target) -> str:
    """The function's machine code, for reading."""
    with _prepared_module({"kernel": function}, target, function.optimise) as (machine, module):
        return str(machine.emit_assembly(module))


def llvm_ir(function: Function, target: Target) -> str:
    """The function as the code generator gets it, in a module of its own."""
    with _prepared_module({"kernel": function}, target, function.optimise) as (_, module):
        return str(module)


def _batches(functions: Mapping[str, Function]) -> Iterator[dict[str, Function]]:
    batch: dict[str, Function] = {}
    characters = 0
    for name, function in functions.items():
        batch[name] = function
        characters += len(function.body)
        if characters >= _MODULE_CHARACTERS:
            yield batch
            batch, characters = {}, 0
    if batch:
        yield batch


@contextlib.contextmanager
def _prepared_module(
    functions: Mapping[str, Function], target: Target, optimise: bool
) -> Iterator[tuple[llvm.TargetMachine, llvm.ModuleRef]]:
    machine = _target_machine(target, optimise)
    text = _module_text(functions, target, str(machine.target_data))
    # A context keeps every constant and type that it has seen, so the global one would grow for ever.
    with llvm.create_context() as context, llvm.parse_assembly(text, context) as module:
        module.verify()  # on invalid IR, later stages abort the process
        if optimise:
            _optimise(module, machine)
        # AArch64's scheduler pulls the loads of an unrolled register tile forward until the sums spill.
        _enable_scheduler(target.architecture != "aarch64")
        try:
            yield machine, module
        finally:
            _enable_scheduler(True)


def _enable_scheduler(enabled: bool) -> None:
    """The switch is global to the process, which other users of llvmlite share."""
    llvm.set_option("graph-engine", f"-enable-misched={int(enabled)}")


@functools.cache
def _target_machine(target: Target, optimise: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    # It would regroup the integer sums of a register tile into trees, which spill.
    llvm.set_option("graph-engine", "-x86-machine-combiner=false")
    return llvm.Target.from_triple(target.triple).create_target_machine(
        cpu=_BASELINE_CPUS[target.architecture],
        features=_feature_list(target.features),
        opt=2 if optimise else 0,
        reloc="pic",
        codemodel="small",
    )


def _feature_list(features: Iterable[str]) -> str:
    return ",".join(f"+{feature}" for feature in features)


def _module_text(functions: Mapping[str, Function], target: Target, data_layout: str) -> str:
    declarations = {declaration for function in functions.values() for declaration in function.declarations}
    elsewhere = {name for function in functions.values() for name in function.references} - functions.keys()
    attributes = [
        "nounwind",
        f'"tune-cpu"="{target.cpu}"',
        '"probe-stack"="inline-asm"',  # a large frame must not step over a thread's guard page
        '"no-builtins"',  # there is no C library to call
        # Tuned for Intel's processors, LLVM would otherwise split 512-bit vectors in two.
        f'"prefer-vector-width"="{8 * target.vector_bytes}"',
        f'"min-legal-vector-width"="{8 * target.vector_bytes}"',
    ]
    lines = [f'target datalayout = "{data_layout}"', f'target triple = "{target.triple}"', *sorted(declarations)]
    # Hidden symbols are reached relative to the program counter, without a table of addresses.
    lines += [f"{global_name(name)} = external hidden global i8" for name in sorted(elsewhere)]
    for name, function in functions.items():
        features = f'"target-features"="{_feature_list((*target.features, *function.extensions))}"'
        head = f"define hidden {function.returns} {global_name(name)}({function.parameters}) #0 {features}"
        lines.append(f"{head} {{\n{function.body}\n}}")
    lines.append(f"attributes #0 = {{ {' '.join(attributes)} }}")
    return "\n".join(lines)


def _optimise(module: llvm.ModuleRef, machine: llvm.TargetMachine) -> None:
    """Kernels arrive vectorised and unrolled, and the code generator hoists and strength-reduces by itself."""
    passes = llvm.ModulePassManager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    # A builder serves one run: each run leaves callbacks in it that point into a dead stack frame.
    with llvm.PipelineTuningOptions() as options, llvm.PassBuilder(machine, options) as builder:
        passes.run(module, builder)
    NewPassManager._dispose(passes)  # `close` frees nothing: it finds another base class's empty `_dispose`
    passes.detach()
