"""How the runtime uses the driver: its declarations against cuda.h, and its calls as the mock sees them."""

import gc
import importlib.util
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import ge
from compiling import check, compiled, random_feeds, traced, weights
from gecore.backends.cuda.target import resolve_cuda_target
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.ops.reference import interpret
from gecore.runtime import _native
from random_graphs import assert_same

NATIVE = Path(__file__).parents[2] / "native"


def layers(x):
    for seed in range(3):
        x = p.tanh(p.matmul(x, weights(8, 8, seed=seed)))
    return x


def branches(x):
    return p.concat(
        [p.matmul(p.tanh(p.matmul(x, weights(8, 4, seed=n))), weights(4, 2, seed=n)) for n in range(4)], axis=1
    )


@pytest.fixture
def graph():
    return traced(layers, x=(Symbol("n").dim, 8))


def test_the_declarations_are_those_of_cuda_h(triton, tmp_path):
    [header] = Path(importlib.util.find_spec("triton").origin).parent.glob("backends/nvidia/include/cuda.h")
    ours = (NATIVE / "runtime" / "cuda_driver.h").read_text()
    fields = ["func", "gridDimX", "gridDimZ", "blockDimX", "sharedMemBytes", "kernelParams", "extra", "kern", "ctx"]
    facts = [
        *re.findall(r"(CU\w+) = \d+,", ours),
        *(f"offsetof(CUDA_KERNEL_NODE_PARAMS_v2, {name})" for name in fields),
    ]
    facts += [f"sizeof({name})" for name in set(re.findall(r"\bCU(?:[a-z]\w+|DA_KERNEL\w+)\b(?<!_st)", ours))]
    program = f"""
        #include <stdio.h>
        #include "cuda_driver.h"
        #ifdef CUDA_VERSION
        #define SAME(f, ...) _Static_assert(__builtin_types_compatible_p(typeof(&f), typeof(ge_cuda.f)), #f);
        GE_CUDA_FUNCTIONS(SAME)
        #define TEXT(name) #name
        #define LATEST(name, ...) if (__builtin_strcmp(#name, TEXT(name))) return 1;
        #else
        #define LATEST(...)
        #endif
        int main(void) {{ GE_CUDA_FUNCTIONS(LATEST) {"".join(f'printf("%d ", (int){fact});' for fact in facts)} }}
    """

    def printed(*options):
        command = ["cc", *options, f"-I{NATIVE}/runtime", f"-I{NATIVE}/include", "-o", tmp_path / "facts", "-xc", "-"]
        subprocess.run(command, input=program, text=True, check=True)
        return dict(zip(facts, subprocess.check_output(tmp_path / "facts").split(), strict=True))

    assert printed() == printed("-include", header)


@pytest.mark.cubins
def test_without_a_driver_a_model_is_refused_by_name(driver, gpu, tmp_path):
    compiled(traced(lambda x: -x, x=(2,)), gpu).save(tmp_path / "m.om")
    done = subprocess.run([sys.executable, "-m", "ge", "run", tmp_path / "m.om"], capture_output=True, text=True)
    assert done.returncode == 1 and "there is no NVIDIA driver here" in done.stderr and "Traceback" not in done.stderr


def test_without_triton_compiling_says_what_to_install(monkeypatch):
    monkeypatch.setattr(sys, "path", [])
    with pytest.raises(ge.GeError, match=r"needs Triton.*graph-engine\[cuda\]"):
        resolve_cuda_target("cuda:sm_90")


def test_an_inference_is_one_launch_and_weights_travel_once(driver, gpu, graph):
    feeds = random_feeds(graph, n=2)
    model = check(graph, gpu, [feeds])
    driver.calls.clear()
    assert_same(model.run(feeds), interpret(graph, feeds))
    work = {name: count for name, count in driver.calls.items() if not name.startswith(("cuCtx", "cuStreamIs"))}
    assert work == {"cuMemcpyAsync": 2, "cuGraphLaunch": 1, "cuStreamSynchronize": 1}


def test_streams_become_branches_of_the_graph(driver, gpu):
    graph = traced(branches, x=(2, 8))
    assert check(graph, gpu, streams=2).summary.streams > 1
    assert sum(not edges for edges in driver.last_edges) > 1
    check(graph, gpu, streams=1)
    assert sum(not edges for edges in driver.last_edges) == 1


@pytest.mark.cubins
def test_independent_small_kernels_share_a_launch(driver, gpu):
    assert check(traced(branches, x=(2, 8)), gpu).summary.kernels == 8
    assert len(driver.launched) == 2


