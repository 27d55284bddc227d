"""libcuda.so.1, as Python functions behind a C library that only forwards to them.

Work on a stream is put off until something waits for it, and the nodes of a graph run in the order that is furthest
from the one in which they were added. So a missing wait or edge gives a wrong result, and a race is reported.
"""

import atexit
import contextlib
import ctypes
import gc
import inspect
import itertools
import math
import subprocess
import threading
import traceback
from collections import Counter, deque
from ctypes import c_int, c_uint, c_uint64
from dataclasses import dataclass, field

from mock_cuda import Breach, cubins, kernels
from mock_cuda.memory import Memory

INVALID_VALUE, OUT_OF_MEMORY, DEINITIALIZED, INVALID_IMAGE, ILLEGAL_ADDRESS, LAUNCH_FAILED = 1, 2, 4, 200, 700, 719
_NAMES = {
    INVALID_VALUE: (b"CUDA_ERROR_INVALID_VALUE", b"invalid argument"),
    OUT_OF_MEMORY: (b"CUDA_ERROR_OUT_OF_MEMORY", b"out of memory"),
    INVALID_IMAGE: (b"CUDA_ERROR_INVALID_IMAGE", b"device kernel image is invalid"),
    ILLEGAL_ADDRESS: (b"CUDA_ERROR_ILLEGAL_ADDRESS", b"an illegal memory access was encountered"),
    LAUNCH_FAILED: (b"CUDA_ERROR_LAUNCH_FAILED", b"unspecified launch failure"),
}
_NEED_NO_CONTEXT = ("cuGetError", "cuDriver", "cuInit", "cuDevice", "cuCtxPush")
_MOST_ARGUMENTS = 11
_HOOK = ctypes.CFUNCTYPE(c_int, ctypes.c_char_p, ctypes.POINTER(c_uint64))


class NodeParameters(ctypes.Structure):
    _fields_ = (
        ("function", c_uint64),
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("parameters", c_uint64),
        ("extra", c_uint64),
        ("kernel", c_uint64),
        ("context", c_uint64),
    )


@dataclass
class Stream:
    work: deque = field(default_factory=deque)
    done: int = 0
    capturing: bool = False

    def run_until(self, count):
        while self.done < count:
            self.done += 1
            self.work.popleft()()

    @property
    def end(self):
        return self.done + len(self.work)


@dataclass
class Event:
    place: tuple | None = None  # a stream, and how much of its work


@dataclass
class Module:
    facts: cubins.Facts
    shared_limit: int = 48 << 10


@dataclass
class Graph:
    nodes: dict = field(default_factory=dict)  # by handle: the launch, and the handles of those that it follows


@dataclass
class Executable:
    graph: int
    nodes: dict


def _put(address, value, kind=c_uint64):
    kind.from_address(address).value = value


