"""Targets, the quality of the generated code, and linking."""

import dataclasses
import re

import numpy as np
import pytest

from cpu.harness import HOST, TARGETS, on_every_target, run
from gecore.backends.cpu.language.vector import Emitter, Ptr
from gecore.backends.cpu.linker import LinkError
from gecore.backends.cpu.target import resolve_target
from gecore.backends.cpu.toolchain import assembly, build
from gecore.errors import GeError
from gecore.ir.dtypes import DType

F32, I64 = DType.F32, DType.I64


def test_an_unknown_target_lists_the_choices():
    with pytest.raises(GeError, match=r"'avx3'.*native, x86-64-v2, x86-64-v3, x86-64-v4, aarch64"):
        resolve_target("avx3")


def register_tile(target, rows, vectors):
    e = Emitter(target, [Ptr, Ptr, Ptr, I64, I64], None)
    a, b, out, depth, stride = e.parameters
    lanes = target.lanes(F32)
    starts = [a.at(stride * row, F32) for row in range(rows)]
    sums = [[e.variable(e.const(0, F32, lanes)) for _ in range(vectors)] for _ in range(rows)]
    with e.loop(0, depth, 4) as first:
        for k in (first + step for step in range(4)):
            weights = [e.load(b.at((k * vectors + j) * lanes, F32), F32, lanes) for j in range(vectors)]
            for start, totals in zip(starts, sums):
                left = e.load(start.at(k, F32), F32)
                for right, total in zip(weights, totals):
                    total.set(e.fma(left, right, total.get()))
    for i, total in enumerate(total for totals in sums for total in totals):
        e.store(out.at(i * lanes, F32), total.get())
    return e.finish()


@pytest.mark.parametrize(
    ("level", "cpu", "vectors", "register"),
    [
        ("x86-64-v3", "generic", 2, "ymm"),
        ("x86-64-v3", "znver5", 2, "ymm"),  # tuning must not bring in the processor's AVX-512
        ("x86-64-v4", "znver5", 4, "zmm"),
        ("x86-64-v4", "sapphirerapids", 4, "zmm"),  # LLVM prefers 256 bits here unless told
        ("aarch64", "generic", 4, ".4s"),
    ],
)
def test_a_register_tile_has_no_spills_or_moves(level, cpu, vectors, register):
    target = dataclasses.replace(TARGETS[level], cpu=cpu)
    code = assembly(register_tile(target, 6, vectors), target)
    loop = re.search(r"^(\.LBB\w+):$((?:\n\t.*)*)\n\t\S+\t\1$", code, re.MULTILINE).group(2)
    products = re.findall(r"(?:vfmadd|fmla).*", loop)
    assert len(products) == 4 * 6 * vectors
    assert all(register in product for product in products)
    assert not re.search(r"%rsp|\bsp\b|vmov\w+\t%\w+, %|mov\tv", loop)


def test_a_known_count_needs_no_mask_on_avx2():
    e = Emitter(TARGETS["x86-64-v3"], [Ptr, Ptr], None)
    source, destination = e.parameters
    e.store(destination, e.load(source, F32, 8, 7) + 1, 7)
    code = assembly(e.finish(), e.target)
    assert "vaddps" in code
    assert not re.search(r"mask|\tj", code)


@on_every_target
@pytest.mark.parametrize("optimise", [True, False])
def test_functions_reach_each_other_and_their_constants(target, optimise):
    def adder(number):
        e = Emitter(target, [Ptr, F32], Ptr)
        at, factor = e.parameters
        e.store(at, e.load(at, F32, 4) + e.convert(e.iota(4) + 1000 * number, F32) * factor)
        e.ret(at.at(4, F32))
        return e.finish()

    # Enough for several pages, and for several modules.
    others = {f'add "{number}"': adder(number) for number in range(200)}

    def body(e, data):
        for number, name in enumerate(others):
            e.store_ptr(slot := e.stack(8), e.function_address(name))
            data = e.call(name if number % 2 else e.load_ptr(slot), [data, e.const(2, F32)], Ptr)

    data = np.ones((200, 4), np.float32)
    run(target, body, data, others=others, optimise=optimise)
    np.testing.assert_array_equal(data, 1 + 2 * (np.arange(4) + 1000 * np.arange(200)[:, None]))


def test_an_undefined_function_is_named():
    e = Emitter(HOST, [], None)
    e.call("nowhere", [], None)
    with pytest.raises(LinkError, match="nowhere"):
        build({"main": e.finish()}, HOST)


def test_a_build_is_reproducible_and_reports_progress():
    functions = {"tile": register_tile(HOST, 2, 1), "entry": Emitter(HOST, [], I64).finish(optimise=False)}
    reports = []
    assert build(functions, HOST, lambda *report: reports.append(report)) == build(functions, HOST)
    assert reports == [(1, 2), (2, 2)]
