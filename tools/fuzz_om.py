"""Fuzzes the reading of .om files: the C code under libFuzzer, and then mutated files through `ge.load`.

Checksums are made to fit each mutation, and no code of a file runs. The first part needs clang with its runtime
libraries (on Debian, `apt install clang libclang-rt-dev`). The corpus and any finding are kept in the given folder.
"""

import argparse
import collections
import dataclasses
import io
import os
import pickle
import random
import resource
import shutil
import signal
import struct
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from platform import machine

import numpy as np

import ge
from gecore.runtime import host
from gecore.runtime._native import crc32c
from gecore.runtime.image import Image, TensorSpec
from gecore.runtime.writer import bundle_of, write_image

ROOT = Path(__file__).parents[1]
MEMORY_CAP, SECONDS_CAP = 2 << 30, 20
SECTION = struct.Struct("<IIQQ")
TARGET, CODE, WEIGHTS = 2, 5, 6
EDGES = (0, 1, 2, 7, 8, 32, 33, 128, 129, 4096, 2**31 - 1, 2**31, 2**32, 2**61, 2**62, 2**63 - 1, -1, -2, -(2**63))
JSON_VALUES = (b"null", b"true", b"-1", b"1e999", b'"x"', b"[]", b"[[]]", b"{}", b"[1,2]", b'["a","b","c"]')


def sealed(file: bytearray) -> bytes:
    if len(file) >= 32:
        struct.pack_into("<QI", file, 16, len(file), crc32c(file[32:]))
        struct.pack_into("<I", file, 28, crc32c(file[:28]))
    return bytes(file)


def tables_of(file: bytes) -> bytes:
    """The file without its code and weights, which no reader looks into: their sections point at the header."""
    (count,) = struct.unpack_from("<I", file, 12)
    small = bytearray(file[: 32 + count * SECTION.size])
    for place, (kind, variant, offset, size) in enumerate(list(SECTION.iter_unpack(small[32:]))):
        is_block = kind in (CODE, WEIGHTS)
        SECTION.pack_into(
            small, 32 + place * SECTION.size, kind, variant, *((0, 8) if is_block else (len(small), size))
        )
        if not is_block:
            small += file[offset : offset + size]
        if kind == TARGET:
            struct.pack_into("<q", small, len(small) - size + 8, 0)  # the entry
    return sealed(small)


def seeds() -> Iterator[bytes]:
    """Files with every kind of section between them."""
    x = TensorSpec("x", np.dtype(np.float32), ("1|4", 3, "h", "w"), ((1, 4), (3, 3), (8, 16), (8, None)))
    kept = TensorSpec("variable::v", np.dtype(np.int64), (2,), ((2, 2),))
    flag = TensorSpec("flag", np.dtype(np.bool_), (), (), optional=True)
    info = {"target": "x", "operators": 1, "kernels": 1, "streams": 1, "host_operators": [], "memory": [1, 1, 1]}
    plain = Image(machine(), (), b"\0", 0, [x, flag, kept], [x, kept], ("{0} {1} {2} {{}}", "{"), [], 0, info)
    gears = [[1, 3, 8, 8, 2, 1, 3, 8, -1, 2], [4, 3, 16, 16, 2, 4, 3, 16, -1, 2]]
    others = [dataclasses.replace(plain, architecture="other"), plain]
    for changes in (
        {"state_words": 5, "input_formats": [0, 1, 2]},
        {"gears": gears},
        {"gears": gears, "gear_labels": [[8, 8], [16, 16]]},
        {"features": ("avx2", "unknown", "neon"), "fallbacks": others},
        {"host_calls": [host.HostCall("fuzzed", "Op", "node", "{}", ["float32"])]},
    ):
        write_image(dataclasses.replace(plain, **changes), file := io.BytesIO())
        yield tables_of(file.getvalue())
    yield from (tables_of(path.read_bytes()) for path in sorted(ROOT.glob("tests/runtime/stored/*/*.om")))


