"""The memory that a GPU can reach. Its own has addresses that crash the host if it follows them."""

import bisect
import ctypes

import numpy as np

from mock_cuda import Breach

DEVICE_BIT = 1 << 60
ALIGNMENT = 256


class Memory:
    def __init__(self):
        self.starts, self.blocks = [], {}
        self.freed = []  # kept, so that no address is given out twice and a stale one always shows

    def allocate(self, size, pinned):
        """New memory holds NaNs."""
        array = np.full(size + ALIGNMENT, 0xFF, np.uint8)
        start = -(-array.ctypes.data // ALIGNMENT) * ALIGNMENT | (0 if pinned else DEVICE_BIT)
        bisect.insort(self.starts, start)
        self.blocks[start] = size, array
        return start

    def adopt(self, start, size, owner):
        """Let the GPU reach memory of the host's, as if it were pinned."""
        if not self.holds(start, size):
            bisect.insort(self.starts, start)
            self.blocks[start] = size, owner

    def free(self, start, pinned):
        if start not in self.blocks or bool(start & DEVICE_BIT) == pinned:
            raise Breach(f"{start:#x} is freed, but is no such allocation")
        self.starts.remove(start)
        self.freed.append(self.blocks.pop(start))

    def holds(self, start, size):
        place = bisect.bisect_right(self.starts, start) - 1
        return place >= 0 and start + size <= self.starts[place] + self.blocks[self.starts[place]][0]

    def check(self, start, size):
        if not self.holds(start, size):
            raise Breach(f"{size} bytes at {start:#x} lie in no allocation")

    def is_pageable(self, address):
        return not address & DEVICE_BIT and not self.holds(address, 1)

    def read(self, start, size):
        self.check(start, size)
        return ctypes.string_at(start & ~DEVICE_BIT, size)

    def write(self, start, data):
        self.check(start, len(data))
        ctypes.memmove(start & ~DEVICE_BIT, data, len(data))

    @property
    def device_bytes(self):
        return sum(size for start, (size, _) in self.blocks.items() if start & DEVICE_BIT)
