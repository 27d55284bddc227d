"""Running compiled models under emulators."""

import io
import os
import struct
import subprocess
from pathlib import Path

import numpy as np

HERE, NATIVE_CODE = Path(__file__).parent / "compiled", Path(__file__).parents[1] / "native"
PROGRAM, RUNS, HEAP = 0x100000, 0x200000, 0x10000000  # addresses in Bochs
# The BIOS files are those of Debian's bochsbios and vgabios.
BOCHS_SETTINGS = f"""
cpu: model=sapphire_rapids, reset_on_triple_fault=0
memory: guest=768, host=768
romimage: file=/usr/share/bochs/BIOS-bochs-latest
vgaromimage: file=/usr/share/vgabios/vgabios.bin
floppya: 1_44=boot, status=inserted
boot: floppy
optramimage1: file=program, address={PROGRAM:#x}
ata0-master: type=disk, path=runs, mode=flat
port_e9_hack: enabled=1
display_library: nogui
log: bochs.log
panic: action=fatal
"""


def build_runner(compiler, program):
    flags = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-static", "-pthread", "-I", NATIVE_CODE / "include"]
    sources = [HERE / "run_om.c", *sorted((NATIVE_CODE / "runtime").glob("*.c"))]
    subprocess.run([compiler, *flags, *sources, "-o", program], check=True)


def encoded_inputs(model, feeds):
    arrays = [feeds[spec.name] for spec in model.inputs]
    return b"".join(np.array(x.shape, np.int64).tobytes() + x.tobytes() for x in arrays)


def decoded_outputs(model, stream):
    outputs = []
    for spec in model.outputs:
        shape = np.frombuffer(stream.read(8 * len(spec.shape)), np.int64)
        outputs.append(np.frombuffer(stream.read(shape.prod() * spec.dtype.itemsize), spec.dtype).reshape(shape))
    return outputs


def run_in_bochs(runs, folder):
    """Yields the outputs for each (image of one stream, feeds, threads), from a processor with AVX-512 and AMX."""
    data, cylinder = _laid_out(runs), 16 * 63 * 512
    (folder / "runs").write_bytes(data + bytes(-len(data) % cylinder))
    flags = [
        f"-DSECTORS={-(-len(data) // 512)}",
        "-O1",
        "-ffreestanding",
        "-nostdlib",
        "-static",
        "-no-pie",
        "-fno-pie",
        "-fno-stack-protector",
    ]
    flags += [
        "-fcf-protection=none",
        "-mstringop-strategy=rep_byte",
        "-I",
        NATIVE_CODE / "include",
        f"-DRUNS={RUNS}",
        f"-DHEAP={HEAP}",
    ]
    for source, name, address in (("boot.S", "boot", 0x7C00), ("bare_run.c", "program", PROGRAM)):
        linking = f"-Wl,--oformat=binary,--build-id=none,--omagic,-Ttext={address:#x},-e{address:#x}"
        subprocess.run(["gcc", *flags, linking, HERE / source, "-o", folder / name], check=True)
    os.truncate(folder / "boot", 1440 * 1024)
    (folder / "bochsrc").write_text(BOCHS_SETTINGS)
    command = [os.environ["BOCHS"], "-q", "-f", "bochsrc"]
    printed = subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=900).stdout
    stream = io.BytesIO(printed.partition(b"results:")[2])
    for image, _, _ in runs:
        assert stream.read(8) == bytes(8), f"the run failed or crashed: see {folder / 'bochs.log'}"
        yield decoded_outputs(image, stream)


def _laid_out(runs):
    """The list of runs that bare_run.c reads."""
    memory, following = bytearray(8), 0

    def put(data, alignment=64):
        memory.extend(bytes(-len(memory) % alignment))
        memory.extend(data)
        return RUNS + len(memory) - len(data)

    def words(*values):
        return struct.pack(f"{len(values)}q", *values)

    for image, feeds, threads in reversed(runs):
        weights = np.zeros(image.weight_bytes, np.uint8)
        for weight in image.weights:
            data = np.ascontiguousarray(weight.produce()).reshape(-1).view(np.uint8)
            weights[weight.offset : weight.offset + len(data)] = data
        arrays = [feeds[spec.name] for spec in image.inputs]
        inputs = put(b"".join([words(put(x.tobytes()), put(words(*x.shape))) for x in arrays]))
        results = put(b"".join(words(len(y.shape), y.dtype.itemsize, *[0] * 34) for y in image.outputs))
        places = put(image.code, 4096) + image.entry, put(weights.tobytes(), 4096), inputs
        following = put(words(following, *places, threads, len(image.outputs), results))
    memory[:8] = words(following)
    return memory