@contextlib.contextmanager
def _no_collections():
    """A model that died in the middle of a kernel would call the driver from within it, and run later work first."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _require(condition, rule):
    if not condition:
        raise Breach(rule)


class Driver:
    """There is one in a process, since the runtime opens the library once."""

    def __init__(self, folder):
        self.memory, self.lock, self.stacks = Memory(), threading.RLock(), {}
        self.handles, self.numbers = {}, itertools.count(0x10000, 16)
        self.default_streams, self.sources = [Stream(), Stream()], {}
        self.started = False
        self.reset()
        self._load(folder)

    def reset(self):
        self.capabilities, self.capacity = [90, 80], 1 << 30
        self.calls, self.breaches, self.launched = Counter(), [], []
        self.allowance = math.inf  # of loads and stores. Once it is spent, kernels do nothing and waits fail
        self.failures = {}  # for a function's name: after how many calls it fails once, and with which result

    def _load(self, folder):
        names = [name for name in dir(self) if name.startswith("cu")]
        self._kinds = {name: inspect.signature(getattr(self, name)).parameters.values() for name in names}
        words = [f"a{n}" for n in range(_MOST_ARGUMENTS)]
        lines = ["typedef unsigned long long word;", "int (*hook)(const char *, word *);"] + [
            f"int {name}(word {', word '.join(words)}) "
            f'{{ return hook ? hook("{name}", (word[]){{{", ".join(words)}}}) : {DEINITIALIZED}; }}'
            for name in names
        ]
        path = folder / "libcuda.so.1"
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-xc", "-"]
        subprocess.run(command, input="\n".join(lines), text=True, check=True)
        self._hook, slot = _HOOK(self._call), ctypes.c_void_p.in_dll(ctypes.CDLL(str(path)), "hook")
        slot.value = ctypes.cast(self._hook, ctypes.c_void_p).value
        atexit.register(setattr, slot, "value", None)

    def _call(self, name, words):
        name = name.decode()
        with self.lock, _no_collections():
            self.calls[name] += 1
            try:
                _require(self.started or name.startswith(_NEED_NO_CONTEXT[:3]), "the driver is not initialised")
                _require(name.startswith(_NEED_NO_CONTEXT) or self._contexts, "no context is current")
                if name in self.failures:
                    left, result = self.failures.pop(name)
                    if not left:
                        return result
                    self.failures[name] = left - 1, result
                kinds = (c_uint64 if p.annotation is p.empty else p.annotation for p in self._kinds[name])
                return getattr(self, name)(*(kind(words[n]).value for n, kind in enumerate(kinds))) or 0
            except Exception:
                self.breaches.append(f"{name}: {traceback.format_exc()}")
                return ILLEGAL_ADDRESS

    @property
    def _contexts(self):
        return self.stacks.setdefault(threading.get_ident(), [])  # a thread of C loses its locals after each call

    def new(self, item, gpu=None):
        self.handles[handle := next(self.numbers)] = item, self._contexts[-1] if gpu is None else gpu
        return handle

    def get(self, handle, kind):
        item, gpu = self.handles.get(handle, (None, None))
        _require(isinstance(item, kind), f"{handle:#x} is no live {kind.__name__}")
        _require(not self._contexts or gpu == self._contexts[-1], f"the {kind.__name__} is another context's")
        return item

    def destroy(self, handle, kind):
        self.get(handle, kind)
        del self.handles[handle]

    def stream(self, handle):
        return self.default_streams[(self._contexts or [0])[-1]] if handle in (0, 1) else self.get(handle, Stream)

    def count(self, kind):
        return sum(isinstance(item, kind) for item, _ in self.handles.values())

    def cuGetErrorName(self, result: c_int, text):
        _put(text, _NAMES[result][0], ctypes.c_char_p)

    def cuGetErrorString(self, result: c_int, text):
        _put(text, _NAMES[result][1], ctypes.c_char_p)

    def cuDriverGetVersion(self, version):
        _put(version, 13000, c_int)

    def cuInit(self, flags: c_uint):
        _require(flags == 0, "the flags must be 0")
        self.started = True

    def cuDeviceGetCount(self, count):
        _put(count, len(self.capabilities), c_int)

    def cuDeviceGet(self, device, number: c_int):
        _put(device, 100 + number, c_int)  # a device need not be its number

    def cuDeviceGetAttribute(self, value, attribute: c_int, device: c_int):
        _put(value, dict(zip((75, 76), divmod(self.capabilities[device - 100], 10)))[attribute], c_int)

    def cuDevicePrimaryCtxRetain(self, context, device: c_int):
        _put(context, 0x1000 + range(100, 102).index(device))

    def cuCtxPushCurrent_v2(self, context):
        self._contexts.append(range(0x1000, 0x1002).index(context))

    def cuCtxPopCurrent_v2(self, context):
        _put(context, 0x1000 + self._contexts.pop())

    def cuCtxSynchronize(self):
        for stream in (*self.default_streams, *(x for x, _ in list(self.handles.values()) if isinstance(x, Stream))):
            stream.run_until(stream.end)

    def cuModuleLoadData(self, module, image):
        _put(module, self.new(Module(cubins.facts_at(image))))

    def cuModuleUnload(self, module):
        self.destroy(module, Module)

    def cuModuleGetFunction(self, function, module, name):
        _require(ctypes.string_at(name).decode() == self.get(module, Module).facts.name, "there is no such function")
        _put(function, module + 1)

    def cuFuncSetAttribute(self, function, attribute: c_int, value: c_int):
        _require(attribute == 8 and value <= 227 << 10, "no such limit of shared memory")
        self.get(function - 1, Module).shared_limit = value

    def cuMemGetInfo_v2(self, free, total):
        _put(free, max(self.capacity - self.memory.device_bytes, 0))
        _put(total, self.capacity)

    def cuMemAlloc_v2(self, address, size):
        _require(size > 0, "0 bytes")
        if self.memory.device_bytes + size > self.capacity:
            return OUT_OF_MEMORY
        return _put(address, self.memory.allocate(size, pinned=False))

    def cuMemFree_v2(self, address):
        self.memory.free(address, pinned=False)

    def cuMemHostAlloc(self, address, size, flags: c_uint):
        _require(size > 0 and flags < 4, "0 bytes, or unknown flags")
        _put(address, self.memory.allocate(size, pinned=True))

    def cuMemFreeHost(self, address):
        self.memory.free(address, pinned=True)

    def cuMemcpyAsync(self, to, source, size, stream):
        queue, memory = self.stream(stream), self.memory
        data = ctypes.string_at(source, size) if memory.is_pageable(source) else None
        write = (lambda at, data: ctypes.memmove(at, data, size)) if memory.is_pageable(to) else memory.write
        queue.work.append(lambda: write(to, memory.read(source, size) if data is None else data))

    def cuMemsetD8Async(self, to, byte: ctypes.c_uint8, size, stream):
        self.stream(stream).work.append(lambda: self.memory.write(to, bytes([byte]) * size))

    def cuStreamCreate(self, stream, flags: c_uint):
        _require(flags == 1, "a blocking stream would wait for the default one")
        _put(stream, self.new(Stream()))

    def cuStreamDestroy_v2(self, stream):
        self.cuStreamSynchronize(stream)
        self.destroy(stream, Stream)

    def cuStreamSynchronize(self, stream):
        self.stream(stream).run_until(self.stream(stream).end)
        return LAUNCH_FAILED if self.allowance < 0 else 0  # or a loop would wait for ever for its condition

    def cuStreamWaitEvent(self, stream, event, flags: c_uint):
        other, count = self.get(event, Event).place
        self.stream(stream).work.append(lambda: other.run_until(count))

    def cuStreamIsCapturing(self, stream, status):
        _put(status, self.stream(stream).capturing, c_int)

    def cuEventCreate(self, event, flags: c_uint):
        _put(event, self.new(Event()))

    def cuEventRecord(self, event, stream):
        self.get(event, Event).place = self.stream(stream), self.stream(stream).end

    def cuEventDestroy_v2(self, event):
        self.destroy(event, Event)

    def _launch(self, function, grid, block, shared_bytes, parameters, extra):
        """The driver copies the parameters at once, as many as the cubin says."""
        module = self.get(function - 1, Module)
        source, kernel = self.sources[module.facts.name]
        sizes = (*(4 if each.type == "i32" else 8 for each in source.parameters), 8, 8)
        _require(module.facts.parameter_sizes in (None, sizes), f"the cubin's parameters are not {sizes}")
        _require(block == (module.facts.threads or kernel.threads, 1, 1), f"the block {block} is not the kernel's")
        _require(0 < grid[0] < 1 << 31 and grid[1:] == (1, 1) and not extra, f"the grid is {grid}")
        _require(kernel.shared_bytes == shared_bytes <= module.shared_limit, f"{shared_bytes} bytes of shared memory")
        *words, one, two = (c_uint64.from_address(at).value for at in (c_uint64 * len(sizes)).from_address(parameters))
        _require(one == two == 0, "Triton's own two parameters must be null")

        def launch():
            _require(function - 1 in self.handles, "the module is unloaded")
            self.launched.append(source)
            return kernels.run(source, grid[0], words, self)

        return launch

    def _node(self, address):
        node = NodeParameters.from_address(address)
        _require(not node.kernel and not node.context, "a node has a function or a kernel, not both")
        shape = tuple(node.grid), tuple(node.block)
        return self._launch(node.function, *shape, node.shared_bytes, node.parameters, node.extra)

    def cuLaunchKernel(
        self,
        function,
        x: c_uint,
        y: c_uint,
        z: c_uint,
        bx: c_uint,
        by: c_uint,
        bz: c_uint,
        smem: c_uint,
        stream,
        p,
        e,
    ):
        self.stream(stream).work.append(self._launch(function, (x, y, z), (bx, by, bz), smem, p, e))

    def cuGraphCreate(self, graph, flags: c_uint):
        _require(flags == 0, "the flags must be 0")
        _put(graph, self.new(Graph()))

    def cuGraphAddKernelNode_v2(self, node, graph, edges, count, parameters):
        nodes, after = self.get(graph, Graph).nodes, list((c_uint64 * count).from_address(edges)) if count else []
        _require(len(set(after)) == count and nodes.keys() >= set(after), "edges repeat, or lead out of the graph")
        nodes[handle := next(self.numbers)] = self._node(parameters), after
        _put(node, handle)

    def cuGraphInstantiateWithFlags(self, executable, graph, flags):
        _put(executable, self.new(Executable(graph, dict(self.get(graph, Graph).nodes))))

    def cuGraphExecKernelNodeSetParams_v2(self, executable, node, parameters):
        made = self.get(executable, Executable)
        made.nodes[node] = self._node(parameters), self.get(made.graph, Graph).nodes[node][1]

    def cuGraphLaunch(self, executable, stream):
        nodes = dict(self.get(executable, Executable).nodes)
        self.last_edges = [after for _, after in nodes.values()]
        self.stream(stream).work.append(lambda: _run_graph(nodes))

    def cuGraphExecDestroy(self, executable):
        self.destroy(executable, Executable)

    def cuGraphDestroy(self, graph):
        self.destroy(graph, Graph)


def _run_graph(nodes):
    done, ancestors = {}, {}
    while len(done) < len(nodes):
        node = max(n for n, (_, after) in nodes.items() if n not in done and done.keys() >= set(after))
        launch, after = nodes[node]
        ancestors[node], accesses = set(after).union(*(ancestors[n] for n in after)), launch()
        _require(not any(accesses.conflict(done[n]) for n in done.keys() - ancestors[node]), "two nodes race")
        done[node] = accesses