def test_graphs_can_be_switched_off(driver, gpu, graph, monkeypatch):
    monkeypatch.setenv("GE_CUDA_GRAPHS", "0")
    check(graph, gpu, [random_feeds(graph, n=2)])
    assert (driver.calls["cuLaunchKernel"], driver.calls["cuGraphLaunch"]) == (3, 0)


def test_new_shapes_reuse_a_few_graphs(driver, gpu, graph):
    check(graph, gpu, [random_feeds(graph, n=n) for n in (*range(12, 0, -1), 3, 4)])
    assert driver.calls["cuGraphInstantiateWithFlags"] == 4 and driver.calls["cuModuleLoadData"] <= 3


class Foreign:
    """A tensor of another library, whose contents are still on their way on a stream of its own."""

    def __init__(self, driver, array, offset=0, gpu=0):
        from mock_cuda.driver import Stream

        self.driver, self.array, self.gpu, self.stream = driver, array, gpu, driver.new(Stream(), gpu)
        self.address = driver.memory.allocate(array.nbytes + offset, pinned=False) + offset
        driver.stream(self.stream).work.append(lambda: driver.memory.write(self.address, array.tobytes()))

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream):
        if stream != self.stream:
            _native.cuda_order(self.gpu, self.stream, stream)
        return _native.make_capsule(self, self.gpu, self.address, self.array.shape, 2, 32)


@pytest.mark.parametrize("offset", [0, 4])
def test_runs_are_ordered_on_the_callers_streams_without_waiting(driver, gpu, graph, offset):
    all_feeds = [random_feeds(graph, seed, n=3) for seed in range(3)]
    model = check(graph, gpu, all_feeds[:1])
    tensors = [Foreign(driver, feeds["x"], offset) for feeds in all_feeds]
    driver.launched.clear()
    results = [model.run([x], stream=x.stream)[0] for x in tensors]
    assert not driver.launched
    for y, feeds in reversed(list(zip(results, all_feeds))):
        address, shape, *_ = _native.read_capsule(y.__dlpack__(stream=tensors[0].stream))
        got = np.empty(shape, np.float32)
        _native.cuda_copy(0, got.ctypes.data, address, got.nbytes, tensors[0].stream)
        assert_same([got], interpret(graph, feeds))


def test_a_run_waits_if_the_callers_stream_is_unknown(driver, gpu, graph):
    compiled(graph, gpu).run([Foreign(driver, random_feeds(graph, n=1)["x"])])
    assert len(driver.launched) == 3


def test_a_model_keeps_to_one_gpu(driver, graph):
    x = random_feeds(graph, n=1)["x"]
    model = check(graph, resolve_cuda_target("cuda:sm_80"), [{"x": x}])  # which only the second has
    assert model.run([Foreign(driver, x, gpu=1)])[0].gpu == 1
    with pytest.raises(ge.GeError, match="lie on GPU 0, but the model stays on GPU 1"):
        model.run([Foreign(driver, x)])


def test_a_stream_under_capture_is_refused(driver, gpu, graph):
    x = Foreign(driver, random_feeds(graph, n=1)["x"])
    driver.stream(x.stream).capturing = True
    with pytest.raises(ge.GeError, match="being captured"):
        compiled(graph, gpu).run([x], stream=x.stream)


def test_any_call_may_fail_and_nothing_is_lost(driver, gpu):
    from mock_cuda.driver import LAUNCH_FAILED

    graph = traced(lambda x: p.matmul(p.matmul(x, weights(2, 3)), weights(3, 2)), x=(2, 2))
    feeds, content = random_feeds(graph), bytes(compiled(graph, gpu)._native)
    ge.load(content).run(feeds)  # some calls are made once in a process
    gc.collect()
    before = set(driver.handles), set(driver.memory.blocks)
    model = ge.load(content)
    driver.calls.clear()
    model.run(feeds)
    for name, count in list(driver.calls.items()):
        for earlier in range(count if name != "cuCtxPopCurrent_v2" else 0):
            model = ge.load(content)
            driver.failures[name] = earlier, LAUNCH_FAILED
            with pytest.raises(ge.GeError, match=r"CUDA failed to .*CUDA_ERROR_LAUNCH_FAILED"):
                model.run(feeds)
            assert_same(model.run(feeds), interpret(graph, feeds))
    del model
    gc.collect()
    assert (set(driver.handles), set(driver.memory.blocks)) == before