def fuzz_c(folder: Path, seconds: int) -> None:
    if not shutil.which("clang"):
        sys.exit("error: fuzzing the C reader needs clang and its runtime libraries; --seconds 0 leaves it out")
    native, program, corpus = ROOT / "native", folder / "fuzz_om", folder / "corpus"
    corpus.mkdir(exist_ok=True)
    files = list(seeds())
    for number, file in enumerate([*files, bundle_of(files[:2])]):
        (corpus / f"seed{number}").write_bytes(file)
    sources = [native / "tests" / "fuzz_om.c", *native.glob("runtime/*.c"), *native.glob("acl/*.c")]
    flags = ["-O1", "-g", "-D_GNU_SOURCE", "-fsanitize=fuzzer,address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["clang", *flags, f"-I{native}/include", f"-I{native}/runtime", *sources, "-o", program], check=True)
    limits = [f"-timeout={SECONDS_CAP}", f"-rss_limit_mb={MEMORY_CAP >> 20}", f"-max_total_time={seconds}"]
    # A file may ask for a variable of any size. It gets an error, or pages that loading never touches.
    limits.append(f"-malloc_limit_mb={2**31 - 1}")
    sanitizer = {"ASAN_OPTIONS": "allocator_may_return_null=1:max_allocation_size_mb=64"}
    command = [program, *limits, "-max_len=8192", "-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={folder}/"]
    if subprocess.run([*command, corpus], env=os.environ | sanitizer).returncode:
        sys.exit(f"error: libFuzzer has found a fault; its input is in {folder}")


def mutated(file: bytes, chance: random.Random) -> bytes:
    data = bytearray(file)
    for _ in range(chance.choice((1, 1, 2, 4))):
        at = chance.randrange(len(data) - 8)
        match chance.randrange(8):
            case 0 | 1:
                struct.pack_into("<q", data, at // 8 * 8, chance.choice(EDGES))
            case 2 | 3:
                data[at] = chance.randrange(256)
            case 4:
                data[at] ^= 1 << chance.randrange(8)
            case 5:
                source = chance.randrange(len(data) - 8) // 8 * 8
                data[at // 8 * 8 : at // 8 * 8 + 8] = data[source : source + 8]
            case 6 if (start := data.find(b'": ', at) + 2) > 1:  # a JSON value of another type
                length = min((end for sign in (b', "', b"}") if (end := data.find(sign, start)) > 0), default=0) - start
                if fitting := [value for value in JSON_VALUES if len(value) <= length]:
                    data[start : start + length] = chance.choice(fitting).ljust(length)
            case 7 if chance.random() < 0.2:
                return sealed(data[:at])
    return sealed(data)


def load_and_describe(path: Path) -> str:
    try:
        model = ge.load(path)
        repr(model), model.summary, pickle.loads(pickle.dumps(model))
    except ge.GeError:
        return "refused"
    return "loaded"


def fuzz_load(folder: Path, count: int, seed: int) -> collections.Counter[str]:
    """The file that is being tried is `current.om`, so it is there after any failure."""
    host.register("fuzzed", print)
    files, chance, outcomes, path = list(seeds()), random.Random(seed), collections.Counter(), folder / "current.om"
    for _ in range(count):
        path.unlink(missing_ok=True)
        path.write_bytes(mutated(chance.choice(files), chance))
        signal.setitimer(signal.ITIMER_PROF, SECONDS_CAP)  # which ends the process
        try:
            outcomes[load_and_describe(path)] += 1
        finally:
            signal.setitimer(signal.ITIMER_PROF, 0)
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=ROOT / "build" / "fuzz" / "om")
    parser.add_argument("--seconds", type=int, default=120, help="for libFuzzer")
    parser.add_argument("--files", type=int, default=10_000, help="for ge.load")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    if arguments.seconds:
        fuzz_c(arguments.folder, arguments.seconds)
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    start = time.process_time()
    outcomes = fuzz_load(arguments.folder, arguments.files, arguments.seed)
    print(f".om: {dict(outcomes)} of {arguments.files} mutated files, in {time.process_time() - start:.0f} CPU seconds")


if __name__ == "__main__":
    main()
